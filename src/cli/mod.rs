//! The commands.

mod admin_client;
mod check;
mod gate;
mod gates;
mod models;
mod output;
mod people;
mod purge;
mod serve;
mod tour;
mod zones;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// An HTTP/3 streaming edge proxy with face recognition inside it
#[derive(Parser)]
#[command(name = "menshen", version)]
enum Command {
    /// Run a node
    Serve(serve::Args),
    /// Validate a config file
    Check(check::Args),
    /// Drop objects from a running node's cache
    Purge(purge::Args),
    /// Manage the model files
    Models(models::Args),
    /// Manage the people whom gates recognise
    People(people::Args),
    /// Manage gates and their tokens
    Gates(gates::Args),
    /// Manage zones, which set how strict their gates are
    Zones(zones::Args),
    /// Act as a gate: send photos over HTTP/3, and print the decision
    Gate(gate::Args),
    /// Show and check what a node does, with no origin, models or network
    Tour(tour::Args),
}

pub fn main() -> ExitCode {
    // For the libraries that take the process's provider. It fails only if one is set already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let outcome = match Command::parse() {
        Command::Serve(args) => serve::run(args),
        Command::Check(args) => check::run(args),
        Command::Purge(args) => purge::run(args),
        Command::Models(args) => models::run(args),
        Command::People(args) => people::run(args),
        Command::Gates(args) => gates::run(args),
        Command::Zones(args) => zones::run(args),
        Command::Gate(args) => gate::run(args),
        Command::Tour(args) => tour::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
