//! Menshen: a QUIC/HTTP3 streaming edge proxy with face recognition inside it.
//!
//! This crate is the `menshen` binary: its commands, and the wiring of a node from the crates in
//! `crates/`. Its one stable Rust interface is `gate`.

mod cli;
mod node;

#[doc(hidden)]
pub use cli::main;
/// ```no_run
/// use menshen::gate::{Gate, Request, Settings};
///
/// let gate = Gate::start(&Settings::load("gate.toml")?)?;
/// let answer = gate.decide(Request::frames([std::fs::read("frame.jpg")?]))?;
/// if answer.opens_door() {
///     println!("Welcome, {}", answer.name().unwrap_or_default());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
#[cfg(feature = "faces")]
#[doc(inline)]
pub use menshen_gate_client::api as gate;
