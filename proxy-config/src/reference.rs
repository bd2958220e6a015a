//! Every table and key that the parser takes, found by running it on empty tables.
//! `docs/config.md` is generated from this.

#[cfg(test)]
mod page;

use std::collections::HashSet;
use std::path::Path;
use std::sync::LazyLock;

use crate::Config;
use crate::section::document;

#[derive(Default, PartialEq)]
pub(crate) struct Table {
    /// As in [`Section`](crate::section::Section).
    pub name: &'static str,
    /// Whether it is written in double brackets.
    pub repeats: bool,
    pub required: Vec<&'static str>,
    pub rows: Vec<Row>,
}

#[derive(Default, PartialEq)]
pub(crate) struct Row {
    pub key: &'static str,
    pub description: String,
    /// In Markdown.
    pub default: Option<String>,
    pub link: Option<&'static str>,
    /// The table that the key holds.
    pub table: Option<Table>,
    /// Whether one value may stand for that table.
    pub has_short_form: bool,
}

fn top_level() -> Table {
    document(|top| Config::read(top, Path::new("")))
}

pub(crate) fn has_key(table: &'static str, key: &'static str) -> bool {
    static KEYS: LazyLock<HashSet<(&str, &str)>> = LazyLock::new(|| {
        let (mut keys, mut tables) = (HashSet::new(), vec![top_level()]);
        while let Some(table) = tables.pop() {
            for row in table.rows {
                keys.insert((table.name, row.key));
                tables.extend(row.table);
            }
        }
        keys
    });
    KEYS.contains(&(table, key))
}
