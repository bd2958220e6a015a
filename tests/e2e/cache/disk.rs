//! The disk tier.

use http::Method;

use super::*;

/// A purge is queued behind the writes before it, so its end shows that they are done.
pub async fn wait_for_the_disk(node: &Node) {
    assert_eq!(
        node.admin()
            .post("/v1/purge", r#"{"tag": "nothing"}"#)
            .await
            .status,
        200
    );
}

fn replace_in_files(node: &Node, damage: impl Fn(&mut Vec<u8>)) {
    for file in node
        .path("data/cache")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let mut bytes = std::fs::read(&file).unwrap();
        damage(&mut bytes);
        std::fs::write(file, bytes).unwrap();
    }
}

#[apply(every_protocol)]
async fn objects_survive_a_restart_and_kill_9_with_their_age_and_variants(protocol: Protocol) {
    let (mut origin, mut node) = caching_proxy().await;
    let speaking = |node: &Node, language| {
        node.client(protocol)
            .with_header("accept-language", language)
    };
    let headers = [FRESH, ("age", "100"), ("vary", "accept-language")];

    miss(&speaking(&node, "zh"), &mut origin, "/", &headers, "zh").await;
    node.stop().await;
    node.restart().await;
    miss(&speaking(&node, "en"), &mut origin, "/", &headers, "en").await;
    wait_for_the_disk(&node).await;
    node.restart().await;

    for language in ["zh", "en"] {
        let reply = hit(&speaking(&node, language), "/").await;
        assert!(reply.text() == language && reply.header("age").parse::<u32>().unwrap() >= 100);
    }
}

#[tokio::test]
async fn what_a_write_invalidated_does_not_come_back_from_the_disk() {
    let (mut origin, mut node) = caching_proxy().await;
    miss(&node.h2(), &mut origin, "/", &[FRESH], "old").await;
    node.stop().await;
    node.restart().await;

    let response = node.h2().start(Method::DELETE, "/", empty());
    origin.respond(204, &[], empty()).await;
    response.await.unwrap();
    miss(&node.h2(), &mut origin, "/", &[FRESH], "new").await;
}

#[tokio::test]
async fn a_corrupt_entry_is_a_miss_and_spares_its_neighbour() {
    for marker in ["in-the-body", "in-the-head"] {
        let (mut origin, mut node) = caching_proxy().await;
        let fields = [FRESH, ("x", "in-the-head")];
        miss(&node.h2(), &mut origin, "/damaged", &fields, "in-the-body").await;
        miss(&node.h2(), &mut origin, "/sound", &[FRESH], "sound").await;
        node.stop().await;

        replace_in_files(&node, |bytes| {
            while let Some(at) = bytes
                .windows(marker.len())
                .position(|window| window == marker.as_bytes())
            {
                bytes[at] = b'!';
            }
        });
        node.restart().await;
        miss(&node.h2(), &mut origin, "/damaged", &[FRESH], "again").await;
        assert_eq!(hit(&node.h2(), "/sound").await.text(), "sound");
    }
}

#[tokio::test]
async fn a_ruined_file_is_started_afresh() {
    let (mut origin, mut node) = caching_proxy().await;
    miss(&node.h2(), &mut origin, "/", &[FRESH], "lost").await;
    node.stop().await;

    replace_in_files(&node, |bytes| *bytes = noise(bytes.len()).into());
    node.restart().await;
    miss(&node.h2(), &mut origin, "/", &[FRESH], "kept").await;
    wait_for_the_disk(&node).await;
    node.restart().await;
    assert_eq!(hit(&node.h2(), "/").await.text(), "kept");
    assert!(node.log().contains("starts again empty"));
}

#[tokio::test]
async fn the_disk_holds_what_memory_cannot_and_stays_within_its_size() {
    let origin = Origin::start().await;
    let node = caching(&origin)
        .top_level("cache.memory = \"16MiB\"\ncache.disk = \"32MiB\"")
        .start()
        .await;
    let (files, client) = (Files::serve(origin), node.client(Protocol::H1));
    let path = |index| format!("/{}?{index}", 1 << 19);
    for index in 0..100 {
        client.get(&path(index)).await;
        wait_for_the_disk(&node).await;
    }

    let sizes = node
        .path("data/cache")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().metadata().unwrap().len());
    assert!((20 << 20..=32 << 20).contains(&sizes.sum::<u64>()));
    files.take_requests();
    // 20 MiB, which is more than memory holds.
    for index in 60..100 {
        assert!(hit(&client, &path(index)).await.body == Files::bytes(0, 0..1 << 19));
    }
    client.get(&path(0)).await;
    assert_eq!(files.take_requests().len(), 1);
}

#[tokio::test]
async fn with_a_disk_that_cannot_be_used_memory_serves_alone() {
    let mut origin = Origin::start().await;
    let node = caching(&origin)
        .file("a-file", "")
        .top_level("cache.dir = \"a-file/cache\"")
        .start()
        .await;

    miss(&node.h2(), &mut origin, "/", &[FRESH], "page").await;
    hit(&node.h2(), "/").await;
    node.wait_for_log("memory serves alone").await;
    command(&node, "purge https://localhost/").await;
}
