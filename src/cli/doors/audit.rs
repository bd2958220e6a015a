//! `menshen audit`: list and verify.

use menshen_access::PersonId;
use serde_json::json;

use crate::cli::admin_client::{AdminArgs, AdminClient, query};
use crate::cli::output::cell;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: AdminArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List changes and exports, oldest first
    List {
        /// Only entries about this person
        #[arg(long, value_name = "ID")]
        person: Option<PersonId>,
        /// The start: a duration ago (90m, 7d), a time today (8:30) or a date
        #[arg(long, value_name = "TIME")]
        since: Option<String>,
    },
    /// Check that no entry was changed, inserted or removed
    Verify {
        /// The head that an earlier check printed; detects a store replaced by an older copy
        #[arg(long)]
        head: Option<String>,
    },
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    match args.command {
        Command::List { person, since } => {
            let path = query("audit", json!({ "person": person, "since": since }));
            let columns = ["number", "at", "by", "action", "person", "detail"];
            node.print_table(&node.get_all(&path, "entries")?.into(), &columns)
        }
        Command::Verify { head } => {
            let log = node.get(&query("audit/verify", json!({ "head": head })))?;
            let (entries, head) = (&log["entries"], cell(&log["head"]));
            let text = format!(
                "The audit log is whole, with {entries} entries. Keep its head off this machine, \
                 for the next check's --head:\n{head}"
            );
            node.print(&log, &text)
        }
    }
}
