//! A head's fields, kept as HTTP/1.1 lines with an index. A request has dozens of look-ups, nearly
//! all for fields that it lacks, and each of those costs one test of a bit.

use std::cell::RefCell;
use std::fmt;
use std::ops::Range;

use http::HeaderMap;

use super::field::{LINE_STARTS, MAX_KNOWN, capitalize};
use super::{AsValue, Name, NameFilter, Value};

/// Fields in the order in which they were added. Finding one that is present is a linear search.
#[derive(Default)]
pub struct Headers(Option<Box<Lines>>);

struct Lines {
    /// `name: value\r\n` for each field, among bytes that no longer belong to any.
    text: Vec<u8>,
    index: Vec<Line>,
    /// A bit for each id in `index`.
    ids: u128,
    /// Unless this is set, no id but 0 is there twice, so a search can stop at its first find.
    has_repeats: bool,
}

#[derive(Clone, Copy)]
struct Line {
    start: u32,
    value_length: u32,
    name_length: u16,
    id: u8,
    is_sensitive: bool,
}

/// Each thread keeps this many dropped `Lines` for reuse, if they have not grown past `MAX_TEXT`.
const SPARES: usize = 128;
const MAX_TEXT: usize = 4 << 10;
const INITIAL_TEXT: usize = 1 << 10;
const INITIAL_LINES: usize = 24;

thread_local! {
    #[allow(clippy::vec_box, reason = "the boxes are what is reused")]
    static SPARE: RefCell<Vec<Box<Lines>>> = const { RefCell::new(Vec::new()) };
}

static EMPTY: Lines = Lines {
    text: Vec::new(),
    index: Vec::new(),
    ids: 0,
    has_repeats: false,
};

impl Line {
    fn span(self) -> Range<usize> {
        let start = self.start as usize;
        start..start + usize::from(self.name_length) + self.value_length as usize + 4
    }

    #[inline]
    fn name(self, text: &[u8]) -> Name<'_> {
        Name {
            text: &text[self.start as usize..][..self.name_length.into()],
            id: self.id,
        }
    }

    #[inline]
    fn value(self, text: &[u8]) -> Value<'_> {
        let start = self.start as usize + usize::from(self.name_length) + 2;
        Value {
            bytes: &text[start..][..self.value_length as usize],
            is_sensitive: self.is_sensitive,
        }
    }

    #[inline]
    fn has_name(self, text: &[u8], name: Name<'_>) -> bool {
        self.id == name.id && (name.id != 0 || self.name(text).text == name.text)
    }
}

impl Lines {
    fn spare_or_new() -> Box<Self> {
        let spare = SPARE.try_with(|spare| spare.borrow_mut().pop());
        (spare.ok().flatten()).unwrap_or_else(|| Self::with_capacity(INITIAL_TEXT, INITIAL_LINES))
    }

    fn with_capacity(text: usize, lines: usize) -> Box<Self> {
        Box::new(Self {
            text: Vec::with_capacity(text),
            index: Vec::with_capacity(lines),
            ids: 0,
            has_repeats: false,
        })
    }

    fn push(&mut self, name: Name<'_>, value: Value<'_>) {
        let start = self.text.len();
        self.text
            .reserve(MAX_KNOWN + name.text.len() + value.bytes.len() + 4);
        if name.id == 0 {
            self.text.extend_from_slice(name.text);
            self.text.extend_from_slice(b": ");
        } else {
            self.text.extend_from_slice(&LINE_STARTS[name.id()]);
            self.text.truncate(start + name.text.len() + 2);
        }
        self.text.extend_from_slice(value.bytes);
        self.text.extend_from_slice(b"\r\n");
        self.add_to_index(Line {
            start: start as u32,
            value_length: value.bytes.len() as u32,
            name_length: name.text.len() as u16,
            id: name.id,
            is_sensitive: value.is_sensitive,
        });
    }

    #[inline]
    fn add_to_index(&mut self, line: Line) {
        let bit = 1 << line.id;
        self.has_repeats |= self.ids & bit > 1;
        self.ids |= bit;
        self.index.push(line);
    }

    /// Adds another's lines, with one copy of its text.
    fn append(&mut self, other: &Self) {
        let offset = self.text.len() as u32;
        self.text.extend_from_slice(&other.text);
        self.index.extend(other.index.iter().map(|line| Line {
            start: line.start + offset,
            ..*line
        }));
        self.has_repeats |= other.has_repeats || self.ids & other.ids > 1;
        self.ids |= other.ids;
    }

