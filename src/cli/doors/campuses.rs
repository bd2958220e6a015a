//! `menshen campuses`: campus-wide settings.

use http::Method;
use menshen_access::{CampusId, Faces};
use menshen_spreadsheet::Encoding;
use menshen_text::confusable_skeleton;
use serde::Serialize;

use super::effective_dates::EffectiveDates;
use super::setting_flags::{OrNone, describe};
use crate::cli::admin_client::{AdminArgs, AdminClient};
use crate::cli::doors::records_client::path_segment;

const FIELDS: [&str; 5] = ["id", "faces", "nats_name", "time_zone", "encoding"];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: AdminArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the campuses
    List,
    /// Create or change a campus
    Set(Set),
}

#[derive(clap::Args, Serialize)]
struct Set {
    /// The campus's id
    #[serde(skip)]
    id: CampusId,
    /// Where a fleet stores its faces: everywhere, pinned (only at the enrolling edge) or centre;
    /// set it before adding edges or photos
    #[arg(long)]
    faces: Option<Faces>,
    /// The time zone for its doors and attendance, such as Asia/Shanghai, or `none` (the default)
    /// for the node's
    #[arg(long, value_name = "NAME")]
    #[serde(skip_serializing_if = "Option::is_none")]
    time_zone: Option<OrNone<String>>,
    /// The encoding of its files that are not UTF-8, such as gbk, or `none` (the default)
    #[arg(long, value_name = "LABEL")]
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<OrNone<Encoding>>,
    #[command(flatten)]
    #[serde(skip)]
    dating: EffectiveDates,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    match args.command {
        Command::List => node.print_table(&node.get("campuses")?["campuses"], &FIELDS),
        Command::Set(set) => {
            let path = format!("campuses/{}", path_segment(set.id.as_str()));
            let (_, campus) = node.send_json(Method::PUT, &set.dating.route(&path), &set)?;
            node.print(
                &campus,
                &format!("Campus {}: {}.", set.id, describe(&campus, &FIELDS[1..])),
            )
        }
    }
}

pub fn campus_encoding(
    node: &AdminClient,
    campus: Option<&CampusId>,
) -> anyhow::Result<Option<Encoding>> {
    let wanted = confusable_skeleton(campus.cloned().unwrap_or_default().as_str());
    let all = node.get("campuses")?;
    let mut all = all["campuses"].as_array().into_iter().flatten();
    let own = all.find(|it| it["id"].as_str().map(confusable_skeleton).as_ref() == Some(&wanted));
    Ok(own.and_then(|it| it["encoding"].as_str()?.parse().ok()))
}
