//! Load balancing across origins.

use super::*;

#[tokio::test]
async fn weights_share_the_requests_and_a_backup_serves_only_when_the_others_cannot() {
    let a = NamedOrigin::start("a").await;
    let b = NamedOrigin::start("b").await;
    let c = NamedOrigin::start("c").await;
    let origins = format!(
        "origins = [{{ url = {}, weight = 2 }}, {}, {{ url = {}, backup = true }}]",
        a.url(),
        b.url(),
        c.url()
    );
    let node = Node::routing(&origins).start().await;
    let client = node.h2();

    assert_eq!(answers(&client, 6).await, "abaaba");
    drop(a);
    assert_eq!(answers(&client, 6).await, "bbbbbb");
    drop(b);
    assert_eq!(answers(&client, 6).await, "cccccc");
}

#[tokio::test]
async fn by_latency_a_slow_origin_gets_few() {
    let (a, _b, node) = pair("balance = \"latency\"").await;
    a.set_delay_ms(500);
    let names = answers(&node.h2(), 20).await;
    assert_eq!(names.matches('a').count(), 1, "{names}");
}

#[tokio::test]
async fn by_least_requests_an_open_stream_counts_until_it_ends() {
    let (mut busy, b) = (Origin::start().await, NamedOrigin::start("b").await);
    let origins = format!("origins = [\"http://{}\", {}]", busy.address, b.url());
    let node = Node::routing(&origins)
        .route("balance = \"least_requests\"")
        .start()
        .await;
    let client = node.h2();
    let response = client.start_get("/");
    let events = busy.next().await.stream("text/event-stream");
    let response = response.await.unwrap();

    assert_eq!(soon(answers(&client, 5)).await, "bbbbb");
    drop(events);
    Reply::read(response).await.unwrap();
    let _busy = busy.echoing();
    assert_eq!(answers(&client, 4).await, "bb");
}

#[tokio::test]
async fn by_hash_a_key_keeps_its_origin_on_every_worker_and_after_a_restart() {
    let (_a, _b, mut node) = pair("balance = \"hash:cookie:user\"").await;
    let homes = async |node: &Node| {
        let mut names = String::new();
        for user in 0..24 {
            let client = node
                .client(Protocol::H1)
                .with_header("cookie", &format!("a=b; user={user}"));
            names += client.get("/").await.text();
        }
        names
    };
    let first = homes(&node).await;
    assert!(first.contains('a') && first.contains('b'), "{first}");

    node.edit_config("workers = 1", "workers = 3");
    node.restart().await;
    assert_eq!(homes(&node).await, first);
}
