//! Health checks, the breaker, retries and loops.

use futures_util::future::join_all;
use http::Method;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::*;
use crate::harness::raw::RawOrigin;

#[tokio::test]
async fn an_origin_that_fails_its_check_is_left_and_then_eased_back() {
    let (a, _b, node) =
        pair("health_check = { path = \"/up\", every = \"50ms\" }\nslow_start = \"1h\"").await;
    let client = node.h2();
    a.set_status(500);
    node.wait_for_log("fails its health check: it answered 500")
        .await;
    node.metric_reaches("menshen_origin_healthy", 1).await;
    assert_eq!(answers(&client, 6).await, "bbbbbb");

    a.set_status(200);
    node.metric_reaches("menshen_origin_healthy", 2).await;
    // The origin gets a tenth of its usual half of the requests.
    let eased = answers(&client, 400).await.matches('a').count();
    assert!((2..60).contains(&eased), "{eased}");
}

#[tokio::test]
async fn an_origin_that_is_out_stays_out_across_an_upgrade() {
    let (a, _b, node) = pair("health_check = { path = '/up', every = '50ms' }").await;
    a.set_status(500);
    node.wait_for_log("fails its health check").await;

    node.edit_config("'50ms'", "'1m'");
    node.upgrade().await;

    assert_eq!(answers(&node.h2(), 6).await, "bbbbbb");
}

#[tokio::test]
async fn failures_in_a_row_open_the_breaker_and_a_trial_closes_it() {
    let (a, _b, node) =
        pair("breaker = { failures = 3, rest = \"3s\" }\nslow_start = \"0s\"").await;
    let client = node.h2();
    a.set_status(503);
    assert_eq!(answers(&client, 10).await, "abababbbbb");
    assert_eq!(node.metric("menshen_origin_breaker_opened_total").await, 1);

    a.set_status(200);
    eventually(async || client.get("/").await.text() == "a").await;
    assert_eq!(answers(&client, 6).await.matches('a').count(), 3);
}

#[tokio::test]
async fn with_every_origin_out_one_is_tried_anyway_unless_the_route_fails_fast() {
    for (fail_fast, requests, status) in [(false, 5, "a"), (true, 2, "origins_down")] {
        let a = NamedOrigin::start("a").await;
        let breaker =
            format!("breaker = {{ failures = 2, rest = \"1h\", fail_fast = {fail_fast} }}");
        let node = Node::routing(&format!("origins = [{}]\n{breaker}", a.url()))
            .start()
            .await;
        a.set_status(502);
        answers(&node.h2(), 4).await;
        assert!(node.h2().get("/").await.text().contains(status));
        assert_eq!(a.requests(), requests);
    }
}

#[apply(every_protocol)]
async fn the_death_of_one_of_two_origins_fails_no_idempotent_request(protocol: Protocol) {
    let (a, b, node) = pair("").await;
    let client = node.client(protocol);
    [&a, &b].iter().for_each(|origin| origin.set_delay_ms(20));
    let caller = async |index: usize| {
        for _ in 0..20 {
            let (method, body) = [(Method::GET, ""), (Method::PUT, "body")][index % 2].clone();
            let reply = client.call(method, "/", full(body)).await;
            assert_eq!(reply.status, 200, "{reply:?}");
        }
    };
    let killer = async {
        eventually(async || a.requests() > 20).await;
        // So that the origin dies with requests in flight.
        a.set_delay_ms(60_000);
        let before = a.requests();
        eventually(async || a.requests() > before).await;
        drop(a);
    };
    tokio::join!(join_all((0..16).map(caller)), killer);
    assert!(
        node.metric("menshen_origin_retries_total{kind=\"idempotent\"}")
            .await
            > 0
    );
}

#[tokio::test]
async fn a_request_that_an_origin_may_have_acted_on_is_repeated_only_if_that_is_safe_and_allowed() {
    for (method, body, keys, status) in [
        (Method::PUT, 100, "", 200),
        (Method::POST, 100, "", 502),
        (Method::PUT, 100_000, "", 502),
        (Method::PUT, 100, "retries = 0", 502),
        (Method::PUT, 100, "retry_budget = 0", 502),
    ] {
        let (mut first, b) = (Origin::start().await, NamedOrigin::start("b").await);
        let origins = format!(
            "origins = [\"http://{}\", {}]\n{keys}",
            first.address,
            b.url()
        );
        let node = Node::routing(&origins).start().await;
        let response = node.h2().start(method, "/", full(noise(body)));
        first.next().await.read().await.unwrap();
        assert_eq!(response.await.unwrap().status(), status, "{body} {keys}");
        assert_eq!(b.requests(), u64::from(status == 200));
    }
}

#[tokio::test]
async fn a_post_that_crosses_the_close_of_a_pooled_connection_goes_on_another() {
    const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
    const POST: &str = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n";
    let origin = RawOrigin::start().await;
    let node = origin.node().start().await;
    let mut client = node.connect_raw().await;
    for _ in 0..50 {
        let (mut pooled, _) = tokio::join!(origin.next(), client.send(POST)).0;
        pooled.send(OK).await;
        assert!(client.read_head().await.starts_with("HTTP/1.1 200"));
        // Suspending the node makes it see the request before the closed connection.
        node.suspend().await;
        client.send(POST).await;
        // Dropping alone sends no FIN while another test's forked child holds the descriptor.
        tokio::io::AsyncWriteExt::shutdown(&mut pooled.0)
            .await
            .unwrap();
        drop(pooled);
        node.signal(rustix::process::Signal::CONT);
        origin
            .next()
            .await
            .0
            .send(OK.replace("OK", "OK\r\nConnection: close"))
            .await;
        assert!(client.read_head().await.starts_with("HTTP/1.1 200"));
    }
}

#[tokio::test]
async fn a_route_that_leads_back_to_itself_is_a_loop_and_one_that_leads_to_another_is_not() {
    let route = |path, more| {
        format!("[[site.route]]\npath = \"{path}\"\norigins = [\"http://127.0.0.1:1\"]\n{more}")
    };
    let node = Node::routing("reply = \"end\"")
        .route(&route("/loop", "cache = true"))
        .route(&route("/once/", "rewrite = \"/\""));
    let node = node.start().await;
    node.reload("127.0.0.1:1\"", &format!("{}\"", node.plain_address()))
        .await;

    let client = node.h2();
    assert_eq!(soon(client.get("/loop")).await.problem(), "508 loop");
    assert_eq!(node.metric("menshen_requests_total").await, 2);
    assert_eq!(client.get("/once/").await.text(), "end");
}

#[tokio::test]
async fn running_out_of_descriptors_refuses_what_needs_one_and_passes() {
    let (_a, _b, node) = pair("breaker.failures = 1").await;
    let (client, pid) = (node.h2(), Pid::from_raw(node.pid() as i32));
    client.h2_sender().await.unwrap();
    let all = prlimit(
        pid,
        Resource::Nofile,
        Rlimit {
            current: Some(3),
            ..rustix::process::getrlimit(Resource::Nofile)
        },
    );
    let waiting = node.client(Protocol::H1).start_get("/");

    assert_eq!(client.get("/").await.problem(), "503 overloaded");
    node.wait_for_log("cannot accept a connection").await;
    prlimit(pid, Resource::Nofile, all.unwrap()).unwrap();
    assert_eq!(soon(waiting).await.unwrap().status(), 200);
    assert_eq!(node.metric("menshen_origin_breaker_opened_total").await, 0);
}
