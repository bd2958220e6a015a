//! Credentials and authenticated connections are never used for the wrong party.

use super::*;
use crate::harness::raw::RawOrigin;

#[apply(every_protocol)]
async fn trace_is_refused_and_max_forwards_obeyed(protocol: Protocol) {
    let (mut origin, node) = proxy().await;
    let client = node.client(protocol);

    assert_eq!(
        soon(client.call(Method::TRACE, "/", empty())).await.status,
        405
    );
    let last = client.with_header("max-forwards", "0");
    assert!(
        soon(last.call(Method::OPTIONS, "/", empty()))
            .await
            .status
            .is_success()
    );
    assert!(!origin.has_pending_request());
    let _asked = client
        .with_header("max-forwards", "3")
        .start(Method::OPTIONS, "/", empty());
    assert_eq!(origin.next().await.header("max-forwards"), "2");
}

#[tokio::test]
async fn each_origin_gets_its_own_credential_and_never_anothers() {
    let mut backup = Origin::start().await;
    let node = Node::routing(&format!(
        "origins = [\n{{ url = \"http://127.0.0.1:1\", request_headers.set.x-api-key = \"a\" }},\n\
         {{ url = \"http://{}\", backup = true, request_headers.set.authorization = \"b\" }}]",
        backup.address
    ));
    let node = node.start().await;

    let (head, _) = through(&node.h2(), "/", &mut backup, &[]).await;

    assert_eq!(head.headers["authorization"], "b");
    assert!(!head.headers.contains_key("x-api-key"));
}

#[tokio::test]
async fn a_connection_that_has_been_signed_in_belongs_to_one_client() {
    const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";
    const LAST: &str = "HTTP/1.1 204 X\r\nconnection: close\r\n\r\n";
    let origin = RawOrigin::start().await;
    let node = origin.node().start().await;
    for scheme in ["NTLM", "Negotiate"] {
        let mut alice = node.connect_raw().await;
        alice
            .send(format!(
                "GET /in HTTP/1.1\r\nhost: a\r\nauthorization: {scheme} TlRM\r\n\r\n"
            ))
            .await;
        let (mut hers, _) = origin.next().await;
        hers.send(OK).await;
        alice.read_head().await;

        let mut bob = node.connect_raw().await;
        bob.send("GET /bob HTTP/1.1\r\nhost: a\r\n\r\n").await;
        let (mut his, head) = origin.next().await;
        assert!(head.starts_with("GET /bob "));
        his.send(LAST).await;
        bob.read_head().await;
        alice.send("GET /mail HTTP/1.1\r\nhost: a\r\n\r\n").await;
        assert!(hers.read_head().await.starts_with("GET /mail "));
        hers.send(LAST).await;
        alice.read_head().await;
    }
}

#[tokio::test]
async fn off_loopback_metrics_need_a_token_that_reads_nothing_else() {
    let node = Node::serve(
        tempfile::TempDir::new().unwrap(),
        &["--listen", "127.0.0.1:0", "--admin", "0.0.0.0:0"],
    )
    .await;
    let address = ([127, 0, 0, 1], node.admin_address().port()).into();
    let anyone = node.client_at(Protocol::H2, address);
    let owner = anyone.bearer(node.read("data/admin.token").trim());
    let made = owner
        .with_header("content-type", "application/json")
        .post("/v1/tokens", r#"{"id": "prometheus", "role": "monitor"}"#)
        .await
        .json();
    let monitor = anyone.bearer(made["token"].as_str().unwrap_or_else(|| panic!("{made}")));

    assert_eq!(anyone.get("/metrics").await.status, 401);
    assert!(monitor.get("/metrics").await.text().contains("menshen_"));
    for path in ["/v1/people", "/v1/gates", "/v1/usage", "/v1/tokens"] {
        assert_eq!(monitor.get(path).await.status, 403, "{path}");
    }
}

#[tokio::test]
async fn a_key_that_is_sent_both_ways_reaches_the_origin_in_neither() {
    let (mut origin, (key, line)) = (Origin::start().await, api_key("shop").await);
    let node = Node::proxying(&origin).route(&line).start().await;
    let client = node.h2().with_header("x-api-key", &key);

    for (token, passes) in [(&key[..], false), ("the-origins-own", true)] {
        let (head, _) = through(&client.bearer(token), "/", &mut origin, &[]).await;
        assert_eq!(
            ["authorization", "x-api-key"].map(|it| head.headers.contains_key(it)),
            [passes, false]
        );
    }
}
