//! Card numbers and QR codes, as a reader reports them.

use std::fmt;
use std::str::FromStr;

use menshen_text::json_text;

use crate::CredentialKind;

const MAX_CARD_CHARS: usize = 64;

pub const CODE_PREFIX: &str = "MSN1";

/// A card number as printed or read.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Card(String);

json_text!(Card, "1 to 64 letters, digits, hyphens and colons");

impl Card {
    /// The form to compare by, since readers differ in case and leading zeros.
    pub fn normalized(&self) -> String {
        self.0.trim_start_matches('0').to_ascii_uppercase()
    }

    pub fn is_among<'a>(&self, cards: impl IntoIterator<Item = &'a Card>) -> bool {
        cards
            .into_iter()
            .any(|other| other.normalized() == self.normalized())
    }
}

impl FromStr for Card {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = &*menshen_text::confusable_skeleton(text);
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | ':');
        if !(1..=MAX_CARD_CHARS).contains(&text.len()) || !text.chars().all(is_allowed) {
            Err(format!(
                "a card's number has 1 to {MAX_CARD_CHARS} letters, digits, hyphens and colons"
            ))
        } else if text.chars().all(|c| matches!(c, '0' | '-' | ':')) {
            Err("a card's number cannot be all zeros, which a failed read gives too".to_owned())
        } else {
            Ok(Self(text.to_owned()))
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
}
