//! What a centre knows of its campuses and edges.

use jiff::Timestamp;
use menshen_access::{CampusId, Faces, NodeId, RecordKind, RecordState};
use serde::{Deserialize, Serialize};

use crate::{Db, StoreError, random};

/// An edge's event numbers start at its serial times 2³⁶, so that no id means something at two
/// nodes. With this many serials they stay exact in JavaScript.
const SERIAL_LIMIT: u32 = 1 << 17;

#[derive(Clone, Serialize, Deserialize)]
pub struct FleetCampus {
    pub id: CampusId,
    pub faces: Faces,
    /// Encrypts its records in transit. Revoking an edge rotates it.
    pub key: [u8; 32],
    /// The digest of the sites that the last rollout left on its edges.
    pub sites: Option<menshen_access::Digest>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct EdgeNode {
    pub serial: u32,
    pub id: NodeId,
    pub campus: CampusId,
    /// The host names that it may get certificates for. If empty, it claims them as it asks.
    pub names: Vec<String>,
    /// The secret in its join token, and when that expires.
    pub invitation: ([u8; 32], Timestamp),
    /// Set by the one edge that has used the token.
    pub public_key: Option<[u8; 32]>,
    pub revoked: bool,
}

impl Db {
    pub fn campus(&self, id: &CampusId) -> Result<Option<FleetCampus>, StoreError> {
        self.kv_get(&format!("campus/{}", id.as_str()))
    }

    /// The campuses that have had an edge or a fleet setting.
    pub fn campuses(&self) -> Result<Vec<FleetCampus>, StoreError> {
        self.kv_list("campus")
    }

    pub fn put_campus(&self, campus: &FleetCampus) -> Result<(), StoreError> {
        if self
            .campus(&campus.id)?
            .is_none_or(|old| old.faces != campus.faces)
        {
            self.reset_routing(&campus.id)?;
        }
        self.kv_put(&format!("campus/{}", campus.id.as_str()), campus)
    }

    pub fn campus_or_new(&self, id: &CampusId) -> Result<FleetCampus, StoreError> {
        let new = FleetCampus {
            id: id.clone(),
            faces: Faces::Everywhere,
            key: random()?,
            sites: None,
        };
        Ok(self.campus(id)?.unwrap_or(new))
    }

    pub fn edge_node(&self, serial: u32) -> Result<Option<EdgeNode>, StoreError> {
        self.kv_get(&format!("node/{serial}"))
    }

    pub(super) fn edge_node_of_record(
        &self,
        replica: &menshen_access::replica::RecordVersion,
    ) -> Result<Option<EdgeNode>, StoreError> {
        self.edge_node(
            replica.subject[..]
                .try_into()
                .map(u32::from_be_bytes)
                .unwrap_or_default(),
        )
    }

    /// Includes revoked edges.
    pub fn edge_nodes(&self) -> Result<Vec<EdgeNode>, StoreError> {
        self.kv_list("node")
    }

    pub fn put_edge_node(&self, member: &EdgeNode) -> Result<(), StoreError> {
        self.kv_put(&format!("node/{}", member.serial), member)
    }

    /// Random, since a restored centre has forgotten the latest serials that it issued.
    pub fn unused_serial(&self) -> Result<u32, StoreError> {
        for _ in 0..1000 {
            let serial = 1 + u32::from_le_bytes(random()?) % (SERIAL_LIMIT - 1);
            if self.edge_node(serial)?.is_none() {
                return Ok(serial);
            }
        }
        Err(StoreError::Damaged("list of nodes"))
    }

    /// Also rotates the campus's key, so that the edge cannot read later records.
    pub fn revoke_edge_node(&self, member: EdgeNode) -> Result<(), StoreError> {
        self.put_campus(&FleetCampus {
            key: random()?,
            ..self.campus_or_new(&member.campus)?
        })?;
        let subject = member.serial.to_be_bytes();
        self.issue_version(
            &member.campus,
            (RecordKind::Node, &subject),
            RecordState::Erased,
            0,
        )?;
        self.put_edge_node(&EdgeNode {
            revoked: true,
            ..member
        })
    }
}
