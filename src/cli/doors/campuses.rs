//! `menshen campuses`: what is set once for a whole campus.

use http::Method;
use menshen_access::{CampusId, Faces};
use menshen_spreadsheet::Encoding;
use menshen_text::appearance;
use serde::Serialize;

use super::effective_dates::Dating;
use super::setting_flags::{OrNone, describe};
use crate::cli::admin_client::{AdminClient, Target, };
use crate::cli::doors::records_client::segment;

const FIELDS: [&str; 5] = ["id", "faces", "nats_name", "time_zone", "encoding"];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the campuses
    List,
    /// Add a campus, or change one
    Set(Set),
}

#[derive(clap::Args, Serialize)]
struct Set {
    #[serde(skip)]
    id: CampusId,
    /// In a fleet, before it has edges: everywhere, pinned (only at the edge that enrols them) or centre (only there)
    #[arg(long)]
    faces: Option<Faces>,
    /// That its doors and attendance go by, such as Asia/Shanghai; the node's at first, or with none
    #[arg(long, value_name = "NAME")]
    #[serde(skip_serializing_if = "Option::is_none")]
    time_zone: Option<OrNone<String>>,
    /// Of its files that are not UTF-8, such as gbk; none at first
    #[arg(long, value_name = "LABEL")]
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<OrNone<Encoding>>,
    #[command(flatten)]
    #[serde(skip)]
    dating: Dating,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    match args.command {
        Command::List => node.print_table(&node.get("campuses")?["campuses"], &FIELDS),
        Command::Set(set) => {
            let path = format!("campuses/{}", segment(set.id.as_str()));
            let (_, campus) = node.send_json(Method::PUT, &set.dating.route(&path), &set)?;
            node.print(
                &campus,
                &format!("Campus {}: {}.", set.id, describe(&campus, &FIELDS[1..])),
            )
        }
    }
}

pub fn usual_encoding(
    node: &AdminClient,
    campus: Option<&CampusId>,
) -> anyhow::Result<Option<Encoding>> {
    let wanted = appearance(campus.cloned().unwrap_or_default().as_str());
    let all = node.get("campuses")?;
    let mut all = all["campuses"].as_array().into_iter().flatten();
    let own = all.find(|it| it["id"].as_str().map(appearance).as_ref() == Some(&wanted));
    Ok(own.and_then(|it| it["encoding"].as_str()?.parse().ok()))
}
