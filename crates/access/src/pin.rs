//! The number that a person types after their card.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Digest;

/// After this many wrong PINs within [`PIN_LOCKOUT`], even the right one is refused.
pub const MAX_WRONG_PINS: usize = 5;
pub const PIN_LOCKOUT: Duration = Duration::from_secs(15 * 60);

/// 4 to 12 digits.
#[derive(Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "String")]
pub struct Pin(String);

/// It keeps a PIN from being read off a record. A PIN is too short to resist a search, so what
/// protects it is the record's encryption.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PinHash {
    salt: i64,
    hash: Digest,
}

impl Pin {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn hash(&self, salt: i64) -> PinHash {
        let hash = Digest::of([&b"pin"[..], &salt.to_be_bytes(), self.0.as_bytes()]);
        PinHash { salt, hash }
    }
}

impl PinHash {
    pub fn matches(&self, pin: &Pin) -> bool {
        pin.hash(self.salt) == *self
    }
}

impl FromStr for Pin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_valid = (4..=12).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_digit());
        is_valid
            .then(|| Self(text.to_owned()))
            .ok_or("a PIN has 4 to 12 digits")
    }
}

impl TryFrom<String> for Pin {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Debug for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}
