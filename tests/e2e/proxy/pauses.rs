//! Ordinary pauses do not hit the default timeouts. They take real time, so they run concurrently.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;
use http::Method;

use crate::harness::*;

async fn an_origin_is_silent_for_over_a_minute(protocol: Protocol) {
    let (mut origin, node) = proxy().await;
    let late_head = node
        .client(protocol)
        .start(Method::POST, "/", full("prompt"));
    let thinking = origin.next().await;
    let export = node.client(protocol).start(Method::GET, "/", empty());
    let rows = origin.next().await.stream("text/csv");
    rows.send("a\n").await;

    stay_silent_for(70_000).await;
    thinking.respond_ok("answer");
    rows.send("b\n").await;
    drop(rows);

    for (response, text) in [(late_head, "answer"), (export, "a\nb\n")] {
        assert_eq!(reply_to(response).await.text(), text);
    }
}

async fn a_download_is_paused(protocol: Protocol) {
    let (mut origin, node) = proxy().await;
    let response = node.client(protocol).start_get("/");
    origin.next().await.respond_ok(noise(16 << 20));
    let response = response.await.unwrap();

    stay_silent_for(40_000).await;

    assert!(Reply::read(response).await.unwrap().body == noise(16 << 20));
}

async fn a_phone_has_no_coverage_for_two_minutes(protocol: Protocol) {
    let ((mut origin, node), is_covered) = (proxy().await, Arc::new(AtomicBool::new(true)));
    let covered = is_covered.clone();
    let fate = move |_| covered.load(Ordering::SeqCst).then_some(0);
    let relay = udp_relay(node.address(protocol), fate).await;
    let client = node.client_at(protocol, relay);
    let (events, mut body) = origin.open_events(&client).await;

    is_covered.store(false, Ordering::SeqCst);
    stay_silent_for(121_000).await;
    is_covered.store(true, Ordering::SeqCst);
    client.rebind(std::net::UdpSocket::bind("127.0.0.1:0").unwrap());

    events.send("data: back\n\n").await;
    assert_eq!(next_chunk(&mut body).await, "data: back\n\n");
}

#[tokio::test]
async fn on_every_protocol() {
    let all = [Protocol::H1, Protocol::H2, Protocol::H3, Protocol::H3S2n];
    let silences = join_all(all.map(an_origin_is_silent_for_over_a_minute));
    let downloads = join_all(all.map(a_download_is_paused));
    let outages =
        join_all([Protocol::H3, Protocol::H3S2n].map(a_phone_has_no_coverage_for_two_minutes));
    within(200, async { tokio::join!(silences, downloads, outages) }).await;
}
