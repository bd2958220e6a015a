//! The commands.

mod admin_client;
mod api_key;
mod change;
mod check;
#[cfg(all(test, feature = "faces"))]
mod command_reference;
#[cfg(all(test, feature = "faces"))]
mod docs;
#[cfg(feature = "faces")]
mod doors;
mod explain;
mod log_level;
mod manual;
mod output;
mod purge;
mod reports;
mod serve;
mod tour;

use std::io;
use std::io::Write;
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
    /// Have a running node take its changed config file
    Reload(change::Args),
    /// Have a running node hand over to its new binary, and break no stream
    Upgrade(change::Args),
    /// Show or set how much a running node logs
    LogLevel(log_level::Args),
    /// Make an API key for a route
    ApiKey(api_key::Args),
    /// Show the route, cache key, timeouts and limits that a request would get
    Explain(explain::Args),
    /// Drop objects from a running node's cache
    Purge(purge::Args),
    /// Show what each site or gate has used: totals and 95th-percentile bandwidth
    Usage(reports::usage::Args),
    /// Draw one request's stages, or list the slow and failed requests
    Trace(reports::trace::Args),
    /// Say where a running node's time goes, and what to change
    Doctor(reports::doctor::Args),
    #[cfg(feature = "faces")]
    #[command(flatten)]
    Doors(doors::Command),
    /// Show and check what a node does, with no origin, models or network
    Tour(tour::Args),
    /// Print a shell's completions
    Completions(manual::Completions),
    /// Write the manual pages
    Man(manual::Man),
}

pub fn main() -> ExitCode {
    // For the libraries that take the process's provider. It fails only if one is set already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let outcome = match Command::parse() {
        Command::Serve(args) => serve::run(args),
        Command::Check(args) => check::run(args),
        Command::Reload(args) => change::reload(args),
        Command::Upgrade(args) => change::upgrade(args),
        Command::LogLevel(args) => log_level::run(args),
        Command::ApiKey(args) => api_key::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Purge(args) => purge::run(args),
        Command::Usage(args) => reports::usage::run(args),
        Command::Trace(args) => reports::trace::run(args),
        Command::Doctor(args) => reports::doctor::run(args),
        #[cfg(feature = "faces")]
        Command::Doors(command) => doors::run(command),
        Command::Tour(args) => tour::run(args),
        Command::Completions(args) => manual::completions(args),
        Command::Man(args) => manual::man(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
