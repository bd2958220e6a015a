//! The request path, from a client's connection to an origin's.

mod answers;
mod blueprint;
pub mod cache;
mod cors;
mod encoding;
mod explain;
mod forwarding;
mod guard;
pub mod limit;
pub mod listener;
mod meter;
pub mod normalise;
mod pipeline;
mod rewrite;
pub mod route;
mod side_door;
pub mod upstream;
mod welcome;

pub use blueprint::{Blueprint, Proxy};
pub use explain::{Explainer, Explanation, Question};
pub use guard::ValidKeys;
pub use meter::FirstData;
pub use side_door::SideDoor;
pub use upstream::Lookout;
