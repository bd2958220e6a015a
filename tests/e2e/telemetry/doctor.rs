//! Each of the doctor's rules, by causing its fault.

use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use http::Method;

use super::*;
use crate::recognition::photos::{ANN, drawing, photo, scene};
use crate::recognition::support::{Building, recognize, set_liveness};

async fn finding(node: &Node, rule: &str) -> Option<String> {
    let checkup = get(node, "doctor").await;
    let mut findings = checkup["findings"].as_array().unwrap().iter();
    let found = findings.find(|finding| finding["rule"] == rule)?;
    Some(
        ["subject", "detail", "advice"]
            .map(|part| found[part].as_str().unwrap())
            .join(": "),
    )
}

/// Checks that the doctor does not report the fault yet, and then causes it until it does.
async fn diagnosis(node: &Node, rule: &str, mut fault: impl AsyncFnMut()) -> String {
    assert_eq!(finding(node, rule).await, None);
    eventually(async || {
        fault().await;
        finding(node, rule).await
    })
    .await
}

#[tokio::test]
async fn a_slow_origin_is_found_and_still_is_after_a_restart() {
    let (mut origin, mut node) = proxy().await;
    let client = node.h2();
    let said = diagnosis(&node, "origin_slow", async || {
        let response = client.start_get("/");
        let visit = origin.next().await;
        stay_silent_for(100).await;
        visit.respond_ok("late");
        reply_to(response).await;
    });
    assert!(said.await.contains("most of it in origin_wait"));

    node.restart().await;
    let printed = try_command(&node, "doctor --since 2h").await.stdout;
    assert_contains(&printed, "  origin_wait");
    assert_contains(&printed, "! site *: the origin takes");
    let earlier = try_command(&node, "doctor --since 2h --until 1h")
        .await
        .stdout;
    assert!(earlier.contains("There were no requests."), "{earlier}");
}

#[tokio::test]
async fn an_origin_that_stops_compressing_is_found() {
    let (mut origin, node) = proxy_with(|it| it.route("compress = true")).await;
    let client = node.h2().with_header("accept-encoding", "gzip");
    let mut answer = async |fields: &[(&str, &str)]| {
        let response = client.start_get("/");
        origin
            .respond(200, fields, full("text ".repeat(1000)))
            .await;
        reply_to(response).await;
    };
    for _ in 0..12 {
        answer(&[("content-type", "text/html"), ("content-encoding", "gzip")]).await;
    }
    let plain = async || answer(&[("content-type", "text/html")]).await;
    let said = diagnosis(&node, "origin_not_compressing", plain).await;
    assert!(said.starts_with("route */: "), "{said}");
    assert_contains(&said, "last compressed one at");
}

#[tokio::test]
async fn a_model_that_cannot_be_loaded_is_found_and_no_download_is_advised() {
    let node = Node::with_models(Models::None)
        .recognition("detector = 'own.onnx'")
        .file("own.onnx", "not a model")
        .start_unready()
        .await;
    node.wait_for_log("This node still proxies").await;

    let said = finding(&node, "no_models").await.unwrap();
    assert!(said.contains("own.onnx cannot be used"), "{said}");
    assert!(!node.log().contains("models pull"));

    let proxy = Node::proxying(&Origin::start().await).start().await;
    assert_eq!(finding(&proxy, "no_models").await, None);
}

#[tokio::test]
async fn small_udp_buffers_and_a_certificate_near_its_end_are_found() {
    let origin = Origin::start().await;
    let sound = Node::proxying(&origin).start().await;
    assert_eq!(finding(&sound, "certificate_expiring").await, None);

    let mut params = rcgen::CertificateParams::new(["a.test".to_owned()]).unwrap();
    params.not_after = time::OffsetDateTime::now_utc() + time::Duration::hours(3 * 24 + 1);
    let key = rcgen::KeyPair::generate().unwrap();
    let site = "[[site]]\nhosts = [\"a.test\"]\ntls = { cert = \"c.pem\", key = \"k.pem\" }";
    let node = Node::with_sites(&format!("{site}\n{}", origin.route("/")))
        .file("c.pem", params.self_signed(&key).unwrap().pem())
        .file("k.pem", key.serialize_pem())
        .listener("udp_buffer = \"128KiB\"")
        .start()
        .await;

    let said = finding(&node, "certificate_expiring").await.unwrap();
    assert!(
        said.starts_with("site a.test: its certificate expires in 3 d"),
        "{said}"
    );
    let said = finding(&node, "small_udp_buffers").await.unwrap();
    assert_contains(&said, "are 128 KiB");
    assert_contains(&said, "sysctl");
}

async fn over_a_poor_link(
    protocol: Protocol,
    rule: &str,
    length: usize,
    fate: impl FnMut() -> Option<u64> + Send + 'static,
) -> (Node, String) {
    let origin = Origin::start().await.echoing();
    let node = Node::proxying(&origin).start().await;
    let client = poor_link::client(&node, protocol, fate).await;
    let said = diagnosis(&node, rule, async || {
        drop(client.post("/", noise(length)).await)
    })
    .await;
    (node, said)
}

