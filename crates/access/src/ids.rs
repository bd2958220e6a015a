//! The names that operators give to people, gates and zones, and the opaque keys behind them.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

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

/// Stores a newtype as the value inside it.
macro_rules! sql_newtype {
    ($name:ident) => {
        impl rusqlite::ToSql for $name {
            fn to_sql(&self, to: rusqlite::types::Assign) -> rusqlite::Result<()> {
                self.0.to_sql(to)
            }
        }

        impl rusqlite::types::FromSql for $name {
            fn column_result(
                value: rusqlite::types::ValueRef<'_>,
            ) -> rusqlite::types::FromSqlResult<Self> {
                rusqlite::types::FromSql::column_result(value).map(Self)
            }
        }
    };
}
pub(super) use sql_newtype;

macro_rules! text_id {
    ($name:ident) => {
        #[derive(
            Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
        )]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            #[allow(dead_code)]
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
    /// In its usual spelling, if that is an id at all.
    pub fn tidied(&self) -> Self {
        (super::tidy(&self.0).try_into()).unwrap_or_else(|_| self.clone())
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
    /// Stands for the token in the data folder.
    pub fn owner() -> Self {
        Self("owner".to_owned())
    }

    /// Stands for what happens by the clock, or by a command on the stopped node.
    pub fn node() -> Self {
        Self("node".to_owned())
    }
}

/// For a field that `null` clears, and that keeps its value when it is left out.
pub fn nullable<'de, T: Deserialize<'de>, D: serde::Deserializer<'de>>(
    field: D,
) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(field).map(Some)
}

/// Gives a type that has `FromStr` and `Display` the same form in JSON.
macro_rules! json_text {
    ($name:ident, $description:literal) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(from)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }

        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                let text = utoipa::openapi::ObjectBuilder::new();
                let text = text.schema_type(utoipa::openapi::Type::String);
                text.description(Some($description)).into()
            }
        }

        impl utoipa::ToSchema for $name {}
    };
}
pub(crate) use json_text;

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

/// A time as the store keeps it.
pub(super) struct Millis(pub jiff::Timestamp);

impl ToSql for Millis {
    fn to_sql(&self, to: rusqlite::types::Assign) -> rusqlite::Result<()> {
        self.0.as_millisecond().to_sql(to)
    }
}

impl FromSql for Millis {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let millis = value.as_i64()?;
        jiff::Timestamp::from_millisecond(millis)
            .map(Self)
            .map_err(|_| FromSqlError::OutOfRange(millis))
    }
}

/// A value that the store keeps as JSON.
pub(super) struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, to: rusqlite::types::Assign) -> rusqlite::Result<()> {
        serde_json::to_string(&self.0)
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(Box::new(error)))?
            .to_sql(to)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let parsed = serde_json::from_str(value.as_str()?);
        parsed
            .map(Self)
            .map_err(|error| FromSqlError::Other(Box::new(error)))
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
