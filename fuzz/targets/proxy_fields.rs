//! A resumable stream and a gRPC-web call come out the same however they are split into chunks, and
//! each event's id parses. No URL passes for signed. Key sets, model lists and waits never panic.

#![no_main]

use menshen_exchange::headers::names::RETRY_AFTER;
use menshen_exchange::{Headers, Request};
use menshen_proxy::resume::{EventId, Framer, StreamId};
use menshen_proxy::{TextDecoder, UrlSigner, key_set, retry_after};

fn framed(stream: StreamId, bytes: &[u8], step: usize) -> Vec<u8> {
    let (mut framer, mut out, mut all) = (Framer::new(stream), Vec::new(), Vec::new());
    for chunk in bytes.chunks(step) {
        framer.feed(chunk, &mut out);
        all.extend(&out);
    }
    if let Some(events) = all[..framer.last_event_end() as usize].strip_suffix(b"\n\n") {
        let line = events.rsplit(|it| *it == b'\n').next().unwrap();
        let id = EventId::parse(line.strip_prefix(b"id: ").unwrap()).unwrap();
        assert_eq!(id.offset, framer.last_event_end());
    }
    all
}

fn decoded(text: &[u8], step: usize) -> Option<Vec<u8>> {
    let mut decoder = TextDecoder::default();
    let pieces = text.chunks(step).map(|it| decoder.feed(it).ok());
    Some(pieces.collect::<Option<Vec<_>>>()?.concat())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let id = EventId::parse(b"ms.AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA.0").unwrap();
    let step = 1 + bytes.len() % 13;
    assert_eq!(
        framed(id.stream, bytes, step),
        framed(id.stream, bytes, usize::MAX)
    );
    assert_eq!(decoded(bytes, step), decoded(bytes, usize::MAX));

    let _ = EventId::parse(bytes);
    let _ = key_set::parse(bytes);
    let _ = menshen_llm::parse_model_list(bytes);
    if let Ok(value) = http::HeaderValue::from_bytes(bytes) {
        retry_after::parse(&Headers::from_iter([(RETRY_AFTER, value.as_bytes())]));
    }
    if let Ok(target) = bytes.try_into() {
        let mut request = Request::default();
        *request.uri_mut() = target;
        assert!(
            UrlSigner::new(&["sixteen bytes or more"])
                .check(&mut request)
                .is_err()
        );
    }
});
