//! Responses that wait for their connection are sent in the order of RFC 9218.

use super::bad_http2::{DATA, GET, HEADERS, WHOLE_REQUEST, connect, field, frame, next_frame};
use crate::harness::raw::RawOrigin;

const SETTINGS: u8 = 4;
const WINDOW_UPDATE: u8 = 8;
const PRIORITY_UPDATE: u8 = 0x10;

#[tokio::test]
async fn an_event_goes_first_and_then_downloads_by_the_urgency_that_client_and_origin_state() {
    let origin = RawOrigin::start().await;
    let node = origin.node().start().await;
    let mut wire = connect(&node).await;
    wire.send(frame(SETTINGS, 0, 0, b"\0\x04\0\x10\0\0")).await;

    // The first response uses up the connection's window, so that all the others wait.
    let mut answers = Vec::new();
    for (id, asked, added, length) in [
        (1, "u=3", "", 65_535),
        (3, "u=6", "", 5000),
        (5, "u=5", "", 5000),
        (7, "u=7", "priority: u=4\r\n", 5000),
        (9, "u=7", "", 5000),
        (11, "u=7", "", 20),
    ] {
        wire.send(frame(
            HEADERS,
            WHOLE_REQUEST,
            id,
            &[GET, &field("priority", asked)].concat(),
        ))
        .await;
        let head = format!(
            "HTTP/1.1 200 OK\r\nconnection: close\r\n{added}content-length: {length}\r\n\r\n"
        );
        answers.push((origin.next().await.0, head + &"x".repeat(length)));
    }
    let (mut filler, rest) = (0, answers.split_off(1));
    for (mut visit, answer) in answers {
        visit.send(answer).await;
    }
    while filler < 65_535 {
        filler += next_frame(&mut wire, DATA).await.unwrap().1.len();
    }
    wire.send(frame(PRIORITY_UPDATE, 0, 0, b"\0\0\0\x09u=1"))
        .await;
    for (mut visit, answer) in rest {
        visit.send(answer).await;
        next_frame(&mut wire, HEADERS).await.unwrap();
    }
    wire.send(frame(WINDOW_UPDATE, 0, 0, &[0, 1, 0, 0])).await;

    let mut order = Vec::new();
    while order.len() < 5 {
        order.push(next_frame(&mut wire, DATA).await.unwrap().0);
    }
    assert_eq!(order, [11, 9, 7, 5, 3]);
}
