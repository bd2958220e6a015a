//! Reads one key of a table. A default passed to a method here is both what the parser returns and
//! what the config reference shows.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use toml::Spanned;
use toml::de::DeValue;

use crate::InvalidValue;
use crate::reference::Row;
use crate::section::{Section, last_part};
use crate::value::{DurationOrZero, Size, ToToml, Value, describe};

/// Made by [`Section::key`]. A wrong value is reported, and then read as if it were absent.
pub(crate) struct Key<'s, 'a> {
    pub section: &'s mut Section<'a>,
    /// The dotted name if it holds a table, as in `site.route`.
    pub name: &'static str,
    pub value: Option<&'a Spanned<DeValue<'a>>>,
}

/// Annotations for the config reference.
impl Key<'_, '_> {
    /// Links to the page that explains more.
    pub fn doc_link(mut self, page: &'static str) -> Self {
        if let Some(row) = self.row() {
            row.link = Some(page);
        }
        self
    }

    /// Describes a default that is not a value.
    pub fn describe_default(mut self, words: &str) -> Self {
        if let Some(row) = self.row() {
            row.default = Some(words.to_owned());
        }
        self
    }

    fn show_default<T: ToToml>(&mut self, default: &T) {
        if let Some(row) = self.row() {
            let text = default.to_toml();
            let read_back = DeValue::parse(&text).map(|value| T::read(value.get_ref()));
            assert!(
                matches!(read_back, Ok(Ok(value)) if value == *default),
                "{text} is not the default of {}",
                row.key
            );
            row.default = Some(format!("`{text}`"));
        }
    }

    fn row(&mut self) -> Option<&mut Row> {
        self.section.reference()?.rows.last_mut()
    }
}

/// Single values and lists.
impl Key<'_, '_> {
    pub fn get<T: Value>(&mut self) -> Option<T> {
        self.parse(self.value?)
    }

    pub fn get_or<T: ToToml>(mut self, default: T) -> T {
        self.show_default(&default);
        self.get().unwrap_or(default)
    }

    pub fn count(&mut self, range: RangeInclusive<usize>) -> Option<usize> {
        let number: i64 = self.get()?;
        self.integer_in_range(number.into(), range, "")
    }

    pub fn count_or(mut self, range: RangeInclusive<usize>, default: usize) -> usize {
        self.show_default(&(default as i64));
        self.count(range).unwrap_or(default)
    }

    pub fn size(&mut self, range: RangeInclusive<usize>) -> Option<usize> {
        let Size(bytes) = self.get()?;
        self.integer_in_range(bytes.into(), range, " bytes")
    }

    pub fn size_or(mut self, range: RangeInclusive<usize>, default: usize) -> usize {
        self.show_default(&Size(default as u64));
        self.size(range).unwrap_or(default)
    }

    /// The default is [`memory_share`](crate::memory_share) of `most`.
    pub fn size_or_memory_share(self, range: RangeInclusive<usize>, most: usize) -> usize {
        let size = Size(most as u64).to_toml().replace('"', "");
        (self.describe_default(&format!("An eighth of memory, up to {size}")))
            .size(range)
            .unwrap_or_else(|| crate::memory_share(most))
    }

    pub fn duration_or(mut self, range: RangeInclusive<Duration>, default: Duration) -> Duration {
        self.show_default(&DurationOrZero(default));
        let show = |time: &Duration| format!("\"{}\"", humantime::format_duration(*time));
        self.get()
            .and_then(|DurationOrZero(time)| self.in_range(time, range, show))
            .unwrap_or(default)
    }

    /// How long records are kept. Under a day is a mistake, such as "13m" for thirteen months.
    pub fn retention_or(mut self, default: Duration) -> Duration {
        self.show_default(&default);
        match self.get() {
            Some(DurationOrZero(time)) if time >= Duration::from_secs(86_400) => return time,
            Some(DurationOrZero(time)) => self.reject(
                format!("{} is under a day", humantime::format_duration(time)),
                "write it in days, as in \"400d\"; m is minutes",
            ),
            None => {}
        }
        default
    }

    pub fn fraction_or(mut self, range: RangeInclusive<f64>, default: f64) -> f64 {
        self.show_default(&default);
        self.fraction(range).unwrap_or(default)
    }

    pub fn score_or(mut self, range: RangeInclusive<f64>, default: f32) -> f32 {
        self.show_default(&default);
        self.fraction(range).map_or(default, |score| score as f32)
    }

    pub fn path(&mut self) -> Option<PathBuf> {
        let path: String = self.get()?;
        Some(self.section.folder.join(path))
    }

    /// A path to a file that must exist.
    pub fn file(mut self) -> Option<PathBuf> {
        let path = self.path()?;
        if !path.is_file() {
            let problem = format!("there is no file {path:?}");
            self.reject(problem, "a relative path starts at the config's folder");
        }
        Some(path)
    }

    pub fn secret(mut self) -> Option<String> {
        let value = self.value?;
        let secret = crate::secret::read(value.get_ref(), self.section.folder);
        self.checked(value, secret)
    }

    /// A list that, if it is given, is not empty.
    pub fn list<T: Value>(mut self) -> Vec<T> {
        let example = T::EXAMPLE;
        match self.value.map(Spanned::get_ref) {
            None => {}
            Some(DeValue::Array(items)) if items.is_empty() => self.reject(
                "the list is empty",
                format!("list at least one entry, like {example}"),
            ),
            Some(DeValue::Array(items)) => {
                return items.iter().filter_map(|item| self.parse(item)).collect();
            }
            Some(other) => self.reject(
                format!("expected a list, found {}", describe(other)),
                format!("write it in square brackets, with entries like {example}"),
            ),
        }
        Vec::new()
    }

