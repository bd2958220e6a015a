//! Parses a rota: one row per person and day, or a grid with one column per day.

use std::collections::HashMap;

use jiff::civil::Date;
use menshen_access::{Names, RuleId};
use menshen_attendance::{Edit, parse_assignment};
use menshen_spreadsheet::{Cell, cell_name};

use super::{
    FROM, Outcome, PersonRow, ReadOptions, RowError, RowReader, TO, check_unread, column, day,
    id_column, is_date, word,
};

const SHIFT: &str = "shift shifts hours duty rota 班次 排班";

pub fn read_rota(
    bytes: &[u8],
    read_options: &ReadOptions,
    shifts: &Names<RuleId>,
) -> Result<Vec<PersonRow>, String> {
    let is_list = |cells: &[Cell]| column(cells, FROM).and(column(cells, SHIFT)).is_some();
    let is_header = |cells: &[Cell]| {
        id_column(cells).is_some() && (is_list(cells) || cells.iter().any(names_a_day))
    };
    let table = read_options.read_table(
        bytes,
        "the columns id, date and shift, or id and one for each day",
        is_header,
    )?;
    let (header, id) = (&table.header, id_column(&table.header.cells));
    let assign = |cells: &RowReader<'_>, dates, column| {
        let text = cells.text(column)?;
        let assignment = (!text.is_empty())
            .then(|| parse_assignment(&text, shifts))
            .transpose();
        let edit = assignment
            .map_err(|why| cells.row_error(column, why))?
            .map(|it| Edit::Assign(dates, it));
        edit.iter()
            .try_for_each(Edit::check)
            .map_err(RowError::rejected)?;
        Ok::<_, RowError>(edit)
    };
    if is_list(&header.cells) {
        let [from, to, shift] = [FROM, TO, SHIFT].map(|it| column(&header.cells, it));
        check_unread(&table, &[id, from, shift], "to", |it| {
            to.is_none() && is_date(it)
        })?;
        let mut seen = HashMap::new();
        return Ok(read_options.parse_rows(&table.rows, id, |cells| {
            let first = cells
                .date(from)?
                .ok_or_else(|| cells.row_error(from, "it has no date"))?;
            let dates = first..=cells.date(to)?.unwrap_or(first);
            let edit = assign(cells, dates.clone(), shift)?;
            let own = (cells.line.number, cells.text(shift)?.to_lowercase());
            if edit.is_some() {
                let (row, other) = seen
                    .entry((cells.person(id)?, dates))
                    .or_insert(own.clone());
                if *other != own.1 {
                    return Err(
                        cells.row_error(shift, format!("row {row} gives them another shift then"))
                    );
                }
            }
            Ok((cells.person(id)?, Vec::from_iter(edit)))
        }));
    }
    // A form for 31 days has empty columns in a shorter month.
    let is_spare = |index: usize, cell: &Cell| {
        matches!(cell, Cell::Text(text) if matches!(word(text).trim_end_matches('日'), "29" | "30" | "31"))
            && (table.rows.iter().filter_map(|it| it.cells.get(index))).all(Cell::is_blank)
    };
    let mut days = Vec::new();
    for (index, cell) in header
        .cells
        .iter()
        .enumerate()
        .filter(|(index, it)| names_a_day(it) && !is_spare(*index, it))
    {
        let date = day_of_heading(cell, read_options)
            .map_err(|why| format!("{}: {why}", cell_name(header.number, index)))?;
        if days.iter().any(|(_, other)| *other == date) {
            return Err(format!(
                "two columns are for {date}; put each month in a file of its own"
            ));
        }
        if days.last().is_some_and(|(_, before)| *before > date) {
            return Err(format!(
                "{} comes after a later day; put each month in a file of its own, or head the columns with dates",
                cell_name(header.number, index)
            ));
        }
        days.push((index, date));
    }
    Ok(read_options.parse_rows(&table.rows, id, |cells| {
        // Skip a row of weekday names under the dates.
        if cells.text(id)?.is_empty() && cells.line.number == header.number + 1 {
            return Err(RowError(Outcome::Skipped, "it has no id".to_owned()));
        }
        let edits = days
            .iter()
            .map(|(index, date)| assign(cells, *date..=*date, Some(*index)));
        Ok((
            cells.person(id)?,
            edits
                .filter_map(Result::transpose)
                .collect::<Result<_, _>>()?,
        ))
    }))
}

fn names_a_day(cell: &Cell) -> bool {
    match cell {
        Cell::Text(text) => text.contains(char::is_numeric),
        other => matches!(other, Cell::Date(_)),
    }
}

fn day_of_heading(cell: &Cell, read_options: &ReadOptions) -> Result<Date, String> {
    let text = match cell {
        Cell::Date(clock) => return Ok(clock.date()),
        Cell::Text(text) | Cell::Unreadable(text) => text,
    };
    match (
        text.trim_matches(|c: char| !c.is_ascii_digit())
            .parse::<i8>(),
        read_options.month,
    ) {
        (Ok(number), Some(month)) => (month.first().with().day(number).build())
            .map_err(|_| format!("{month} has no day {number}")),
        (Ok(_), None) => Err(format!(
            "{text:?} is a day of no month; name it, as in --month 2027-01"
        )),
        _ => day(text, read_options.date_order),
    }
}