    fn retain(&mut self, mut keep: impl FnMut(Line, &[u8]) -> bool) {
        self.ids = 0;
        self.index.retain(|line| {
            let is_kept = keep(*line, &self.text);
            self.ids |= u128::from(is_kept) << line.id;
            is_kept
        });
    }
}

impl Headers {
    pub fn new() -> Self {
        Self::default()
    }

    /// Indexes a copy of `head`, which httparse has split into `fields`. It must have done so
    /// without allowing folded values. `None` if a name is longer than any may be.
    pub fn from_http1(head: &[u8], fields: &[httparse::Header<'_>]) -> Option<Self> {
        let mut headers = Self::new();
        let lines = headers.lines_mut();
        lines.text.extend_from_slice(head);
        lines.text.extend_from_slice(&[0; MAX_KNOWN]);
        for field in fields {
            let name_length = u16::try_from(field.name.len()).ok()?;
            let start = field.name.as_ptr().addr() - head.as_ptr().addr();
            let (colon, value) = (start + field.name.len(), field.value);
            let id = Name::lower_case(&mut lines.text[start..], field.name.len());
            let is_plain = matches!(head.get(colon..), Some([b':', b' ', rest @ ..])
                if rest.as_ptr() == value.as_ptr() && rest[value.len()..].starts_with(b"\r\n"));
            if is_plain {
                lines.add_to_index(Line {
                    start: start as u32,
                    value_length: value.len() as u32,
                    name_length,
                    id,
                    is_sensitive: false,
                });
            } else {
                let text = &field.name.as_bytes().to_ascii_lowercase();
                lines.push(Name { text, id }, Value::new(value)?);
            }
        }
        Some(headers)
    }

    /// Appends the lines, copying each run of adjacent ones at once.
    pub fn write_http1(&self, out: &mut Vec<u8>) {
        self.write_http1_except(out, &[]);
    }

    /// The `omitted` names must have ids.
    #[inline]
    pub fn write_http1_except(&self, out: &mut Vec<u8>, omitted: &[Name<'_>]) {
        let (lines, mut run) = (self.lines(), 0..0);
        let omits = omitted.iter().any(|name| self.contains_key(*name));
        for line in &lines.index {
            if !omits || omitted.iter().all(|name| name.id != line.id) {
                let span = line.span();
                if span.start != run.end {
                    out.extend_from_slice(&lines.text[run]);
                    run = span.start..span.start;
                }
                run.end = span.end;
            }
        }
        out.extend_from_slice(&lines.text[run]);
    }

    /// The same, with names as in `Content-Length`, the only spelling that some small devices know.
    #[inline]
    pub fn write_capitalized_except(&self, out: &mut Vec<u8>, omitted: &[Name<'_>]) {
        let mut at = out.len();
        self.write_http1_except(out, omitted);
        let (end, omits) = (
            out.len(),
            omitted.iter().any(|name| self.contains_key(*name)),
        );
        out.extend_from_slice(&[0; MAX_KNOWN]);
        for line in &self.lines().index {
            if !omits || omitted.iter().all(|name| name.id != line.id) {
                capitalize(&mut out[at..], line.name_length.into(), line.id);
                at += line.span().len();
            }
        }
        out.truncate(end);
    }

    #[inline]
    fn lines(&self) -> &Lines {
        self.0.as_deref().unwrap_or(&EMPTY)
    }

    fn lines_mut(&mut self) -> &mut Lines {
        self.0.get_or_insert_with(Lines::spare_or_new)
    }

    /// The lines that may have one of these ids: all of them, or none.
    #[inline]
    fn candidates(&self, ids: u128) -> (&[Line], &[u8]) {
        let lines = self.lines();
        match lines.ids & ids {
            0 => (&[], &[]),
            _ => (&lines.index, &lines.text),
        }
    }

    /// The number of lines.
    pub fn len(&self) -> usize {
        self.lines().index.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The length of the lines as HTTP/1.1 writes them.
    pub fn http1_length(&self) -> usize {
        self.lines().index.iter().map(|it| it.span().len()).sum()
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Name<'_>, Value<'_>)> {
        let Lines { text, index, .. } = self.lines();
        index.iter().map(|line| (line.name(text), line.value(text)))
    }

    #[inline]
    pub fn matching<'a>(
        &'a self,
        filter: &'a NameFilter,
    ) -> impl Iterator<Item = (Name<'a>, Value<'a>)> {
        let (lines, text) = self.candidates(filter.ids | 1);
        let matching = lines.iter().filter(|line| filter.matches(line.name(text)));
        matching.map(|line| (line.name(text), line.value(text)))
    }

    #[inline]
    pub fn contains_any(&self, filter: &NameFilter) -> bool {
        let (others, text) = self.candidates(1);
        self.lines().ids & filter.ids != 0
            || others
                .iter()
                .any(|line| line.id == 0 && filter.matches(line.name(text)))
    }

    #[inline]
    pub fn get_all<'a, 'n>(&'a self, name: impl Into<Name<'n>>) -> Values<'a, 'n> {
        let name = name.into();
        let (lines, text) = self.candidates(1 << name.id);
        Values {
            lines,
            text,
            name,
            may_repeat: name.id == 0 || self.lines().has_repeats,
        }
    }

    /// The first value.
    #[inline]
    pub fn get<'n>(&self, name: impl Into<Name<'n>>) -> Option<Value<'_>> {
        self.get_all(name).next()
    }

    /// Only when it is inlined does a constant name become a single test.
    #[inline(always)]
    pub fn contains_key<'n>(&self, name: impl Into<Name<'n>>) -> bool {
        match name.into() {
            Name { id: id @ 1.., .. } => self.lines().ids >> id & 1 != 0,
            other => self.get(other).is_some(),
        }
    }

