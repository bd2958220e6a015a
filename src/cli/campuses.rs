//! `menshen campuses`: where each campus of a fleet keeps its faces.

use http::Method;
use serde_json::json;

use super::admin_client::{AdminClient, Target, segment};
use super::setting::describe;
use crate::store::{CampusId, Faces};

const FIELDS: [&str; 3] = ["id", "faces", "nats_name"];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the campuses that have had an edge or a setting
    List,
    /// Say where a campus's faces are kept, before it has edges
    Set {
        id: CampusId,
        /// everywhere, pinned (only at the edge that enrols them) or centre (only there)
        #[arg(long)]
        faces: Faces,
    },
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    match args.command {
        Command::List => node.print_table(&node.get("campuses")?["campuses"], &FIELDS),
        Command::Set { id, faces } => {
            let path = format!("campuses/{}", segment(id.as_str()));
            let (_, campus) = node.send_json(Method::PUT, &path, &json!({ "faces": faces }))?;
            node.print(
                &campus,
                &format!("Campus {id}: {}.", describe(&campus, &FIELDS[1..])),
            )
        }
    }
}
