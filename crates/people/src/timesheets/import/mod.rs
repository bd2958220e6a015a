//! Parses leave, rotas and holidays from spreadsheets and iCalendar files.

mod holidays;
mod icalendar;
mod leave;
mod rota;

use jiff::civil::Date;
use menshen_access::{Month, PersonId};
use menshen_attendance::Edit;
use menshen_spreadsheet::{Cell, Encodings, Line, SheetError, Table, cell_name};
use menshen_text::dates::DateOrder;
use menshen_text::{dates, normalize_name};
use serde::Serialize;
use utoipa::ToSchema;

pub use self::holidays::read_holidays;
pub use self::leave::read_leave;
pub use self::rota::read_rota;

/// Headings are in lower case, with only their letters and digits.
const FROM: &str = "from date day start startdate fromdate datefrom firstday begin begindate starttime leavedate holidaydate \
    日期 开始 开始日期 开始时间 起始日期 请假日期 開始日期";
const TO: &str =
    "to until end enddate todate dateto lastday endtime 结束 结束日期 结束时间 截止日期 結束日期";

#[derive(Default)]
pub struct ReadOptions {
    pub sheet: Option<String>,
    pub date_order: Option<DateOrder>,
    pub encodings: Encodings,
    /// For a rota whose columns are days of the month.
    pub month: Option<Month>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = ImportedRowOutcome)]
pub enum Outcome {
    Changed,
    Unchanged,
    Skipped,
    Rejected,
}

/// Why a row was not imported.
#[derive(Debug, Clone, PartialEq)]
pub struct RowError(pub Outcome, pub String);

impl RowError {
    pub fn rejected(why: impl ToString) -> Self {
        Self(Outcome::Rejected, why.to_string())
    }
}

#[derive(Debug, Clone)]
pub struct Row<T> {
    pub number: usize,
    /// Known even if the rest of the row cannot be used.
    pub person: Option<PersonId>,
    pub parsed: Result<T, RowError>,
}

pub type PersonRow = Row<(PersonId, Vec<Edit>)>;

fn word(text: &str) -> String {
    let lower = normalize_name(text).to_lowercase();
    // A heading may include a hint, as in "From (dd/mm/yyyy)".
    lower
        .split('(')
        .next()
        .unwrap_or_default()
        .replace(|c: char| !c.is_alphanumeric(), "")
}

fn is_one_of(text: &str, words: &str) -> bool {
    let word = word(text);
    words.split_whitespace().any(|it| it == word)
}

/// Finds the column for the first of `headings` that the header has.
fn column(header: &[Cell], headings: &str) -> Option<usize> {
    let words = Vec::from_iter(header.iter().map(|it| {
        if let Cell::Text(text) = it {
            word(text)
        } else {
            String::new()
        }
    }));
    headings
        .split_whitespace()
        .find_map(|heading| words.iter().position(|it| it == heading))
}

const YES: &str = "yes y true 是";
const NO: &str = "no n false 否";

/// Refuses a column that would be passed over, although every value in it passes `fits`, so that
/// it may change what the rows mean. `wanted` is the heading under which it would be read.
fn check_unread(
    table: &Table,
    read: &[Option<usize>],
    wanted: &str,
    fits: impl Fn(&Cell) -> bool,
) -> Result<(), String> {
    let all_fit = |place: &usize| {
        let mut values = (table.rows.iter().filter_map(|it| it.cells.get(*place)))
            .filter(|it| !it.is_blank())
            .peekable();
        values.peek().is_some() && values.all(&fits)
    };
    let mut unread = (0..table.header.cells.len()).filter(|it| !read.contains(&Some(*it)));
    unread.find(all_fit).map_or(Ok(()), |place| {
        let name = cell_name(table.header.number, place);
        Err(format!(
            "the column at {name} is not understood, and may matter; head it {wanted}, or delete it"
        ))
    })
}

fn is_yes_or_no(cell: &Cell) -> bool {
    matches!(cell, Cell::Text(text) if is_one_of(text, YES) || is_one_of(text, NO))
}

fn is_date(cell: &Cell) -> bool {
    match cell {
        Cell::Text(text) => day(text, Some(DateOrder::Dmy))
            .or_else(|_| day(text, Some(DateOrder::Mdy)))
            .is_ok(),
        other => matches!(other, Cell::Date(_)),
    }
}

fn id_column(header: &[Cell]) -> Option<usize> {
    column(header, crate::roster::ID_HEADINGS)
}

impl ReadOptions {
    /// `columns` describes the required header, for the error message.
    fn read_table(
        &self,
        bytes: &[u8],
        columns: &str,
        is_header: impl Fn(&[Cell]) -> bool,
    ) -> Result<Table, String> {
        menshen_spreadsheet::read(bytes, self.sheet.as_deref(), self.encodings, is_header).map_err(
            |error| match error {
                SheetError::NoHeader => format!("{error}; it needs {columns}"),
                _ => error.to_string(),
            },
        )
    }

