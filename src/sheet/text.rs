//! CSV and its kin: finds the encoding, and the separator under which there is a header.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, GBK, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::{Cell, Line, MAX_COLUMNS, SheetError, Table, table};

const SEPARATORS: [u8; 4] = [b',', b'\t', b';', b'|'];

pub fn read(bytes: &[u8], is_header: &dyn Fn(&[Cell]) -> bool) -> Result<Table, SheetError> {
    let text = decode(bytes).ok_or(SheetError::Encoding)?;
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    for separator in SEPARATORS {
        if let Some(table) = table(lines(&text, separator), is_header)? {
            return Ok(table);
        }
    }
    Err(SheetError::NoHeader)
}

fn decode(bytes: &[u8]) -> Option<String> {
    let encoding = match (
        Encoding::for_bom(bytes),
        bytes.iter().position(|byte| *byte == 0),
    ) {
        (Some((marked, _)), _) => marked,
        (_, Some(zero)) if zero % 2 == 0 => UTF_16BE,
        (_, Some(_)) => UTF_16LE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => legacy(bytes)?,
    };
    let (text, _, malformed) = encoding.decode(bytes);
    (!malformed && !text.contains('\0')).then(|| text.into_owned())
}

/// Much Western text is valid GBK too. Its accents stand alone, where Chinese comes in pairs.
fn legacy(bytes: &[u8]) -> Option<&'static Encoding> {
    let runs = bytes.split(u8::is_ascii).filter(|run| !run.is_empty());
    let is_western = runs
        .map(|run| if run.len() == 1 { 1 } else { -1 })
        .sum::<i64>()
        > 0;
    let (expected, region) = match is_western {
        true => (WINDOWS_1252, b"fr"),
        false => (GBK, b"cn"),
    };
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    (detector.guess(Some(region), Utf8Detection::Deny) == expected).then_some(expected)
}

fn lines(text: &str, separator: u8) -> impl Iterator<Item = Line> {
    let records = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
        .into_records();
    // Valid text in memory gives this reader nothing to fail on.
    records.flatten().map(move |record| {
        // A record's place is before the empty lines that the reader skipped.
        let (line, byte) = record
            .position()
            .map_or((0, 0), |at| (at.line(), at.byte()));
        let rest = text.as_bytes().iter().skip(byte as usize);
        Line {
            number: line as usize + rest.take_while(|byte| **byte == b'\n').count(),
            cells: record.iter().take(MAX_COLUMNS).map(cell).collect(),
        }
    })
}

fn cell(field: &str) -> Cell {
    // The ways in which exports keep a number as text, or a formula from running.
    let kept = field
        .trim()
        .strip_prefix("=\"")
        .and_then(|it| it.strip_suffix('"'));
    let marked = (field.strip_prefix('\'')).filter(|rest| {
        rest.starts_with(|c: char| c.is_ascii_digit()) || super::defuse(rest) == field
    });
    // After a space, the reader takes a quote for text.
    let quoted = field.strip_prefix(' ').map(str::trim);
    let quoted = quoted.and_then(|it| it.strip_prefix('"')?.strip_suffix('"'));
    match quoted {
        Some(inner) => Cell::text(&inner.replace("\"\"", "\"")),
        None => Cell::text(kept.or(marked).unwrap_or(field)),
    }
}
