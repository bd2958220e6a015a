//! The fixed words that the store and the APIs share. Each is spelled here once, and never changes.

use std::fmt;
use std::str::FromStr;

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use serde::{Deserialize, Serialize, Serializer};

#[derive(Debug, thiserror::Error)]
#[error("{written:?} is not a {what}; use {}", choices.join(", "))]
pub struct UnknownWord {
    written: String,
    what: &'static str,
    choices: &'static [&'static str],
}

macro_rules! words {
    ($(#[$doc:meta])* $name:ident, $what:literal { $($(#[$note:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
        #[serde(try_from = "String")]
        pub enum $name {
            $($(#[$note])* $variant,)+
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl FromStr for $name {
            type Err = UnknownWord;

            fn from_str(written: &str) -> Result<Self, UnknownWord> {
                match written {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(UnknownWord {
                        written: written.chars().take(64).collect(),
                        what: $what,
                        choices: &[$($word),+],
                    }),
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = UnknownWord;

            fn try_from(written: String) -> Result<Self, UnknownWord> {
                written.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.as_str())
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl ToSql for $name {
            fn to_sql(&self, to: rusqlite::types::Assign) -> rusqlite::Result<()> {
                self.as_str().to_sql(to)
            }
        }

        impl FromSql for $name {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                value.as_str()?.parse().map_err(|error| FromSqlError::Other(Box::new(error)))
            }
        }
    };
}

words! {
    /// How hard a zone looks for a print or a screen.
    Liveness, "liveness tier" {
        Off = "off",
        Balanced = "balanced",
        Strict = "strict",
    }
}

words! {
    /// What a gate may do besides asking for decisions.
    Right, "right" {
        Events = "events",
        Offline = "offline",
        Vectors = "vectors",
    }
}

words! {
    Purpose, "purpose" {
        Access = "access",
        Attendance = "attendance",
        Visitor = "visitor",
    }
}

words! {
    Decision, "decision" {
        Allow = "allow",
        Deny = "deny",
        Retry = "retry",
        Fallback = "fallback",
        Pending = "pending",
    }
}

words! {
    Reason, "reason" {
        Matched = "matched",
        Unknown = "unknown",
        Spoof = "spoof",
        /// The person, their face or the gate was removed after the match.
        Revoked = "revoked",
        NoFace = "no_face",
        SeveralFaces = "several_faces",
        FaceTooSmall = "face_too_small",
        FrameTooTight = "frame_too_tight",
        NearTie = "near_tie",
        Overloaded = "overloaded",
        Unavailable = "unavailable",
    }
}

impl Reason {
    pub fn decision(self) -> Decision {
        match self {
            Self::Matched => Decision::Allow,
            Self::Unknown | Self::Spoof | Self::Revoked => Decision::Deny,
            Self::NoFace
            | Self::SeveralFaces
            | Self::FaceTooSmall
            | Self::FrameTooTight
            | Self::NearTie => Decision::Retry,
            Self::Overloaded | Self::Unavailable => Decision::Fallback,
        }
    }
}
