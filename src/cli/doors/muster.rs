//! `menshen muster`: who is inside.

use menshen_access::{CampusId, ZoneId};
use serde::Serialize;
use serde_json::json;

use crate::cli::admin_client::{AdminArgs, AdminClient, query};
use crate::cli::output::{cell, print_line};

#[derive(clap::Args, Serialize)]
pub struct Args {
    /// Only this zone
    #[arg(long, value_name = "ID")]
    zone: Option<ZoneId>,
    /// Only this campus
    #[arg(long, value_name = "ID")]
    campus: Option<CampusId>,
    /// Take whoever entered longer ago than this to have left [default: 24]
    #[arg(long, value_name = "1-168")]
    hours: Option<u16>,
    /// Save the list as a .csv or .xlsx file
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    out: Option<std::path::PathBuf>,
    #[command(flatten)]
    #[serde(skip)]
    target: AdminArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    if let Some(file) = &args.out {
        return node.save_sheet("muster", json!(args), file, "the list");
    }
    let mut muster = node.get(&query("muster", json!(args)))?;
    if node.json {
        return node.print(&muster, "");
    }
    let people = muster["people"].as_array_mut().into_iter().flatten();
    let count = people
        .map(|it| it["host"] = it["host"]["name"].take())
        .count();
    node.print_table(
        &muster["people"],
        &["campus", "zone", "id", "name", "host", "since", "gate"],
    )?;
    print_line("")?;
    node.print_table(&muster["zones"], &["campus", "zone", "inside", "has_exit"])?;
    print_line(&format!("\nInside at {}: {count}.", cell(&muster["at"])))
}
