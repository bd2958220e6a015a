//! Gates and phones, and the commands that an operator has given their doors.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Digest, Direction, GateId, GateKey, Purpose, Region, Right, ZoneId};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    pub key: GateKey,
    pub id: GateId,
    pub zone: ZoneId,
    pub rights: BTreeSet<Right>,
    /// The default for an attempt that names none, as is `direction`.
    pub purpose: Purpose,
    pub direction: Option<Direction>,
    /// An access `allow` here is also an attendance record.
    pub counts_attendance: bool,
    pub region: Option<Region>,
    pub token_hash: Digest,
    pub certificate: Option<PinnedCertificate>,
    pub added_at: Timestamp,
    pub door: DoorCommands,
    pub phone: Option<Phone>,
}

/// How often a door's code changes.
const CODE_SECONDS: i64 = 30;

/// Starts every phone's id, and no other gate's.
pub const PHONE_PREFIX: &str = "phone-";

/// Replaces a phone's id in records that outlast its holder.
pub const ANONYMOUS_PHONE_ID: &str = "phone";

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DoorCommands {
    pub lockdown: bool,
    pub held_until: Option<Timestamp>,
    /// A gate that receives this within seconds opens once.
    pub opened_at: Option<Timestamp>,
    /// A new value resets the spoof history of this gate.
    pub spoofs_cleared_at: Option<Timestamp>,
    /// When the latest open, hold, lockdown or release was ordered. The gate echoes it as an
    /// acknowledgement.
    pub ordered_at: Option<Timestamp>,
}

/// A gate that belongs to one person, and only verifies that person's face.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Phone {
    pub holder: [u8; 16],
    /// With no networks and no door code, its punches count as remote.
    pub networks: Vec<ipnet::IpNet>,
    pub needs_door_code: bool,
}

/// A client certificate that authenticates a gate in place of its token.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PinnedCertificate {
    pub fingerprint: Digest,
    pub until: Timestamp,
}

impl Gate {
    /// With the default settings.
    pub fn new(key: GateKey, id: GateId, token_hash: Digest, added_at: Timestamp) -> Self {
        Self {
            key,
            id,
            zone: ZoneId::default(),
            rights: BTreeSet::new(),
            purpose: Purpose::Access,
            direction: None,
            counts_attendance: false,
            region: None,
            certificate: None,
            door: DoorCommands::default(),
            phone: None,
            token_hash,
            added_at,
        }
    }

    /// The code that phones scan at the door, and when it next changes. Any node that has the gate
    /// can verify it.
    pub fn door_code(&self, now: Timestamp) -> (String, Timestamp) {
        let step = now.as_second().div_euclid(CODE_SECONDS);
        let next = Timestamp::from_second((step + 1) * CODE_SECONDS).unwrap_or(now);
        (self.code_for_step(step), next)
    }

    /// Allows for the time to take a photo, and for a clock that is slightly ahead.
    pub fn accepts_door_code(&self, code: &str, now: Timestamp) -> bool {
        let step = now.as_second().div_euclid(CODE_SECONDS);
        (step - 3..=step + 1).any(|step| self.code_for_step(step) == code)
    }

    fn code_for_step(&self, step: i64) -> String {
        hex::encode(
            &Digest::of([&b"door code"[..], &self.token_hash.0, &step.to_be_bytes()]).0[..12],
        )
    }
}
