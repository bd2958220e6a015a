//! A gate's attempts on a slow link, sharing one connection with downloads that saturate it.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use http_body_util::BodyExt;
use tokio_util::task::AbortOnDropHandle;

use super::namespaces::Namespace;
use crate::harness::*;
use crate::recognition::photos::*;
use crate::recognition::support::*;

#[apply(every_multiplexed_protocol)]
#[ignore = "needs root, iproute2, and MENSHEN_TEST_DATA"]
async fn an_answer_does_not_wait_behind_downloads(protocol: Protocol) {
    let pop = Namespace::new();
    let lobby = pop.attach("lobby", "192.168.1");
    pop.enter();
    let slow = "qdisc add dev lobby root tbf rate 20mbit burst 32k latency 40ms";
    assert!(
        Command::new("tc")
            .args(slow.split(' '))
            .status()
            .unwrap()
            .success()
    );
    let mut origin = Origin::start().await;
    let setup = Node::with_gates().route(&origin.route("/")).bind("0.0.0.0");
    let node = Building::with(setup, protocol).await.node;
    let token = add_gate(&node, serde_json::json!({ "id": "far" })).await;
    let address = ([192, 168, 1, 1], node.address(protocol).port()).into();
    let gate = node.client_at(protocol, address).bearer(&token);
    lobby.enter();
    if protocol != Protocol::H2 {
        soon(gate.connect_from(lobby.socket())).await;
    }

    let (mut downloads, received) = (Vec::new(), [(); 8].map(|()| Arc::new(AtomicUsize::new(0))));
    for bytes in received.clone() {
        let response = gate.start_get("/bulk");
        let endless = origin.next().await.stream("application/octet-stream");
        let piece = noise(64 << 10);
        downloads.push(AbortOnDropHandle::new(tokio::spawn(async move {
            let send = async { while endless.send(piece.clone()).await {} };
            let read = async {
                let mut body = response.await.unwrap().into_body();
                while let Some(Ok(frame)) = body.frame().await {
                    bytes.fetch_add(frame.data_ref().map_or(0, |it| it.len()), Relaxed);
                }
            };
            tokio::join!(send, read);
        })));
    }
    eventually(async || received.iter().all(|bytes| bytes.load(Relaxed) > 256 << 10)).await;

    let mut waits = Vec::new();
    for _ in 0..10 {
        let sent = std::time::Instant::now();
        assert_eq!(soon(decide(&gate, photo(ANN, 2))).await, "allow ann");
        waits.push(sent.elapsed().as_millis());
    }
    println!("{protocol:?}: answered after {waits:?} ms");
    // Nor do the downloads starve each other.
    for _ in 0..3 {
        received.iter().for_each(|bytes| bytes.store(0, Relaxed));
        soon(eventually(async || {
            received.iter().all(|bytes| bytes.load(Relaxed) > 256 << 10)
        }))
        .await;
    }
    assert!(downloads.iter().all(|download| !download.is_finished()));
}
