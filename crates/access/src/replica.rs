//! Records as they are replicated to an edge or an offline gate.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{Gate, Grant, PhotoKey, Profile, RecordKind, RecordState, Template, Zone};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RecordVersion {
    pub kind: RecordKind,
    /// The bytes of the record's key or id.
    pub subject: ByteBuf,
    pub version: i64,
    pub state: RecordState,
    pub tag: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub replica: RecordVersion,
    /// `None` unless it is live.
    pub body: Option<RecordBody>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum RecordBody {
    Person {
        profile: Box<Profile>,
        /// Templates only, without crops. `None` if the campus enrols its own faces.
        photos: Option<Vec<(PhotoKey, Vec<Template>)>>,
    },
    Zone(Zone),
    Gate(Gate),
    Token(Grant),
    /// The rule as JSON.
    Rule(String),
}

impl RecordVersion {
    pub fn key(&self) -> Result<[u8; 16], MalformedRecord> {
        (self.subject[..].try_into()).map_err(|_| MalformedRecord)
    }

    pub fn id<T: std::str::FromStr>(&self) -> Result<T, MalformedRecord> {
        let id = str::from_utf8(&self.subject)
            .ok()
            .and_then(|id| id.parse().ok());
        id.ok_or(MalformedRecord)
    }
}

pub struct GateRecord {
    /// Without photos.
    pub record: Record,
    /// One template for each model that the gate may use.
    pub faces: Vec<Template>,
}

#[derive(Debug, thiserror::Error)]
#[error("a record's subject is not of its kind")]
pub struct MalformedRecord;
