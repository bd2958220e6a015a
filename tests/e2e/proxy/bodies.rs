//! Bodies stream both ways with back-pressure, and a truncated body never looks complete.

use http::Method;
use http_body_util::BodyExt;

use crate::harness::*;

#[apply(every_protocol)]
async fn a_large_body_goes_there_and_back_over_every_kind_of_origin(protocol: Protocol) {
    for speaks in [
        ServerProtocol::H1,
        ServerProtocol::H1Tls,
        ServerProtocol::H2,
        ServerProtocol::H2Tls,
        ServerProtocol::H3,
    ] {
        let origin = Origin::start_with(speaks).await.echoing();
        let node = Node::proxying(&origin).start().await;
        let client = node.client(protocol);

        for length in [0, 1, 3 << 20] {
            let reply = client.post("/", noise(length)).await;
            assert!(reply.status == 200, "{speaks:?}, {length} bytes");
            assert!(reply.body == noise(length), "{speaks:?}, {length} bytes");
        }
    }
}

#[apply(every_protocol)]
async fn each_piece_is_forwarded_at_once_in_both_directions(protocol: Protocol) {
    for speaks in ServerProtocol::EACH_VERSION {
        let origin = Origin::start_with(speaks).await.echoing();
        let node = Node::proxying(&origin).start().await;
        let (upload, body) = feed();

        let mut download = soon(node.client(protocol).open(Method::POST, "/", body))
            .await
            .unwrap()
            .into_body();
        for piece in ["one", "two", "three"] {
            upload.send(piece).await;
            assert_eq!(next_chunk(&mut download).await, piece, "{speaks:?}");
        }
        drop(upload);
        assert_eq!(soon(download.collect()).await.unwrap().to_bytes(), "");
    }
}

/// How many bytes the sender writes before it stays blocked.
async fn sent_until_blocked(feed: &BodySender) -> usize {
    let (piece, mut sent) = (noise(256 << 10), 0);
    while sent < 256 << 20
        && tokio::time::timeout(ms(700), feed.send(piece.clone())).await == Ok(true)
    {
        sent += piece.len();
    }
    sent
}

#[apply(every_protocol)]
async fn a_side_that_stops_reading_holds_the_other_back(protocol: Protocol) {
    for speaks in ServerProtocol::EACH_VERSION {
        let mut origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin).start().await;
        let (upload, body) = feed();
        // Keep the client, or its connection would close after the download and abort the upload.
        let client = node.client(protocol);
        let response = client.start(Method::POST, "/", body);
        let mut visit = origin.next().await;
        let download = visit.stream("application/octet-stream");
        let response = response.await.unwrap();

        let (up, down) = tokio::join!(sent_until_blocked(&upload), sent_until_blocked(&download));
        assert!(up < 64 << 20, "{speaks:?} took {up} and {down} bytes");
        assert!(down < 64 << 20, "{speaks:?} took {up} and {down} bytes");

        drop((upload, download));
        let (received, reply) = tokio::join!(visit.read(), Reply::read(response));
        assert_eq!(received.unwrap().len(), up);
        assert_eq!(reply.unwrap().body.len(), down);
    }
}

#[apply(every_protocol)]
async fn a_response_cut_short_fails_at_the_client(protocol: Protocol) {
    for speaks in ServerProtocol::EACH_VERSION {
        let mut origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin).start().await;
        for headers in [&[][..], &[("content-length", "100")]] {
            let response = node.client(protocol).start_get("/");
            let (download, body) = feed();
            origin.respond(200, headers, body).await;
            download.send("part").await;
            let mut body = response.await.unwrap().into_body();
            assert_eq!(next_chunk(&mut body).await, "part");

            download.abort().await;
            assert!(
                soon(body.collect()).await.is_err(),
                "{speaks:?} {headers:?}"
            );
        }
    }
}

#[apply(every_protocol)]
async fn a_request_cut_short_fails_at_the_origin(protocol: Protocol) {
    for speaks in ServerProtocol::EACH_VERSION {
        let mut origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin).start().await;
        for client in [
            node.client(protocol),
            node.client(protocol).with_header("content-length", "100"),
        ] {
            let (upload, body) = feed();
            let _response = client.start(Method::POST, "/", body);
            upload.send("part").await;
            let mut visit = origin.next().await;
            assert_eq!(next_chunk(&mut visit.body).await, "part");

            upload.abort().await;
            assert!(soon(visit.read()).await.is_err(), "{speaks:?}");
        }
    }
}