#[apply(both_quic_stacks)]
async fn a_distant_client_is_found(protocol: Protocol) {
    let (node, said) = over_a_poor_link(protocol, "high_round_trip", 10, || Some(60)).await;
    assert!(said.contains("nearer node"), "{said}");
    assert_eq!(
        node.metric("menshen_round_trip_seconds_bucket{clients=\"sites\",le=\"0.03\"}")
            .await,
        0
    );
}

#[apply(both_quic_stacks)]
async fn jitter_is_found(protocol: Protocol) {
    let mut random = fastrand::Rng::with_seed(1);
    let uneven = move || Some(random.u64(..500));
    let (_node, said) = over_a_poor_link(protocol, "high_jitter", 10, uneven).await;
    assert!(said.contains("over 50 ms"), "{said}");
}

#[apply(both_quic_stacks)]
async fn loss_is_found(protocol: Protocol) {
    let mut packets = 0;
    let lossy = move || {
        packets += 1;
        (packets % 12 != 0).then_some(0)
    };
    let (node, _) = over_a_poor_link(protocol, "packet_loss", 100_000, lossy).await;
    let lost = node.metric("menshen_packets_lost_total").await;
    let sent = node.metric("menshen_packets_sent_total").await;
    assert!((sent / 25..sent / 2).contains(&lost), "{lost} of {sent}");
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_gate_with_bad_frames_and_a_wrong_clock_is_found() {
    let building = Building::new(Protocol::H3).await;
    let dated = |offset| {
        building.gate().with_header(
            "date",
            &httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(offset)),
        )
    };
    let (node, empty_room) = (&building.node, scene(&[]));

    let gate = building.gate();
    set_liveness(node, "default", "challenge").await;
    for _ in 0..12 {
        let answer = recognize(&gate, photo(ANN, 2)).await.json();
        assert!(
            answer["reason"].as_str().unwrap().starts_with("turn_"),
            "{answer}"
        );
    }
    let said = diagnosis(node, "gate_retrying", async || {
        drop(recognize(&gate, empty_room.clone()).await)
    })
    .await;
    assert!(said.starts_with("gate lobby: "), "{said}");
    assert_contains(&said, "no_face");

    recognize(&dated(1), empty_room.clone()).await;
    let said = diagnosis(node, "clock_skewed", async || {
        drop(recognize(&dated(600), empty_room.clone()).await)
    })
    .await;
    assert!(said.starts_with("gate lobby: "), "{said}");
    assert_contains(&said, "s ahead of the node's");
}

#[tokio::test]
async fn slow_gates_beside_an_idle_engine_are_traced_to_the_upload() {
    let building = Building::synthetic(Protocol::H2).await;
    let (gate, frame) = (building.gate(), drawing(ANN, 2));
    let slowly = async |_| {
        let (upload, body) = feed();
        let response = gate.start(Method::POST, "/v1/recognize?purpose=attendance", body);
        stay_silent_for(2500).await;
        upload.send(frame.clone()).await;
        drop(upload);
        response.await.unwrap();
    };
    let several = async || drop(join_all((0..5).map(&slowly)).await);
    let said = diagnosis(&building.node, "engine_idle_while_slow", several).await;
    assert_contains(&said, "upload took");
    assert_contains(&said, "more cores would not help");
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_saturated_engine_is_found() {
    let setup = Node::with_gates().recognition("order = \"arrival\"\nrepeat_cache = \"0s\"");
    let building = Building::with(setup, Protocol::H2).await;
    let (gate, frame) = (building.gate(), photo(ANN, 2));
    let rush = join_all((0..40).map(async |_| {
        loop {
            recognize(&gate, frame.clone()).await;
        }
    }));
    let said = tokio::select! {
        said = diagnosis(&building.node, "engine_saturated", async || ()) => said,
        _ = rush => unreachable!(),
    };
    assert!(said.contains("recognition.threads"), "{said}");
}

#[tokio::test]
async fn a_failing_site_is_found() {
    let node = Node::routing("origins = [\"http://127.0.0.1:1\"]")
        .start()
        .await;
    let client = node.h2();
    let said = diagnosis(&node, "site_failing", async || drop(client.get("/").await));
    assert!(said.await.contains("requests failed"));
}

#[tokio::test]
async fn cookies_that_cost_a_route_its_hits_are_found() {
    let mut origin = Origin::start().await;
    let node = crate::cache::caching(&origin).start().await;
    let client = node.h2().with_header("cookie", "_ga=1");
    let said = diagnosis(&node, "cookies_defeat_cache", async || {
        crate::cache::miss(&client, &mut origin, "/", &[crate::cache::FRESH], "page").await;
    });
    assert!(said.await.contains("cache_ignore_cookies"));
}