    fn parse_rows<T>(
        &self,
        lines: &[Line],
        id_column: Option<usize>,
        mut read: impl FnMut(&RowReader<'_>) -> Result<T, RowError>,
    ) -> Vec<Row<T>> {
        let row = |line: &Line| {
            let cells = RowReader {
                line,
                order: self.date_order,
            };
            Row {
                number: line.number,
                person: cells.person(id_column).ok(),
                parsed: match line.is_hidden {
                    true => Err(RowError(Outcome::Skipped, "the row is hidden".to_owned())),
                    false => read(&cells),
                },
            }
        };
        lines.iter().map(row).collect()
    }
}

struct RowReader<'a> {
    line: &'a Line,
    order: Option<DateOrder>,
}

impl RowReader<'_> {
    fn row_error(&self, column: Option<usize>, why: impl std::fmt::Display) -> RowError {
        RowError::rejected(format!(
            "{}: {why}",
            cell_name(self.line.number, column.unwrap_or(0))
        ))
    }

    /// Empty for a column that the file lacks.
    fn text(&self, column: Option<usize>) -> Result<String, RowError> {
        match column.and_then(|it| self.line.cells.get(it)) {
            None => Ok(String::new()),
            Some(Cell::Text(text)) => Ok(text.clone()),
            Some(Cell::Date(clock)) => Ok(clock.strftime("%F %R").to_string()),
            Some(Cell::Unreadable(why)) => Err(self.row_error(column, why)),
        }
    }

    fn person(&self, column: Option<usize>) -> Result<PersonId, RowError> {
        self.text(column)?
            .parse()
            .map_err(|why| self.row_error(column, why))
    }

    fn date(&self, column: Option<usize>) -> Result<Option<Date>, RowError> {
        let text = self.text(column)?;
        (!text.is_empty())
            .then(|| day(&text, self.order))
            .transpose()
            .map_err(|why| self.row_error(column, why))
    }
}

/// Parses a date, with an optional weekday. The times 00:00 and 23:59 both mean the whole day.
fn day(text: &str, order: Option<DateOrder>) -> Result<Date, String> {
    const WEEKDAYS: &str = "mon tue tues wed thu thur thurs fri sat sun monday tuesday wednesday thursday friday saturday sunday";
    let text = normalize_name(text);
    let is_weekday =
        |it: &&str| is_one_of(it, WEEKDAYS) || it.starts_with("周") || it.starts_with("星期");
    let plain = Vec::from_iter(text.split([' ', '(', ')']).filter(|it| !is_weekday(it))).join(" ");
    match dates::parse(&plain, order)? {
        (date, time)
            if time.is_none_or(|it| matches!((it.hour(), it.minute()), (0, 0) | (23, 59))) =>
        {
            Ok(date)
        }
        _ => Err(format!(
            "{text:?} has a time; write the day alone, or with am or pm after it for half a day"
        )),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CELL: &str = "(2027-0[12]-[0-3][0-9]|9999-12-31|1969-01-01|[0-9]{1,2}/[0-9]{1,2}/2027|am|pm|\\.\\.|至|日| |é|0\\.5|a){0,3}";
    const LINE: &str = "(DTSTART|DTEND)(;VALUE=DATE)?:(2027|9999|0000)[01][0-2][0-3][0-9](T[0-2]30000Z?)?|DURATION:-?P[0-9]{1,12}[DW]|\
        RRULE:FREQ=YEARLY(;(COUNT|INTERVAL|BYMONTH|BYMONTHDAY|UNTIL|BYDAY)=-?[0-9]{0,4}(TH|é)?){0,3}";

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn any_row_is_refused_or_gives_a_bounded_range_of_days(cells in prop::collection::vec(CELL, 3), lines in prop::collection::vec(LINE, 0..4)) {
            let table = format!("id,type,from,to,half\n1,sick,{}\n", cells.join(","));
            let event = format!("BEGIN:VCALENDAR\nBEGIN:VEVENT\n{}\nEND:VEVENT\nEND:VCALENDAR\n", lines.join("\n"));
            let read_options = ReadOptions::default();

            let rows = read_leave(table.as_bytes(), &read_options).unwrap_or_default();
            for edit in rows.into_iter().flat_map(|it| it.parsed).flat_map(|(_, edits)| edits) {
                prop_assert_eq!(edit.check(), Ok(()));
            }
            for file in [table, event] {
                let rows = read_holidays(file.as_bytes(), &read_options, jiff::civil::date(2026, 1, 1)).unwrap_or_default();
                for entry in rows.into_iter().flat_map(|it| it.parsed).flatten() {
                    if let holidays::Entry::Holiday(it) = entry {
                        prop_assert!((0..=366 * 24).contains(&it.last.duration_since(it.first).as_hours()));
                    }
                }
            }
        }
    }
}
