//! Card numbers and QR codes, as a reader reports them.

use std::fmt;
use std::str::FromStr;

use menshen_text::json_text;

use crate::{CredentialKind, Pin};

const MAX_CARD_CHARS: usize = 64;

pub const CODE_PREFIX: &str = "MSN1";

/// A card number as printed or read.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Card(String);

json_text!(
    Card,
    "1 to 64 letters, digits, hyphens and colons, or a facility code and a number, as in 068,55881"
);

impl Card {
    /// The form to compare by, since readers differ in case and leading zeros. A facility code and
    /// a 16-bit number equal the one number that is printed beside them on most cards.
    pub fn normalized(&self) -> String {
        match split_pair(&self.0) {
            Some((facility, number @ ..=0xffff)) => (facility << 16 | number).to_string(),
            Some((facility, number)) => format!("{facility},{number}"),
            None => self.0.trim_start_matches('0').to_ascii_uppercase(),
        }
    }

    /// Its facility code and number, if it is decimal.
    pub fn as_wiegand(&self) -> Option<(u64, u64)> {
        let whole = || self.0.parse::<u64>().ok().map(|it| (it >> 16, it & 0xffff));
        split_pair(&self.0).or_else(whole)
    }

    /// Whether the text is a 26-bit card as it is printed, such as `068,55881`. No list of cards,
    /// and no number with a thousands separator, is likely to look like that.
    pub fn is_printed_pair(text: &str) -> bool {
        let text = menshen_text::confusable_skeleton(text).replace(' ', "");
        text.len() == 9
            && text.find(',') == Some(3)
            && matches!(split_pair(&text), Some((..=0xff, ..=0xffff)))
    }

    pub fn is_among<'a>(&self, cards: impl IntoIterator<Item = &'a Card>) -> bool {
        cards
            .into_iter()
            .any(|other| other.normalized() == self.normalized())
    }
}

fn split_pair(text: &str) -> Option<(u64, u64)> {
    let (facility, number) = text.split_once([',', '/'])?;
    let read = |part: &str| {
        part.trim()
            .parse::<u32>()
            .ok()
            .filter(|_| !part.contains('+'))
    };
    Some((read(facility)?.into(), read(number)?.into()))
}

impl FromStr for Card {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = &*menshen_text::confusable_skeleton(text);
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | ':');
        let is_well_formed = text.chars().all(is_allowed) || split_pair(text).is_some();
        if !(1..=MAX_CARD_CHARS).contains(&text.len()) || !is_well_formed {
            Err(format!(
                "a card's number has 1 to {MAX_CARD_CHARS} letters, digits, hyphens and colons, \
                 or is a facility code and a number, as in 068,55881"
            ))
        } else if !text.contains(|c: char| c.is_ascii_alphanumeric() && c != '0') {
            Err("a card's number cannot be all zeros, which a failed read gives too".to_owned())
        } else {
            Ok(Self(text.replace(' ', "")))
        }
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Unvalidated input from a reader.
#[derive(Debug, Clone, PartialEq)]
pub struct Credential {
    pub kind: CredentialKind,
    pub text: String,
    /// Typed after it.
    pub pin: Option<Pin>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_facility_code_and_a_number_equal_the_number_printed_beside_them() {
        let normalized = |text: &str| text.parse::<Card>().ok().map(|it| it.normalized());
        for text in [
            "068,55881",
            "68/55881",
            "068, 55881",
            "０６８，５５８８１",
            "0004512329",
        ] {
            assert_eq!(normalized(text).as_deref(), Some("4512329"), "{text}");
        }
        assert_eq!(normalized("0012/0700000").as_deref(), Some("12,700000"));
        for text in ["000,00000", "1,2,3", "a,1", "1,", "+1,2"] {
            assert_eq!(normalized(text), None, "{text}");
        }
        assert_eq!(
            ["068,55881", "68,55881", "512,34567", "123,456"].map(Card::is_printed_pair),
            [true, false, false, false]
        );
    }
}
