//! Threads, sockets, signals and drain: wiring only.

mod control;
mod services;
mod start;
mod worker;

pub use services::Services;
pub use start::Node;
pub use worker::runtime;
