//! Replication between a centre and its edges. SQLite at each end is the source of truth, and NATS
//! is only the transport. Edges receive versioned records that apply idempotently in any order, and
//! upload journals that the centre deduplicates by id.

mod applying;
mod archive;
mod members;
mod repair;
mod replica_state;
mod replicas;
mod routing;
#[cfg(test)]
mod tests;

pub use archive::{Journal, KeptFrames, Mark, Rows};
pub use members::{Campus, Member};
pub use repair::Inventory;
pub use replica_state::Footing;
pub use replicas::Tally;
pub use routing::Outgoing;
