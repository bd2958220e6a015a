//! A request accepted over any version reaches an HTTP/1.1 origin as exactly one request, with the same
//! headers. An origin's response parses the same however it is split into chunks.

#![no_main]

use bytes::Bytes;
use http::Version;
use menshen_exchange::{Body, Caller, Request, RequestHead};
use menshen_net::http1::{HEAD_SIZE, HeadReader, request_head, response_head};
use menshen_net::{http2, http3};
use menshen_proxy::normalise;

fn from_http1(wire: &[u8]) -> Option<RequestHead> {
    request_head::parse(&mut Bytes::copy_from_slice(wire), &Default::default()).ok()?
}

/// The input is a connection's frames, after its preface and settings.
fn from_http2(wire: &[u8], step: usize) -> Option<RequestHead> {
    let mut receiver = http2::Receiver::new(&Default::default());
    receiver
        .receive(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0")
        .unwrap();
    wire.chunks(step)
        .try_for_each(|it| receiver.receive(it))
        .ok()?;
    Some(receiver.accept()?.request?.head)
}

fn from_http3(wire: &[u8]) -> Option<RequestHead> {
    let section = http3::qpack::Decoder::new(false)
        .decode(0, wire, 4096)
        .ok()?;
    section.into_request(Version::HTTP_3).ok()
}

fn translate(head: RequestHead) -> Option<()> {
    let mut request = Request::from_parts(head, Body::default());
    let caller = Caller::new(([127, 0, 0, 1], 1).into(), true);
    normalise::request(&mut request, &caller, &Default::default()).ok()?;

    let mut sent = Vec::new();
    request_head::write(
        &mut sent,
        request.method(),
        request.uri(),
        request.headers(),
        Some(0),
    );
    let text = String::from_utf8_lossy(&sent);
    let (head, rest) = text.split_once("\r\n\r\n").expect("a head ends");
    let lines = Vec::from_iter(head.split("\r\n"));
    assert!(
        rest.is_empty() && lines[0].split(' ').count() == 3,
        "{text:?}"
    );
    assert!(
        !lines.iter().any(|line| line.contains(['\r', '\n', '\0'])),
        "{text:?}"
    );
    assert!(
        lines
            .iter()
            .filter(|line| **line != "connection: te")
            .count()
            <= request.headers().len() + 2,
        "{text:?}"
    );
    Some(())
}

fn response(wire: &[u8], step: usize) -> Option<(u16, Vec<u8>)> {
    let (mut reader, mut body) = (HeadReader::default(), Vec::new());
    let mut pieces = wire.chunks(step).map(Bytes::copy_from_slice);
    let (mut head, rest) = loop {
        let mut piece = pieces.next()?;
        if let Some(head) = reader
            .next(&mut piece, HEAD_SIZE, response_head::parse)
            .ok()?
        {
            break (head, piece);
        }
    };
    let (mut framing, _) = response_head::framing(&mut head, &http::Method::GET).ok()?;
    for mut piece in [rest].into_iter().chain(pieces) {
        while let Some(frame) = framing.next(&mut piece).ok()? {
            body.extend(frame.into_data().unwrap_or_default());
        }
    }
    // An incomplete response may still turn out to be invalid.
    framing.has_ended().then_some((head.status.as_u16(), body))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for head in [
        from_http1(bytes),
        from_http2(bytes, 1 + bytes.len() % 31),
        from_http3(bytes),
    ] {
        head.and_then(translate);
    }
    assert_eq!(
        response(bytes, 1 + bytes.len() % 7),
        response(bytes, usize::MAX)
    );
});
