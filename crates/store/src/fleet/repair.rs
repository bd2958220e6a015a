//! Anti-entropy repair. When an edge's checksum keeps differing from the centre's, the edge sends
//! an inventory and the centre resends what is missing. If the edge holds a version that the centre
//! issued but no longer has, the centre was restored from a backup, and reapplies the revocations
//! in that version.

use std::collections::HashMap;

use menshen_access::replica::{RecordBody, RecordVersion};
use menshen_access::{
    CampusId, ErasureCause, Faces, GateKey, PersonKey, RecordKind, RecordState, TokenId,
};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use serde_json::json;

use super::record_versions::read_record_version;
use crate::error::default_if_damaged;
use crate::{AuditAction, Db, StoreError};

const PAGE: usize = 500;

/// A record's kind and subject.
type InventoryCursor = (String, ByteBuf);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    pub after: InventoryCursor,
    pub holdings: Vec<InventoryEntry>,
    /// Where the next page starts, if there is one.
    pub next: Option<InventoryCursor>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct InventoryEntry {
    replica: RecordVersion,
    /// Without templates.
    body: Option<RecordBody>,
}

impl Db {
    pub fn inventory(
        &self,
        campus: &CampusId,
        after: InventoryCursor,
    ) -> Result<Inventory, StoreError> {
        let (mut holdings, mut next) = (Vec::new(), None);
        for replica in self.record_versions_between(campus, &after, &None, PAGE as i64)? {
            next = Some((replica.kind.as_str().to_owned(), replica.subject.clone()));
            let is_restrictive = matches!(replica.kind, RecordKind::Person | RecordKind::Gate);
            let body = is_restrictive
                .then(|| self.record_body(&replica, Faces::Centre))
                .transpose()?
                .flatten();
            holdings.push(InventoryEntry { replica, body });
        }
        let next = next.filter(|_| holdings.len() == PAGE);
        Ok(Inventory {
            after,
            holdings,
            next,
        })
    }

    fn record_versions_between(
        &self,
        campus: &CampusId,
        after: &InventoryCursor,
        through: &Option<InventoryCursor>,
        most: i64,
    ) -> Result<Vec<RecordVersion>, StoreError> {
        let sql = "
            SELECT * FROM replicas
            WHERE (kind, subject) > (?2, ?3) AND (kind, subject) <= (?4, ?5) AND campus = ?1
            ORDER BY kind, subject LIMIT ?6";
        let (kind, subject) = through
            .as_ref()
            .map_or(("~", &[][..]), |(kind, subject)| (kind, subject));
        self.query_all(
            sql,
            (campus, &after.0, &after.1[..], kind, subject, most),
            read_record_version,
        )
    }

    pub fn repair(&self, campus: &CampusId, inventory: Inventory) -> Result<(), StoreError> {
        let ours = self.record_versions_between(campus, &inventory.after, &inventory.next, -1)?;
        let mut ours = HashMap::<_, _>::from_iter(
            ours.into_iter()
                .map(|it| ((it.kind.as_str(), it.subject.clone()), it)),
        );
        let mut lacked = Vec::new();
        for InventoryEntry { replica, body } in inventory.holdings {
            let own = ours.remove(&(replica.kind.as_str(), replica.subject.clone()));
            let is_forgotten = own.as_ref().is_none_or(|own| {
                own.version < replica.version
                    || replica.state == RecordState::Erased && own.state != replica.state
            });
            if is_forgotten && self.tag(campus, &replica) == replica.tag {
                self.reapply_lost_revocation(campus, &replica, body)?;
                let state = match own {
                    Some(own) if replica.state != RecordState::Erased => own.state,
                    _ if replica.state == RecordState::Erased => RecordState::Erased,
                    _ => RecordState::Left,
                };
                // If the subject has just changed, that change is routed after this version.
                let is_here = state != RecordState::Live
                    || self.record_body(&replica, Faces::Pinned)?.is_some();
                let state = if is_here { state } else { RecordState::Left };
                self.issue_version(
                    campus,
                    (replica.kind, &replica.subject),
                    state,
                    replica.version,
                )?;
            } else {
                lacked.extend(own.filter(|own| *own != replica));
            }
        }
        let sql = "UPDATE replicas SET unsent = max(unsent, 1 + is_first) WHERE kind = ? AND subject = ? AND campus = ?";
        (lacked.into_iter().chain(ours.into_values())).try_for_each(|it| {
            self.execute(sql, (it.kind, &it.subject[..], campus))
                .map(drop)
        })
    }

    /// The tag authenticates the version and the state, but not the body. So an edge is trusted
    /// only to reduce someone's rights.
    fn reapply_lost_revocation(
        &self,
        campus: &CampusId,
        replica: &RecordVersion,
        body: Option<RecordBody>,
    ) -> Result<(), StoreError> {
        let (by, mut concerns) = (TokenId::node(), None);
        match (replica.kind, replica.state, body) {
            (RecordKind::Person, state, body) => {
                let Some(person) = default_if_damaged(self.person(PersonKey(replica.key()?)))?
                else {
                    return Ok(());
                };
                let key = person.key;
                match (state, body) {
                    (RecordState::Erased, _) => {
                        return self.erase_person(key, ErasureCause::Request, &by).map(drop);
                    }
                    (RecordState::Live, Some(RecordBody::Person { profile, photos })) => {
                        let is_pinned = self.campus_or_new(campus)?.faces == Faces::Pinned;
                        let photos =
                            Vec::from_iter(photos.iter().flatten().map(|(photo, _)| *photo));
                        self.restrict_person(person, *profile, (!is_pinned).then_some(&photos))?;
                    }
                    _ => {
                        let mut profile = person.profile;
                        profile
                            .campuses
                            .retain(|it| state != RecordState::Left || it != campus);
                        self.put_person(profile)?;
                    }
                }
                concerns = Some(key);
            }
            (RecordKind::Gate, state, body) => match (self.gate(GateKey(replica.key()?))?, body) {
                (Some(gate), _) if state != RecordState::Live => drop(self.revoke_gate(&gate.id)?),
                (Some(gate), Some(RecordBody::Gate(later))) => self.restrict_gate(gate, &later)?,
                _ => return Ok(()),
            },
            // A live token in a later version is another one under the same id.
            (RecordKind::Token, ..) => drop(self.revoke_grant(&replica.id()?)?),
            (RecordKind::Node, ..) => {
                (self.edge_node_of_record(replica)?.into_iter())
                    .try_for_each(|member| self.revoke_edge_node(member))?;
            }
            _ => {}
        }
        let detail = json!({ "kind": replica.kind, "state": replica.state, "campus": campus });
        self.audit(
            &by,
            AuditAction {
                action: "fleet.recover",
                person: concerns,
                detail,
            },
        )
    }
}
