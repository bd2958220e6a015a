//! Parses and writes a request's head. No I/O.

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use http::{Method, Uri, Version};
use menshen_exchange::headers::names::{CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING};
use menshen_exchange::headers::{content_length, list_items};
use menshen_exchange::{Failure, Headers, RequestHead};
use percent_encoding::{AsciiSet, percent_encode};
use proxy_config::Limits;

use super::HEAD_FIELDS;
use super::framing::Framing;
use crate::request_target;

const NOT_HTTP: Failure = Failure::Malformed("the request's head is not valid HTTP/1.1");

/// For [`HeadReader`](super::HeadReader).
pub fn parse(input: &mut Bytes, limits: &Limits) -> Result<Option<RequestHead>, Failure> {
    let (mut on_stack, mut on_heap) = ([const { MaybeUninit::uninit() }; HEAD_FIELDS], Vec::new());
    let storage = on_stack.get_mut(..limits.head_fields).unwrap_or_else(|| {
        on_heap.resize(limits.head_fields, MaybeUninit::uninit());
        &mut on_heap
    });
    let (mut parsed, most) = (
        httparse::Request::new(&mut []),
        input.len().min(limits.head_size),
    );
    let length = match parsed.parse_with_uninit_headers(&input[..most], storage) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) if most < limits.head_size => return Ok(None),
        Ok(httparse::Status::Partial) => return Err(Failure::HeadTooLarge(limits.head_size)),
        Err(httparse::Error::TooManyHeaders) => {
            return Err(Failure::TooManyFields(limits.head_fields));
        }
        Err(error) => {
            let failure = Failure::Malformed(diagnose(error, input));
            *input = escape_first_line(input).ok_or(failure)?;
            return parse(input, limits);
        }
    };
    let head = RequestHead {
        method: parsed
            .method
            .and_then(|it| it.parse().ok())
            .ok_or(NOT_HTTP)?,
        uri: (parsed
            .path
            .and_then(|it| request_target::parse(it.as_bytes())))
        .ok_or(Failure::Malformed(
            "the request's target is invalid, or over 64 KiB",
        ))?,
        version: if parsed.version == Some(0) {
            Version::HTTP_10
        } else {
            Version::HTTP_11
        },
        headers: Headers::from_http1(&input[..length], parsed.headers).ok_or(NOT_HTTP)?,
        extensions: Default::default(),
    };
    input.advance(length);
    Ok(Some(head))
}

/// httparse refuses a target that is not UTF-8, such as a query in GBK. `None` if the line is ASCII.
#[cold]
fn escape_first_line(input: &[u8]) -> Option<Bytes> {
    let start = input.iter().position(|byte| *byte == b' ')?;
    let (method, rest) = input.split_at(start + 1);
    let (target, rest) = rest.split_at(
        rest.iter()
            .position(|byte| *byte <= b' ')
            .unwrap_or(rest.len()),
    );
    let escaped = || percent_encode(target, &AsciiSet::EMPTY).to_string();
    (!target.is_ascii()).then(|| [method, escaped().as_bytes(), rest].concat().into())
}

fn diagnose(error: httparse::Error, input: &[u8]) -> &'static str {
    match error {
        _ if input.starts_with(b"\x16\x03") => {
            "this port does not speak TLS, so its URL needs http://"
        }
        httparse::Error::HeaderName => {
            "a header's name is invalid, lacks its colon, or follows a space"
        }
        httparse::Error::HeaderValue => "a header's value has a control character",
        httparse::Error::NewLine => "a line of the request's head does not end where it should",
        _ => {
            "the request's first line is not a method, a target and HTTP/1.1, with one space between each"
        }
    }
}

/// Where the body ends. Whatever two servers could read differently is refused (§3.2, §6).
pub fn framing(head: &mut RequestHead) -> Result<Framing, Failure> {
    let (headers, is_http10) = (&mut head.headers, head.version == Version::HTTP_10);
    if !is_http10 && !headers.contains_key(HOST) {
        return Err(Failure::Malformed("the request has no Host"));
    }
    let length = content_length(headers)
        .map_err(|_| Failure::Malformed("the request's Content-Length is invalid"))?;
    match list_items(headers, TRANSFER_ENCODING).enumerate().last() {
        None => Ok(Framing::Length(length.unwrap_or(0))),
        Some(_) if length.is_some() => Err(Failure::Malformed(
            "the request has both Content-Length and Transfer-Encoding",
        )),
        Some((_, last)) if is_http10 || !last.eq_ignore_ascii_case(b"chunked") => Err(
            Failure::Malformed("the request's Transfer-Encoding does not show where its body ends"),
        ),
        Some((0, _)) => Ok(Framing::chunked()),
        Some(_) => Err(Failure::Unsupported(
            "the only transfer coding understood is chunked, applied once",
        )),
    }
}

