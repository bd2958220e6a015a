//! The commands for people, gates, attendance and the fleet.

mod attempts;
mod attendance;
mod audit;
mod backup;
mod campuses;
mod console;
mod deliveries;
pub mod doctor;
mod effective_dates;
mod embedder;
mod events;
mod files;
mod gate;
mod gates;
mod import;
mod leave;
pub mod models;
mod muster;
mod nodes;
mod people;
mod phones;
mod records_client;
mod rollout;
mod rota;
mod rules;
mod safeguards;
mod setting_flags;
mod shifts;
mod tokens;
mod visitors;
mod zones;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a single-use link that signs a browser in to the web console
    Console(console::Args),
    /// Download, list or verify the model files
    Models(models::Args),
    /// Manage the people whom gates recognise
    People(people::Args),
    /// Register and list visitors, or read the visitors' log
    Visitors(visitors::Args),
    /// Manage gates, their credentials and their doors
    Gates(gates::Args),
    /// Manage the tokens of people's own phones
    Phones(phones::Args),
    /// Review the doubtful and failed attempts that zones retain
    Attempts(attempts::Args),
    /// Manage zones, which set whom their gates admit and when
    Zones(zones::Args),
    /// Manage schedules, the weekly hours during which zones admit people
    Schedules(rules::Args<rules::ScheduleSettings>),
    /// Manage holidays and make-up workdays
    Calendars(rules::Args<rules::CalendarSettings>),
    /// Manage shifts, the hours that people are due to work
    Shifts(rules::Args<shifts::ShiftSettings>),
    /// List who works when, swap days, or import a rota
    Rota(rota::Args),
    /// Record, list or import leave
    Leave(leave::Args),
    /// Report attendance, correct a day, or close a month
    Attendance(attendance::Args),
    /// Search or export events by person, gate and time
    Events(events::Args),
    /// List who is inside, for a roll call
    Muster(muster::Args),
    /// Show how far the webhooks and the MQTT broker have got, or send them events again
    Deliveries(deliveries::Args),
    /// Manage admin tokens and their roles
    Tokens(tokens::Args),
    /// List or verify the audit log of changes and exports
    Audit(audit::Args),
    /// Back up a running node's data to one encrypted file
    Backup(backup::BackupArgs),
    /// Restore a data folder from a backup
    Restore(backup::RestoreArgs),
    /// Replace the master key of a stopped node
    RotateKey(backup::RotateArgs),
    /// Move the master key out of the data folder
    MoveKey(backup::MoveArgs),
    /// Show whether the node's clock is in doubt, or confirm that it is right
    Clock(safeguards::Args),
    /// Preview what a shortened retention period would delete, or confirm it
    Retention(safeguards::Args),
    /// Manage a centre's edges
    Nodes(nodes::Args),
    /// Manage campuses: time zone, file encoding and where faces are stored
    Campuses(campuses::Args),
    /// Roll out sites to a centre's edges in stages, with automatic rollback
    Rollout(rollout::Args),
    /// Change the model that makes face templates, without re-enrolling anyone
    Embedder(embedder::Args),
    /// Act as a gate, for one attempt or unattended
    Gate(Box<gate::Args>),
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Console(args) => console::run(args),
        Command::Models(args) => models::run(args),
        Command::People(args) => people::run(args),
        Command::Visitors(args) => visitors::run(args),
        Command::Gates(args) => gates::run(args),
        Command::Phones(args) => phones::run(args),
        Command::Attempts(args) => attempts::run(args),
        Command::Zones(args) => zones::run(args),
        Command::Schedules(args) => rules::run("schedules", args),
        Command::Calendars(args) => rules::run("calendars", args),
        Command::Shifts(args) => rules::run("shifts", args),
        Command::Rota(args) => rota::run(args),
        Command::Leave(args) => leave::run(args),
        Command::Attendance(args) => attendance::run(args),
        Command::Events(args) => events::run(args),
        Command::Muster(args) => muster::run(args),
        Command::Deliveries(args) => deliveries::run(args),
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
    }
}
