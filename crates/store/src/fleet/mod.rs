//! Replication between a centre and its edges. SQLite at each end is the source of truth, and NATS
//! is only the transport. Edges receive versioned records that apply idempotently in any order, and
//! upload journals that the centre deduplicates by id.

mod applying;
mod archive;
mod edge_nodes;
mod host_names;
mod record_versions;
mod repair;
mod replica_state;
mod routing;
#[cfg(test)]
mod tests;

pub use archive::{Journal, JournalPosition, JournalRows, RetainedFrames};
pub use edge_nodes::{EdgeNode, FleetCampus};
pub use record_versions::ReplicaChecksum;
pub use repair::Inventory;
pub use replica_state::ReplicaState;
pub use routing::OutgoingRecord;
