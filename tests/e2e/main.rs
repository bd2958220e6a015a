//! The real binary, driven through real sockets by clients that share no code with it.

#[macro_use]
mod harness;

mod attendance;
mod building;
mod cache;
mod change;
mod commands;
mod fleet;
mod gate;
mod layers;
mod llm;
mod origins;
mod panics;
mod privileged;
mod promises;
mod proxy;
mod recognition;
mod routes;
mod telemetry;
mod test_data;
