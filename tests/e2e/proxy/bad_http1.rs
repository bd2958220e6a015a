//! HTTP/1.1 requests that must reach no origin.

use crate::harness::raw::RawConnection;
use crate::harness::*;

#[tokio::test]
async fn ambiguous_framing_is_refused_and_ends_the_connection() {
    let (origin, node) = proxy().await;
    for (fields, status) in [
        ("Content-Length: 5\r\nTransfer-Encoding: chunked", 400),
        ("Transfer-Encoding: chunked\r\nContent-Length: 5", 400),
        ("Content-Length: 5\r\nContent-Length: 6", 400),
        ("Content-Length: +5", 400),
        ("Content-Length : 5", 400),
        ("Transfer-Encoding: chunked, gzip", 400),
        ("Transfer-Encoding: gzip, chunked", 501),
        (
            "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
            501,
        ),
        ("X: folded\r\n Transfer-Encoding: chunked", 400),
        ("X: a\0b", 400),
    ] {
        let mut wire = node.connect_raw().await;
        wire.send(format!("POST / HTTP/1.1\r\nHost: a\r\n{fields}\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\nHost: a\r\n\r\n")).await;

        let answers = wire.read_to_end().await.unwrap();
        assert!(
            answers.starts_with(&format!("HTTP/1.1 {status} ")),
            "{fields:?}: {answers}"
        );
        assert_eq!(answers.matches("HTTP/1.1 ").count(), 1, "{fields:?}");
    }
    assert_eq!(origin.connections(), 0);
}

#[tokio::test]
async fn a_bad_target_or_host_is_refused() {
    let (origin, node) = proxy().await;
    for (head, status) in [
        ("GET / HTTP/1.1", 400),
        ("GET / HTTP/1.1\r\nHost: a\r\nHost: b", 400),
        ("GET / HTTP/1.1\r\nHost: ", 400),
        ("GET / HTTP/1.1\r\nHost: user@a", 400),
        ("GET / HTTP/1.1\r\nHost: a,b", 400),
        ("GET / HTTP/1.1\r\nHost: a:99999", 400),
        ("GET * HTTP/1.1\r\nHost: a", 400),
        ("GET a HTTP/1.1\r\nHost: a", 400),
        ("CONNECT a:1 HTTP/1.1\r\nHost: a:1", 501),
    ] {
        let mut wire = node.connect_raw().await;
        let answer = wire.send(format!("{head}\r\n\r\n")).await.read_head().await;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status} ")),
            "{head:?}: {answer}"
        );
    }
    assert_eq!(origin.connections(), 0);
}

#[tokio::test]
async fn a_bad_chunk_never_completes_the_request() {
    let (mut origin, node) = proxy().await;
    for chunk in [
        "zz\r\n",
        "1\r\nab\r\n",
        "1\nx\n0\n\n",
        "fffffffffffffffff\r\n",
    ] {
        let mut wire = node.connect_raw().await;
        wire.send("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n")
            .await;
        let mut visit = origin.next().await;

        wire.send(chunk).await;
        assert!(soon(visit.read()).await.is_err(), "{chunk:?}");
        let answer = wire.read_to_end().await.unwrap();
        assert!(answer.starts_with("HTTP/1.1 400 "), "{chunk:?}");
        assert_contains(&answer, "chunks");
    }
}

#[tokio::test]
async fn a_dribbled_head_gets_a_408_while_an_idle_connection_lives_on() {
    let origin = Origin::start().await.echoing();
    let node = Node::proxying(&origin)
        .limit("head_timeout = \"500ms\"")
        .limit("idle_timeout = \"3s\"")
        .start()
        .await;
    let request = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
    let (mut dribbler, mut idler) = (node.connect_raw().await, node.connect_raw().await);
    dribbler.send(request).await.read_head().await;
    idler.send(request).await.read_head().await;

    for byte in &request.as_bytes()[..10] {
        dribbler.send([*byte]).await;
        pace(100).await;
    }
    let answer = dribbler.read_to_end().await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 408 "), "{answer}");
    assert_contains(&answer, "limits.head_timeout");

    assert!(
        idler
            .send(request)
            .await
            .read_head()
            .await
            .starts_with("HTTP/1.1 200 ")
    );
    assert_eq!(idler.read_to_end().await.unwrap(), "");
}

#[tokio::test]
async fn a_client_that_never_speaks_is_dropped() {
    let (_origin, node) = proxy_with(|it| it.limit("head_timeout = \"300ms\"")).await;
    for address in [node.plain_address(), node.address(Protocol::H1)] {
        assert_eq!(
            RawConnection::connect(address)
                .await
                .read_to_end()
                .await
                .unwrap(),
            ""
        );
    }
}

#[tokio::test]
async fn ambiguous_framing_is_refused_in_a_pipelined_request_too() {
    let origin = Origin::start().await.echoing();
    let node = Node::proxying(&origin).start().await;
    let mut wire = node.connect_raw().await;
    let both = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
    wire.send(format!("GET / HTTP/1.1\r\nHost: a\r\n\r\n{both}"))
        .await;

    let answers = wire.read_to_end().await.unwrap();
    assert!(answers.starts_with("HTTP/1.1 200 "), "{answers}");
    assert_contains(&answers, "both Content-Length and Transfer-Encoding");
}
