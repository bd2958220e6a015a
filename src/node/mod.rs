//! Threads, sockets, signals and drain: wiring only.

pub mod services;
