//! HTTP/3 frames that h3 alone would mishandle.

use quinn::{ConnectionError, ReadError, ReadToEndError};

use crate::harness::*;

/// `GET https://a/` and `POST https://a/` in QPACK.
pub const GET: &[u8] = b"\0\0\xd1\xd7\xc1\x50\x01a";
pub const POST: &[u8] = b"\0\0\xd4\xd7\xc1\x50\x01a";
const MESSAGE_ERROR: u64 = 0x10e;

pub fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [
        &[kind][..],
        &(0x8000_0000 | payload.len() as u32).to_be_bytes(),
        payload,
    ]
    .concat()
}

fn field(name: &str, value: &str) -> Vec<u8> {
    let length = if name.len() < 7 {
        vec![0x20 | name.len() as u8]
    } else {
        vec![0x27, name.len() as u8 - 7]
    };
    [
        &length,
        name.as_bytes(),
        &[value.len() as u8],
        value.as_bytes(),
    ]
    .concat()
}

/// The bytes of the response.
async fn exchange(
    connection: &quinn::Connection,
    bytes: &[u8],
    finish: bool,
) -> Result<Vec<u8>, ReadError> {
    let (mut send, mut receive) = connection.open_bi().await.unwrap();
    let _ = send.write_all(bytes).await;
    if finish {
        let _ = send.finish();
    }
    soon(receive.read_to_end(1 << 20))
        .await
        .map_err(|error| match error {
            ReadToEndError::Read(error) => error,
            ReadToEndError::TooLong => panic!("the response is too long"),
        })
}

async fn close_code(connection: &quinn::Connection) -> u64 {
    match soon(connection.closed()).await {
        ConnectionError::ApplicationClosed(close) => close.error_code.into(),
        other => panic!("{other}"),
    }
}

#[apply(both_quic_stacks)]
async fn a_malformed_request_is_reset_and_its_connection_lives_on(protocol: Protocol) {
    let origin = Origin::start().await.echoing();
    let node = Node::proxying(&origin).start().await;
    let (_endpoint, connection) = node.client(protocol).connect_quic().await.unwrap();
    for extra in [
        b"\x51\x06/again".to_vec(),
        field(":path", "/again"),
        field(":status", "200"),
        field("transfer-encoding", "chunked"),
        field("connection", "close"),
        field("te", "gzip"),
        field("content-length", "5"),
        field("host", "other"),
        field("Upper", "case"),
        field("x", "a\r\nb: c"),
    ] {
        let outcome = exchange(&connection, &frame(1, &[GET, &extra].concat()), true).await;
        assert_eq!(
            outcome,
            Err(ReadError::Reset(MESSAGE_ERROR.try_into().unwrap())),
            "{}",
            extra.escape_ascii()
        );
    }
    assert_eq!(origin.connections(), 0);

    exchange(&connection, &frame(1, GET), true).await.unwrap();
    assert_eq!(origin.connections(), 1);
}

#[apply(both_quic_stacks)]
async fn empty_and_unknown_frames_do_not_end_a_body(protocol: Protocol) {
    let (mut origin, node) = proxy().await;
    let (_endpoint, connection) = node.client(protocol).connect_quic().await.unwrap();
    let frames = [
        frame(0x21, b"first"),
        frame(1, POST),
        frame(0, b"one"),
        frame(0, b""),
        frame(0x21, &[0; 99_999]),
        frame(0, b"two"),
    ];
    tokio::spawn(async move { exchange(&connection, &frames.concat(), true).await });

    assert_eq!(origin.next().await.read().await.unwrap(), "onetwo");
}

#[apply(both_quic_stacks)]
async fn bad_framing_closes_the_connection_and_fails_the_body(protocol: Protocol) {
    let (mut origin, node) = proxy().await;
    let truncated = frame(0, b"0123456789")[..9].to_vec();
    let data_after_trailers = [frame(1, b"\0\0"), frame(0, b"x")].concat();
    for (rest, code) in [
        (truncated, 0x106),
        (data_after_trailers, 0x105),
        (frame(4, b""), 0x105),
    ] {
        let (_endpoint, connection) = node.client(protocol).connect_quic().await.unwrap();
        let (mut send, _receive) = connection.open_bi().await.unwrap();
        send.write_all(&frame(1, POST)).await.unwrap();
        let mut visit = origin.next().await;

        send.write_all(&rest).await.unwrap();
        send.finish().unwrap();
        assert_eq!(close_code(&connection).await, code);
        assert!(soon(visit.read()).await.is_err());
    }
}

