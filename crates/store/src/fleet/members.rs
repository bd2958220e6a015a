//! What a centre knows of its campuses and edges.

use jiff::Timestamp;
use menshen_access::{CampusId, Faces, NodeId, RecordKind, RecordState};
use serde::{Deserialize, Serialize};

use crate::{Db, StoreError, random};

/// An edge's event numbers start at its serial times 2³⁶, so that no id means something at two
/// nodes. With this many serials they stay exact in JavaScript.
const SERIALS: u32 = 1 << 17;

#[derive(Clone, Serialize, Deserialize)]
pub struct Campus {
    pub id: CampusId,
    pub faces: Faces,
    /// Encrypts its records in transit. Revoking an edge rotates it.
    pub key: [u8; 32],
    /// The digest of the sites that the last rollout left on its edges.
    pub sites: Option<menshen_access::Digest>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    pub serial: u32,
    pub id: NodeId,
    pub campus: CampusId,
    /// The host names that it may get certificates for. Empty allows any.
    pub names: Vec<String>,
    /// The secret in its join token, and when that expires.
    pub invitation: ([u8; 32], Timestamp),
    /// Set by the one edge that has used the token.
    pub public_key: Option<[u8; 32]>,
    pub revoked: bool,
}

impl Db {
    pub fn campus(&self, id: &CampusId) -> Result<Option<Campus>, StoreError> {
        self.note(&format!("campus/{}", id.as_str()))
    }

    /// The campuses that have had an edge or a fleet setting.
    pub fn campuses(&self) -> Result<Vec<Campus>, StoreError> {
        self.notes("campus")
    }

    pub fn put_campus(&self, campus: &Campus) -> Result<(), StoreError> {
        if self
            .campus(&campus.id)?
            .is_none_or(|old| old.faces != campus.faces)
        {
            self.route_afresh(&campus.id)?;
        }
        self.put_note(&format!("campus/{}", campus.id.as_str()), campus)
    }

    pub fn campus_or_new(&self, id: &CampusId) -> Result<Campus, StoreError> {
        let new = Campus {
            id: id.clone(),
            faces: Faces::Everywhere,
            key: random()?,
            sites: None,
        };
        Ok(self.campus(id)?.unwrap_or(new))
    }

    pub fn member(&self, serial: u32) -> Result<Option<Member>, StoreError> {
        self.note(&format!("node/{serial}"))
    }

    pub(super) fn member_named_by(
        &self,
        replica: &menshen_access::replica::Replica,
    ) -> Result<Option<Member>, StoreError> {
        self.member(
            replica.subject[..]
                .try_into()
                .map(u32::from_be_bytes)
                .unwrap_or_default(),
        )
    }

    /// Includes revoked edges.
    pub fn members(&self) -> Result<Vec<Member>, StoreError> {
        self.notes("node")
    }

    pub fn put_member(&self, member: &Member) -> Result<(), StoreError> {
        self.put_note(&format!("node/{}", member.serial), member)
    }

    /// Random, since a restored centre has forgotten the latest serials that it issued.
    pub fn unused_serial(&self) -> Result<u32, StoreError> {
        for _ in 0..1000 {
            let serial = 1 + u32::from_le_bytes(random()?) % (SERIALS - 1);
            if self.member(serial)?.is_none() {
                return Ok(serial);
            }
        }
        Err(StoreError::Damaged("list of nodes"))
    }

    /// Also rotates the campus's key, so that the edge cannot read later records.
    pub fn revoke_member(&self, member: Member) -> Result<(), StoreError> {
        self.put_campus(&Campus {
            key: random()?,
            ..self.campus_or_new(&member.campus)?
        })?;
        let subject = member.serial.to_be_bytes();
        self.issue(
            &member.campus,
            (RecordKind::Node, &subject),
            RecordState::Erased,
            0,
        )?;
        self.put_member(&Member {
            revoked: true,
            ..member
        })
    }
}
