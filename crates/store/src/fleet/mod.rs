//! The store's side of a fleet. SQLite at each end is the truth, and NATS only carries it: records
//! go down in versions that can be applied in any order and any number of times, and journals go up
//! under ids that the centre takes once.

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