    /// A table whose keys the operator chooses. `read` is also given the config's folder.
    pub fn entries<T>(
        mut self,
        example: &str,
        mut read: impl FnMut(&str, &DeValue<'_>, &Path) -> Result<T, InvalidValue>,
    ) -> Vec<T> {
        let table = match self.value.map(Spanned::get_ref) {
            None => return Vec::new(),
            Some(DeValue::Table(table)) if !table.is_empty() => table,
            Some(_) => {
                let suggestion = format!("write it like {example}");
                self.reject("expected a table with entries", suggestion);
                return Vec::new();
            }
        };
        let entries = table.iter().filter_map(|(name, value)| {
            let entry = read(name.get_ref(), value.get_ref(), self.section.folder);
            self.checked(value, entry)
        });
        entries.collect()
    }

    fn fraction(&mut self, range: RangeInclusive<f64>) -> Option<f64> {
        let number = self.get()?;
        self.in_range(number, range, f64::to_string)
    }

    fn in_range<T: PartialOrd>(
        &mut self,
        value: T,
        range: RangeInclusive<T>,
        show: impl Fn(&T) -> String,
    ) -> Option<T> {
        if range.contains(&value) {
            return Some(value);
        }
        self.reject(
            format!("{} is out of range", show(&value)),
            format!("use {} to {}", show(range.start()), show(range.end())),
        );
        None
    }

    fn integer_in_range(
        &mut self,
        number: i128,
        range: RangeInclusive<usize>,
        unit: &str,
    ) -> Option<usize> {
        let valid = usize::try_from(number).ok().filter(|it| range.contains(it));
        if valid.is_none() {
            self.reject(
                format!("{number} is out of range"),
                format!("use {} to {}{unit}", range.start(), range.end()),
            );
        }
        valid
    }

    fn parse<T: Value>(&mut self, value: &Spanned<DeValue<'_>>) -> Option<T> {
        self.checked(value, T::read(value.get_ref()))
    }

    fn checked<T>(
        &mut self,
        at: &Spanned<DeValue<'_>>,
        result: Result<T, InvalidValue>,
    ) -> Option<T> {
        let key = last_part(self.name);
        result
            .map_err(|invalid| self.section.report(at.span().start, key, invalid))
            .ok()
    }

    fn reject(&mut self, problem: impl Into<String>, suggestion: impl Into<String>) {
        self.section
            .reject(last_part(self.name), problem, suggestion);
    }
}

/// Nested tables.
impl Key<'_, '_> {
    pub fn table<T>(mut self, mut read: impl FnMut(&mut Section<'_>) -> T) -> Option<T> {
        self.section.document_table(self.name, false, &mut read);
        self.enter(self.value?, &format!("[{}]", self.name), read)
    }

    /// An array of tables, as `[[site]]` is.
    pub fn tables<T>(mut self, mut read: impl FnMut(&mut Section<'_>) -> Option<T>) -> Vec<T> {
        self.section.document_table(self.name, true, &mut read);
        let header = format!("[[{}]]", self.name);
        match self.value.map(Spanned::get_ref) {
            None => Vec::new(),
            Some(DeValue::Array(items)) => items
                .iter()
                .filter_map(|item| self.enter(item, &header, &mut read)?)
                .collect(),
            Some(other) => {
                self.reject(
                    format!("expected a list of tables, found {}", describe(other)),
                    format!("start each with {header}, in double brackets"),
                );
                Vec::new()
            }
        }
    }

    pub fn table_or_tables<T>(self, read: impl FnMut(&mut Section<'_>) -> Option<T>) -> Vec<T> {
        match self.value.map(Spanned::get_ref) {
            Some(DeValue::Array(_)) => self.tables(read),
            _ => Vec::from_iter(self.table(read).flatten()),
        }
    }

    /// A key with a short form, which is one value, and a long form, which is a table.
    pub fn value_or_table<V: Value, T>(
        mut self,
        short: impl FnOnce(V) -> T,
        mut long: impl FnMut(&mut Section<'_>) -> Option<T>,
    ) -> Option<T> {
        self.document_long_form(false, &mut long);
        match self.value?.get_ref() {
            DeValue::Table(_) => self.table(long)?,
            _ => self.get().map(short),
        }
    }

    /// A list that is not empty, each of whose entries may have either form.
    pub fn values_or_tables<V: Value, T>(
        mut self,
        short: impl Fn(V) -> T,
        mut long: impl FnMut(&mut Section<'_>) -> Option<T>,
    ) -> Vec<T> {
        self.document_long_form(true, &mut long);
        match self.value.map(Spanned::get_ref) {
            Some(DeValue::Array(items)) if !items.is_empty() => items
                .iter()
                .filter_map(|item| match item.get_ref() {
                    DeValue::Table(table) => {
                        let start = item.span().start;
                        self.section.read_table(self.name, table, start, &mut long)
                    }
                    _ => self.parse(item).map(&short),
                })
                .collect(),
            _ => self.list().into_iter().map(short).collect(),
        }
    }

    fn document_long_form<T>(&mut self, repeats: bool, read: impl FnOnce(&mut Section<'_>) -> T) {
        if let Some(row) = self.row() {
            row.has_short_form = true;
        }
        self.section.document_table(self.name, repeats, read);
    }

    fn enter<T>(
        &mut self,
        value: &Spanned<DeValue<'_>>,
        header: &str,
        read: impl FnOnce(&mut Section<'_>) -> T,
    ) -> Option<T> {
        let table = value.get_ref().as_table().ok_or_else(|| {
            InvalidValue::new(
                format!("expected a table, found {}", describe(value.get_ref())),
                format!("write its keys under {header}"),
            )
        });
        let (table, start) = (self.checked(value, table)?, value.span().start);
        Some(self.section.read_table(self.name, table, start, read))
    }
}
