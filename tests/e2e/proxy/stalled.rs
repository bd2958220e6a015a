//! A client that stops reading leaves little in the node's memory.

use crate::harness::*;

/// TCP only. QUIC buffers the same data, but memory retained by the allocator masks it.
#[tokio::test]
async fn a_stalled_reader_costs_under_64_kib() {
    for protocol in [Protocol::H1, Protocol::H2] {
        stall(protocol).await;
    }
}

async fn stall(protocol: Protocol) {
    const READERS: usize = 60;
    let (mut origin, node) = proxy_with(|it| it.workers(1)).await;
    let mut open = async || {
        let response = node.client(protocol).start_get("/");
        let download = origin.next().await.stream("video/mp4");
        (download, response.await.unwrap())
    };
    let fill = async |download: &BodySender| {
        let piece = noise(1 << 18);
        while tokio::time::timeout(ms(1500), download.send(piece.clone()))
            .await
            .is_ok()
        {}
    };
    let mut readers = Vec::new();
    for _ in 0..READERS + 8 {
        readers.push(open().await);
    }
    // The first few readers page in the code and allocate the shared buffers.
    let (first, rest) = readers.split_at(8);
    futures_util::future::join_all(first.iter().map(|it| fill(&it.0))).await;
    let before = node.resident_kib();

    futures_util::future::join_all(rest.iter().map(|it| fill(&it.0))).await;

    let each = node.resident_kib().saturating_sub(before) / READERS;
    assert!(each < 64, "{protocol:?}: {each} KiB");
}