#[apply(every_multiplexed_protocol)]
async fn a_request_longer_or_shorter_than_it_declared_fails_at_the_origin(protocol: Protocol) {
    let (mut origin, node) = proxy().await;
    for rest in [&["5"][..], &["56", "7"]] {
        let (upload, body) = feed();
        let client = node.client(protocol);
        let _response = client
            .with_header("content-length", "6")
            .start(Method::POST, "/", body);
        upload.send("1234").await;
        let mut visit = origin.next().await;
        for piece in rest {
            upload.send(*piece).await;
            upload.flushed().await;
            client.round_trip().await;
        }
        drop(upload);

        assert!(soon(visit.read()).await.is_err(), "{rest:?}");
    }
}

#[tokio::test]
async fn an_http10_client_sees_a_reset_where_a_close_would_mean_the_end() {
    let (mut origin, node) = proxy().await;
    for whole in [true, false] {
        let mut wire = node.connect_raw().await;
        wire.send("GET / HTTP/1.0\r\n\r\n").await;
        let download = origin.next().await.stream("text/plain");
        download.send("part").await;
        wire.read_through("part").await;

        match whole {
            true => drop(download),
            false => download.abort().await,
        }
        assert_eq!(wire.read_to_end().await.is_ok(), whole);
    }
}

#[apply(every_protocol)]
async fn trailers_pass_in_both_directions(protocol: Protocol) {
    for speaks in ServerProtocol::EACH_VERSION {
        let mut origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin).start().await;
        let (upload, body) = feed();
        let client = node
            .client(protocol)
            .with_header("te", "trailers")
            .with_header("trailer", "x-sum");
        let response = client.start(Method::POST, "/", body);
        upload.send("up").await;
        upload.send_trailer("x-sum", "1").await;

        let mut visit = origin.next().await;
        let received = (&mut visit.body).collect().await.unwrap();
        assert_eq!(received.trailers().unwrap()["x-sum"], "1", "{speaks:?}");
        let (download, body) = feed();
        visit.respond(200, &[("trailer", "x-sum")], body);
        download.send("down").await;
        download.send_trailer("x-sum", "2").await;

        let reply = reply_to(response).await;
        assert_eq!(
            (reply.text(), &reply.trailers["x-sum"]),
            ("down", &"2".parse().unwrap()),
            "{speaks:?}"
        );
    }
}

/// The test's thread plays the origin without yielding, so its QUIC client acknowledges nothing.
#[apply(both_quic_stacks)]
async fn small_frames_behind_a_stalled_client_keep_no_read_buffers(protocol: Protocol) {
    let origin = raw::RawOrigin::start().await;
    let node = origin.node().start().await;
    let opening = node.client(protocol).start_get("/");
    let (mut wire, _) = origin.next().await;
    wire.send("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        .await;
    let response = opening.await.unwrap();
    let (mut wire, before) = (wire.0.into_std().unwrap(), node.resident_kib());

    for _ in 0..3000 {
        std::io::Write::write_all(&mut wire, b"5\r\ntoken\r\n").unwrap();
        std::thread::sleep(std::time::Duration::from_micros(500));
    }
    let grown = node.resident_kib().saturating_sub(before);
    std::io::Write::write_all(&mut wire, b"0\r\n\r\n").unwrap();

    assert!(grown < 3000, "{grown} KiB");
    assert_eq!(
        Reply::read(response).await.unwrap().text(),
        "token".repeat(3000)
    );
}

#[apply(every_protocol)]
async fn a_form_without_a_length_gets_one_unless_it_is_too_large_to_hold(protocol: Protocol) {
    let (mut origin, node) = proxy_with(|it| it.top_level("limits.prompt_size = '1MiB'")).await;
    let client = node
        .client(protocol)
        .with_header("content-type", "multipart/form-data; boundary=b");
    for (length, declared) in [(300_000, "300000"), (3 << 20, "")] {
        let (upload, body) = feed();
        let response = client.start(Method::POST, "/", body);
        tokio::spawn(async move {
            for piece in noise(length).chunks(50_000) {
                upload.send(piece.to_vec()).await;
            }
        });

        let mut visit = origin.next().await;

        assert_eq!(visit.header("content-length"), declared);
        assert!(visit.read().await.unwrap() == noise(length));
        visit.respond_ok("");
        assert_eq!(reply_to(response).await.status, 200);
    }
}
