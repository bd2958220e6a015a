//! Walks a TOML table, key by key. A mistake is noted with its place and reading goes on, so that
//! one pass reports them all; a key that nobody asked for is a mistake too.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::value::{Size, Time, Value, describe, nearest};
use crate::{Diagnostic, Invalid};

/// Past this, more reports only bury the first.
const MAX_REPORTS: usize = 100;

#[derive(Default)]
struct Notes {
    mistakes: Vec<(usize, Invalid)>,
    /// Every table's name, with each key that it takes.
    known: BTreeSet<(&'static str, &'static str)>,
    unknown: Vec<(usize, &'static str, String)>,
}

pub(crate) struct Section<'a> {
    table: &'a DeTable<'a>,
    /// The dotted name, such as `site.route`; empty at the top level.
    name: &'static str,
    start: usize,
    folder: &'a Path,
    asked: Vec<&'static str>,
    notes: &'a mut Notes,
}

/// Reads a whole document. Relative paths start at `folder`.
pub(crate) fn read_document<T>(
    text: &str,
    folder: &Path,
    read: impl FnOnce(&mut Section<'_>) -> T,
) -> Result<T, Vec<Diagnostic>> {
    let table = DeTable::parse(text).map_err(|error| vec![syntax_error(text, &error)])?;
    let mut notes = Notes::default();
    let top = Section {
        table: table.get_ref(),
        name: "",
        start: 0,
        folder,
        asked: Vec::new(),
        notes: &mut notes,
    };
    let value = top.read(read);

    for (offset, table, key) in notes.unknown.iter().take(MAX_REPORTS) {
        let problem = format!("unknown key {key:?} {}", place(table));
        let invalid = Invalid::new(problem, suggest_key(&notes.known, table, key));
        notes.mistakes.push((*offset, invalid));
    }
    if notes.mistakes.is_empty() {
        return Ok(value);
    }
    notes.mistakes.sort_by_key(|(offset, _)| *offset);
    let mistakes = notes.mistakes.into_iter().take(MAX_REPORTS);
    Err(mistakes
        .map(|(offset, invalid)| Diagnostic::at(text, offset, invalid))
        .collect())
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
    Diagnostic::at(text, offset, Invalid::new(error.message(), suggestion))
}

fn place(table: &str) -> String {
    match table {
        "" => "at the top level".to_owned(),
        "site" | "site.route" | "listener" | "uplink" => format!("in [[{table}]]"),
        table => format!("in [{table}]"),
    }
}

fn suggest_key(known: &BTreeSet<(&str, &str)>, table: &str, key: &str) -> String {
    let here = || {
        known
            .iter()
            .filter(|(name, _)| *name == table)
            .map(|(_, key)| *key)
    };
    let homes = known.iter().filter(|(_, known)| *known == key);
    if let Some((home, _)) = homes.min_by_key(|(home, _)| home.matches('.').count()) {
        format!("it belongs {}", place(home))
    } else if let Some(meant) = nearest(key, here()) {
        format!("did you mean {meant:?}?")
    } else {
        format!(
            "the keys here are {}",
            here().collect::<Vec<_>>().join(", ")
        )
    }
}

impl<'a> Section<'a> {
    fn read<T>(mut self, read: impl FnOnce(&mut Section<'_>) -> T) -> T {
        let value = read(&mut self);
        for (key, _) in self.table {
            if !self.asked.contains(&key.get_ref().as_ref()) {
                self.notes
                    .unknown
                    .push((key.span().start, self.name, key.get_ref().to_string()));
            }
        }
        value
    }

    fn ask(&mut self, key: &'static str) -> Option<&'a Spanned<DeValue<'a>>> {
        self.asked.push(key);
        self.notes.known.insert((self.name, key));
        self.table.get(key)
    }

    fn note(&mut self, offset: usize, key: &str, invalid: Invalid) {
        let invalid = Invalid::new(format!("{key}: {}", invalid.problem), invalid.suggestion);
        self.notes.mistakes.push((offset, invalid));
    }

    fn value<T: Value>(&mut self, key: &str, value: &Spanned<DeValue<'_>>) -> Option<T> {
        T::read(value.get_ref())
            .map_err(|invalid| self.note(value.span().start, key, invalid))
            .ok()
    }

    /// Takes the key for known, and leaves it unread.
    pub fn skip(&mut self, key: &'static str) {
        self.ask(key);
    }

    pub fn has(&self, key: &str) -> bool {
        self.table.contains_key(key)
    }

    pub fn is_empty_table(&self, key: &str) -> bool {
        let table = self.table.get(key).and_then(|it| it.get_ref().as_table());
        table.is_some_and(|it| it.is_empty())
    }

    /// Notes a mistake at the key's value, or at the table's header if the key is absent.
    pub fn reject(
        &mut self,
        key: &'static str,
        problem: impl Into<String>,
        suggestion: impl Into<String>,
    ) {
        self.asked.push(key);
        let offset = self
            .table
            .get(key)
            .map_or(self.start, |value| value.span().start);
        self.note(offset, key, Invalid::new(problem, suggestion));
    }

    pub fn get<T: Value>(&mut self, key: &'static str) -> Option<T> {
        let value = self.ask(key)?;
        self.value(key, value)
    }

    /// Notes a missing key, unless a misspelling of it is there to be reported instead.
    pub fn require(&mut self, key: &'static str, what_to_add: &str) {
        let written = self.table.keys().map(|key| key.get_ref().as_ref());
        if nearest(key, written).is_none() {
            self.reject(
                key,
                format!("missing {}", place(self.name)),
                format!("add {what_to_add}"),
            );
        }
    }

    pub fn count(&mut self, key: &'static str, range: RangeInclusive<usize>) -> Option<usize> {
        let number: i64 = self.get(key)?;
        self.within(key, number.into(), range, "")
    }

    pub fn size(&mut self, key: &'static str, range: RangeInclusive<usize>) -> Option<usize> {
        let Size(bytes) = self.get(key)?;
        self.within(key, bytes.into(), range, " bytes")
    }

    pub fn time(&mut self, key: &'static str, range: RangeInclusive<Duration>) -> Option<Duration> {
        let Time(time) = self.get(key)?;
        self.bounded(key, time, range, |time| {
            format!("\"{}\"", humantime::format_duration(*time))
        })
    }

    /// How long records are kept. Under a day it is a slip, such as "13m" for thirteen months.
    pub fn retention(&mut self, key: &'static str) -> Option<Duration> {
        let Time(time) = self.get(key)?;
        if time >= Duration::from_secs(86_400) {
            return Some(time);
        }
        let problem = format!("{} is under a day", humantime::format_duration(time));
        self.reject(
            key,
            problem,
            "write it in days, as in \"400d\"; m is minutes",
        );
        None
    }

    pub fn fraction(&mut self, key: &'static str, range: RangeInclusive<f64>) -> Option<f64> {
        let number = self.get(key)?;
        self.bounded(key, number, range, f64::to_string)
    }

    fn bounded<T: PartialOrd>(
        &mut self,
        key: &'static str,
        value: T,
        range: RangeInclusive<T>,
        show: impl Fn(&T) -> String,
    ) -> Option<T> {
        if range.contains(&value) {
            return Some(value);
        }
        self.reject(
            key,
            format!("{} is out of range", show(&value)),
            format!("use {} to {}", show(range.start()), show(range.end())),
        );
        None
    }

    fn within(
        &mut self,
        key: &'static str,
        number: i128,
        range: RangeInclusive<usize>,
        unit: &str,
    ) -> Option<usize> {
        let fitting = usize::try_from(number)
            .ok()
            .filter(|number| range.contains(number));
        if fitting.is_none() {
            let (low, high) = range.into_inner();
            self.reject(
                key,
                format!("{number} is out of range"),
                format!("use {low} to {high}{unit}"),
            );
        }
        fitting
    }

    pub fn path(&mut self, key: &'static str) -> Option<PathBuf> {
        self.get::<String>(key).map(|path| self.folder.join(path))
    }

    /// A path to a file that must exist.
    pub fn file(&mut self, key: &'static str) -> Option<PathBuf> {
        let path = self.path(key)?;
        if !path.is_file() {
            let problem = format!("there is no file {path:?}");
            self.reject(
                key,
                problem,
                "a relative path starts at the config's folder",
            );
        }
        Some(path)
    }

    /// A list that, if it is given, is not empty.
    pub fn list<T: Value>(&mut self, key: &'static str) -> Vec<T> {
        let Some(value) = self.ask(key) else {
            return Vec::new();
        };
        let problem = match value.get_ref() {
            DeValue::Array(items) if items.is_empty() => {
                let suggestion = format!("list at least one entry, like {}", T::EXAMPLE);
                self.reject(key, "the list is empty", suggestion);
                return Vec::new();
            }
            DeValue::Array(items) => {
                return items
                    .iter()
                    .filter_map(|item| self.value(key, item))
                    .collect();
            }
            other => format!("expected a list, found {}", describe(other)),
        };
        self.reject(
            key,
            problem,
            format!(
                "write it in square brackets, with entries like {}",
                T::EXAMPLE
            ),
        );
        Vec::new()
    }

    pub fn secret(&mut self, key: &'static str) -> Option<String> {
        let value = self.ask(key)?;
        crate::secret::read(value.get_ref(), self.folder)
            .map_err(|invalid| self.note(value.span().start, key, invalid))
            .ok()
    }

    /// Text, or `{ file = "…" }` for a file's.
    pub fn text_or_file(&mut self, key: &'static str) -> Option<String> {
        self.short_or_table(
            key,
            |text| text,
            |table| {
                table.require("file", "file = \"page.html\"");
                let read = crate::read_text(&table.file("file")?);
                read.map_err(|cause| {
                    table.reject(
                        "file",
                        format!("it cannot be read: {cause}"),
                        "name a text file",
                    )
                })
                .ok()
            },
        )
    }

    /// A table whose keys are the operator's own. `read` is also given the config's folder.
    pub fn entries<T>(
        &mut self,
        key: &'static str,
        example: &str,
        mut read: impl FnMut(&str, &DeValue<'_>, &Path) -> Result<T, Invalid>,
    ) -> Vec<T> {
        let table = match self.ask(key).map(Spanned::get_ref) {
            None => return Vec::new(),
            Some(DeValue::Table(table)) if !table.is_empty() => table,
            Some(_) => {
                let suggestion = format!("write it like {example}");
                self.reject(key, "expected a table with entries", suggestion);
                return Vec::new();
            }
        };
        let entries = table.iter().filter_map(|(name, value)| {
            read(name.get_ref(), value.get_ref(), self.folder)
                .map_err(|invalid| self.note(value.span().start, key, invalid))
                .ok()
        });
        entries.collect()
    }

    /// A plain value, or a table with more to say.
    pub fn short_or_table<V: Value, T>(
        &mut self,
        name: &'static str,
        short: impl FnOnce(V) -> T,
        read: impl FnOnce(&mut Section<'_>) -> Option<T>,
    ) -> Option<T> {
        match self.ask(last_part(name))?.get_ref() {
            DeValue::Table(_) => self.table(name, read)?,
            _ => self.get(last_part(name)).map(short),
        }
    }

    /// A list that is not empty, each of whose entries may be either.
    pub fn shorts_or_tables<V: Value, T>(
        &mut self,
        name: &'static str,
        short: impl Fn(V) -> T,
        read: impl Fn(&mut Section<'_>) -> Option<T>,
    ) -> Vec<T> {
        let key = last_part(name);
        match self.ask(key).map(Spanned::get_ref) {
            Some(DeValue::Array(items)) if !items.is_empty() => (items.iter())
                .filter_map(|item| match item.get_ref() {
                    DeValue::Table(_) => self.enter(name, item, key, &read)?,
                    _ => self.value(key, item).map(&short),
                })
                .collect(),
            _ => self.list(key).into_iter().map(short).collect(),
        }
    }

    /// Reads the table with this dotted name, whose last part is its key here.
    pub fn table<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&mut Section<'_>) -> T,
    ) -> Option<T> {
        let value = self.ask(last_part(name))?;
        self.enter(name, value, &format!("[{name}]"), read)
    }

    /// Reads each of the tables that repeat under this dotted name.
    pub fn tables<T>(
        &mut self,
        name: &'static str,
        mut read: impl FnMut(&mut Section<'_>) -> Option<T>,
    ) -> Vec<T> {
        let (key, header) = (last_part(name), format!("[[{name}]]"));
        match self.ask(key).map(Spanned::get_ref) {
            None => Vec::new(),
            Some(DeValue::Array(items)) => items
                .iter()
                .filter_map(|item| self.enter(name, item, &header, &mut read)?)
                .collect(),
            Some(other) => {
                let problem = format!("expected a list of tables, found {}", describe(other));
                self.reject(
                    key,
                    problem,
                    format!("start each with {header}, in double brackets"),
                );
                Vec::new()
            }
        }
    }

    /// Reads a table, or each of a list of them.
    pub fn one_or_more<T>(
        &mut self,
        name: &'static str,
        read: impl FnMut(&mut Section<'_>) -> Option<T>,
    ) -> Vec<T> {
        match self.table.get(last_part(name)).map(Spanned::get_ref) {
            Some(DeValue::Array(_)) => self.tables(name, read),
            _ => Vec::from_iter(self.table(name, read).flatten()),
        }
    }

    fn enter<T>(
        &mut self,
        name: &'static str,
        value: &Spanned<DeValue<'_>>,
        header: &str,
        read: impl FnOnce(&mut Section<'_>) -> T,
    ) -> Option<T> {
        let start = value.span().start;
        let Some(table) = value.get_ref().as_table() else {
            let problem = format!("expected a table, found {}", describe(value.get_ref()));
            self.note(
                start,
                last_part(name),
                Invalid::new(problem, format!("write its keys under {header}")),
            );
            return None;
        };
        let section = Section {
            table,
            name,
            start,
            folder: self.folder,
            asked: Vec::new(),
            notes: self.notes,
        };
        Some(section.read(read))
    }
}

fn last_part(name: &'static str) -> &'static str {
    name.rsplit_once('.').map_or(name, |(_, key)| key)
}
