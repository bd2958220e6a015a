//! `menshen gates code`.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use menshen_access::GateId;
use qrcode::QrCode;
use qrcode::render::{svg, unicode};
use serde_json::json;

use super::path;
use crate::cli::admin_client::AdminClient;
use crate::cli::doors::files::PendingFile;
use crate::cli::output::{cell, print_line, warn};

const POLL_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The gate's id
    id: GateId,
    /// Save it as a QR code in this new SVG file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// A URL to put before the code, such as https://example.com/phone#door=
    #[arg(long, value_name = "URL", default_value = "")]
    prefix: String,
    /// Keep updating the SVG file or the terminal with each new code, for a screen at the door
    #[arg(long)]
    follow: bool,
}

pub fn run(node: &AdminClient, args: &Args) -> Result<()> {
    let mut shown = None;
    loop {
        match node.get(&format!("{}/code", path(&args.id))) {
            Ok(now) if shown.as_ref() == Some(&now) => {}
            Ok(now) => {
                let code = format!("{}{}", args.prefix, cell(&now["code"]));
                draw(args, &code)?;
                node.print(
                    &json!({ "code": code, "changes_at": now["changes_at"] }),
                    &code,
                )?;
                shown = Some(now);
            }
            // The node may be restarting.
            Err(error) if shown.is_some() => warn(&error.to_string()),
            Err(error) => return Err(error),
        }
        if !args.follow {
            return Ok(());
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn draw(args: &Args, code: &str) -> Result<()> {
    let picture = QrCode::new(code)?;
    if let Some(file) = &args.svg {
        let svg = picture.render::<svg::Color<'_>>().build();
        if args.follow {
            return Ok(menshen_runtime::files::write_atomic(file, &svg, 0o644)?);
        }
        let mut draft = PendingFile::create(file)?;
        draft.write_all(svg.as_bytes())?;
        draft.persist()?;
    } else if args.follow && std::io::stdout().is_terminal() {
        print_line(&format!(
            "\x1b[2J\x1b[H{}",
            picture.render::<unicode::Dense1x2>().build()
        ))?;
    }
    Ok(())
}
