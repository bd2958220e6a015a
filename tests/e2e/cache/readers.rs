//! Slow clients do not delay other clients, or push memory use above `cache.memory`.

use http_body_util::BodyExt;

use super::*;

#[tokio::test]
async fn stalled_readers_pin_no_more_than_the_caches_memory() {
    const LENGTH: usize = 15 << 20;
    let origin = Origin::start().await;
    let node = caching(&origin).top_level("cache.disk = 0").start().await;
    let _files = Files::serve(origin);
    let (before, mut stalled) = (node.resident_kib(), Vec::new());

    for index in 0..40 {
        let mut reader = node.connect_raw().await;
        reader
            .send(format!("GET /{LENGTH}?{index} HTTP/1.1\r\nhost: a\r\n\r\n"))
            .await;
        assert!(reader.read_head().await.starts_with("HTTP/1.1 200"));
        stalled.push(reader);
        let mut quick = node.connect_raw().await;
        quick
            .send(format!(
                "GET /{LENGTH}?{index} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n"
            ))
            .await;
        assert!(
            tokio::io::copy(&mut quick.0, &mut tokio::io::sink())
                .await
                .unwrap()
                > LENGTH as u64
        );
    }

    let grown = (node.resident_kib() - before) >> 10;
    assert!(grown < 300, "{grown} MiB");
}

#[tokio::test]
async fn a_stalled_reader_does_not_pace_those_who_share_its_miss() {
    let mut origin = Origin::start().await;
    let node = caching(&origin)
        .top_level("cache.memory = \"16MiB\"")
        .start()
        .await;
    let slow = node.client(Protocol::H1).start_get("/");
    let (download, body) = feed();
    origin.respond(200, &[FRESH], body).await;
    let slow = slow.await.unwrap().into_body();
    let quick = soon(node.client(Protocol::H1).start_get("/"))
        .await
        .unwrap();
    tokio::spawn(async move {
        for _ in 0..160 {
            download.send(noise(1 << 18)).await;
        }
    });

    for reader in [quick.into_body(), slow] {
        assert!(
            within(30, reader.collect()).await.unwrap().to_bytes() == noise(1 << 18).repeat(160)
        );
    }
}