/// `length` is the body's, and `None` sends it in chunks. The framing follows from that alone.
pub fn write(
    out: &mut Vec<u8>,
    method: &Method,
    target: &Uri,
    headers: &Headers,
    length: Option<u64>,
) {
    out.extend_from_slice(method.as_str().as_bytes());
    out.push(b' ');
    out.extend_from_slice(
        target
            .path_and_query()
            .map_or("/", |it| it.as_str())
            .as_bytes(),
    );
    out.extend_from_slice(b" HTTP/1.1\r\n");
    headers.write_capitalized_except(out, &[CONTENT_LENGTH, TRANSFER_ENCODING]);
    if headers.contains_key(TE) {
        out.extend_from_slice(b"Connection: te\r\n");
    }
    let states_length = matches!(*method, Method::POST | Method::PUT | Method::PATCH)
        || headers.contains_key(CONTENT_LENGTH)
        || headers.contains_key(TRANSFER_ENCODING);
    match length {
        None => out.extend_from_slice(b"Transfer-Encoding: chunked\r\n"),
        Some(0) if !states_length => {}
        Some(length) => {
            for text in [
                "Content-Length: ",
                itoa::Buffer::new().format(length),
                "\r\n",
            ] {
                out.extend_from_slice(text.as_bytes());
            }
        }
    }
    out.extend_from_slice(b"\r\n");
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::http1::HeadReader;

    /// The head as it would be forwarded, and the number of bytes after it.
    fn read(wire: &str, step: usize, limits: &Limits) -> Result<Option<(String, usize)>, Failure> {
        let (mut reader, mut pieces) = (HeadReader::default(), wire.as_bytes().chunks(step));
        while let Some(piece) = pieces.next() {
            let mut input = Bytes::copy_from_slice(piece);
            if let Some(head) = reader.next(&mut input, limits.head_size, |it| parse(it, limits))? {
                let rest = input.len() + pieces.flatten().count();
                return Ok(Some((written(head.method, &head.headers, Some(0)), rest)));
            }
        }
        Ok(None)
    }

    fn written(method: Method, headers: &Headers, length: Option<u64>) -> String {
        let mut out = Vec::new();
        write(
            &mut out,
            &method,
            &Uri::from_static("/a?b"),
            headers,
            length,
        );
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_request_is_framed_by_its_body_whatever_its_fields_say() {
        let (claims, none) = (Headers::from_iter([(CONTENT_LENGTH, 9)]), Headers::new());
        assert_eq!(
            written(Method::GET, &none, Some(0)),
            "GET /a?b HTTP/1.1\r\n\r\n"
        );
        assert!(
            written(Method::POST, &none, Some(0)).ends_with("1.1\r\nContent-Length: 0\r\n\r\n")
        );
        assert!(
            written(Method::GET, &claims, Some(3)).ends_with("1.1\r\nContent-Length: 3\r\n\r\n")
        );
        assert!(
            written(Method::GET, &claims, None)
                .ends_with("1.1\r\nTransfer-Encoding: chunked\r\n\r\n")
        );
    }

    #[test]
    fn the_limit_on_fields_holds_at_any_setting() {
        for head_fields in [16, HEAD_FIELDS + 1] {
            let limits = Limits {
                head_fields,
                ..Limits::default()
            };
            let with = |count| {
                read(
                    &format!("GET / HTTP/1.1\r\n{}\r\n", "a: b\r\n".repeat(count)),
                    999,
                    &limits,
                )
            };
            assert!(with(head_fields).unwrap().is_some());
            assert_eq!(
                with(head_fields + 1),
                Err(Failure::TooManyFields(head_fields))
            );
        }
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn a_head_is_forwarded_in_one_spelling_however_it_arrives(end in "\r?\n", space in "[ \t]{0,2}", step in 1..60usize) {
            let wire = format!("GET /a?b HTTP/1.1{end}HOST:{space}a{space}{end}X-y: 2{end}{end}GET");
            let expected = "GET /a?b HTTP/1.1\r\nHost: a\r\nX-Y: 2\r\n\r\n".to_owned();
            prop_assert_eq!(read(&wire, step, &Limits::default()), Ok(Some((expected, 3))));
        }
    }
}
