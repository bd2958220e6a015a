//! Parses a list of holidays and make-up workdays.

use std::fmt;

use jiff::civil::Date;
use menshen_access::{Calendar, Holiday, Workday};
use menshen_spreadsheet::Cell;

use super::{
    FROM, NO, ReadOptions, Row, RowError, TO, YES, check_unread, column, day, icalendar, is_one_of,
    is_yes_or_no,
};

pub(super) const MAX_ROWS: usize = 2000;
const TYPE: &str = "type kind daytype 类型 安排";
const NAME: &str = "name holiday holidayname description summary 名称 节日 节假日 假期";
const IS_WORKED: &str = "workday isworkday workingday 是否上班 是否补班 是否工作日";
const IS_OFF: &str = "isoffday offday dayoff isholiday 是否放假 是否休息";
const WORKDAY: &str = "workday workingday work makeup makeupday makeupworkday 班 上班 工作日";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Entry {
    Holiday(Holiday),
    Workday(Workday),
}

impl Entry {
    /// `label` holds the name and type, either of which may mark the days as workdays.
    pub(super) fn for_span(first: Date, last: Date, label: &[&str]) -> Result<Vec<Self>, RowError> {
        if last < first || first.year() < 1970 || last.duration_since(first).as_hours() > 24 * 366 {
            return Err(RowError::rejected(format!(
                "{first}..{last} is not a span of up to a year, from 1970 on"
            )));
        }
        let says_work = |text: &&str| {
            let lower = text.to_lowercase().replace('（', "(");
            is_one_of(text, WORKDAY)
                || ["补班", "補班", "上班", "(班", "working day", "workday"]
                    .iter()
                    .any(|it| lower.contains(it))
                    && !["non-work", "non work", "not ", "no work", "不上班"]
                        .iter()
                        .any(|it| lower.contains(it))
        };
        if let Some(half) = label.iter().find(|it| {
            ["half day", "half-day", "半天"]
                .iter()
                .any(|word| it.to_lowercase().contains(word))
        }) {
            return Err(RowError::rejected(format!(
                "{half:.64} is half a day, and a calendar has whole ones; import it as leave"
            )));
        }
        Ok(match label.iter().any(says_work) {
            true => menshen_attendance::each_day(&(first..=last))
                .map(|date| Self::Workday(Workday { date, weekday: 0 }))
                .collect(),
            false => vec![Self::Holiday(Holiday { first, last })],
        })
    }

    /// A make-up workday that is already in the calendar keeps its hours.
    pub fn add_to(self, calendar: &mut Calendar) {
        let mut one = Calendar::default();
        match self {
            Self::Holiday(holiday) => one.holidays.push(holiday),
            Self::Workday(day) if calendar.workdays.iter().any(|it| it.date == day.date) => {}
            Self::Workday(day) => one.workdays.push(day),
        }
        calendar.add(&one);
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Holiday(holiday) => write!(f, "holiday {holiday}"),
            Self::Workday(day) => write!(f, "workday {}", day.date),
        }
    }
}

/// Yearly recurrences are expanded for the current year and the next five.
pub fn read_holidays(
    bytes: &[u8],
    read_options: &ReadOptions,
    today: Date,
) -> Result<Vec<Row<Vec<Entry>>>, String> {
    if let Ok(text) = read_options.encodings.decode(bytes)
        && text
            .trim_start()
            .get(..15)
            .is_some_and(|it| it.eq_ignore_ascii_case("BEGIN:VCALENDAR"))
    {
        return icalendar::read(&text, today.year()..=today.year() + 5);
    }
    let dated = |cells: &[Cell]| {
        cells.iter().position(|cell| match cell {
            Cell::Text(text) => text
                .split("..")
                .all(|it| day(it, read_options.date_order).is_ok()),
            other => matches!(other, Cell::Date(_)),
        })
    };
    // A bare list of dates has no header.
    let is_header = |cells: &[Cell]| {
        column(cells, FROM).is_some()
            || dated(cells) == Some(0)
                && cells
                    .iter()
                    .all(|it| !matches!(it, Cell::Text(text) if text.contains([';', '\t'])))
    };
    let mut table = read_options.read_table(bytes, "a column date, or from and to", is_header)?;
    let [mut from, mut to, kind, mut name] =
        [FROM, TO, TYPE, NAME].map(|it| column(&table.header.cells, it));
    if table.rows.len() > MAX_ROWS {
        return Err(format!("it has over {MAX_ROWS} rows"));
    }
    let [is_worked, is_off] = [IS_WORKED, IS_OFF].map(|it| column(&table.header.cells, it));
    check_unread(
        &table,
        &[from, to, kind, name, is_worked, is_off],
        "workday",
        |it| from.is_some() && is_yes_or_no(it),
    )?;
    if from.is_none() {
        from = Some(0);
        to = dated(&table.header.cells[1..])
            .filter(|it| *it == 0)
            .map(|_| 1);
        name = Some(1 + usize::from(to.is_some()));
        table.rows.insert(0, table.header);
    }
    Ok(read_options.parse_rows(&table.rows, None, |cells| {
        let text = cells.text(from)?;
        let (first, last) = (["..", "~", "～", "至", " to ", " - "]
            .iter()
            .find_map(|it| text.split_once(it)))
        .unwrap_or((&text, &text));
        let [first, last] =
            [first, last].map(|it| day(it, cells.order).map_err(|why| cells.row_error(from, why)));
        let is_workday = match (cells.text(is_worked)?, cells.text(is_off)?) {
            (worked, off) if is_one_of(&worked, YES) || is_one_of(&off, NO) => true,
            (worked, off)
                if (worked.is_empty() || is_one_of(&worked, NO))
                    && (off.is_empty() || is_one_of(&off, YES)) =>
            {
                false
            }
            _ => return Err(cells.row_error(is_worked.or(is_off), "write yes or no")),
        };
        Entry::for_span(
            first?,
            cells.date(to)?.unwrap_or(last?),
            &[
                &cells.text(kind)?,
                &cells.text(name)?,
                if is_workday { "workday" } else { "" },
            ],
        )
    }))
}
