//! Parses each roster row into an update of one person, or an error that names the cell.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Display;
use std::str::FromStr;

use jiff::tz::TimeZone;
use menshen_access::{Card, Moment, PersonId, Profile, Status};
use menshen_spreadsheet::{Cell, Encodings, Line, SheetError, cell_name};
use menshen_text::dates::DateOrder;
use menshen_text::{loose_key, normalize_name};

use super::columns::{Column, ColumnMapping};
use crate::PersonUpdate;

const LIST_SEPARATORS: [char; 5] = [';', '；', '|', '、', '\n'];
const BLANK_WORDS: [&str; 10] = ["", "-", "--", "—", "/", "n/a", "nan", "none", "null", "无"];
const NO_END: [&str; 5] = ["never", "permanent", "长期", "长期有效", "永久"];
const YES: [&str; 9] = ["yes", "y", "true", "1", "是", "同意", "已同意", "√", "✓"];
const NO: [&str; 7] = ["no", "n", "false", "0", "否", "不同意", "未同意"];
/// In lower case, with no spaces or hyphens.
const STATUSES: [(Status, &str); 3] = [
    (
        Status::Active,
        "active employed current probation probationary onprobation onleave leaveofabsence fulltime \
         parttime 在职 在岗 正式 试用 试用期 实习 正常 启用 休假 产假 待离职 在職 試用",
    ),
    (
        Status::Suspended,
        "suspended inactive terminated left leaver resigned retired dismissed separated former \
         deceased disabled 离职 已离职 辞职 辞退 解聘 开除 退休 停职 停用 禁用 離職 已離職 停職",
    ),
    (Status::Blocked, "blocked 黑名单 黑名單"),
];
const TOTALS: [&str; 5] = ["total", "sum", "合计", "总计", "小计"];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RosterError {
    #[error(
        "the roster has no row with the headings id and name (or 工号 and 姓名) near its top; for other headings, say which is which, as in --column \"Badge=id\""
    )]
    NoHeader,
    #[error(
        "the headings in {0} and {1} mean the same; leave one out with --column \"HEADING=ignore\""
    )]
    DuplicateColumn(String, String),
    #[error("row {0} begins a second list, with other columns; give each list a file of its own")]
    SecondHeader(usize),
    #[error("the roster has no heading {0:?}")]
    NoSuchHeading(String),
    #[error("the roster cannot be read: {0}")]
    Sheet(SheetError),
}

#[derive(Default)]
pub struct ReadOptions {
    /// The workbook sheet to read.
    pub sheet: Option<String>,
    pub date_order: Option<DateOrder>,
    pub encodings: Encodings,
    pub mapping: ColumnMapping,
}

pub struct Roster {
    /// Normalised ids of all rows, plus every cell and cell fragment of hidden or rejected rows.
    mentioned: HashSet<String>,
    columns: Vec<Option<Column>>,
    /// The headings that were not recognised.
    pub ignored: Vec<String>,
    pub rows: Vec<Row>,
}

#[derive(Debug)]
pub struct Row {
    pub number: usize,
    pub id: Option<PersonId>,
    pub entry: Result<Entry, RowError>,
    pub is_hidden: bool,
    /// The row's status and end date, parsed even if other cells are invalid.
    pub departure: PersonUpdate,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Entry {
    pub update: PersonUpdate,
    /// The files that the photo column names.
    pub photos: Vec<String>,
    /// The first and last names, when they have separate columns.
    names: [String; 2],
}

#[derive(Debug, Clone)]
pub struct RowError {
    /// Zero-based.
    pub column: Option<usize>,
    pub problem: String,
}

impl Roster {
    pub fn read(bytes: &[u8], read_options: &ReadOptions) -> Result<Self, RosterError> {
        let (mapping, order) = (&read_options.mapping, read_options.date_order);
        let table = menshen_spreadsheet::read(
            bytes,
            read_options.sheet.as_deref(),
            read_options.encodings,
            |it| mapping.is_header(it),
        );
        let table = table.map_err(|error| match error {
            SheetError::NoHeader => RosterError::NoHeader,
            other => RosterError::Sheet(other),
        })?;
        if let Some(heading) = mapping.first_unmatched(&table.header.cells) {
            return Err(RosterError::NoSuchHeading(heading.to_owned()));
        }
        let mut roster = Self {
            mentioned: HashSet::new(),
            columns: Vec::new(),
            ignored: Vec::new(),
            rows: Vec::new(),
        };
        for (place, heading) in table.header.cells.iter().enumerate() {
            let column = mapping.column(heading);
            if let Some(first) = column
                .filter(|it| !it.may_repeat())
                .and_then(|it| roster.column_index(it))
            {
                let name = |place| cell_name(table.header.number, place);
                return Err(RosterError::DuplicateColumn(name(first), name(place)));
            }
            // As in German lists, where "Name" beside a first name is the last one.
            let has =
                |column| (table.header.cells.iter()).any(|it| mapping.column(it) == Some(column));
            let is_spare = column == Some(Column::FirstName) && !has(Column::LastName);
            if let Cell::Text(text) = heading
                && (column.is_none() || is_spare)
                && !heading.is_blank()
                && text != "photo_count"
                && mapping.explicit_column(heading).is_none()
            {
                roster.ignored.push(text.clone());
            }
            roster.columns.push(column);
        }
        for line in &table.rows {
            if !mapping.is_header(&line.cells) {
                let row = roster.parse_row(line, order);
                if row.is_hidden || row.entry.is_err() {
                    roster
                        .mentioned
                        .extend(line.cells.iter().flat_map(cell_fragments));
                }
                roster
                    .mentioned
                    .extend(row.id.iter().map(|id| normalize_id(id.as_str())));
                roster.rows.push(row);
            } else if !roster.repeats_header(line, mapping) {
                return Err(RosterError::SecondHeader(line.number));
            }
        }
        roster.reject_duplicates();
        Ok(roster)
    }

