//! What commands print.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};

pub fn print_line(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        // As under `| head`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot print"),
    }
}

/// Escapes whatever would move a terminal's cursor, or reorder its text.
pub fn printable(text: &str) -> String {
    let show = |c: char| match c {
        '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => c.escape_default().to_string(),
        _ if c.is_control() => c.escape_default().to_string(),
        _ => c.to_string(),
    };
    text.chars().map(show).collect()
}

/// As one word of a shell command.
pub fn shell_word(text: &Path) -> String {
    let text = text.to_string_lossy();
    match text
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-:".contains(c))
    {
        true => text.into_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
