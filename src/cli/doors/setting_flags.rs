//! Flags that change one setting of a record and leave the others as they are.

use std::fmt::Display;
use std::str::FromStr;

use menshen_access::Card;
use serde::Serialize;
use serde_json::Value;

use crate::cli::output::cell;

/// A value, or the word `none`, which clears the setting.
#[derive(Clone, Serialize)]
pub struct OrNone<T>(Option<T>);

impl<T> OrNone<T> {
    pub fn parse<E: Display>(
        text: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Self, String> {
        let value = (text != "none").then(|| parse(text)).transpose();
        value.map(Self).map_err(|error| format!("{error}, or none"))
    }
}

impl<T: FromStr<Err: Display>> FromStr for OrNone<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, str::parse)
    }
}

/// Comma-separated values. An empty string is the empty list.
#[derive(Clone, Serialize)]
pub struct List<T>(Vec<T>);

impl<T: FromStr> FromStr for List<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        let items = text
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty());
        items.map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

/// A list in which `068,55881` is one card.
#[derive(Clone, Serialize)]
pub struct Cards(Vec<Card>);

impl FromStr for Cards {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut items = text
            .split(',')
            .map(str::trim)
            .filter(|it| !it.is_empty())
            .peekable();
        let mut cards = Vec::new();
        while let Some(item) = items.next() {
            let number = items.next_if(|next| Card::is_printed_pair(&format!("{item},{next}")));
            // Read as two cards, a pair without its zeros would admit two strangers.
            let is_within = |text: &str, most: u32| text.parse::<u32>().is_ok_and(|it| it <= most);
            if let Some(next) = items.peek().filter(|next| {
                number.is_none()
                    && item.len() <= 3
                    && is_within(item, 0xff)
                    && (4..=5).contains(&next.len())
                    && is_within(next, 0xffff)
            }) {
                return Err(format!(
                    "for one card write {item}/{next}, and for two write {item:0>10},{next}"
                ));
            }
            cards.push(
                number
                    .map_or(item.to_owned(), |it| format!("{item},{it}"))
                    .parse()?,
            );
        }
        Ok(Self(cards))
    }
}

/// Formats fields like `liveness strict, retries 3`.
pub fn describe(record: &Value, names: &[&str]) -> String {
    let described = names.iter().map(|name| match cell(&record[name]) {
        value if value.is_empty() => format!("{name} none"),
        value => format!("{name} {value}"),
    });
    described.collect::<Vec<_>>().join(", ")
}
