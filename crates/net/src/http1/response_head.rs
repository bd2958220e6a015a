//! Parses and writes a response's head. No I/O.

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use http::{Method, StatusCode, Version};
use menshen_exchange::headers::names::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use menshen_exchange::headers::{Name, list_contains, list_items};
use menshen_exchange::{Failure, Head, Headers, headers};

use super::framing::Framing;
use super::{HEAD_FIELDS, HEAD_SIZE};

const NOT_HTTP: Failure = Failure::OriginMalformed("its head is not HTTP/1.1");

/// For [`HeadReader`](super::HeadReader).
pub fn parse(input: &mut Bytes) -> Result<Option<Head>, Failure> {
    let mut storage = [const { MaybeUninit::uninit() }; HEAD_FIELDS];
    let (mut parsed, most) = (httparse::Response::new(&mut []), input.len().min(HEAD_SIZE));
    // RFC 9112 §4, §5.1 and §5.2.
    let mut parser = httparse::ParserConfig::default();
    (parser.allow_multiple_spaces_in_response_status_delimiters(true))
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true);
    let length = match parser.parse_response_with_uninit_headers(
        &mut parsed,
        &input[..most],
        &mut storage,
    ) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) if most < HEAD_SIZE => return Ok(None),
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            return Err(Failure::OriginMalformed(
                "its head is over 64 KiB or 256 fields",
            ));
        }
        Err(_) => return Err(diagnose_protocol(input)),
    };
    let version = if parsed.version == Some(0) {
        Version::HTTP_10
    } else {
        Version::HTTP_11
    };
    let status = StatusCode::from_u16(parsed.code.unwrap_or(0)).map_err(|_| NOT_HTTP)?;
    let headers = match is_folded(&input[..length]) {
        false => Headers::from_http1(&input[..length], parsed.headers),
        true => unfold(parsed.headers),
    };
    let head = Head {
        status,
        version,
        headers: headers.ok_or(NOT_HTTP)?,
        renditions: None,
    };
    input.advance(length);
    Ok(Some(head))
}

/// Whether some line continues the one before it.
fn is_folded(head: &[u8]) -> bool {
    // Without an early exit, the loop is vectorised.
    let pairs = head.iter().zip(&head[1..]);
    pairs.fold(false, |any, (end, start)| {
        any | (*end == b'\n') & ((*start == b' ') | (*start == b'\t'))
    })
}