    #[inline]
    pub fn append<'n>(&mut self, name: impl Into<Name<'n>>, value: impl AsValue) {
        value.with_value(|value| self.lines_mut().push(name.into(), value));
    }

    pub fn append_all(&mut self, other: &Self) {
        self.lines_mut().append(other.lines());
    }

    /// Replaces every line of that name.
    #[inline]
    pub fn insert<'n>(&mut self, name: impl Into<Name<'n>>, value: impl AsValue) {
        let name = name.into();
        self.remove(name);
        self.append(name, value);
    }

    #[inline]
    pub fn insert_if_absent(&mut self, name: Name<'_>, value: impl AsValue) {
        if !self.contains_key(name) {
            self.append(name, value);
        }
    }

    /// Replaces the lines of each name that `other` has.
    pub fn update(&mut self, other: &Self) {
        self.retain(|name| !other.contains_key(name));
        self.append_all(other);
    }

    /// Returns whether there was such a line.
    #[inline]
    pub fn remove<'n>(&mut self, name: impl Into<Name<'n>>) -> bool {
        let name = name.into();
        let is_present = self.contains_key(name);
        if is_present {
            self.remove_present(name);
        }
        is_present
    }

    fn remove_present(&mut self, name: Name<'_>) {
        let Lines {
            text, index, ids, ..
        } = self.lines_mut();
        index.retain(|line| !line.has_name(text, name));
        if name.id != 0 {
            *ids &= !(1 << name.id);
        }
    }

    #[inline]
    pub fn remove_matching(&mut self, filter: &NameFilter) {
        let present = self.lines().ids & (filter.ids | 1);
        if present.is_power_of_two() && present > 1 {
            // Usually there is only `Connection`.
            self.remove_present(Name {
                text: b"",
                id: present.trailing_zeros() as u8,
            });
        } else if self.contains_any(filter) {
            self.retain(|name| !filter.matches(name));
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(Name<'_>) -> bool) {
        (self.lines_mut()).retain(|line, text| keep(line.name(text)));
    }

    /// A copy with no spare capacity, for keeping.
    pub fn compact(&self) -> Self {
        let mut copy = Self(Some(Lines::with_capacity(self.http1_length(), self.len())));
        let lines = copy.lines_mut();
        self.write_http1(&mut lines.text);
        let mut start = 0;
        for line in &self.lines().index {
            lines.add_to_index(Line { start, ..*line });
            start += line.span().len() as u32;
        }
        copy
    }

    /// The heap memory that it holds.
    pub fn capacity_bytes(&self) -> usize {
        let lines = self.lines();
        size_of::<Lines>() + lines.text.capacity() + lines.index.capacity() * size_of::<Line>()
    }
}

/// The values of one name.
pub struct Values<'a, 'n> {
    lines: &'a [Line],
    text: &'a [u8],
    name: Name<'n>,
    may_repeat: bool,
}

impl<'a> Iterator for Values<'a, '_> {
    type Item = Value<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Value<'a>> {
        let position = match self.name.id {
            0 => self
                .lines
                .iter()
                .position(|line| line.has_name(self.text, self.name)),
            id => self.lines.iter().position(|line| line.id == id),
        }?;
        let line = self.lines[position];
        self.lines = if self.may_repeat {
            &self.lines[position + 1..]
        } else {
            &[]
        };
        Some(line.value(self.text))
    }
}

impl<'a> DoubleEndedIterator for Values<'a, '_> {
    fn next_back(&mut self) -> Option<Value<'a>> {
        while let Some(line) = self.lines.split_off_last() {
            if line.has_name(self.text, self.name) {
                return Some(line.value(self.text));
            }
        }
        None
    }
}

