//! Finds the hidden rows of a worksheet, which calamine does not report.

use std::collections::BTreeSet;
use std::io::{BufReader, Cursor};

use anyhow::{Context, Result};
use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

type Zip<'a> = ZipArchive<Cursor<&'a [u8]>>;

/// Returns zero-based row indexes.
pub fn rows(workbook: &[u8], sheet: &str) -> Result<BTreeSet<u32>> {
    let mut zip = ZipArchive::new(Cursor::new(workbook))?;
    let book = relationship_target(&mut zip, "", |it| {
        attribute(it, "Type").is_some_and(|kind| kind.ends_with("/officeDocument"))
    })?;
    let mut id = None;
    for_each_element(&mut zip, &book, "sheet", |it| {
        if attribute(it, "name").as_deref() == Some(sheet) {
            id = attribute(it, "id");
        }
    })?;
    let part = relationship_target(&mut zip, &book, |it| attribute(it, "Id") == id)?;
    let (mut hidden, mut number) = (BTreeSet::new(), 0u32);
    for_each_element(&mut zip, &part, "row", |it| {
        let given = attribute(it, "r").and_then(|number| number.parse().ok());
        number = given.unwrap_or(number.saturating_add(1));
        if matches!(attribute(it, "hidden").as_deref(), Some("1" | "true")) && number <= 1 << 20 {
            hidden.insert(number.saturating_sub(1));
        }
    })?;
    Ok(hidden)
}

/// The path of the part that a matching relationship of `source` points to.
fn relationship_target(
    zip: &mut Zip<'_>,
    source: &str,
    is_it: impl Fn(&BytesStart<'_>) -> bool,
) -> Result<String> {
    let (folder, file) = source.split_at(source.rfind('/').map_or(0, |at| at + 1));
    let (list, mut found) = (format!("{folder}_rels/{file}.rels"), None);
    for_each_element(zip, &list, "Relationship", |it| {
        if is_it(it) {
            found = attribute(it, "Target");
        }
    })?;
    let found = found.with_context(|| format!("{list} lacks a part"))?;
    Ok((found.strip_prefix('/')).map_or_else(|| format!("{folder}{found}"), str::to_owned))
}

fn for_each_element(
    zip: &mut Zip<'_>,
    part: &str,
    element: &str,
    mut visit: impl FnMut(&BytesStart<'_>),
) -> Result<()> {
    let count = zip.len();
    let is_it = |index: &usize| {
        let entry = zip.by_index_raw(*index);
        entry.is_ok_and(|it| it.name_raw().eq_ignore_ascii_case(part.as_bytes()))
    };
    let index = (0..count).find(is_it);
    let entry = zip.by_index(index.with_context(|| format!("it has no {part}"))?)?;
    let mut xml = quick_xml::Reader::from_reader(BufReader::new(entry));
    let mut buffer = Vec::new();
    loop {
        match xml.read_event_into(&mut buffer)? {
            Event::Start(it) | Event::Empty(it) if it.local_name().as_ref() == element => {
                visit(&it)
            }
            Event::Eof => return Ok(()),
            _ => {}
        }
        buffer.clear();
    }
}

fn attribute(element: &BytesStart<'_>, name: &str) -> Option<String> {
    let mut all = element.attributes().flatten();
    let found = all.find(|it| it.key.local_name().as_ref() == name)?;
    Some(quick_xml::escape::unescape(&found.value).ok()?.into_owned())
}
