//! `menshen people erase`.

use std::io;
use std::io::IsTerminal;

use anyhow::{Result, bail};
use http::Method;
use menshen_access::PersonId;
use serde_json::Value;

use super::path;
use crate::cli::admin_client::AdminClient;
use crate::cli::output::{cell, warn};

#[derive(clap::Args)]
pub struct Erase {
    /// The person's id
    id: PersonId,
    /// Erase the face, cards and phones now, and the rest once the person's last month is closed;
    /// closed months keep the name and hours
    #[arg(long)]
    keep_hours: bool,
    /// Erase the person's attendance too, without asking
    #[arg(long, conflicts_with = "keep_hours")]
    yes: bool,
}

pub fn run(
    node: &AdminClient,
    Erase {
        id,
        keep_hours,
        yes,
    }: &Erase,
) -> Result<()> {
    let (route, mut keeps_hours) = (format!("{}/erasure", path(id)), *keep_hours);
    // A corrupt record has no preview, but must still be erasable.
    if let Some(loss) = node
        .get(&route)
        .ok()
        .filter(|_| !keeps_hours)
        .as_ref()
        .and_then(loss)
    {
        warn(&format!(
            "erasing {id} takes {loss}; --keep-hours keeps those for payroll"
        ));
        if !yes && io::stdin().is_terminal() && io::stderr().is_terminal() {
            keeps_hours = prompt_keep_hours()?;
        }
    }
    if keeps_hours {
        let (_, kept) = node.call(Method::POST, &route, &[])?;
        let month = cell(&kept["kept_until"]);
        return node.print(
            &kept,
            &format!(
                "Erased the face, cards and phones of {id}. The rest goes when {month} is closed."
            ),
        );
    }
    let (_, receipt) = node.call(Method::DELETE, &path(id), &[])?;
    node.print(
        &receipt,
        &format!("Erased {id}. The receipt is {}.", cell(&receipt["receipt"])),
    )
}

fn loss(hours: &Value) -> Option<String> {
    let [open, closed] = ["open_months", "closed_months"]
        .map(|it| Some(cell(&hours[it])).filter(|it| !it.is_empty()));
    let open = open.map(|it| {
        format!(
            "their attendance in {it}, with {} punches",
            hours["punches"]
        )
    });
    let closed = closed.map(|it| format!("their name and days in the closed {it}"));
    open.into_iter()
        .chain(closed)
        .reduce(|open, closed| format!("{open}, and {closed}"))
}

fn prompt_keep_hours() -> Result<bool> {
    eprint!("Keep their hours until the month is closed? [Y/n] ");
    match io::stdin()
        .lines()
        .next()
        .transpose()?
        .map(|it| it.trim().to_lowercase())
        .as_deref()
    {
        Some("" | "y" | "yes") => Ok(true),
        Some("n" | "no") => Ok(false),
        _ => bail!("nothing was erased"),
    }
}