impl Drop for Headers {
    #[inline]
    fn drop(&mut self) {
        fn recycle(mut lines: Box<Lines>) {
            if (INITIAL_TEXT..=MAX_TEXT).contains(&lines.text.capacity()) {
                lines.text.clear();
                lines.index.clear();
                (lines.ids, lines.has_repeats) = (0, false);
                let _ = SPARE.try_with(|spare| {
                    let mut spare = spare.borrow_mut();
                    if spare.len() < SPARES {
                        spare.push(lines);
                    }
                });
            }
        }
        if let Some(lines) = self.0.take() {
            recycle(lines);
        }
    }
}

impl Clone for Headers {
    fn clone(&self) -> Self {
        Self(self.0.as_ref().map(|lines| {
            let mut copy = Lines::spare_or_new();
            copy.append(lines);
            copy
        }))
    }
}

impl PartialEq for Headers {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<'n, N: Into<Name<'n>>, V: AsValue> Extend<(N, V)> for Headers {
    fn extend<T: IntoIterator<Item = (N, V)>>(&mut self, fields: T) {
        (fields.into_iter()).for_each(|(name, value)| self.append(name, value));
    }
}

impl<'n, N: Into<Name<'n>>, V: AsValue> FromIterator<(N, V)> for Headers {
    fn from_iter<T: IntoIterator<Item = (N, V)>>(fields: T) -> Self {
        let mut headers = Self::new();
        headers.extend(fields);
        headers
    }
}

impl From<&HeaderMap> for Headers {
    fn from(map: &HeaderMap) -> Self {
        map.iter().collect()
    }
}

impl From<&Headers> for HeaderMap {
    /// The map holds 24,576 names, far more than any head may have.
    fn from(headers: &Headers) -> Self {
        let mut map = Self::try_with_capacity(headers.len()).unwrap_or_default();
        for (name, value) in headers.iter() {
            let _ = map.try_append(http::HeaderName::from(name), value.into());
        }
        map
    }
}

#[cfg(test)]
mod tests {
    use http::{HeaderName, HeaderValue};
    use proptest::prelude::*;

    use super::*;

    const NAMES: &str = "host|via|te|x-a|x-b";

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn edits_agree_with_a_header_map_however_the_head_was_spelt(
            lines in prop::collection::vec((NAMES, any::<bool>(), "[ \t]{0,2}", "[!-~]{0,3}", " ?\r?\n"), 0..6),
            edits in prop::collection::vec((0..5, NAMES, "[!-~]{0,3}"), 0..6),
        ) {
            let (mut head, mut model) = (String::new(), HeaderMap::new());
            for (name, is_upper, space, value, end) in lines {
                model.append(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
                let name = if is_upper { name.to_uppercase() } else { name };
                head += &format!("{name}:{space}{value}{end}");
            }
            head += "\r\n";
            let mut storage = [httparse::EMPTY_HEADER; 8];
            let (_, fields) = httparse::parse_headers(head.as_bytes(), &mut storage).unwrap().unwrap();
            let mut headers = Headers::from_http1(head.as_bytes(), fields).unwrap();

            for (edit, name, value) in edits {
                let (name, value): (HeaderName, HeaderValue) = (name.parse().unwrap(), value.parse().unwrap());
                match edit {
                    0 => prop_assert_eq!(headers.remove(&name), model.remove(&name).is_some()),
                    1 => drop((headers.insert(&name, &value), model.insert(&name, value))),
                    2 => {
                        let removed = name.clone();
                        headers.remove_matching(&NameFilter::new(move |it| it == removed));
                        model.remove(&name);
                    }
                    3 => drop((headers.append_all(&Headers::from_iter([(&name, &value)])), model.append(&name, value))),
                    _ => drop((headers.append(&name, &value), model.append(&name, value))),
                }
            }

            for copy in [headers.clone(), headers.compact()] {
                prop_assert_eq!(&HeaderMap::from(&copy), &model);
                for name in NAMES.split('|').map(HeaderName::from_static) {
                    prop_assert!(copy.get_all(&name).eq(model.get_all(&name)));
                    prop_assert_eq!(copy.contains_key(&name), model.contains_key(&name));
                }
                let line = |(name, value): (Name, Value)| format!("{name:?}: {}\r\n", value.to_str().unwrap());
                let mut written = Vec::new();
                copy.write_http1(&mut written);
                prop_assert_eq!(written.len(), copy.http1_length());
                prop_assert_eq!(String::from_utf8(written).unwrap(), copy.iter().map(line).collect::<String>());
            }
        }
    }
}
