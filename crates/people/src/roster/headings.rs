//! A roster's headings, with what each is taken for, so that someone can map them.

use menshen_spreadsheet::{Cell, SheetError};
use serde::Serialize;
use utoipa::ToSchema;

use super::columns::Column;
use super::{ReadOptions, RosterError};

const EXAMPLES: usize = 3;

#[derive(Serialize, ToSchema)]
pub struct Heading {
    heading: String,
    /// Null if it is ignored.
    field: Option<Column>,
    /// Its first few values.
    examples: Vec<String>,
}

/// If no row has headings for an id and a name, the first row with several cells is taken.
pub fn headings(bytes: &[u8], options: &ReadOptions) -> Result<Vec<Heading>, RosterError> {
    let read = |is_header: &dyn Fn(&[Cell]) -> bool| {
        menshen_spreadsheet::read(
            bytes,
            options.sheet.as_deref(),
            options.encodings,
            is_header,
        )
    };
    let table = match read(&|cells| options.mapping.is_header(cells)) {
        Err(SheetError::NoHeader) => {
            read(&|cells| cells.iter().filter(|it| !it.is_blank()).count() > 1)
        }
        table => table,
    };
    let table = table.map_err(RosterError::Sheet)?;
    let text = |cell: &Cell| match cell {
        Cell::Text(text) if !text.is_empty() => Some(text.clone()),
        Cell::Date(time) => Some(time.date().to_string()),
        _ => None,
    };
    let described = table
        .header
        .cells
        .iter()
        .enumerate()
        .filter_map(|(place, cell)| {
            let values = table
                .rows
                .iter()
                .filter_map(|row| text(row.cells.get(place)?));
            Some(Heading {
                heading: text(cell)?,
                field: options.mapping.column(cell),
                examples: values.take(EXAMPLES).collect(),
            })
        });
    Ok(described.collect())
}
