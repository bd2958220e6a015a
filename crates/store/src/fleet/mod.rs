//! Replication between a centre and its edges. SQLite at each end is the source of truth, and NATS
//! is only the transport. Edges receive versioned records that apply idempotently in any order, and
//! upload journals that the centre deduplicates by id.

mod applying;
mod archive;
mod edge_nodes;
mod repair;
mod replica_state;
mod record_versions;
mod routing;
#[cfg(test)]
mod tests;

pub use archive::{Journal, RetainedFrames, JournalPosition, JournalRows};
pub use edge_nodes::{FleetCampus, EdgeNode};
pub use repair::Inventory;
pub use replica_state::ReplicaState;
pub use record_versions::ReplicaChecksum;
pub use routing::OutgoingRecord;
