//! Helpers for terminal output.

use std::io;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

pub fn print_line(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        // As with `| head`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot print"),
    }
}

pub fn warn(text: &str) {
    let _ = writeln!(io::stderr(), "warning: {}", printable(text));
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

/// Aligns columns by display width, so wide characters line up.
pub fn table(head: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let head: Vec<String> = head.iter().map(|title| (*title).to_owned()).collect();
    let (columns, lines) = (head.len(), Vec::from_iter([head].into_iter().chain(rows)));
    let width = |column: usize| lines.iter().map(|line| line[column].width()).max();
    let widths: Vec<usize> = (0..columns).filter_map(width).collect();
    let pad = |(cell, width): (&String, &usize)| {
        format!("{cell}{}", " ".repeat(width + 2 - cell.width()))
    };
    let lines = lines.iter().map(|line| {
        let line: String = line.iter().zip(&widths).map(pad).collect();
        line.trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Quotes a path as one word of a shell command.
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

pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => "none".to_owned(),
        Value::String(text) => printable(text),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.to_owned(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        // A reference to a person.
        Value::Object(fields) if fields.contains_key("name") => {
            format!("{} {}", cell(&value["id"]), cell(&value["name"]))
        }
        other => printable(&other.to_string()),
    }
}
