//! Writes tables as CSV or xlsx, so that Excel keeps text as text.

use std::borrow::Cow;
use std::path::Path;

use jiff::civil::{Date, DateTime};
use menshen_text::escape_formula;
use rust_xlsxwriter::{Format, Workbook, XlsxError};

pub struct Sheet<'a> {
    pub name: &'static str,
    pub header: Vec<String>,
    /// Produced lazily, as they are written.
    pub rows: Box<dyn Iterator<Item = Vec<Value>> + 'a>,
}

pub enum Value {
    Blank,
    Text(String),
    Number(i64),
    Decimal(f64),
    Date(Date),
    DateTime(DateTime),
}

impl Value {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    pub fn yes_or_no(yes: bool) -> Self {
        Self::text(if yes { "yes" } else { "no" })
    }
}

/// Excel would drop the zeros of 00123, round a long number, and read 3-4 as a date. A trailing tab
/// prevents that and is invisible.
fn escape_for_excel(text: &str) -> Cow<'_, str> {
    let is_safe_number = text.len() < 12 && text.parse::<u64>().is_ok() && !text.starts_with('0');
    match text.starts_with(|c: char| c.is_ascii_digit()) && !is_safe_number {
        true => format!("{text}\t").into(),
        false => escape_formula(text),
    }
}

/// Starts with a byte order mark, so that Excel detects UTF-8.
pub fn csv(sheet: Sheet<'_>) -> csv::Result<Vec<u8>> {
    let mut builder = csv::WriterBuilder::new();
    let mut header = builder
        .terminator(csv::Terminator::CRLF)
        .from_writer(Vec::from("\u{feff}"));
    header.write_record(&sheet.header)?;
    let mut writer = builder
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(header.into_inner().map_err(|error| error.into_error())?);
    for row in sheet.rows {
        writer.write_record(row.iter().map(|value| match value {
            Value::Blank => String::new(),
            Value::Text(text) => escape_for_excel(text).into_owned(),
            Value::Number(number) => number.to_string(),
            Value::Decimal(number) => number.to_string(),
            Value::Date(date) => date.to_string(),
            Value::DateTime(clock) => clock.strftime("%F %T").to_string(),
        }))?;
    }
    Ok(writer.into_inner().map_err(|error| error.into_error())?)
}

/// Rows are buffered in unnamed files in `scratch`, not in memory.
pub fn xlsx(sheets: Vec<Sheet<'_>>, scratch: &Path) -> Result<Vec<u8>, XlsxError> {
    let [as_text, as_date, as_clock] =
        ["@", "yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"].map(|code| Format::new().set_num_format(code));
    let mut book = Workbook::new();
    book.set_tempdir(scratch)?.set_zip_compression_level(2);
    for Sheet { name, header, rows } in sheets {
        let sheet = book.add_worksheet_with_constant_memory()?.set_name(name)?;
        let mut last_row = 0;
        sheet.write_row_with_format(0, 0, &header, &Format::new().set_bold())?;
        for (values, row) in rows.zip(1..) {
            last_row = row;
            for (value, column) in values.iter().zip(0..) {
                match value {
                    Value::Blank => continue,
                    Value::Text(text) => {
                        sheet.write_string_with_format(row, column, text, &as_text)
                    }
                    Value::Number(number) => sheet.write_number(row, column, *number as f64),
                    Value::Decimal(number) => sheet.write_number(row, column, *number),
                    Value::Date(date) => sheet.write_with_format(row, column, date, &as_date),
                    Value::DateTime(clock) => {
                        sheet.write_with_format(row, column, clock, &as_clock)
                    }
                }?;
            }
        }
        let last = header.len() as u16 - 1;
        // A date that does not fit is shown as ####.
        sheet.set_column_range_width(0, last, 19)?;
        sheet
            .set_freeze_panes(1, 0)?
            .autofilter(0, 0, last_row, last)?;
    }
    book.save_to_buffer()
}
