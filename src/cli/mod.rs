//! The commands.

mod admin_client;
mod api_key;
mod attempts;
mod attendance;
mod audit;
mod backup;
mod campuses;
mod change;
mod check;
mod console;
mod dating;
#[cfg(test)]
mod docs;
mod embedder;
mod events;
mod explain;
mod files;
mod gate;
mod gates;
mod import;
mod leave;
mod manual;
mod models;
mod nodes;
mod output;
mod people;
mod phones;
mod photo;
mod purge;
mod reports;
mod rollout;
mod rota;
mod rules;
mod safeguards;
mod serve;
mod setting;
mod shifts;
mod tokens;
mod tour;
mod visitors;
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
    /// Print a link that signs a browser in to the web console, once
    Console(console::Args),
    /// Validate a config file
    Check(check::Args),
    /// Have a running node take its changed config file
    Reload(change::Args),
    /// Have a running node hand over to its new binary, and break no stream
    Upgrade(change::Args),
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
    /// Manage the model files
    Models(models::Args),
    /// Manage the people whom gates recognise
    People(people::Args),
    /// Register visitors
    Visitors(visitors::Args),
    /// Manage gates and their tokens
    Gates(gates::Args),
    /// Manage the tokens of people's own phones
    Phones(phones::Args),
    /// Look at the doubtful and failed attempts that zones keep
    Attempts(attempts::Args),
    /// Manage zones, which say whom their gates admit, and when
    Zones(zones::Args),
    /// Manage the weekly hours at which zones are open
    Schedules(rules::Args<rules::ScheduleSettings>),
    /// Manage holidays and make-up workdays
    Calendars(rules::Args<rules::CalendarSettings>),
    /// Manage the hours at which people are due at work
    Shifts(rules::Args<shifts::ShiftSettings>),
    /// List who works when, swap days, or import a rota
    Rota(rota::Args),
    /// Record, list or import leave
    Leave(leave::Args),
    /// Report attendance, correct a day, or close a month
    Attendance(attendance::Args),
    /// Find what happened, by person, gate and time
    Events(events::Args),
    /// Manage the tokens of those who run the building
    Tokens(tokens::Args),
    /// Read or check the log of changes and exports
    Audit(audit::Args),
    /// Save a running node's data in one encrypted file
    Backup(backup::BackupArgs),
    /// Make a data folder from a backup
    Restore(backup::RestoreArgs),
    /// Change the master key of a stopped node
    RotateKey(backup::RotateArgs),
    /// Move the master key out of the data folder
    MoveKey(backup::MoveArgs),
    /// Say whether the node's clock is in doubt, or confirm that it is right
    Clock(safeguards::Args),
    /// Say what a shorter retention would delete, or confirm it
    Retention(safeguards::Args),
    /// Manage a centre's edges
    Nodes(nodes::Args),
    /// Manage campuses: their time zones, their files' encoding, and where their faces are kept
    Campuses(campuses::Args),
    /// Take new sites to a centre's edges in stages, and back if they do harm
    Rollout(rollout::Args),
    /// Change the model that recognises faces, with nobody enrolled again
    Embedder(embedder::Args),
    /// Act as a gate, for one person or unattended
    Gate(Box<gate::Args>),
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
        Command::Console(args) => console::run(args),
        Command::Check(args) => check::run(args),
        Command::Reload(args) => change::reload(args),
        Command::Upgrade(args) => change::upgrade(args),
        Command::ApiKey(args) => api_key::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Purge(args) => purge::run(args),
        Command::Usage(args) => reports::usage::run(args),
        Command::Trace(args) => reports::trace::run(args),
        Command::Doctor(args) => reports::doctor::run(args),
        Command::Models(args) => models::run(args),
        Command::People(args) => people::run(args),
        Command::Gates(args) => gates::run(args),
        Command::Phones(args) => phones::run(args),
        Command::Attempts(args) => attempts::run(args),
        Command::Zones(args) => zones::run(args),
        Command::Visitors(args) => visitors::run(args),
        Command::Schedules(args) => rules::run("schedules", args),
        Command::Calendars(args) => rules::run("calendars", args),
        Command::Shifts(args) => rules::run("shifts", args),
        Command::Rota(args) => rota::run(args),
        Command::Leave(args) => leave::run(args),
        Command::Attendance(args) => attendance::run(args),
        Command::Events(args) => events::run(args),
        Command::Tokens(args) => tokens::run(args),
        Command::Audit(args) => audit::run(args),
        Command::Backup(args) => backup::backup(args),
        Command::Restore(args) => backup::restore(args),
        Command::RotateKey(args) => backup::rotate(args),
        Command::MoveKey(args) => backup::move_key(args),
        Command::Clock(args) => safeguards::clock(args),
        Command::Retention(args) => safeguards::retention(args),
        Command::Nodes(args) => nodes::run(args),
        Command::Campuses(args) => campuses::run(args),
        Command::Rollout(args) => rollout::run(args),
        Command::Embedder(args) => embedder::run(args),
        Command::Gate(args) => gate::run(*args),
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
