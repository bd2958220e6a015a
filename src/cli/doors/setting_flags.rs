//! Flags that change one setting of a record and leave the others as they are.

use std::fmt::Display;
use std::str::FromStr;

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

/// Formats fields like `liveness strict, retries 3`.
pub fn describe(record: &Value, names: &[&str]) -> String {
    let described = names.iter().map(|name| match cell(&record[name]) {
        value if value.is_empty() => format!("{name} none"),
        value => format!("{name} {value}"),
    });
    described.collect::<Vec<_>>().join(", ")
}
