//! Reads CSV, TSV and xlsx files as people save them, and writes files that Excel does not mangle.

mod encoding;
mod hidden;
mod text;
mod workbook;
mod write;

pub use encoding::{Encoding, Encodings};
use jiff::civil::DateTime;
pub use write::{Sheet, Value, csv, xlsx};

pub const MAX_BYTES: usize = 16 << 20;
const MAX_ROWS: usize = 100_000;
const MAX_COLUMNS: usize = 256;
const MAX_CELLS: usize = 4_000_000;
/// The header must be within this many rows.
const TITLE_ROWS: usize = 50;

#[derive(Debug, Clone, PartialEq)]
pub enum Cell {
    /// Trimmed. A whole number becomes the text that the spreadsheet displays.
    Text(String),
    Date(DateTime),
    /// Holds the reason why the cell is neither text nor a date.
    Unreadable(String),
}

#[derive(Debug)]
pub struct Line {
    /// One-based, as an editor or a spreadsheet shows it.
    pub number: usize,
    pub cells: Vec<Cell>,
    /// Hidden by a filter or manually.
    pub is_hidden: bool,
}

/// Blank rows are omitted.
pub struct Table {
    pub header: Line,
    pub rows: Vec<Line>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SheetError {
    #[error("it has no header in its first {TITLE_ROWS} rows")]
    NoHeader,
    #[error("{0}; save it as xlsx or CSV UTF-8, or name its encoding, as in --encoding gbk")]
    Encoding(proxy_config::DecodeTextError),
    #[error("it is an old .xls workbook, or has a password; save it as xlsx, with none")]
    OldWorkbook,
    #[error("it cannot be read as an xlsx workbook: {0}")]
    Workbook(String),
    #[error("the sheets {0:?} and {1:?} both have such a list; name one as the sheet to read")]
    SeveralSheets(String, String),
    #[error("it has no sheet {0:?}")]
    NoSheet(String),
    #[error("it has over {0} {1}")]
    TooLarge(usize, &'static str),
}

impl Cell {
    fn text(text: &str) -> Self {
        let is_blank = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}');
        Self::Text(text.trim_matches(is_blank).to_owned())
    }

    pub fn is_blank(&self) -> bool {
        matches!(self, Self::Text(text) if text.is_empty())
    }
}

/// As in `D5`. `column` counts from 0.
pub fn cell_name(row: usize, column: usize) -> String {
    let letters = rust_xlsxwriter::utility::column_number_to_name(column as u16);
    format!("{letters}{row}")
}

/// `sheet` selects a workbook's sheet. The format is detected from the content.
pub fn read(
    bytes: &[u8],
    sheet: Option<&str>,
    encodings: Encodings,
    is_header: impl Fn(&[Cell]) -> bool,
) -> Result<Table, SheetError> {
    match bytes {
        [b'P', b'K', 3, 4, ..] => workbook::read(bytes, sheet, &is_header),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => Err(SheetError::OldWorkbook),
        _ => text::read(
            &encodings.decode(bytes).map_err(SheetError::Encoding)?,
            &is_header,
        ),
    }
}

/// `None` if the lines have no header.
fn table(
    lines: impl Iterator<Item = Line>,
    is_header: &dyn Fn(&[Cell]) -> bool,
) -> Result<Option<Table>, SheetError> {
    let mut lines = lines.filter(|line| !line.cells.iter().all(Cell::is_blank));
    let Some(header) = (lines.by_ref().take(TITLE_ROWS)).find(|line| is_header(&line.cells)) else {
        return Ok(None);
    };
    let (mut rows, mut cells) = (Vec::new(), 0);
    for line in lines {
        cells += line.cells.len();
        check_limits(rows.len(), cells)?;
        rows.push(line);
    }
    Ok(Some(Table { header, rows }))
}

fn check_limits(rows: usize, cells: usize) -> Result<(), SheetError> {
    match (rows, cells) {
        (MAX_ROWS.., _) => Err(SheetError::TooLarge(MAX_ROWS, "rows")),
        (_, MAX_CELLS..) => Err(SheetError::TooLarge(MAX_CELLS, "cells")),
        _ => Ok(()),
    }
}
