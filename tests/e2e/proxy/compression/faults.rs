//! A corrupt body fails its own response, and affects no other.

use super::*;

impl Scene {
    /// Has this body decoded beside a stream on the same connection, which must outlive it.
    async fn refuses(&mut self, coding: &str, body: impl Into<Bytes>) {
        let (events, sibling) = self
            .open("", &[("content-type", "text/event-stream")])
            .await;
        let reply = self.ask(Method::GET, &[]);
        self.answer(200, &[TEXT, ("content-encoding", coding)], body)
            .await;

        assert!(reply.await.is_err(), "{coding}");
        events.send("alive").await;
        assert_eq!(next_chunk(&mut sibling.into_body()).await, "alive");
    }
}

#[apply(every_protocol)]
async fn a_corrupt_or_truncated_body_never_looks_whole(protocol: Protocol) {
    let mut scene = Scene::compressing(protocol).await;
    for coding in CODINGS {
        let packed = pack(coding, &page());
        scene
            .refuses(coding, packed.slice(..packed.len() - 1))
            .await;
        scene.refuses(coding, vec![0xff; 100]).await;
    }
    let mut wrong_checksum = pack("gzip", &page()).to_vec();
    *wrong_checksum.iter_mut().nth_back(5).unwrap() ^= 1;
    scene.refuses("gzip", wrong_checksum).await;
    scene.node.wait_for_log("compressed body is corrupt").await;
}

#[apply(every_protocol)]
async fn a_bomb_is_cut_off_at_the_limit(protocol: Protocol) {
    let mut scene = Scene::compressing(protocol).await;
    let mebibyte = pack("zstd", &vec![0; 1 << 20]);

    let fields = [TEXT, ("content-encoding", "zstd")];
    let at_limit = scene.get("", &fields, mebibyte.repeat(32)).await;
    assert_eq!(at_limit.body.len(), 32 << 20);
    scene.refuses("zstd", mebibyte.repeat(33)).await;
    scene.node.wait_for_log("expands past 32 MiB").await;
}

#[apply(every_protocol)]
async fn a_window_that_http_does_not_allow_is_refused(protocol: Protocol) {
    let mut scene = Scene::compressing(protocol).await;
    let with_window = |log| {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder.window_log(log).unwrap();
        encoder.write_all(&page()).unwrap();
        encoder.finish().unwrap()
    };

    let fields = [TEXT, ("content-encoding", "zstd")];
    assert!(scene.get("", &fields, with_window(23)).await.body == page());
    scene.refuses("zstd", with_window(24)).await;
}

#[apply(every_protocol)]
async fn plain_text_that_breaks_off_is_not_finished_by_the_encoder(protocol: Protocol) {
    let mut scene = Scene::compressing(protocol).await;
    let (feed, response) = scene.open("gzip", &[TEXT]).await;
    feed.send(page()).await;
    feed.abort().await;

    assert!(soon(Reply::read(response)).await.is_err());
}
