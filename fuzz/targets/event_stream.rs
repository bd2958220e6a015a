//! However an event stream is split into chunks, heartbeats are inserted only between events, and
//! detection of the first data gives the same result.

#![no_main]

use menshen_proxy::FirstEventScanner;
use menshen_proxy::upstream::heartbeat::SsePosition;

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (step, stream) = (usize::from(input.0) + 1, [b"x", input.1].concat());
    let mut place = SsePosition::default();
    stream.chunks(step).for_each(|piece| place.feed(piece));
    let lines = String::from_utf8_lossy(&stream)
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    assert_eq!(!place.in_event, lines.ends_with("\n\n"));

    let mut scanner = FirstEventScanner::Field(0);
    assert_eq!(
        input.1.chunks(step).any(|piece| scanner.feed(piece)),
        FirstEventScanner::Field(0).feed(input.1)
    );
});
