//! HTTP/2 frames that must reach no origin.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::raw::RawConnection;
use crate::harness::*;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const GOAWAY: u8 = 7;
const CONTINUATION: u8 = 9;
pub const WHOLE_REQUEST: u8 = 0x5;
/// `GET http://a/` in HPACK.
pub const GET: &[u8] = b"\x82\x86\x84\x01\x01a";

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [
        &(payload.len() as u32).to_be_bytes()[1..],
        &[kind, flags],
        &stream.to_be_bytes(),
        payload,
    ]
    .concat()
}

pub fn field(name: &str, value: &str) -> Vec<u8> {
    [
        &[0, name.len() as u8],
        name.as_bytes(),
        &[value.len() as u8],
        value.as_bytes(),
    ]
    .concat()
}

pub async fn connect(node: &Node) -> RawConnection {
    let mut wire = node.connect_raw().await;
    wire.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        .await
        .send(frame(4, 0, 0, b""))
        .await;
    wire
}

/// The payload of the next frame of this kind, or `None` if the connection closes first.
async fn next(wire: &mut RawConnection, kind: u8) -> Option<Vec<u8>> {
    Some(next_frame(wire, kind).await?.1)
}

/// With its stream.
pub async fn next_frame(wire: &mut RawConnection, kind: u8) -> Option<(u8, Vec<u8>)> {
    loop {
        let mut header = [0; 9];
        soon(wire.0.read_exact(&mut header)).await.ok()?;
        let mut payload =
            vec![0; u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize];
        wire.0.read_exact(&mut payload).await.ok()?;
        if header[3] == kind {
            return Some((header[8], payload));
        }
    }
}

#[tokio::test]
async fn a_malformed_request_is_reset_with_a_protocol_error() {
    let (origin, node) = proxy().await;
    for extra in [
        field(":path", "/again"),
        field("transfer-encoding", "chunked"),
        field("connection", "close"),
        field("te", "gzip"),
        field("content-length", "5"),
        [field("content-length", "0"), field("content-length", "1")].concat(),
        field("x", " padded"),
    ] {
        let mut wire = connect(&node).await;
        wire.send(frame(HEADERS, WHOLE_REQUEST, 1, &[GET, &extra].concat()))
            .await;

        assert_eq!(
            next(&mut wire, RST_STREAM).await,
            Some(vec![0, 0, 0, 1]),
            "{}",
            extra.escape_ascii()
        );
    }
    assert_eq!(origin.connections(), 0);
}

#[tokio::test]
async fn a_rapid_reset_flood_is_told_to_calm_down() {
    let (origin, node) = proxy().await;
    let mut wire = connect(&node).await;
    let cancelled = |id| {
        [
            frame(HEADERS, WHOLE_REQUEST, id, GET),
            frame(RST_STREAM, 0, id, &[0, 0, 0, 8]),
        ]
        .concat()
    };

    wire.send(
        (0..250)
            .flat_map(|index| cancelled(2 * index + 1))
            .collect::<Vec<_>>(),
    )
    .await;

    assert_eq!(next(&mut wire, GOAWAY).await.unwrap()[4..8], [0, 0, 0, 0xb]);
    assert_eq!(origin.connections(), 0);
}

#[tokio::test]
async fn a_head_that_never_ends_is_cut_off_by_time_or_by_size() {
    let origin = Origin::start().await;
    let slow = Node::proxying(&origin)
        .limit("head_timeout = \"300ms\"")
        .start()
        .await;
    let mut wire = connect(&slow).await;
    wire.send(frame(HEADERS, 0, 1, GET)).await;
    assert_eq!(next(&mut wire, HEADERS).await, None);

    let large = Node::proxying(&origin)
        .limit("head_timeout = \"10m\"")
        .start()
        .await;
    let mut wire = connect(&large).await;
    wire.send(frame(HEADERS, 0, 1, GET)).await;
    let more = frame(
        CONTINUATION,
        0,
        1,
        &field("x", &"y".repeat(100)).repeat(100),
    );
    let _ = wire.0.write_all(&more.repeat(100)).await;
    assert_eq!(next(&mut wire, HEADERS).await, None);
    assert_eq!(origin.connections(), 0);
}

#[tokio::test]
async fn a_head_far_over_the_limit_is_told_which_limit() {
    let (_origin, node) = proxy().await;
    let reply = node
        .h2()
        .with_header("cookie", &"x".repeat(50_000))
        .get("/")
        .await;
    assert_eq!(reply.problem(), "431 head_too_large");
}
