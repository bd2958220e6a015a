//! A gate's way to its nodes: which uplink, which protocol, and which node.

mod connection;
pub mod diagnostics;
mod link;
mod nodes;
mod paths;

pub use link::{Link, LinkSettings, Reply};
pub use nodes::{Nodes, Outcome, Peer, Pulse, Unanswered};
