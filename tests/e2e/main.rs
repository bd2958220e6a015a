//! The real binary, driven through real sockets by clients that share no code with it.

#[macro_use]
mod harness;

mod cache;
mod commands;
mod privileged;
mod proxy;
mod recognition;
