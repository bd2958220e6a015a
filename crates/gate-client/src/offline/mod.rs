//! What a gate keeps in its state folder, and decides with when no node does.

mod clock;
mod decision;
mod outbox;
mod replica;
mod state;

pub use decision::{Judge, Local};
pub use outbox::Outbox;
pub use replica::Copy;
pub use state::State;