/// A value that is folded over several lines gets a space for each break.
fn unfold(fields: &[httparse::Header<'_>]) -> Option<Headers> {
    let mut headers = Headers::new();
    for field in fields {
        let lines = Vec::from_iter(
            field
                .value
                .split(|byte| *byte == b'\n')
                .map(<[u8]>::trim_ascii),
        );
        headers.append(
            Name::new(field.name.to_ascii_lowercase().as_bytes())?,
            &lines.join(&b' ')[..],
        );
    }
    Some(headers)
}

/// The framing is the caller's to add, so `Transfer-Encoding` is written only if `is_chunked`.
pub fn write(out: &mut Vec<u8>, version: Version, head: &Head, is_chunked: bool) {
    out.extend_from_slice(if version == Version::HTTP_10 {
        b"HTTP/1.0 "
    } else {
        b"HTTP/1.1 "
    });
    match head.status {
        StatusCode::OK => out.extend_from_slice(b"200 OK\r\n"),
        status => {
            for text in [
                status.as_str(),
                " ",
                status.canonical_reason().unwrap_or_default(),
                "\r\n",
            ] {
                out.extend_from_slice(text.as_bytes());
            }
        }
    }
    head.headers.write_http1_except(out, &[TRANSFER_ENCODING]);
    if is_chunked {
        out.extend_from_slice(b"transfer-encoding: chunked\r\n");
    }
    out.extend_from_slice(b"\r\n");
}

fn diagnose_protocol(input: &[u8]) -> Failure {
    match input {
        [0x15 | 0x16, 3, ..] => {
            Failure::OriginMalformed("it speaks TLS, so its URL needs https://")
        }
        // SETTINGS or GOAWAY, on no stream.
        [0, _, _, 4 | 7, _, 0, 0, 0, 0, ..] => Failure::OriginMalformed(
            "it speaks only HTTP/2, so its route needs origin_protocol = h2",
        ),
        _ => NOT_HTTP,
    }
}

/// Where the body ends (§6.3), and whether the connection may be used after it (§9.3).
pub fn framing(head: &mut Head, method: &Method) -> Result<(Framing, bool), Failure> {
    let is_http10 = head.version == Version::HTTP_10;
    let bodiless = method == Method::HEAD
        || matches!(
            head.status,
            StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED
        );
    let headers = &mut head.headers;
    let mut keep_alive = !list_contains(headers, CONNECTION, "close")
        && (!is_http10 || list_contains(headers, CONNECTION, "keep-alive"));
    let is_chunked = {
        let is_coding = |it: &&[u8]| !(it.is_empty() || it.eq_ignore_ascii_case(b"identity"));
        let mut codings = list_items(headers, TRANSFER_ENCODING).filter(is_coding);
        match (codings.next(), codings.next()) {
            (None, _) => false,
            (Some(only), None) if only.eq_ignore_ascii_case(b"chunked") && !is_http10 => true,
            _ => {
                return Err(Failure::OriginMalformed(
                    "it uses a transfer coding other than chunked",
                ));
            }
        }
    };
    // If an origin sends both, the start of its next response is uncertain.
    keep_alive &= !(is_chunked && headers.remove(CONTENT_LENGTH));
    let length = headers::content_length(headers)
        .map_err(|_| Failure::OriginMalformed("its length is invalid"))?;
    Ok(match length {
        _ if bodiless => (Framing::Length(0), keep_alive),
        _ if is_chunked => (Framing::chunked(), keep_alive),
        Some(length) => (Framing::Length(length), keep_alive),
        None => (Framing::Close, false),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::http1::HeadReader;

    fn read(wire: &[u8], step: usize) -> Result<Option<(Head, Bytes)>, Failure> {
        let (mut reader, mut pieces) = (HeadReader::default(), wire.chunks(step));
        while let Some(piece) = pieces.next() {
            let mut input = Bytes::copy_from_slice(piece);
            if let Some(head) = reader.next(&mut input, HEAD_SIZE, parse)? {
                return Ok(Some((
                    head,
                    input.into_iter().chain(pieces.flatten().copied()).collect(),
                )));
            }
        }
        Ok(None)
    }

    #[test]
    fn a_connection_is_kept_only_where_the_end_of_the_response_is_certain() {
        let keep_alive = |head: &str| {
            let (mut head, _) = read(format!("HTTP/{head}\r\n\r\n").as_bytes(), 100)
                .unwrap()
                .unwrap();
            framing(&mut head, &Method::GET)
                .ok()
                .map(|(_, keep_alive)| keep_alive)
        };
        for (head, expected) in [
            ("1.1 200 OK\r\ncontent-length: 1", Some(true)),
            ("1.1 304 X", Some(true)),
            ("1.1 200 OK\r\ntransfer-encoding: Chunked", Some(true)),
            (
                "1.0 200 OK\r\ncontent-length: 1\r\nconnection: Keep-Alive",
                Some(true),
            ),
            ("1.0 200 OK\r\ncontent-length: 1", Some(false)),
            ("1.1 200 OK", Some(false)),
            (
                "1.1 200 OK\r\ncontent-length: 1\r\nconnection: x, close",
                Some(false),
            ),
            (
                "1.1 200 OK\r\ncontent-length: 1\r\ntransfer-encoding: chunked",
                Some(false),
            ),
            ("1.1 200 OK\r\ncontent-length: 1\r\ncontent-length: 2", None),
            ("1.1 200 OK\r\ntransfer-encoding: chunked, chunked", None),
            ("1.0 200 OK\r\ntransfer-encoding: chunked", None),
        ] {
            assert_eq!(keep_alive(head), expected, "{head}");
        }
    }

    #[test]
    fn a_head_that_never_ends_is_refused_at_its_limit() {
        let endless = [&b"HTTP/1.1 200 OK\r\na: "[..], &[b'x'; HEAD_SIZE]].concat();
        let refusal = Failure::OriginMalformed("its head is over 64 KiB or 256 fields");
        assert_eq!(read(&endless, 7).err(), Some(refusal));
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn a_head_is_the_same_however_it_arrives(end in "\r?\n", value in "[!-~]{0,9}", step in 1..60usize) {
            let wire = format!("HTTP/1.1 404 Gone{end}A: {value}{end}a:2{end}{end}rest\r\n\r\n");
            let (head, rest) = read(wire.as_bytes(), step).unwrap().unwrap();
            prop_assert_eq!(Vec::from_iter(head.headers.get_all(Name::from_static("a"))), [value.as_str(), "2"]);
            prop_assert_eq!((head.status.as_u16(), &rest[..]), (404, &b"rest\r\n\r\n"[..]));
        }
    }
}
