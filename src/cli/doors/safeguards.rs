//! `menshen clock` and `menshen retention`: changes that need an operator's confirmation.

use anyhow::Result;
use http::Method;

use crate::cli::admin_client::{AdminArgs, AdminClient};
use crate::cli::output::{cell, print_line};

#[derive(clap::Args)]
pub struct Args {
    /// Confirm what the command shows without this flag
    #[arg(long)]
    confirm: bool,
    #[command(flatten)]
    target: AdminArgs,
}

impl Args {
    fn call(&self, path: &str) -> Result<(AdminClient, serde_json::Value)> {
        let node = AdminClient::new(&self.target)?;
        let method = if self.confirm {
            Method::POST
        } else {
            Method::GET
        };
        let (_, reply) = node.call(method, path, &[])?;
        Ok((node, reply))
    }
}

pub fn clock(args: Args) -> Result<()> {
    let (node, clock) = args.call("clock")?;
    let [now, store_time, doubt] = ["now", "store_time", "doubt"].map(|it| cell(&clock[it]));
    let text = match clock["doubt"].is_null() {
        true => format!("The clock says {now}, and the store agrees."),
        false => format!(
            "The clock says {now}, and the store {store_time}: {doubt}.\n\
             Set the clock, or if it is right, run `menshen clock --confirm`."
        ),
    };
    node.print(&clock, &text)
}

pub fn retention(args: Args) -> Result<()> {
    let (node, reply) = args.call("retention")?;
    if node.json || reply["shortenings"][0].is_null() {
        return node.print(&reply, "The config's retentions are in force.");
    }
    node.print_table(
        &reply["shortenings"],
        &["setting", "days_in_force", "days_wanted", "deletes"],
    )?;
    print_line(match args.confirm {
        true => "The shorter retentions are now in force, and those records are being deleted.",
        false => "Nothing is deleted early until you run `menshen retention --confirm`.",
    })
}
