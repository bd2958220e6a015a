//! The gate's state folder, and the offline decisions made from it when no node answers.

mod clock;
mod decision;
mod outbox;
mod replica;
mod state;

pub use decision::{LocalDecider, LocalDecision};
pub use outbox::Outbox;
pub use replica::Replica;
pub use state::State;
