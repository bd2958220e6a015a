//! `menshen purge`.

use super::*;

async fn purge(node: &Node, words: &[&str]) -> u64 {
    node.run(&[&["purge", "--json"], words].concat())
        .await
        .json()["purged"]
        .as_u64()
        .unwrap()
}

const WAYS: [&[&str]; 3] = [
    &["https://localhost/a/1"],
    &["--prefix", "https://LOCALHOST:8443/a/"],
    &["--tag", "red"],
];
const RED: (&str, &str) = ("cache-tag", "round, red");

#[tokio::test]
async fn a_purge_reaches_its_objects_in_memory_and_on_disk_and_no_others() {
    let paths = ["/a/1", "/a/10", "/b"];
    for (words, gone) in WAYS.into_iter().zip([
        [true, false, false],
        [true, true, false],
        [true, false, true],
    ]) {
        for restarts in [false, true] {
            let (mut origin, mut node) = caching_proxy().await;
            let client = node.h2();
            let other_host = |node: &Node| node.h2().with_header("host", "other.test");
            for (path, tags) in paths.into_iter().zip([
                RED,
                ("cache-tag", "reddish"),
                ("surrogate-key", "square red"),
            ]) {
                miss(&client, &mut origin, path, &[FRESH, tags], "old").await;
            }
            miss(&other_host(&node), &mut origin, "/a/1", &[FRESH], "old").await;

            assert_eq!(
                purge(&node, words).await,
                gone.iter().filter(|gone| **gone).count() as u64
            );
            if restarts {
                node.restart().await;
            }
            for (path, gone) in paths.into_iter().zip(gone) {
                match gone {
                    true => miss(&node.h2(), &mut origin, path, &[FRESH], "new").await,
                    false => hit(&node.h2(), path).await,
                };
            }
            hit(&other_host(&node), "/a/1").await;
        }
    }
}

#[tokio::test]
async fn a_soft_purge_leaves_an_object_to_be_validated_or_served_stale() {
    for restarts in [false, true] {
        let (mut origin, mut node) = caching_proxy().await;
        let lenient = ("cache-control", "max-age=600, stale-while-revalidate=600");
        let fields = [FRESH, RED, ("etag", "\"1\"")];
        miss(&node.h2(), &mut origin, "/strict", &fields, "old").await;
        miss(&node.h2(), &mut origin, "/lenient", &[lenient, RED], "old").await;

        assert_eq!(purge(&node, &["--tag", "red", "--soft"]).await, 2);
        if restarts {
            node.restart().await;
        }
        let client = node.h2();
        let response = client.start_get("/strict");
        origin.respond(304, &[], empty()).await;
        assert_eq!(reply_to(response).await.text(), "old");
        hit(&client, "/strict").await;

        assert_eq!(hit(&client, "/lenient").await.text(), "old");
        assert_eq!(origin.next().await.target(), "/lenient");
    }
}

#[tokio::test]
async fn a_purge_beats_a_fill_that_is_under_way() {
    for words in WAYS {
        for head_first in [false, true] {
            let (mut origin, node) = caching_proxy().await;
            let (client, (download, body)) = (node.h2(), feed());
            let response = client.start_get("/a/1");
            let mut visit = origin.next().await;
            if !head_first {
                purge(&node, words).await;
            }
            visit.respond(200, &[FRESH, RED], body);
            let response = response.await.unwrap();
            if head_first {
                purge(&node, words).await;
            }

            // New requests do not join the old fill, and its completion does not replace the new
            // object.
            miss(&client, &mut origin, "/a/1", &[FRESH], "new").await;
            download.send("old").await;
            drop(download);
            assert_eq!(Reply::read(response).await.unwrap().text(), "old");
            assert_eq!(hit(&client, "/a/1").await.text(), "new");
        }
    }
}

#[tokio::test]
async fn a_purge_needs_the_token_and_one_clear_target() {
    let (_origin, node) = caching_proxy().await;

    assert_eq!(
        node.anonymous_admin()
            .post("/v1/purge", r#"{"tag": "a"}"#)
            .await
            .status,
        401
    );
    assert_eq!(
        node.admin()
            .post("/v1/purge", r#"{"tag": "a", "url": "https://a/"}"#)
            .await
            .status,
        400
    );
    refuses(&node, "purge /page", "write the whole URL").await;
    assert_eq!(
        try_command(&node, "purge https://a.test/none").await.stdout,
        "Purged: 0 objects.\n"
    );
}

#[tokio::test]
async fn purging_one_url_keeps_no_other_from_being_stored() {
    let (mut origin, node) = caching_proxy().await;
    let client = node.h2();

    for index in 0..20 {
        let path = format!("/{index}");
        let response = client.start_get(&path);
        let mut visit = origin.next().await;
        let order = r#"{"url": "https://localhost/other"}"#;
        assert_eq!(node.admin().post("/v1/purge", order).await.status, 200);
        visit.respond(200, &[FRESH], full("kept"));
        reply_to(response).await;

        assert_eq!(hit(&client, &path).await.text(), "kept");
    }
}
