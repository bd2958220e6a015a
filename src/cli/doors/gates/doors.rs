//! Remote door control: open, hold, lockdown and release.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use http::Method;
use menshen_access::{GateId, ZoneId};
use serde_json::{Value, json};

use super::path;
use crate::cli::admin_client::AdminClient;
use crate::cli::output::cell;

/// A relay's 10 s timeout, plus the round trip through an edge.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Open a door once
    Open {
        /// The gate's id
        id: GateId,
    },
    /// Keep doors unlocked for a number of minutes
    Hold {
        #[command(flatten)]
        which: GateSelector,
        /// How long to keep the doors unlocked
        #[arg(long)]
        minutes: u16,
    },
    /// Refuse all entry until the doors are released
    Lockdown(GateSelector),
    /// End a hold or a lockdown
    Release(GateSelector),
    /// Lift the restrictions caused by repeated spoofs or failed challenges
    ClearSpoofs(GateSelector),
    /// Show the code that phones scan at a door; it changes every 30 s
    Code(super::code::Args),
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct GateSelector {
    /// The gate's id
    id: Option<GateId>,
    /// Apply to every gate in this zone
    #[arg(long)]
    zone: Option<ZoneId>,
}

pub fn run(node: &AdminClient, command: Command) -> Result<()> {
    let (which, action, minutes) = match command {
        Command::Open { id } => (
            GateSelector {
                id: Some(id),
                zone: None,
            },
            "open",
            None,
        ),
        Command::Hold { which, minutes } => (which, "hold", Some(minutes)),
        Command::Lockdown(which) => (which, "lockdown", None),
        Command::Release(which) => (which, "release", None),
        Command::ClearSpoofs(which) => (which, "clear_spoofs", None),
        Command::Code(code) => return super::code::run(node, &code),
    };
    let mut ids = Vec::from_iter(which.id);
    if let Some(zone) = which.zone {
        let all = node.get("gates")?["gates"].take();
        let own = all
            .as_array()
            .into_iter()
            .flatten()
            .filter(|gate| gate["zone"] == zone.as_str());
        ids.extend(own.filter_map(|gate| gate["id"].as_str()?.parse().ok()));
        ensure!(!ids.is_empty(), "zone {zone} has no gates");
    }
    // Denying attempts does not shut a door that is held open.
    let is_held = |id| {
        node.get(&path(id))
            .is_ok_and(|it| !it["held_until"].is_null())
    };
    let held = Vec::from_iter(ids.iter().filter(|id| is_held(id)));
    // Send to every gate first, so that one failure does not leave the others unlocked.
    let order = json!({ "action": action, "minutes": minutes });
    let outcomes = Vec::from_iter(
        ids.iter()
            .map(|id| node.send_json(Method::POST, &format!("{}/door", path(id)), &order)),
    );
    let mut gates: Vec<Value> = outcomes
        .into_iter()
        .map(|it| Ok(it?.1))
        .collect::<Result<_>>()?;
    let names = Vec::from_iter(ids.iter().map(ToString::to_string)).join(", ");
    if action == "clear_spoofs" {
        return node.print(
            &json!({ "gates": gates }),
            &format!("Cleared the spoofs at {names}."),
        );
    }
    let began = Instant::now();
    loop {
        for (id, gate) in ids
            .iter()
            .zip(&mut gates)
            .filter(|(_, it)| it["order"] == "unconfirmed")
        {
            *gate = node.get(&path(id))?;
        }
        let may_answer =
            |it: &Value| it["order"] == "unconfirmed" && it["health"]["quiet"] == false;
        if !gates.iter().any(may_answer) || began.elapsed() > CONFIRM_TIMEOUT {
            break;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    let (mut lines, mut errors) = (Vec::new(), Vec::new());
    for (id, gate) in ids.iter().zip(&gates) {
        match outcome(gate, action, held.contains(&id)) {
            Ok(done) => lines.push(format!("Gate {id} {done}.")),
            Err(fault) => errors.push(format!("gate {id} {fault}")),
        }
    }
    if node.json || !lines.is_empty() {
        node.print(&json!({ "gates": gates }), &lines.join("\n"))?;
    }
    ensure!(errors.is_empty(), errors.join("; "));
    Ok(())
}

fn outcome(gate: &Value, action: &str, was_held: bool) -> Result<String, String> {
    let decides_alone = gate["rights"]
        .as_array()
        .is_some_and(|it| it.contains(&"offline".into()));
    match gate["order"].as_str() {
        Some("confirmed") => Ok(format!("has confirmed \"{action}\"")),
        Some("failed") => Err(format!(
            "could not {action}: {}",
            cell(&gate["health"]["order"]["failure"])
        )),
        // This gate sends every attempt to the node, which enforces the command itself.
        _ if gate["health"].is_null()
            && !(decides_alone || was_held)
            && matches!(action, "lockdown" | "release") =>
        {
            Ok(format!(
                "does not report, so it has not confirmed \"{action}\"; the node applies it to each attempt"
            ))
        }
        _ if action == "open" => Err("has not confirmed that it opened".to_owned()),
        _ => Err(format!(
            "has not confirmed \"{action}\"; the order stands, and holds from when it hears"
        )),
    }
}
