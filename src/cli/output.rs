//! What commands print.

use std::io::{self, Write};

use anyhow::{Context, Result};

pub use super::admin_client::printable;

pub fn print_line(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        // As under `| head`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot print"),
    }
}
