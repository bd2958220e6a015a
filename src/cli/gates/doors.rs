//! Doors from afar.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use http::Method;
use serde_json::{Value, json};

use super::path;
use crate::cli::admin_client::AdminClient;
use crate::cli::files::Draft;
use crate::cli::output::cell;
use crate::store::{GateId, ZoneId};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Open a door once
    Open { id: GateId },
    /// Keep doors unlocked for a while
    Hold {
        #[command(flatten)]
        which: Which,
        #[arg(long)]
        minutes: u16,
    },
    /// Admit nobody inwards, until they are released
    Lockdown(Which),
    /// End a hold or a lockdown
    Release(Which),
    /// Lift the restrictions that repeated spoofs or failed challenges have caused
    ClearSpoofs(Which),
    /// Show the code that phones scan at a door
    Code {
        id: GateId,
        /// Save it as a QR code in this new SVG file
        #[arg(long, value_name = "FILE")]
        svg: Option<PathBuf>,
        /// Put it after this address, as in https://example.com/phone#door=
        #[arg(long, value_name = "URL", default_value = "")]
        prefix: String,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Which {
    id: Option<GateId>,
    /// Every gate of this zone
    #[arg(long)]
    zone: Option<ZoneId>,
}

pub fn run(node: &AdminClient, command: Command) -> Result<()> {
    let (which, action, minutes) = match command {
        Command::Open { id } => (
            Which {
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
        Command::Code { id, svg, prefix } => {
            let code = prefix + &cell(&node.get(&format!("{}/code", path(&id)))?["code"]);
            if let Some(file) = svg {
                let mut draft = Draft::beside(&file)?;
                draft.write_all(
                    qrcode::QrCode::new(&code)?
                        .render::<qrcode::render::svg::Color<'_>>()
                        .build()
                        .as_bytes(),
                )?;
                draft.keep()?;
            }
            return node.print(&json!({ "code": code }), &code);
        }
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
    // One that fails must not leave the others unlocked.
    let order = json!({ "action": action, "minutes": minutes });
    let outcomes = Vec::from_iter(
        ids.iter()
            .map(|id| node.send_json(Method::POST, &format!("{}/door", path(id)), &order)),
    );
    let gates: Vec<Value> = outcomes
        .into_iter()
        .map(|it| Ok(it?.1))
        .collect::<Result<_>>()?;
    let all = node.get("gates")?["gates"].take();
    let is_heard = |id: &GateId| {
        all.as_array()
            .into_iter()
            .flatten()
            .any(|it| it["id"] == id.as_str() && it["health"]["quiet"] == false)
    };
    for id in ids
        .iter()
        .filter(|id| action != "clear_spoofs" && !is_heard(id))
    {
        crate::cli::output::warn(&format!(
            "gate {id} is not reporting, so its door will not hear of this until it does"
        ));
    }
    let names = Vec::from_iter(ids.iter().map(ToString::to_string)).join(", ");
    node.print(
        &json!({ "gates": gates }),
        &format!("Sent \"{action}\" to {names}."),
    )
}