    /// Whether any row, even a hidden or rejected one, may refer to this person.
    pub fn may_mention(&self, person: &Profile) -> bool {
        [person.id.as_str(), &person.name]
            .iter()
            .any(|it| self.mentioned.contains(&normalize_id(it)))
    }

    /// Whether every heading in `line` maps to the same column as in the first header.
    fn repeats_header(&self, line: &Line, mapping: &ColumnMapping) -> bool {
        let mut given = line
            .cells
            .iter()
            .enumerate()
            .filter(|(_, it)| !it.is_blank());
        given
            .all(|(place, cell)| mapping.column(cell) == self.columns.get(place).copied().flatten())
    }

    pub fn column_index(&self, column: Column) -> Option<usize> {
        self.columns.iter().position(|it| *it == Some(column))
    }

    pub fn row_error(&self, column: Column, problem: impl Display) -> RowError {
        RowError {
            column: self.column_index(column),
            problem: format!("{:.300}", problem.to_string()),
        }
    }

    fn parse_row(&self, line: &Line, order: Option<DateOrder>) -> Row {
        let cell = self
            .column_index(Column::Id)
            .and_then(|at| line.cells.get(at));
        let id = cell.map_or(Ok(""), text).and_then(id);
        let entry = (id
            .clone()
            .map_err(|problem| self.row_error(Column::Id, problem)))
        .and_then(|_| self.parse_entry(line, order));
        let mut departure = Entry::default();
        for (column, cell) in self.columns.iter().zip(&line.cells) {
            if let Some(column @ (Column::Status | Column::IsActive | Column::ValidUntil)) = column
            {
                let _ = departure.read_cell(*column, cell, order);
            }
        }
        Row {
            departure: PersonUpdate {
                status: departure.update.status.filter(|it| *it != Status::Active),
                valid_until: departure.update.valid_until.filter(Option::is_some),
                ..PersonUpdate::default()
            },
            number: line.number,
            id: id.ok(),
            is_hidden: line.is_hidden,
            entry,
        }
    }

    fn parse_entry(&self, line: &Line, order: Option<DateOrder>) -> Result<Entry, RowError> {
        let mut beyond = line.cells.iter().enumerate().skip(self.columns.len());
        if let Some((place, _)) = beyond.find(|(_, cell)| !cell.is_blank()) {
            let problem = "it has no heading; put quotes around a value that holds the separator";
            return Err(RowError {
                column: Some(place),
                problem: problem.to_owned(),
            });
        }
        let (mut entry, blank) = (Entry::default(), Cell::Text(String::new()));
        for (place, column) in self.columns.iter().enumerate() {
            let cell = line.cells.get(place).unwrap_or(&blank);
            match column {
                Some(column) => {
                    entry
                        .read_cell(*column, cell, order)
                        .map_err(|problem| RowError {
                            column: Some(place),
                            ..self.row_error(*column, problem)
                        })?
                }
                None if has_swallowed_rows(cell, self.columns.len()) => {
                    return Err(RowError {
                        column: Some(place),
                        problem: UNCLOSED_QUOTE.to_owned(),
                    });
                }
                None => {}
            }
        }
        if entry.update.name.is_none() {
            let whole = name(&full_name(std::mem::take(&mut entry.names)));
            entry.update.name = Some(whole.map_err(|it| self.row_error(Column::LastName, it))?);
        }
        entry.names = Default::default();
        Ok(entry)
    }

