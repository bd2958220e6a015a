//! Which campuses have certificates for each host name, so that an edge cannot pose as another
//! campus's.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use menshen_access::CampusId;
use serde::{Deserialize, Serialize};

use super::EdgeNode;
use crate::{Db, StoreError};

/// An edge is being set up for this long after it joins, and may share any name.
const SETUP: SignedDuration = SignedDuration::from_hours(24);
/// An edge that joined before names were recorded has renewed all of its own within this.
const FIRST_RENEWALS: SignedDuration = SignedDuration::from_hours(90 * 24);
const MAX_CLAIMS: usize = 100_000;

#[derive(Default, Serialize, Deserialize)]
struct Holders {
    campuses: BTreeSet<CampusId>,
    /// A fleet-wide rollout has listed it.
    is_shared: bool,
}

#[derive(Serialize, Deserialize)]
struct Claimant {
    may_share_until: Timestamp,
    claims: usize,
}

/// Names are filed under their parent domain, since a wildcard stands for one label.
fn folder_and_label(name: &str) -> (String, &str) {
    let (label, parent) = name.split_once('.').unwrap_or((name, ""));
    (format!("host/{parent}"), label)
}

fn holders_key(name: &str) -> String {
    let (folder, label) = folder_and_label(name);
    format!("{folder}/{label}")
}

fn claimant_key(edge: &EdgeNode) -> String {
    format!("claimant/{}", edge.serial)
}

/// A certificate for either name would pass for the other at some host.
fn overlap(one: &str, other: &str) -> bool {
    let ((folder, label), (other_folder, other_label)) =
        (folder_and_label(one), folder_and_label(other));
    folder == other_folder && (label == other_label || label == "*" || other_label == "*")
}

impl Db {
    pub fn begin_edge_setup(&self, edge: &EdgeNode) -> Result<(), StoreError> {
        let claimant = Claimant {
            may_share_until: Timestamp::now() + SETUP,
            claims: 0,
        };
        self.kv_put(&claimant_key(edge), &claimant)
    }

    /// Gives the name to that campus, or to all, whoever else has it.
    pub fn grant_host_name(&self, name: &str, campus: Option<&CampusId>) -> Result<(), StoreError> {
        let mut holders: Holders = self.kv_get(&holders_key(name))?.unwrap_or_default();
        holders.campuses.extend(campus.cloned());
        holders.is_shared |= campus.is_none();
        self.kv_put(&holders_key(name), &holders)
    }

    /// Records the names as the edge's campus's, and returns those that it may not have.
    pub fn claim_host_names(
        &self,
        edge: &EdgeNode,
        names: &[String],
        of_centre: &[String],
    ) -> Result<Vec<String>, StoreError> {
        let stored: Option<Claimant> = self.kv_get(&claimant_key(edge))?;
        let claims_before = stored.as_ref().map(|it| it.claims);
        let mut claimant = stored.unwrap_or(Claimant {
            may_share_until: Timestamp::now() + FIRST_RENEWALS,
            claims: 0,
        });
        let may_share = !edge.names.is_empty() || Timestamp::now() < claimant.may_share_until;
        let is_ours = |it: &Holders| it.is_shared || it.campuses.contains(&edge.campus);
        let mut refused = Vec::new();
        for name in names {
            let holders: Option<Holders> = self.kv_get(&holders_key(name))?;
            if holders.as_ref().is_some_and(is_ours) {
                continue;
            }
            let is_taken = || {
                let (folder, label) = folder_and_label(name);
                let overlapping: Vec<Holders> = match label {
                    "*" => self.kv_list(&folder)?,
                    _ => Vec::from_iter(self.kv_get(&format!("{folder}/*"))?),
                };
                Ok::<_, StoreError>(
                    holders.is_some()
                        || !overlapping.iter().all(is_ours)
                        || of_centre.iter().any(|it| overlap(it, name)),
                )
            };
            if claimant.claims >= MAX_CLAIMS || !may_share && is_taken()? {
                refused.push(name.clone());
            } else {
                claimant.claims += 1;
                self.grant_host_name(name, Some(&edge.campus))?;
            }
        }
        // A renewal writes nothing, so it works on a full disk.
        if claims_before != Some(claimant.claims) {
            self.kv_put(&claimant_key(edge), &claimant)?;
        }
        Ok(refused)
    }
}
