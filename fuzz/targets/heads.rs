//! A request accepted over HTTP/3 reaches an HTTP/1.1 origin as exactly one request, with the same
//! headers. An origin's response parses the same however it is split into chunks.

#![no_main]

use bytes::Bytes;
use menshen_exchange::{Body, Caller};
use menshen_net::http3::heads as http3;
use menshen_net::http3::qpack::FieldSection;
use menshen_proxy::normalise;
use menshen_proxy::upstream::http1::head as http1;

fn translate(wire: &[u8]) -> Option<()> {
    let section = FieldSection::decode(&Bytes::copy_from_slice(wire), 4096).ok()?;
    let mut request = http3::request(section)?.map(|()| Body::default());
    let caller = Caller::new(([127, 0, 0, 1], 1).into(), true);
    normalise::request(&mut request, &caller, &Default::default()).ok()?;

    let sent = http1::encode(request.method(), request.uri(), request.headers(), Some(0));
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
    let (mut reader, mut body) = (http1::HeadReader::default(), Vec::new());
    let mut pieces = wire.chunks(step).map(Bytes::copy_from_slice);
    let (mut head, rest) = loop {
        let mut piece = pieces.next()?;
        if let Some(head) = reader.next(&mut piece).ok()? {
            break (head, piece);
        }
    };
    let (mut framing, _) = http1::framing(&mut head, &http::Method::GET).ok()?;
    for mut piece in [rest].into_iter().chain(pieces) {
        while let Some(frame) = framing.next(&mut piece).ok()? {
            body.extend(frame.into_data().unwrap_or_default());
        }
    }
    // An incomplete response may still turn out to be invalid.
    framing
        .has_ended()
        .then_some((head.status().as_u16(), body))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    translate(bytes);
    assert_eq!(
        response(bytes, 1 + bytes.len() % 7),
        response(bytes, usize::MAX)
    );
});