    /// The first row with a given id or card wins.
    pub fn reject_duplicates(&mut self) {
        let mut ids = HashMap::new();
        let mut cards = HashMap::new();
        let mut rows = std::mem::take(&mut self.rows);
        for row in rows.iter_mut().filter(|row| !row.is_hidden) {
            let Some(id) = &row.id else { continue };
            let first = *ids
                .entry(menshen_text::confusable_skeleton(id.as_str()))
                .or_insert(row.number);
            let own = row
                .entry
                .iter()
                .flat_map(|it| it.update.cards.iter().flatten());
            let own: Vec<_> = own.map(Card::normalized).collect();
            if first != row.number {
                row.entry =
                    Err(self.row_error(Column::Id, format!("row {first} has this id already")));
            } else if let Some(first) = own.iter().find_map(|card| cards.get(card)) {
                let problem = format!("row {first} has this card already");
                row.entry = Err(self.row_error(Column::Card, problem));
            } else {
                cards.extend(own.into_iter().map(|card| (card, row.number)));
            }
        }
        self.rows = rows;
    }
}

/// Strips leading zeros, which spreadsheets drop.
fn normalize_id(text: &str) -> String {
    loose_key(text).trim_start_matches('0').to_owned()
}

fn cell_fragments(cell: &Cell) -> Vec<String> {
    let (Cell::Text(text) | Cell::Unreadable(text)) = cell else {
        return Vec::new();
    };
    let pieces = text
        .split([',', ';', '\t', '|', '\n'])
        .chain(text.split([' ', '.']));
    pieces.chain([&**text]).map(normalize_id).collect()
}

/// Chinese, Japanese and Korean names put the family name first, with no space.
fn full_name([first, last]: [String; 2]) -> String {
    let is_east_asian = |name: &str| name.chars().all(|c| c >= '\u{2e80}');
    match is_east_asian(&first) && is_east_asian(&last) {
        true => last + &first,
        false => format!("{first} {last}").trim().to_owned(),
    }
}

const UNCLOSED_QUOTE: &str =
    "it runs over several lines, which were not read; is a quote left open?";

fn has_swallowed_rows(cell: &Cell, columns: usize) -> bool {
    let is_row = |line: &str| line.matches([',', ';', '\t', '|']).count() + 1 >= columns;
    matches!(cell, Cell::Text(text) if text.lines().skip(1).any(is_row))
}

impl Entry {
    /// A blank cell clears its field, except for fields whose loss would be hard to undo.
    fn read_cell(
        &mut self,
        column: Column,
        cell: &Cell,
        order: Option<DateOrder>,
    ) -> Result<(), String> {
        let update = &mut self.update;
        match column {
            Column::Id => {}
            Column::Name => update.name = Some(name(text(cell)?)?),
            Column::FirstName => self.names[0] = text(cell)?.to_owned(),
            Column::LastName => self.names[1] = text(cell)?.to_owned(),
            Column::Group => update
                .groups
                .get_or_insert_default()
                .extend(list(cell, parse)?),
            Column::Card => (update.cards.get_or_insert_default()).extend(list(cell, card)?),
            Column::Consent => update.consent = value(cell)?.map(yes_or_no).transpose()?,
            Column::ValidFrom => {
                let starts = update
                    .valid_from
                    .flatten()
                    .into_iter()
                    .chain(moment(cell, order)?);
                update.valid_from = Some(starts.max_by_key(|it| it.start(&TimeZone::UTC)));
            }
            Column::ValidUntil => {
                let ends = update
                    .valid_until
                    .flatten()
                    .into_iter()
                    .chain(moment(cell, order)?);
                update.valid_until = Some(ends.min_by_key(|it| it.end(&TimeZone::UTC)));
            }
            Column::Campus => update.campuses = Some(list(cell, parse)?),
            Column::Shift => update.shift = Some(value(cell)?.map(parse).transpose()?),
            Column::Status => {
                update.status = update.status.max(value(cell)?.map(status).transpose()?)
            }
            Column::IsActive => {
                let is_active = value(cell)?.map(yes_or_no).transpose()?;
                let status = is_active.map(|it| {
                    if it {
                        Status::Active
                    } else {
                        Status::Suspended
                    }
                });
                update.status = update.status.max(status);
            }
            Column::Photo => self.photos = list::<String>(cell, parse)?.into_iter().collect(),
        }
        Ok(())
    }
}

fn is_among(words: &[&str], text: &str) -> bool {
    words.iter().any(|word| {
        word.eq_ignore_ascii_case(text) || !text.is_ascii() && *word == normalize_name(text)
    })
}

fn text(cell: &Cell) -> Result<&str, String> {
    match cell {
        Cell::Text(text) if has_swallowed_rows(cell, 2) && text.contains(['\t', ',']) => {
            Err(UNCLOSED_QUOTE.to_owned())
        }
        Cell::Text(text) if text.contains('\u{fffd}') || text.contains("??") => Err(format!(
            "{text:?} has lost characters; save the file as xlsx, or as CSV UTF-8"
        )),
        Cell::Text(text) => Ok(text),
        Cell::Date(date) => Err(format!(
            "the spreadsheet has made it the date {}; format the column as text",
            date.date()
        )),
        Cell::Unreadable(why) => Err(why.clone()),
    }
}

fn value(cell: &Cell) -> Result<Option<&str>, String> {
    Ok(Some(text(cell)?).filter(|text| !is_among(&BLANK_WORDS, text)))
}

fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|why| format!("{text:?}: {why}"))
}

