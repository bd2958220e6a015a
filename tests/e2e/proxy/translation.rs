//! Header translation between clients and origins, across HTTP versions.

use http::Method;

use crate::harness::raw::RawOrigin;
use crate::harness::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

#[apply(every_protocol)]
async fn an_origin_learns_the_client_and_believes_no_claim_of_its_own(protocol: Protocol) {
    let version = match protocol {
        Protocol::H1 => "1.1",
        Protocol::H2 => "2",
        _ => "3",
    };
    for speaks in ServerProtocol::EACH_VERSION {
        let mut origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin).start().await;
        let client = node
            .client(protocol)
            .with_header("host", "shop.test:444")
            .with_header("cookie", "a=1")
            .with_header("cookie", "b=2")
            .with_header("traceparent", &format!("00-{TRACE}-00f067aa0ba902b7-01"));
        let claims = [
            "forwarded",
            "x-forwarded-for",
            "x-forwarded-proto",
            "x_forwarded_for",
            "x-forwarded-port",
            "x-real-ip",
        ];
        let client = claims
            .into_iter()
            .fold(client, |client, name| client.with_header(name, "forged"));
        let _response = client.start_get("/a%2Fb//c?d=%zz");

        let visit = origin.next().await;
        let authority = visit
            .head
            .uri
            .authority()
            .map_or(visit.header("host"), ToString::to_string);
        assert_eq!(&*authority, "shop.test:444");
        assert_eq!(visit.target(), "/a%2Fb//c?d=%zz");
        assert_eq!(visit.header("cookie"), "a=1; b=2");
        assert_eq!(visit.header("via"), format!("{version} menshen"));
        assert_eq!(
            visit.header("forwarded"),
            "for=127.0.0.1;host=\"shop.test:444\";proto=https"
        );
        assert_eq!(visit.header("x-forwarded-for"), "127.0.0.1");
        assert_eq!(visit.header("x-forwarded-host"), "shop.test:444");
        assert_eq!(
            visit.header("transfer-encoding") + &visit.header("content-length"),
            ""
        );
        assert!(
            visit
                .header("traceparent")
                .starts_with(&format!("00-{TRACE}-"))
        );
        assert!(
            visit.head.headers.values().all(|value| value != "forged"),
            "{:?}",
            visit.head
        );
    }
}

#[apply(every_protocol)]
async fn a_trusted_proxys_claims_are_kept_and_added_to(protocol: Protocol) {
    let (mut origin, node) =
        proxy_with(|it| it.top_level("trusted_proxies = [\"127.0.0.0/8\"]")).await;
    let client = node
        .client(protocol)
        .with_header("x-forwarded-for", "192.0.2.1")
        .with_header("x-forwarded-proto", "http");
    let _response = client.start_get("/");

    let visit = origin.next().await;
    assert_eq!(visit.header("x-forwarded-for"), "192.0.2.1, 127.0.0.1");
    assert_eq!(visit.header("x-forwarded-proto"), "http");
}

#[apply(every_protocol)]
async fn a_response_loses_its_hop_by_hop_fields_and_gains_ours(protocol: Protocol) {
    let origin = RawOrigin::start().await;
    let node = origin.node().start().await;
    let response = node.client(protocol).start_get("/");
    let head = "HTTP/1.1 200 OK\r\nConnection: x-hop\r\nX-Hop: 1\r\nKeep-Alive: 5\r\nAlt-Svc: h3=\":1\"\r\n\
                Set-Cookie: a=1\r\nSet-Cookie: b=2\r\nContent-Length: 99\r\nTransfer-Encoding: chunked\r\n\r\n";
    origin
        .next()
        .await
        .0
        .send(format!("{head}2\r\nhi\r\n0\r\n\r\n"))
        .await;

    let reply = reply_to(response).await;
    assert_eq!(reply.text(), "hi");
    assert_eq!(
        [
            reply.header("x-hop"),
            reply.header("keep-alive"),
            reply.header("content-length")
        ],
        [""; 3]
    );
    assert_eq!(reply.headers.get_all("set-cookie").iter().count(), 2);
    assert_eq!(
        reply.header("alt-svc"),
        format!("h3=\":{}\"; ma=86400", node.address(protocol).port())
    );
    assert_eq!(reply.header("via"), "1.1 menshen");
    assert!(reply.header("date").ends_with(" GMT"));
}

