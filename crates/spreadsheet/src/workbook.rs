//! Reads xlsx cells as the spreadsheet displays them, where that is certain.

use std::collections::BTreeMap;
use std::io;
use std::io::{Cursor, Read};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};
use jiff::civil::DateTime;

use crate::{Cell, Line, MAX_COLUMNS, SheetError, TITLE_ROWS, Table, check_limits, hidden, table};

const MAX_UNPACKED_BYTES: usize = 256 << 20;
/// A spreadsheet keeps 15 digits of a number, and replaces the rest with zeros.
const EXACT_BELOW: f64 = 1e15;

type Book<'a> = Xlsx<Cursor<&'a [u8]>>;

fn workbook_error(error: impl ToString) -> SheetError {
    SheetError::Workbook(error.to_string())
}

pub fn read(
    bytes: &[u8],
    wanted: Option<&str>,
    is_header: &dyn Fn(&[Cell]) -> bool,
) -> Result<Table, SheetError> {
    check_unpacked_size(bytes)?;
    let mut book = Book::new(Cursor::new(bytes)).map_err(workbook_error)?;
    let sheets = book.sheets_metadata().iter().filter(|sheet| match wanted {
        Some(name) => sheet.name == name,
        None => sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible,
    });
    let names: Vec<_> = sheets.map(|sheet| sheet.name.clone()).collect();
    if let (Some(name), []) = (wanted, &names[..]) {
        return Err(SheetError::NoSheet(name.to_owned()));
    }
    let (mut found, mut cells) = (None, 0);
    for name in names {
        if let Some(table) = table(lines(&mut book, &name, &mut cells)?, is_header)?
            && let Some((first, _)) = found.replace((name.clone(), table))
        {
            return Err(SheetError::SeveralSheets(first, name));
        }
    }
    let (name, mut table) = found.ok_or(SheetError::NoHeader)?;
    let hidden = hidden::rows(bytes, &name).map_err(workbook_error)?;
    for line in &mut table.rows {
        line.is_hidden = hidden.contains(&(line.number as u32 - 1));
    }
    Ok(table)
}

/// Decompresses every entry, since the declared sizes may be false.
fn check_unpacked_size(bytes: &[u8]) -> Result<(), SheetError> {
    let mut zip = zip::ZipArchive::new(Cursor::new(bytes)).map_err(workbook_error)?;
    let mut left = MAX_UNPACKED_BYTES as u64;
    for index in 0..zip.len() {
        let mut part = zip.by_index(index).map_err(workbook_error)?.take(left + 1);
        let size = io::copy(&mut part, &mut io::sink()).map_err(workbook_error)?;
        left = (left.checked_sub(size))
            .ok_or(SheetError::TooLarge(MAX_UNPACKED_BYTES, "bytes, unpacked"))?;
    }
    Ok(())
}

/// `count` is the running total of cells over all sheets.
fn lines(
    book: &mut Book<'_>,
    name: &str,
    count: &mut usize,
) -> Result<impl Iterator<Item = Line> + use<>, SheetError> {
    let mut rows = BTreeMap::<u32, Vec<Cell>>::new();
    let mut reader = book.worksheet_cells_reader(name).map_err(workbook_error)?;
    while let Some((cell, style)) = reader.next_cell_with_style_id().map_err(workbook_error)? {
        let format = (reader.styles().get(style)).and_then(|style| style.number_format.as_ref());
        let value = displayed_cell(cell.get_value(), format.map_or("", |it| &it.format_code));
        if !value.is_blank() {
            let (row, column) = cell.get_position();
            *count += set_cell(rows.entry(row).or_default(), column, value);
            check_limits(rows.len().saturating_sub(TITLE_ROWS + 1), *count)?;
        }
    }
    drop(reader);
    // A formula with no saved result would look blank, which could clear someone's end date.
    let mut reader = book.worksheet_cells_reader(name).map_err(workbook_error)?;
    while let Some(cell) = reader
        .next_cell_with_formula_metadata()
        .map_err(workbook_error)?
    {
        if cell.formula.is_some() && cell.value == DataRef::Empty {
            let why =
                "its formula has no saved result; open the file in a spreadsheet, and save it";
            *count += set_cell(
                rows.entry(cell.pos.0).or_default(),
                cell.pos.1,
                Cell::Unreadable(why.to_owned()),
            );
            check_limits(rows.len().saturating_sub(TITLE_ROWS + 1), *count)?;
        }
    }
    drop(reader);
    // A department is often written once, in a cell that is merged down over its people.
    for merged in book
        .merge_cells_by_sheet_name(name)
        .map_err(workbook_error)?
    {
        let ((top, column), (bottom, _)) = (merged.start, merged.end);
        let value = rows.get(&top).and_then(|row| row.get(column as usize));
        if let Some(value) = value.cloned().filter(|_| top < bottom) {
            for (_, row) in rows.range_mut(top + 1..=bottom) {
                *count += set_cell(row, column, value.clone());
                check_limits(0, *count)?;
            }
        }
    }
    Ok(rows.into_iter().map(|(row, cells)| Line {
        number: row as usize + 1,
        is_hidden: false,
        cells,
    }))
}

/// Returns the cost against the cell limit. Long text counts as several cells, since any number of
/// cells can share one string in the file.
fn set_cell(row: &mut Vec<Cell>, column: u32, value: Cell) -> usize {
    let (column, before) = (column as usize, row.len());
    let extra = match &value {
        Cell::Text(text) | Cell::Unreadable(text) => text.len() / 64,
        Cell::Date(_) => 0,
    };
    if column < MAX_COLUMNS {
        row.resize(before.max(column + 1), Cell::text(""));
        row[column] = value;
    }
    (row.len() - before).max(1) + extra
}

fn displayed_cell(value: &DataRef<'_>, format: &str) -> Cell {
    match value {
        DataRef::Empty => Cell::text(""),
        DataRef::SharedString(text) => Cell::text(text),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            Cell::text(text)
        }
        DataRef::Bool(yes) => Cell::Text(yes.to_string()),
        DataRef::Int(whole) => number(*whole as f64, format),
        DataRef::Float(value) => number(*value, format),
        DataRef::DateTime(time) if (1.0..2_958_466.0).contains(&time.as_f64()) => {
            let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
            let [month, day, hour, minute, second] =
                [month, day, hour, minute, second].map(|part| part as i8);
            DateTime::new(year as i16, month, day, hour, minute, second, 0)
                .map_or_else(|error| Cell::Unreadable(error.to_string()), Cell::Date)
        }
        DataRef::DateTime(_) => {
            Cell::Unreadable("it is formatted as a date, and is none".to_owned())
        }
        DataRef::Error(error) => Cell::Unreadable(format!("its formula gives {error}")),
    }
}

fn number(value: f64, format: &str) -> Cell {
    let unclear = |why: &str| {
        Cell::Unreadable(format!(
            "{value} {why}; format the column as text, and enter it again"
        ))
    };
    // Chinese Excel pads its number formats with a space.
    let format = format.split([';', '_']).next().unwrap_or_default().trim();
    if value.fract() != 0.0 || value < 0.0 {
        unclear("is not a whole number")
    } else if value >= EXACT_BELOW {
        unclear("has more digits than a spreadsheet keeps")
    } else if format == "@" || format.eq_ignore_ascii_case("general") || format == "#" {
        Cell::Text(value.to_string())
    } else if format.len() <= 64 && format.bytes().all(|byte| byte == b'0') {
        Cell::Text(format!("{value:0width$}", width = format.len()))
    } else {
        unclear("is shown as something else")
    }
}