#[apply(both_quic_stacks)]
async fn a_huge_or_unfinished_head_is_answered_without_waiting_for_the_rest(protocol: Protocol) {
    let (origin, node) = proxy_with(|it| it.limit("head_timeout = \"1s\"")).await;
    let (_endpoint, connection) = node.client(protocol).connect_quic().await.unwrap();
    // One byte of QPACK stands for a 60-byte field here.
    let expanding = frame(1, &[GET, &[0xe0; 2000]].concat());

    for (start, limit) in [
        (&b"\x01\xbf\xff\xff\xff"[..], "limits.head_size"),
        (&expanding, "limits.head_size"),
        (&frame(1, GET)[..8], "limits.head_timeout"),
    ] {
        let answer = exchange(&connection, start, false).await.unwrap();
        assert_contains(&String::from_utf8_lossy(&answer), limit);
    }
    assert_eq!(origin.connections(), 0);
}

#[apply(both_quic_stacks)]
async fn a_huge_control_frame_closes_the_connection_unless_it_is_unknown(protocol: Protocol) {
    let origin = Origin::start().await.echoing();
    let node = Node::proxying(&origin).start().await;
    let (_endpoint, connection) = node.client(protocol).connect_quic().await.unwrap();
    let mut control = connection.open_uni().await.unwrap();
    control
        .write_all(&[vec![0], frame(4, b""), frame(0x21, &[0; 3 << 20])].concat())
        .await
        .unwrap();
    exchange(&connection, &frame(1, GET), true).await.unwrap();

    control.write_all(b"\x07\xbf\xff\xff\xff").await.unwrap();
    assert_eq!(close_code(&connection).await, 0x107);
}

#[apply(both_quic_stacks)]
async fn a_head_that_needs_a_table_or_a_closed_control_stream_ends_the_connection(
    protocol: Protocol,
) {
    let origin = Origin::start().await.echoing();
    let node = Node::proxying(&origin).start().await;
    let (_endpoint, connection) = node.client(protocol).connect_quic().await.unwrap();
    let _ = exchange(&connection, &frame(1, &[GET, b"\x80"].concat()), true).await;
    assert_eq!(close_code(&connection).await, 0x200);

    let (_endpoint, connection) = node.client(protocol).connect_quic().await.unwrap();
    let mut control = connection.open_uni().await.unwrap();
    control.write_all(b"\0\x04\0").await.unwrap();
    control.finish().unwrap();
    assert_eq!(close_code(&connection).await, 0x104);
}

#[apply(both_quic_stacks)]
async fn a_field_in_the_dynamic_table_reaches_the_origin_and_is_acknowledged(protocol: Protocol) {
    let origin = raw::RawOrigin::start().await;
    let node = origin.node().start().await;
    let (_endpoint, connection) = node.client(protocol).connect_quic().await.unwrap();
    let mut encoder = connection.open_uni().await.unwrap();
    encoder
        .write_all(b"\x02\x3f\xe1\x1f\x43x-a\x04once")
        .await
        .unwrap();

    let _control = soon(connection.accept_uni()).await.unwrap();
    let (mut decoder, mut feedback) = (soon(connection.accept_uni()).await.unwrap(), [0; 3]);
    soon(decoder.read_exact(&mut feedback[..2])).await.unwrap();
    let request = frame(1, &[b"\x02\0", &GET[2..], b"\x80"].concat());
    tokio::spawn(async move { exchange(&connection, &request, true).await });

    let (mut visit, head) = origin.next().await;
    assert_contains(&head, "\r\nX-A: once\r\n");
    visit.send("HTTP/1.1 204 X\r\n\r\n").await;
    soon(decoder.read_exact(&mut feedback[2..])).await.unwrap();
    assert_eq!(
        feedback,
        [3, 1, 0x80],
        "the stream's type, one insert, and the section of stream 0"
    );
}

#[apply(both_quic_stacks)]
async fn a_refused_upload_is_not_stopped_since_chromium_would_lose_the_answer(protocol: Protocol) {
    let (_origin, node) = proxy_with(|it| it.route("max_body = 10")).await;
    let (_endpoint, connection) = node.client(protocol).connect_quic().await.unwrap();
    let (mut send, mut receive) = connection.open_bi().await.unwrap();
    send.write_all(&frame(
        1,
        &[POST, &field("content-length", "3000000")].concat(),
    ))
    .await
    .unwrap();

    let answer = soon(receive.read_to_end(9999)).await.unwrap();
    assert_contains(&String::from_utf8_lossy(&answer), "too_large");
    soon(send.write_all(&frame(0, &vec![0; 3_000_000])))
        .await
        .unwrap();
}
