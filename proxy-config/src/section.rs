//! Reads a TOML table key by key. Reading goes on after a mistake, so that one pass reports them
//! all. A key that no code reads is reported as unknown.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;

use toml::de::DeTable;

use crate::key::Key;
use crate::reference::{self, Row, Table};
use crate::value::closest_match;
use crate::{Diagnostic, InvalidValue};

const MAX_REPORTS: usize = 100;

#[derive(Default)]
struct ParseState {
    /// Each with its byte offset.
    errors: Vec<(usize, InvalidValue)>,
    /// The name of every table that was read, with each key that it takes.
    known_keys: BTreeSet<(&'static str, &'static str)>,
    /// Offset, table and key.
    unknown_keys: Vec<(usize, &'static str, String)>,
}

pub(crate) struct Section<'a> {
    table: &'a DeTable<'a>,
    /// The dotted name, such as `site.route`; empty at the top level.
    name: &'static str,
    start: usize,
    /// The base of relative paths.
    pub folder: &'a Path,
    visited_keys: Vec<&'static str>,
    state: &'a mut ParseState,
    /// Set only while [`document`] runs.
    reference: Option<&'a mut Table>,
}

/// Reads a whole document. Relative paths start at `folder`.
pub(crate) fn read_document<T>(
    text: &str,
    folder: &Path,
    read: impl FnOnce(&mut Section<'_>) -> T,
) -> Result<T, Vec<Diagnostic>> {
    let table = DeTable::parse(text).map_err(|error| vec![syntax_error(text, &error)])?;
    let mut state = ParseState::default();
    let value = Section::new("", table.get_ref(), folder, &mut state).read(read);

    for (offset, table, key) in state.unknown_keys.iter().take(MAX_REPORTS) {
        let problem = format!("unknown key {key:?} {}", location(table));
        let invalid = InvalidValue::new(problem, suggest_key(&state.known_keys, table, key));
        state.errors.push((*offset, invalid));
    }
    if state.errors.is_empty() {
        return Ok(value);
    }
    state.errors.sort_by_key(|(offset, _)| *offset);
    let mistakes = state.errors.into_iter().take(MAX_REPORTS);
    Err(mistakes
        .map(|(offset, invalid)| Diagnostic::at(text, offset, invalid))
        .collect())
}

/// Runs `read` on an empty table, and returns the keys that it declares.
pub(crate) fn document<T>(read: impl FnOnce(&mut Section<'_>) -> T) -> Table {
    let (empty, mut state) = (DeTable::new(), ParseState::default());
    let mut table = Table::default();
    read(&mut Section {
        reference: Some(&mut table),
        ..Section::new("", &empty, Path::new(""), &mut state)
    });
    table
}

fn syntax_error(text: &str, error: &toml::de::Error) -> Diagnostic {
    let offset = text.floor_char_boundary(error.span().map_or(0, |span| span.start));
    let line_start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    let line = text[line_start..].lines().next().unwrap_or_default();
    let suggestion = if error.message().contains("duplicate") {
        "give each key once, and write a table that repeats with double brackets, as in [[site]]"
    } else if line.contains(['“', '”', '‘', '’', '＝', '，', '\u{a0}', '\u{3000}']) {
        "use plain quotes, commas, spaces and equals signs"
    } else if line.contains('\\') {
        "put a path with backslashes in 'single quotes'"
    } else {
        "write key = value, with text, addresses and durations in \"quotes\""
    };
    Diagnostic::at(text, offset, InvalidValue::new(error.message(), suggestion))
}

fn location(table: &str) -> String {
    match table {
        "" => "at the top level".to_owned(),
        "site" | "site.route" | "listener" | "uplink" => format!("in [[{table}]]"),
        table => format!("in [{table}]"),
    }
}

fn suggest_key(known: &BTreeSet<(&str, &str)>, table: &str, key: &str) -> String {
    let keys_here = || {
        known
            .iter()
            .filter(|(name, _)| *name == table)
            .map(|(_, key)| *key)
    };
    let tables_with_key = known.iter().filter(|(_, known)| *known == key);
    if let Some((other, _)) = tables_with_key.min_by_key(|(other, _)| other.matches('.').count()) {
        format!("it belongs {}", location(other))
    } else if let Some(meant) = closest_match(key, keys_here()) {
        format!("did you mean {meant:?}?")
    } else {
        format!(
            "the keys here are {}",
            keys_here().collect::<Vec<_>>().join(", ")
        )
    }
}

impl<'a> Section<'a> {
    fn new(
        name: &'static str,
        table: &'a DeTable<'a>,
        folder: &'a Path,
        state: &'a mut ParseState,
    ) -> Self {
        Self {
            table,
            name,
            start: 0,
            folder,
            visited_keys: Vec::new(),
            state,
            reference: None,
        }
    }

    fn read<T>(mut self, read: impl FnOnce(&mut Section<'_>) -> T) -> T {
        let value = read(&mut self);
        for (key, _) in self.table {
            if !self.visited_keys.contains(&key.get_ref().as_ref()) {
                let unknown = (key.span().start, self.name, key.get_ref().to_string());
                self.state.unknown_keys.push(unknown);
            }
        }
        value
    }

    /// Declares a key, with its sentence in the reference. A key that holds a table is given by its
    /// dotted name. Declare every key even when the table is empty, and so before any early return.
    pub fn key(&mut self, name: &'static str, description: impl Display) -> Key<'_, 'a> {
        let key = last_part(name);
        self.accept(key);
        if let Some(table) = self.reference() {
            table.rows.push(Row {
                key,
                description: description.to_string(),
                ..Row::default()
            });
        }
        Key {
            value: self.table.get(key),
            name,
            section: self,
        }
    }

    /// Accepts a key that is declared elsewhere, without reading it.
    pub fn accept(&mut self, key: &'static str) {
        debug_assert!(
            self.reference.is_some() || reference::has_key(self.name, key),
            "the reference lacks {key}: declare it whatever else its table holds"
        );
        self.visited_keys.push(key);
        self.state.known_keys.insert((self.name, key));
    }

    pub fn has(&self, key: &str) -> bool {
        self.table.contains_key(key)
    }

    pub fn is_empty_table(&self, key: &str) -> bool {
        let table = self.table.get(key).and_then(|it| it.get_ref().as_table());
        table.is_some_and(|it| it.is_empty())
    }

    /// Reports a mistake at the key's value, or at the table's header if the key is absent.
    pub fn reject(
        &mut self,
        key: &'static str,
        problem: impl Into<String>,
        suggestion: impl Into<String>,
    ) {
        self.visited_keys.push(key);
        let offset = self
            .table
            .get(key)
            .map_or(self.start, |value| value.span().start);
        self.report(offset, key, InvalidValue::new(problem, suggestion));
    }

    /// Reports a missing key, unless a misspelling of it is there to be reported instead.
    pub fn require(&mut self, key: &'static str, what_to_add: &str) {
        if let Some(table) = self.reference() {
            table.required.push(key);
        }
        let written = self.table.keys().map(|key| key.get_ref().as_ref());
        if closest_match(key, written).is_none() {
            self.reject(
                key,
                format!("missing {}", location(self.name)),
                format!("add {what_to_add}"),
            );
        }
    }

    pub fn report(&mut self, offset: usize, key: &str, invalid: InvalidValue) {
        let invalid = InvalidValue::new(format!("{key}: {}", invalid.problem), invalid.suggestion);
        self.state.errors.push((offset, invalid));
    }

    /// Reads a nested table, which begins at the offset `start`.
    pub fn read_table<T>(
        &mut self,
        name: &'static str,
        table: &DeTable<'_>,
        start: usize,
        read: impl FnOnce(&mut Section<'_>) -> T,
    ) -> T {
        let nested = Section::new(name, table, self.folder, self.state);
        Section { start, ..nested }.read(read)
    }

    pub fn reference(&mut self) -> Option<&mut Table> {
        self.reference.as_deref_mut()
    }

    /// Adds the table that the latest key holds to the reference, if one is being made.
    pub fn document_table<T>(
        &mut self,
        name: &'static str,
        repeats: bool,
        read: impl FnOnce(&mut Section<'_>) -> T,
    ) {
        if let Some(row) = self.reference().and_then(|table| table.rows.last_mut()) {
            row.table = Some(Table {
                name,
                repeats,
                ..document(read)
            });
        }
    }
}

pub(crate) fn last_part(name: &'static str) -> &'static str {
    name.rsplit_once('.').map_or(name, |(_, key)| key)
}
