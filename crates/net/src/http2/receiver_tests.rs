use std::task::{Context, Waker};

use bytes::Bytes;
use futures_util::FutureExt;
use menshen_exchange::Sink;
use proptest::prelude::*;

use super::*;

const GET: &[u8] = b"\x82\x86\x84\x01\x01a";
const POST: &[u8] = b"\x83\x86\x84\x01\x01a";
const WHOLE: u8 = END_HEADERS | END_STREAM;

fn frame(kind: u8, flags: u8, id: u32, payload: &[u8]) -> Vec<u8> {
    [
        &FrameHeader {
            length: payload.len(),
            kind,
            flags,
            id,
        }
        .to_bytes()[..],
        payload,
    ]
    .concat()
}

fn connected() -> Receiver {
    let mut receiver = Receiver::new(&Limits {
        streams: 2,
        ..Limits::default()
    });
    receiver
        .receive(&[PREFACE, &frame(SETTINGS, 0, 0, b"")].concat())
        .unwrap();
    sent(&receiver);
    receiver
}

/// The kind, stream and payload of each frame that has been queued since the last call.
fn sent(receiver: &Receiver) -> Vec<(u8, u32, Vec<u8>)> {
    let (mut wire, mut frames) = (Vec::new(), Vec::new());
    let _ = (receiver.state.borrow_mut().queue)
        .poll_write_to(&mut Context::from_waker(Waker::noop()), &mut wire);
    while let Some(header) = FrameHeader::parse(&wire) {
        let payload = wire
            .drain(..FrameHeader::SIZE + header.length)
            .skip(FrameHeader::SIZE);
        frames.push((header.kind, header.id, payload.collect()));
    }
    frames
}

fn reset(id: u32, code: Code) -> (u8, u32, Vec<u8>) {
    (RST_STREAM, id, (code as u32).to_be_bytes().to_vec())
}

#[test]
fn each_broken_rule_of_the_connection_has_its_code() {
    use Code::*;
    for (wire, code) in [
        (frame(DATA, 0, 1, b"x"), ProtocolError),
        (frame(HEADERS, WHOLE, 2, GET), ProtocolError),
        (
            [frame(HEADERS, WHOLE, 5, GET), frame(HEADERS, WHOLE, 3, GET)].concat(),
            ProtocolError,
        ),
        (
            [frame(HEADERS, 0, 1, GET), frame(PING, 0, 0, &[0; 8])].concat(),
            ProtocolError,
        ),
        (
            frame(HEADERS, WHOLE | PADDED, 1, b"\x09\x82"),
            ProtocolError,
        ),
        (frame(CONTINUATION, END_HEADERS, 1, GET), ProtocolError),
        (frame(HEADERS, WHOLE, 1, b"\x80"), CompressionError),
        (frame(PING, 0, 0, b"short"), FrameSizeError),
        (frame(0x99, 0, 0, &[0; MAX_PAYLOAD + 1]), FrameSizeError),
        (
            frame(WINDOW_UPDATE, 0, 0, &[0x7f, 0xff, 0xff, 0xff]),
            FlowControlError,
        ),
        (frame(SETTINGS, 0, 0, b"\0\x04\x80\0\0\0"), FlowControlError),
    ] {
        assert_eq!(connected().receive(&wire), Err(code), "{:x?}", &wire[..9]);
    }
}

#[test]
fn a_stream_past_the_limit_is_refused_and_a_cancel_makes_room_at_once() {
    let mut receiver = connected();
    receiver
        .receive(&[1, 3, 5].map(|id| frame(HEADERS, WHOLE, id, GET)).concat())
        .unwrap();
    let accepted = Vec::from_iter(std::iter::from_fn(|| receiver.accept()));
    assert_eq!(
        (accepted.len(), sent(&receiver)),
        (2, vec![reset(5, Code::RefusedStream)])
    );

    receiver
        .receive(
            &[
                frame(RST_STREAM, 0, 1, &[0; 4]),
                frame(HEADERS, WHOLE, 7, GET),
            ]
            .concat(),
        )
        .unwrap();
    assert!(accepted[0].responder.is_reset() && receiver.accept().is_some());
}

