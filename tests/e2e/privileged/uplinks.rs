//! Failover between two uplinks from a node to its origin, when one is cut.

use std::time::{Duration, Instant};

use super::namespaces::Namespace;
use crate::harness::*;

const ORIGIN: &str = "198.18.0.9";

/// With `silently`, the link's packets are dropped remotely; otherwise its interface goes down.
async fn cut_and_mend(uplinks: [&str; 2], silently: bool) {
    let (pop, far) = (Namespace::new(), Namespace::new());
    far.ip(&format!("address add {ORIGIN}/32 dev lo"));
    for (link, subnet) in [("one", 1), ("two", 2)] {
        pop.link(link, &far, link, &format!("10.0.{subnet}"));
        pop.ip(&format!("rule add from 10.0.{subnet}.1 table {subnet}"));
    }
    let route = |link, subnet| {
        pop.ip(&format!(
            "route replace default via 10.0.{subnet}.2 table {subnet}"
        ));
        pop.ip(&format!(
            "route replace default via 10.0.{subnet}.2 dev {link} metric {subnet}"
        ));
    };
    route("one", 1);
    route("two", 2);
    far.enter();
    let origin = NamedOrigin::start_at(&format!("{ORIGIN}:0"), "far").await;
    pop.enter();
    let node = Node::routing(&format!(
        "origins = [{}]\nuplinks = [\"one\", \"two\"]",
        origin.url()
    ))
    .route(&format!("[[uplink]]\nname = \"one\"\n{}", uplinks[0]))
    .route(&format!(
        "[[uplink]]\nname = \"two\"\n{}\nbackup = true",
        uplinks[1]
    ));
    let node = node.start().await;
    let client = node.h3();
    let source = async || {
        let reply = client.get("/").await;
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.header("x-peer").to_owned()
    };
    assert_eq!(source().await, "10.0.1.1");
    eventually(async || {
        let metrics = node.anonymous_admin().get("/metrics").await;
        let is_probed = |line: &&str| {
            line.starts_with("menshen_uplink_round_trip_seconds{")
                && line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() > 0.0
        };
        metrics.text().lines().filter(is_probed).count() == 2
    })
    .await;

    match silently {
        true => far.ip("route add blackhole 10.0.1.1"),
        false => pop.ip("link set one down"),
    }
    // This request starts on the dead link. The bound is the product's target, not a test margin.
    let cut = Instant::now();
    assert_eq!(soon(source()).await, "10.0.2.1");
    eprintln!("moved in {:?}", cut.elapsed());
    assert!(
        cut.elapsed() < Duration::from_secs(2),
        "{:?}",
        cut.elapsed()
    );
    node.metric_reaches("menshen_uplink_up", 1).await;

    match silently {
        true => far.ip("route delete blackhole 10.0.1.1"),
        false => pop.ip("link set one up"),
    }
    route("one", 1);
    node.metric_reaches("menshen_uplink_up", 2).await;
    assert_eq!(source().await, "10.0.2.1");
    eventually(async || source().await == "10.0.1.1").await;
    assert_eq!(node.log().matches("moves to uplink").count(), 2);
}

#[tokio::test]
#[ignore = "needs the right to make network namespaces"]
async fn traffic_leaves_a_source_address_whose_packets_vanish_and_returns_once_it_is_steady() {
    cut_and_mend(["source = \"10.0.1.1\"", "source = \"10.0.2.1\""], true).await;
}

#[tokio::test]
#[ignore = "needs the right to make network namespaces"]
async fn traffic_leaves_an_interface_that_goes_down() {
    cut_and_mend(["interface = \"one\"", "interface = \"two\""], false).await;
}
