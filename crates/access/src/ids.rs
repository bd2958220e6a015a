//! The names that operators give to people, gates and zones, and the opaque keys behind them.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::sql_newtype;

const MAX_ID_CHARS: usize = 128;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidId {
    #[error("an id has 1 to {MAX_ID_CHARS} characters")]
    Length,
    #[error("an id has no control characters, and no space at either end")]
    Invisible,
    #[error("an id cannot be \".\" or \"..\", which no URL can carry")]
    Dots,
}

fn check(id: &str) -> Result<(), InvalidId> {
    if !(1..=MAX_ID_CHARS).contains(&id.chars().count()) {
        Err(InvalidId::Length)
    } else if id.trim() != id || id.chars().any(|c| c.is_control() || c == '\u{feff}') {
        Err(InvalidId::Invisible)
    } else if matches!(id, "." | "..") {
        Err(InvalidId::Dots)
    } else {
        Ok(())
    }
}

macro_rules! text_id {
    ($name:ident) => {
        #[derive(
            Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
        )]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidId;

            fn try_from(id: String) -> Result<Self, InvalidId> {
                check(&id).map(|()| Self(id))
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(id: &str) -> Result<Self, InvalidId> {
                id.to_owned().try_into()
            }
        }

        /// Quoted and escaped, so that it stays text in a message or a log.
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:?}", self.0)
            }
        }

        sql_newtype!($name);
    };
}

text_id!(PersonId);
text_id!(GateId);
text_id!(ZoneId);
text_id!(CampusId);
text_id!(GroupId);
text_id!(RuleId);
text_id!(TokenId);
text_id!(NodeId);

impl PersonId {
    /// The usual spelling of this id, or the id itself if that spelling is invalid.
    pub fn normalized(&self) -> Self {
        (menshen_text::normalize_name(&self.0).try_into()).unwrap_or_else(|_| self.clone())
    }
}

impl RuleId {
    /// The schedule that is never closed.
    pub fn always() -> Self {
        Self("always".to_owned())
    }
}

impl Default for RuleId {
    fn default() -> Self {
        Self("default".to_owned())
    }
}

impl TokenId {
    /// The actor for the owner token in the data folder.
    pub fn owner() -> Self {
        Self("owner".to_owned())
    }

    /// The actor for timed jobs, and for commands run on a stopped node.
    pub fn node() -> Self {
        Self("node".to_owned())
    }
}

/// Deserializes a patch field: `null` clears it, and omitting it leaves it unchanged.
pub fn nullable<'de, T: Deserialize<'de>, D: serde::Deserializer<'de>>(
    field: D,
) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(field).map(Some)
}

impl Default for CampusId {
    fn default() -> Self {
        Self("default".to_owned())
    }
}

impl Default for ZoneId {
    fn default() -> Self {
        Self("default".to_owned())
    }
}

/// Random, and never used again: an id that is erased and enrolled afresh is another person.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PersonKey(pub [u8; 16]);
sql_newtype!(PersonKey);

/// Random, and never used again: an id that is revoked and added afresh is another gate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GateKey(pub [u8; 16]);
sql_newtype!(GateKey);

/// Names the model that made a vector. Vectors of different models are never compared.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint(pub String);
sql_newtype!(Fingerprint);

/// A SHA-256 hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(pub [u8; 32]);
sql_newtype!(Digest);

impl Digest {
    /// What is stored in place of a bearer token.
    pub fn of_token(token: &str) -> Self {
        Self::of([token.as_bytes()])
    }

    /// Each part is hashed with its length, so that no two lists share a hash.
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut context = digest::Context::new(&digest::SHA256);
        for part in parts {
            context.update(&(part.len() as u64).to_le_bytes());
            context.update(part);
        }
        let mut hash = [0; 32];
        hash.copy_from_slice(context.finish().as_ref());
        Self(hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_kept_exactly_or_refused_with_its_cause() {
        for id in ["00123", "张伟", "a/b c", "O'Neil%20", &"门".repeat(128)] {
            assert_eq!(id.parse::<PersonId>().unwrap().as_str(), id);
        }
        for (id, cause) in [
            ("", InvalidId::Length),
            (&"x".repeat(129), InvalidId::Length),
            ("7 ", InvalidId::Invisible),
            ("a\nb", InvalidId::Invisible),
            ("\u{feff}7", InvalidId::Invisible),
            ("..", InvalidId::Dots),
        ] {
            assert_eq!(id.parse::<PersonId>(), Err(cause));
        }
    }

    #[test]
    fn moving_a_boundary_between_parts_changes_the_digest() {
        let of = |parts: [&str; 2]| Digest::of(parts.map(str::as_bytes));
        assert_ne!(of(["ab", "c"]), of(["a", "bc"]));
    }
}