fn list<T: Ord>(
    cell: &Cell,
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<BTreeSet<T>, String> {
    let items = value(cell)?.unwrap_or_default().split(LIST_SEPARATORS);
    let items = items.map(str::trim).filter(|item| !item.is_empty());
    items.map(read).collect()
}

/// Rejects a long number that a spreadsheet has reformatted: 4.51235E+11, 123.0 or 4,512,345.
fn reject_mangled_number(text: &str) -> Result<&str, String> {
    let is_numeric = text.starts_with(|c: char| c.is_ascii_digit())
        && text
            .chars()
            .all(|c| c.is_ascii_digit() || ".,eE+".contains(c));
    match is_numeric && (text.contains([',', '+']) || text.ends_with(".0") || text.ends_with(".00"))
    {
        true => Err(format!(
            "a spreadsheet has turned it into the number {text}; format the column as text, and \
             enter it again"
        )),
        false => Ok(text),
    }
}

fn card(text: &str) -> Result<Card, String> {
    if Card::is_printed_pair(text) {
        return parse(text);
    }
    match normalize_name(text).contains(|c: char| c.is_ascii_digit())
        || text.chars().all(|c| c.is_ascii_hexdigit())
    {
        true => parse(reject_mangled_number(text)?),
        false => Err(format!(
            "{text:?} has no digit; leave it blank until they have a card"
        )),
    }
}

fn id(text: &str) -> Result<PersonId, String> {
    match text.trim_end_matches([':', '：']) {
        "" => Err("the id is missing".to_owned()),
        word if is_among(&TOTALS, word) => Err("it is a total, and no person".to_owned()),
        _ => parse(reject_mangled_number(text)?),
    }
}

fn name(text: &str) -> Result<String, String> {
    match text {
        "" => Err("the name is missing".to_owned()),
        _ if text.contains('\n') => Err(UNCLOSED_QUOTE.to_owned()),
        _ => Ok(text.to_owned()),
    }
}

fn status(text: &str) -> Result<Status, String> {
    let wanted = normalize_name(text)
        .to_lowercase()
        .replace([' ', '-', '_'], "");
    let is_it = |words: &str| words.split(' ').any(|word| word == wanted);
    let known = STATUSES.iter().find(|(_, words)| is_it(words));
    known.map(|(status, _)| *status).ok_or_else(|| {
        format!("{text:?} is not active, left, suspended or blocked (在职 or 离职); to leave the column out, add --column \"HEADING=ignore\"")
    })
}

fn yes_or_no(text: &str) -> Result<bool, String> {
    match (is_among(&YES, text), is_among(&NO, text)) {
        (false, false) => Err(format!("{text:?} is not yes or no (是 or 否)")),
        (yes, _) => Ok(yes),
    }
}

fn moment(cell: &Cell, order: Option<DateOrder>) -> Result<Option<Moment>, String> {
    if let Cell::Date(clock) = cell {
        return Ok(Some(Moment::from_datetime(*clock)));
    }
    let written = value(cell)?.filter(|text| !is_among(&NO_END, text));
    written
        .map(|text| Moment::parse_lenient(text, order))
        .transpose()
}
