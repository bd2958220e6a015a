//! What an admin token allows.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Digest, Role, TokenId, ZoneId};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub id: TokenId,
    pub role: Role,
    /// Empty: every zone.
    pub zones: BTreeSet<ZoneId>,
    pub token_hash: Digest,
    pub expires_at: Timestamp,
}

impl Grant {
    /// The grant of the owner token in the data folder.
    pub fn owner(token_hash: Digest) -> Self {
        Self {
            id: TokenId::owner(),
            role: Role::Owner,
            zones: BTreeSet::new(),
            token_hash,
            expires_at: Timestamp::MAX,
        }
    }

    pub fn covers_zone(&self, zone: &ZoneId) -> bool {
        self.zones.is_empty() || self.zones.contains(zone)
    }
}
