//! The command line: parses the arguments and runs a command.

mod admin_client;
mod api_key;
mod check;
#[cfg(all(test, feature = "faces"))]
mod command_reference;
#[cfg(all(test, feature = "faces"))]
mod docs;
#[cfg(feature = "faces")]
mod doors;
mod explain;
mod keys;
mod log_level;
mod manual;
mod output;
mod purge;
mod reload;
mod reports;
mod serve;
mod sign;
mod tour;

use std::io;
use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

/// An HTTP/3 streaming edge proxy with built-in face recognition
#[derive(Parser)]
#[command(name = "menshen", version)]
enum Command {
    /// Run a node
    Serve(serve::Args),
    /// Validate a config file
    Check(check::Args),
    /// Reload a running node's config file
    Reload(reload::Args),
    /// Switch a running node to its new binary without breaking connections
    Upgrade(reload::Args),
    /// Show or set a running node's log level
    LogLevel(log_level::Args),
    /// Generate an API key to list in a route's api_keys
    ApiKey(api_key::Args),
    /// Create, list, limit and revoke the API keys of routes with managed_keys, without a reload
    Keys(keys::Args),
    /// Sign a URL for a route with signed_urls
    Sign(sign::Args),
    /// Show the route, cache key, timeouts and limits that a request would get
    Explain(explain::Args),
    /// Purge objects from a running node's cache
    Purge(purge::Args),
    /// Report traffic and tokens by site, gate, API key, model or origin
    Usage(reports::usage::Args),
    /// Show one request's stages, or list slow and failed requests
    Trace(reports::trace::Args),
    /// Follow a running node's requests as they end
    Tail(reports::tail::Args),
    /// Report where a running node's request time goes, and what to change
    Doctor(reports::doctor::Args),
    #[cfg(feature = "faces")]
    #[command(flatten)]
    Doors(doors::Command),
    /// Demonstrate and check the proxy on free loopback ports, with no origin, models or network needed
    Tour(tour::Args),
    /// Print a shell completion script
    Completions(manual::Completions),
    /// Write the manual pages
    Man(manual::Man),
}

pub fn main() -> ExitCode {
    // For libraries that use the process-wide provider. It fails only if one is already set.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let outcome = match Command::parse() {
        Command::Serve(args) => serve::run(args),
        Command::Check(args) => check::run(args),
        Command::Reload(args) => reload::reload(args),
        Command::Upgrade(args) => reload::upgrade(args),
        Command::LogLevel(args) => log_level::run(args),
        Command::ApiKey(args) => api_key::run(args),
        Command::Keys(args) => keys::run(args),
        Command::Sign(args) => sign::run(args),
        Command::Tail(args) => reports::tail::run(args),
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
