//! Renders the reference as Markdown, and keeps `docs/config.md` up to date.

use std::fs;
use std::path::Path;

use super::{Row, Table, top_level};
use crate::Config;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/config.md");
const MARKER: &str = "<!-- Generated from here on: MENSHEN_PIN=1 cargo test -p proxy-config -->\n";

#[test]
fn the_page_is_up_to_date() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (introduction, _) = page.split_once(MARKER).unwrap();
    let example = introduction.split("```").nth(1).unwrap();
    Config::parse(example.trim_start_matches("toml"), Path::new("")).unwrap();

    let current = format!("{introduction}{MARKER}{}", markdown(&top_level()));
    if std::env::var_os("MENSHEN_PIN").is_some() {
        return fs::write(PAGE, current).unwrap();
    }
    assert!(
        page == current,
        "docs/config.md is out of date; run MENSHEN_PIN=1 cargo test -p proxy-config"
    );
}

#[test]
#[cfg(debug_assertions)]
#[should_panic = "the reference lacks"]
fn a_key_that_the_reference_lacks_cannot_be_read() {
    let _ = crate::section::read_document("", Path::new(""), |top| {
        top.key("unlisted", "").get::<bool>()
    });
}

fn markdown(top: &Table) -> String {
    let mut sections = Vec::new();
    collect_sections(top, "", &mut sections);
    let mut page = format!("\n## Top level\n\n{}", key_table(top));
    for (mut headers, body) in sections {
        headers.sort_by_key(String::len);
        let is_nested = headers[0].contains('.');
        let level = if is_nested { "###" } else { "##" };
        page += &format!("\n{level} {}\n\n{body}", headers.join(", "));
    }
    page
}

/// Each section is its TOML headers and its text. Tables with the same text share one.
fn collect_sections(parent: &Table, prefix: &str, sections: &mut Vec<(Vec<String>, String)>) {
    for row in &parent.rows {
        let Some(table) = &row.table else { continue };
        let path = format!("{prefix}{}", row.key);
        let mut headers = vec![match table.repeats {
            true => format!("`[[{path}]]`"),
            false => format!("`[{path}]`"),
        }];
        let body = format!("{}{}", summary(row), key_table(table));
        if let Some(same) = sections.iter().position(|(_, text)| *text == body) {
            headers.extend(sections.remove(same).0);
        }
        sections.push((headers, body));
        collect_sections(table, &format!("{path}."), sections);
    }
}

/// A key with a short form is described in its parent's table instead.
fn summary(row: &Row) -> String {
    match row.link {
        _ if row.has_short_form => String::new(),
        Some(link) => format!("[{}]({link})\n\n", row.description),
        None => format!("{}\n\n", row.description),
    }
}

fn key_table(table: &Table) -> String {
    let mut text = "| Key | Default | Meaning |\n|---|---|---|\n".to_owned();
    let takes_a_value = |row: &&Row| row.table.is_none() || row.has_short_form;
    for row in table.rows.iter().filter(takes_a_value) {
        let key = match row.link {
            Some(link) => format!("[`{}`]({link})", row.key),
            None => format!("`{}`", row.key),
        };
        let default = match &row.default {
            Some(default) => default,
            None if table.required.contains(&row.key) => "Required",
            None => "None",
        };
        text += &format!("| {key} | {default} | {} |\n", row.description);
    }
    text
}
