//! TCP's losses, as the kernel counts them.

use std::process::Command;

use super::namespaces::Namespace;
use crate::harness::*;

#[tokio::test]
#[ignore = "needs the right to make network namespaces"]
async fn the_doctor_sees_retransmits_on_a_link_whose_queue_overflows() {
    let namespace = Namespace::new();
    namespace.enter();
    namespace.ip("link set lo mtu 1500");
    let (mut origin, node) = proxy_with(|it| it.route("cache = true")).await;
    let client = node.h2();
    let response = client.start_get("/");
    let lasting = [("cache-control", "max-age=600")];
    origin.respond(200, &lasting, full(noise(400_000))).await;
    reply_to(response).await;

    let narrow = "qdisc add dev lo root tbf rate 20mbit burst 4k limit 8k";
    assert!(
        Command::new("tc")
            .args(narrow.split(' '))
            .status()
            .unwrap()
            .success()
    );
    within(60, async {
        while !node
            .admin()
            .get("/v1/doctor")
            .await
            .text()
            .contains("packet_loss")
        {
            client.get("/").await;
        }
    })
    .await;
    assert!(node.metric("menshen_packets_lost_total").await > 0);
}
