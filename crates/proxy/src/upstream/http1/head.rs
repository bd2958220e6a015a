//! Encodes request heads and parses response heads (RFC 9112). No I/O.

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use http::header::{CONNECTION, CONTENT_LENGTH, TE, TRANSFER_ENCODING};
use http::{HeaderMap, Method, StatusCode, Uri, Version};
use menshen_exchange::headers::{list_contains, list_items};
use menshen_exchange::{Failure, Head, headers};

use super::framing::{Framing, to_header_map};
use super::{HEAD_FIELDS, HEAD_SIZE};

const NOT_HTTP: Failure = Failure::OriginMalformed("its head is not HTTP/1.1");
/// Spare capacity for the headers that later stages add to a response.
const ADDED_FIELDS: usize = 4;

/// `length` is the body's, and `None` sends it in chunks. The framing follows from that alone.
pub fn encode(method: &Method, target: &Uri, headers: &HeaderMap, length: Option<u64>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(1024);
    let target = target
        .path_and_query()
        .map_or("/", |target| target.as_str());
    for word in [method.as_str(), " ", target, " HTTP/1.1\r\n"] {
        bytes.extend_from_slice(word.as_bytes());
    }
    let mut states_length = matches!(*method, Method::POST | Method::PUT | Method::PATCH);
    for (name, value) in headers {
        if name == CONTENT_LENGTH || name == TRANSFER_ENCODING {
            states_length = true;
            continue;
        }
        write_header(&mut bytes, name.as_ref(), value.as_bytes());
        if name == TE {
            write_header(&mut bytes, b"connection", b"te");
        }
    }
    match length {
        None => write_header(&mut bytes, b"transfer-encoding", b"chunked"),
        Some(0) if !states_length => {}
        Some(length) => write_header(
            &mut bytes,
            b"content-length",
            itoa::Buffer::new().format(length).as_bytes(),
        ),
    }
    bytes.extend_from_slice(b"\r\n");
    bytes
}

pub fn write_header(bytes: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    bytes.extend_from_slice(name);
    bytes.extend_from_slice(b": ");
    bytes.extend_from_slice(value);
    bytes.extend_from_slice(b"\r\n");
}

/// Buffers a partial head.
#[derive(Default)]
pub struct HeadReader(Vec<u8>);

impl HeadReader {
    /// Parses a head from the front of `input`. `None` means that more input is needed.
    pub fn next(&mut self, input: &mut Bytes) -> Result<Option<Head>, Failure> {
        if !self.0.is_empty() {
            let fresh = self.0.len().saturating_sub(2);
            self.0.extend_from_slice(&std::mem::take(input));
            let has = |end: &[u8]| self.0[fresh..].windows(end.len()).any(|bytes| bytes == end);
            if !(has(b"\n\r\n") || has(b"\n\n") || self.0.len() > HEAD_SIZE) {
                return Ok(None);
            }
            *input = std::mem::take(&mut self.0).into();
        }
        let head = parse(input)?;
        if head.is_none() {
            self.0 = std::mem::take(input).into();
        }
        Ok(head)
    }
}

fn parse(input: &mut Bytes) -> Result<Option<Head>, Failure> {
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
    let mut head = Head::default();
    *head.status_mut() = StatusCode::from_u16(parsed.code.unwrap_or(0)).map_err(|_| NOT_HTTP)?;
    if parsed.version == Some(0) {
        *head.version_mut() = Version::HTTP_10;
    }
    *head.headers_mut() = to_header_map(parsed.headers, input, ADDED_FIELDS).ok_or(NOT_HTTP)?;
    input.advance(length);
    Ok(Some(head))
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
    let is_http10 = head.version() == Version::HTTP_10;
    let bodiless = method == Method::HEAD
        || matches!(
            head.status(),
            StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED
        );
    let headers = head.headers_mut();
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
    keep_alive &= !(is_chunked && headers.remove(CONTENT_LENGTH).is_some());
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

    fn read(wire: &[u8], step: usize) -> Result<Option<(Head, Bytes)>, Failure> {
        let (mut reader, mut pieces) = (HeadReader::default(), wire.chunks(step));
        while let Some(piece) = pieces.next() {
            let mut input = Bytes::copy_from_slice(piece);
            if let Some(head) = reader.next(&mut input)? {
                return Ok(Some((
                    head,
                    input.into_iter().chain(pieces.flatten().copied()).collect(),
                )));
            }
        }
        Ok(None)
    }

    #[test]
    fn a_request_is_framed_by_its_body_whatever_its_fields_say() {
        let claims = HeaderMap::from_iter([(CONTENT_LENGTH, 9.into())]);
        let text = |method, headers, length| {
            String::from_utf8(encode(&method, &Uri::from_static("/a?b"), headers, length)).unwrap()
        };
        let none = HeaderMap::new();
        assert_eq!(
            text(Method::GET, &none, Some(0)),
            "GET /a?b HTTP/1.1\r\n\r\n"
        );
        assert!(text(Method::POST, &none, Some(0)).ends_with("1.1\r\ncontent-length: 0\r\n\r\n"));
        assert!(text(Method::GET, &claims, Some(3)).ends_with("1.1\r\ncontent-length: 3\r\n\r\n"));
        assert!(
            text(Method::GET, &claims, None).ends_with("1.1\r\ntransfer-encoding: chunked\r\n\r\n")
        );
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
            prop_assert_eq!(Vec::from_iter(head.headers().get_all("a")), [&value, "2"]);
            prop_assert_eq!((head.status().as_u16(), &rest[..]), (404, &b"rest\r\n\r\n"[..]));
        }
    }
}
