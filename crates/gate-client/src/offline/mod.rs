//! What a gate keeps in its state folder, and decides with when no node does.

mod clock;
mod copy;
mod judge;
mod outbox;
mod state;

pub use copy::Copy;
pub use judge::{Judge, Local};
pub use outbox::Outbox;
pub use state::State;