#[tokio::test]
async fn an_http1_request_loses_its_hop_by_hop_fields_and_its_absolute_form() {
    let mut origin = Origin::start_with(ServerProtocol::H2).await;
    let node = Node::proxying(&origin).start().await;
    let mut wire = node.connect_raw().await;
    wire.send(
        "GET http://real.test?q HTTP/1.1\r\nHost: other.test\r\nConnection: Upgrade, X-Hop, X-Forwarded-For\r\n\
         Upgrade: h2c\r\nX-Hop: 1\r\nProxy-Authorization: secret\r\nTE: gzip, trailers\r\n\r\n",
    )
    .await;

    let visit = origin.next().await;
    assert_eq!(visit.head.uri, "http://real.test/?q");
    assert_eq!(
        ["upgrade", "x-hop", "proxy-authorization"].map(|name| visit.header(name)),
        [""; 3]
    );
    assert_eq!(visit.header("te"), "trailers");
    assert_eq!(visit.header("x-forwarded-for"), "127.0.0.1");
}

#[apply(every_protocol)]
async fn bodiless_replies_have_no_body_and_keep_the_length_that_they_describe(protocol: Protocol) {
    for speaks in ServerProtocol::EACH_VERSION {
        let mut origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin).start().await;
        let client = node.client(protocol);
        let with_length = &[("content-length", "1234")][..];
        for (method, status, headers) in [
            (Method::HEAD, 200, with_length),
            (Method::GET, 204, &[]),
            (Method::GET, 304, &[]),
        ] {
            let response = client.start(method, "/", empty());
            origin.respond(status, headers, empty()).await;

            let reply = soon(reply_to(response)).await;
            let length = headers.first().map_or("", |(_, length)| length);
            assert_eq!(reply.status, status);
            assert_eq!(reply.header("content-length"), length);
            assert_eq!(reply.text(), "");
        }
    }
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order_on_one_connection() {
    let origin = Origin::start().await.echoing();
    let node = Node::proxying(&origin).start().await;
    let mut wire = node.connect_raw().await;
    let post =
        |body: &str| format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\n{body}");
    wire.send(
        [
            "GET /first HTTP/1.1\r\nHost: a\r\n\r\n",
            "GET /second HTTP/1.1\r\nHost: a\r\n\r\n",
            &post("end"),
        ]
        .concat(),
    )
    .await;

    assert!(wire.read_head().await.contains("x-target: /first"));
    assert!(wire.read_head().await.contains("x-target: /second"));
    wire.read_through("\r\n\r\nend").await;
}

/// The tests' HTTP/3 is the h3 crate's, which writes every string in the Huffman code.
#[apply(both_quic_stacks)]
async fn every_byte_that_a_field_may_hold_crosses_http3(protocol: Protocol) {
    let mut origin = Origin::start_with(ServerProtocol::H3).await;
    let node = Node::proxying(&origin).start().await;
    let text: String = ('!'..='~')
        .chain(['\t', ' '])
        .chain(('\u{80}'..='\u{10ffff}').step_by(61).take(70))
        .chain('\u{80}'..='\u{bf}')
        .collect();
    let response = node
        .client(protocol)
        .with_header("x-all", &text)
        .start_get("/");

    let mut visit = origin.next().await;
    assert_eq!(visit.head.headers["x-all"], text);
    visit.respond(200, &[("x-all", &text[..94])], empty());
    assert_eq!(soon(response).await.unwrap().headers()["x-all"], text[..94]);
}

#[apply(every_multiplexed_protocol)]
async fn a_trailer_that_is_for_one_hop_goes_no_further(protocol: Protocol) {
    let origin = RawOrigin::start().await;
    let node = origin.node().start().await;
    let response = node.client(protocol).start_get("/");

    let (mut wire, _) = origin.next().await;
    wire.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nConnection: close\r\nSum: 1\r\n\r\n").await;

    let reply = soon(reply_to(response)).await;
    assert_eq!(reply.text(), "ok");
    assert_eq!(
        Vec::from_iter(reply.trailers.keys().map(|name| name.as_str())),
        vec!["sum"]
    );
}
