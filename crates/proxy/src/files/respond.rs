//! Answers with a file: chooses its encoding, and applies the request's conditions and range.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::{StreamExt, stream};
use http::{Method, StatusCode};
use menshen_exchange::headers::list_items;
use menshen_exchange::headers::names::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, DATE, ETAG, IF_MATCH,
    IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_UNMODIFIED_SINCE, LAST_MODIFIED, RANGE,
};
use menshen_exchange::{Body, Caller, Failure, Headers, Refusal, Request, Response, Throughput};

use super::disk::{Content, Disk, Found, OpenFile, Variant};
use crate::cache::policy::conditions::{ByteRange, is_not_modified};
use crate::cache::policy::date_header;
use crate::encoding::{AcceptEncoding, Coding};

fn choose<'a>(found: &'a Found, request: &Headers) -> &'a Variant {
    // Players and download managers count offsets in the plain file.
    if found.encoded.iter().all(Option::is_none) || request.contains_key(RANGE) {
        return &found.plain;
    }
    let accepted = AcceptEncoding::from_headers(request);
    let usable = (Coding::ALL.into_iter().zip(&found.encoded))
        .filter(|(coding, _)| accepted.accepts(*coding));
    let smallest = usable
        .filter_map(|(_, variant)| variant.as_ref())
        .min_by_key(|it| it.length);
    smallest.unwrap_or(&found.plain)
}

/// RFC 9110 §13.2.2.
fn fails_precondition(request: &Headers, file: &Headers) -> bool {
    if request.contains_key(IF_MATCH) {
        return !list_items(request, IF_MATCH)
            .any(|tag| tag == b"*" || file.get(ETAG).is_some_and(|it| it == tag));
    }
    date_header(request, IF_UNMODIFIED_SINCE)
        .is_some_and(|at| date_header(file, LAST_MODIFIED) > Some(at))
}

pub fn respond(
    found: &Found,
    request: &Request,
    caller: &Caller,
    disk: &Arc<Disk>,
) -> Result<Response, Failure> {
    let (asked, mut response) = (request.headers(), Response::default());
    let Variant {
        headers,
        length,
        content,
    } = choose(found, asked);
    if fails_precondition(asked, headers) {
        return Err(Refusal::new(
            StatusCode::PRECONDITION_FAILED,
            "changed_meanwhile",
            "the file has changed",
        )
        .into());
    }
    let (head, mut range) = (&mut response.head, 0..*length);
    head.headers = headers.clone();
    // A rollback restores an older file, which is a change too.
    let has_other_date = || {
        !asked.contains_key(IF_NONE_MATCH)
            && date_header(asked, IF_MODIFIED_SINCE) != date_header(headers, LAST_MODIFIED)
    };
    if is_not_modified(asked, headers) && !has_other_date() {
        head.status = StatusCode::NOT_MODIFIED;
        head.headers
            .retain(|name| ![CONTENT_LENGTH, CONTENT_TYPE, CONTENT_ENCODING].contains(&name));
        return Ok(response);
    } else if request.method() == Method::HEAD {
        return Ok(response);
    }
    if asked.contains_key(RANGE) {
        // It shows whether a date in `If-Range` is a strong validator.
        head.headers
            .append(DATE, httpdate::fmt_http_date(SystemTime::now()));
        if let Some(wanted) = ByteRange::for_stored(asked, &head.headers) {
            range = wanted
                .resolve(*length)
                .ok_or_else(|| unsatisfiable(*length))?;
            head.status = StatusCode::PARTIAL_CONTENT;
            (head.headers).insert(
                CONTENT_RANGE,
                format!("bytes {}-{}/{length}", range.start, range.end - 1),
            );
            head.headers.insert(CONTENT_LENGTH, range.end - range.start);
        }
    }
    response.body = match content {
        Content::Memory(bytes) => bytes.slice(range.start as usize..range.end as usize).into(),
        Content::Open(file) => read_in_pieces(file, range, caller, disk),
    };
    Ok(response)
}

fn unsatisfiable(length: u64) -> Refusal {
    let mut refusal = Refusal::new(
        StatusCode::RANGE_NOT_SATISFIABLE,
        "bad_range",
        "the range is past the file's end",
    );
    refusal
        .headers
        .insert(CONTENT_RANGE, format!("bytes */{length}"));
    refusal
}

fn read_in_pieces(
    file: &Arc<OpenFile>,
    range: Range<u64>,
    caller: &Caller,
    disk: &Arc<Disk>,
) -> Body {
    const MIN_PIECE: usize = 4 * Throughput::MIN_CHUNK;
    let (file, disk, throughput) = (file.clone(), disk.clone(), caller.throughput().cloned());
    let pieces = stream::try_unfold(range.start, move |offset| {
        let size = throughput
            .as_ref()
            .map_or(0, |it| it.chunk_size())
            .max(MIN_PIECE);
        let (length, file, disk) = (
            (range.end - offset).min(size as u64),
            file.clone(),
            disk.clone(),
        );
        async move {
            let piece = disk.run(move || file.read(offset, length as usize)).await;
            Ok(Some((
                piece.map_err(|error| super::failure(&error))?,
                offset + length,
            )))
        }
    });
    Body::from_chunks(pieces.boxed_local(), Some(range.end - range.start))
}
