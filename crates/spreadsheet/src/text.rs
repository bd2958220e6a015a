//! Reads delimited text, trying each separator until one yields a header.

use crate::{Cell, Line, MAX_COLUMNS, SheetError, Table, table};

const SEPARATORS: [u8; 4] = [b',', b'\t', b';', b'|'];

pub fn read(text: &str, is_header: &dyn Fn(&[Cell]) -> bool) -> Result<Table, SheetError> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    for separator in SEPARATORS {
        if let Some(mut table) = table(lines(&text, separator), is_header)? {
            let width = table.header.cells.iter().rposition(|it| !it.is_blank());
            let last_line = text.matches('\n').count() + 1;
            let is_cut =
                |row: &&mut Line| row.number == last_line && width >= Some(row.cells.len());
            if let Some(row) = table.rows.last_mut().filter(is_cut) {
                let why = "the file ends before this cell, and may be cut short; if it is whole, end its last line";
                row.cells
                    .resize(table.header.cells.len(), Cell::Unreadable(why.into()));
            }
            return Ok(table);
        }
    }
    Err(SheetError::NoHeader)
}

/// Whether the record is a code fence or header rule of a table pasted from Markdown.
fn is_markup(record: &csv::StringRecord) -> bool {
    let all = record.as_slice().trim();
    let is_fence = all.starts_with("```") || all.starts_with("~~~");
    is_fence || all.contains("---") && all.chars().all(|c| matches!(c, '-' | ':' | ' '))
}

fn lines(text: &str, separator: u8) -> impl Iterator<Item = Line> {
    let records = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
        .into_records();
    // The reader cannot fail on valid UTF-8 in memory.
    records
        .flatten()
        .filter(|it| !is_markup(it))
        .map(move |record| {
            // A record's position is before any empty lines that the reader skipped.
            let (line, byte) = record
                .position()
                .map_or((0, 0), |at| (at.line(), at.byte()));
            let rest = text.as_bytes().iter().skip(byte as usize);
            Line {
                number: line as usize + rest.take_while(|byte| **byte == b'\n').count(),
                cells: record.iter().take(MAX_COLUMNS).map(cell).collect(),
                is_hidden: false,
            }
        })
}

fn cell(field: &str) -> Cell {
    // Undo the escapes that exports use to keep a number as text or to disable a formula.
    let kept = field
        .trim()
        .strip_prefix("=\"")
        .and_then(|it| it.strip_suffix('"'));
    let marked = (field.strip_prefix('\'')).filter(|rest| {
        rest.starts_with(|c: char| c.is_ascii_digit())
            || menshen_text::escape_formula(rest) == field
    });
    // After a space, the reader treats a quote as ordinary text.
    let quoted = field.strip_prefix(' ').map(str::trim);
    let quoted = quoted.and_then(|it| it.strip_prefix('"')?.strip_suffix('"'));
    match quoted {
        Some(inner) => Cell::text(&inner.replace("\"\"", "\"")),
        None => Cell::text(kept.or(marked).unwrap_or(field)),
    }
}
