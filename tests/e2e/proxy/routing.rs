//! Sites by host and by TLS name, and routes by path.

use http::Method;
use tokio::io::AsyncWriteExt;

use crate::harness::tls::Identity;
use crate::harness::*;

#[apply(every_protocol)]
async fn the_host_chooses_the_site_and_the_longest_prefix_the_route(protocol: Protocol) {
    let mut origins = [
        Origin::start().await,
        Origin::start().await,
        Origin::start().await,
    ];
    let site = |hosts: &str| format!("[[site]]\nhosts = [{hosts}]");
    let sites = [
        site("\"a.test\", \"*.a.test\""),
        origins[0].route("/"),
        origins[1].route("/api/"),
        site("\"b.a.test\""),
        origins[2].route("/only/"),
    ];
    let node = Node::with_sites(&sites.join("\n")).start().await;
    let client = node.client(protocol).with_server_name("a.test");

    for (host, path, chosen, target) in [
        ("a.test", "/api", 0, "/api"),
        ("X.A.Test.:8443", "/api/x", 1, "/api/x"),
        ("a.test", "/api/../x", 0, "/x"),
        ("a.test", "/x/%2e%2e//api/y?z", 1, "/api/y?z"),
        ("b.a.test", "/only/", 2, "/only/"),
    ] {
        let _response = client.with_header("host", host).start_get(path);
        assert_eq!(origins[chosen].next().await.target(), target);
    }
    assert_eq!(
        client
            .with_header("host", "b.a.test")
            .get("/")
            .await
            .problem(),
        "404 no_route"
    );
    assert_eq!(
        client
            .with_header("host", "c.b.a.test")
            .get("/")
            .await
            .problem(),
        "421 unknown_host"
    );
    assert_eq!(client.get("/x/..;/api/").await.problem(), "400 bad_request");
    assert_eq!(
        node.metric("menshen_requests_total{site=\"a.test\"}").await,
        5
    );
}

#[apply(every_protocol)]
async fn each_site_shows_its_own_certificate(protocol: Protocol) {
    let (origin, own) = (Origin::start().await.echoing(), Identity::new("own.test"));
    let saved_on_windows = |pem: &str| pem.replace('\n', "\r\n");
    let node = Node::proxying(&origin)
        .route("[[site]]\nhosts = [\"own.test\"]\ntls = { cert = \"cert.pem\", key = \"key.pem\" }")
        .route(&origin.route("/"))
        .route("[[site]]\nhosts = [\"*.signed.test\"]")
        .route(&origin.route("/"))
        .file("cert.pem", saved_on_windows(&own.cert))
        .file("key.pem", saved_on_windows(&own.key))
        .file("trusted.pem", &own.cert)
        .start()
        .await;
    let accepts = async |name, ca| {
        let client = Client::new(protocol, node.address(protocol), Some(node.path(ca)))
            .with_server_name(name);
        !client.fails("/").await
    };

    assert!(accepts("own.test", "trusted.pem").await);
    assert!(!accepts("own.test", "data/ca.pem").await);
    for name in ["localhost", "127.0.0.1", "x.signed.test"] {
        assert!(accepts(name, "data/ca.pem").await, "{name}");
    }
    assert!(!accepts("other.test", "data/ca.pem").await);
}

#[apply(every_protocol)]
async fn a_dual_stack_listener_serves_both_families_and_replies_from_the_address_asked(
    protocol: Protocol,
) {
    let (mut origin, node) = proxy_with(|it| it.bind("[::]").workers(2)).await;
    let port = node.address(protocol).port();

    // A QUIC client ignores a reply from any address but the one that it sent to.
    for (server, seen_as) in [
        ("::1", "::1"),
        ("127.0.0.1", "127.0.0.1"),
        ("127.0.0.9", "127.0.0.1"),
    ] {
        let address = (server.parse::<std::net::IpAddr>().unwrap(), port).into();
        let client = node.client_at(protocol, address);
        let _response = client.start_get("/");
        assert_eq!(origin.next().await.header("x-forwarded-for"), seen_as);
    }
}

#[tokio::test]
async fn a_listener_without_tls_takes_http1_and_prior_knowledge_http2() {
    let (mut origin, node) = proxy().await;
    for (protocol, via) in [(Protocol::H1, "1.1 menshen"), (Protocol::H2, "2 menshen")] {
        let response =
            Client::new(protocol, node.plain_address(), None).start(Method::POST, "/", empty());
        let visit = origin.next().await;
        assert_eq!(visit.header("via"), via);
        assert_eq!(visit.header("x-forwarded-proto"), "http");

        visit.respond_ok("hi");
        assert!(!response.await.unwrap().headers().contains_key("alt-svc"));
    }
}

#[tokio::test]
async fn a_tls_session_resumes_on_any_worker() {
    let origin = Origin::start().await.echoing();
    let node = Node::proxying(&origin).workers(4).start().await;
    let config = tls::client_config(&node.ca(), "http/1.1");

    for connection in 0..8 {
        let mut stream = tls::connect(node.address(Protocol::H1), "localhost", config.clone())
            .await
            .unwrap();
        stream
            .write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
            .await
            .unwrap();
        raw::read_through(&mut stream, "\r\n\r\n").await;
        let resumed = stream.get_ref().1.handshake_kind() == Some(rustls::HandshakeKind::Resumed);
        assert_eq!(resumed, connection > 0);
    }
}