#[test]
fn an_upload_past_its_window_is_reset_and_its_later_frames_are_ignored() {
    let mut receiver = connected();
    receiver
        .receive(&frame(HEADERS, END_HEADERS, 1, POST))
        .unwrap();
    let accepted = receiver.accept().unwrap();
    let count = STREAM_WINDOW as usize / MAX_PAYLOAD;
    let mut resets_after = |frames| {
        receiver
            .receive(&frame(DATA, 0, 1, &[0; MAX_PAYLOAD]).repeat(frames))
            .unwrap();
        Vec::from_iter(sent(&receiver).into_iter().filter(|it| it.0 == RST_STREAM))
    };

    assert_eq!(resets_after(count), []);
    assert_eq!(resets_after(3), [reset(1, Code::FlowControlError)]);
    assert!(
        accepted
            .request
            .unwrap()
            .body
            .collect_up_to(usize::MAX)
            .now_or_never()
            .unwrap()
            .is_err()
    );
}

#[test]
fn a_response_stays_within_the_window_and_an_unread_upload_is_then_stopped() {
    let mut receiver = connected();
    receiver
        .receive(
            &[
                frame(SETTINGS, 0, 0, b"\0\x04\0\0\0\x02"),
                frame(HEADERS, END_HEADERS, 1, POST),
            ]
            .concat(),
        )
        .unwrap();
    let IncomingRequest {
        request,
        mut responder,
        ..
    } = receiver.accept().unwrap();
    let mut data = Bytes::from("abc");
    let mut write = || {
        responder
            .poll_write(&mut Context::from_waker(Waker::noop()), &mut data, true)
            .is_ready()
    };

    assert_eq!([write(), write()], [true, false]);
    receiver
        .receive(&frame(WINDOW_UPDATE, 0, 1, &[0, 0, 0, 9]))
        .unwrap();
    assert!(write());
    drop((request, responder));
    assert_eq!(
        sent(&receiver)[1..],
        [
            (DATA, 1, b"ab".to_vec()),
            (DATA, 1, b"c".to_vec()),
            reset(1, Code::NoError)
        ]
    );
}

proptest! {
    #![proptest_config(menshen_testing::seeded())]

    #[test]
    fn a_body_arrives_whole_however_it_is_framed_and_cut(
        pieces in prop::collection::vec(("[a-z]{0,30}", 0..4u8), 1..6),
        step in 1..70usize,
    ) {
        let mut wire = [frame(HEADERS, 0, 1, &POST[..4]), frame(CONTINUATION, END_HEADERS, 1, &POST[4..])].concat();
        for (text, padding) in &pieces {
            wire.extend(frame(DATA, PADDED, 1, &[&[*padding], text.as_bytes(), &vec![0; (*padding).into()]].concat()));
        }
        wire.extend(frame(DATA, END_STREAM, 1, b""));
        let mut receiver = connected();
        wire.chunks(step).for_each(|piece| receiver.receive(piece).unwrap());


        let IncomingRequest { request, responder: _responder, .. } = receiver.accept().unwrap();
        let body = request.unwrap().body.collect_up_to(999).now_or_never().unwrap().unwrap();
        prop_assert_eq!(body, String::from_iter(pieces.into_iter().map(|(text, _)| text)));
    }

    #[test]
    fn no_sequence_of_frames_leaves_a_stream_behind(
        steps in prop::collection::vec((0..7usize, 0..4u32, any::<bool>()), 0..30),
    ) {
        let (mut receiver, mut held) = (connected(), Vec::new());
        for (action, stream, ends) in steps {
            let (id, flags) = (receiver.last_id.max(7) + 2 - 2 * stream, u8::from(ends));
            let wire = match action {
                0 | 1 => frame(HEADERS, END_HEADERS | flags, id, POST),
                2 => frame(HEADERS, END_HEADERS | flags, id, b""),
                3 => frame(DATA, flags, id, b"x"),
                4 => frame(RST_STREAM, 0, id, &[0; 4]),
                5 => {
                    held.extend(receiver.accept());
                    continue;
                }
                _ => {
                    held.pop().map(|mut it| ends.then(|| it.responder.end(None)));
                    continue;
                }
            };
            let _ = receiver.receive(&wire);
            prop_assert!(receiver.state.borrow().open_streams <= 2);
        }
        held.extend(std::iter::from_fn(|| receiver.accept()));
        drop(held);
        let state = receiver.state.borrow();
        prop_assert_eq!((state.streams.len(), state.open_streams), (0, 0));
    }
}
