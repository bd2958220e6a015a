//! The bounds on what `resume` and `retry_on` hold.

use super::*;

async fn limited(limit: &str, route: &str) -> (Origin, Node) {
    proxy_with(|setup| {
        setup
            .limit(limit)
            .route(&format!("llm = true\nresume = '1h'\n{route}"))
    })
    .await
}

fn numbered(number: usize) -> String {
    format!("{number:01000}")
}

#[tokio::test]
async fn a_stream_far_over_its_size_loses_nothing_unsent_and_refuses_what_it_has_dropped() {
    let (mut origin, node) = limited("resume_size = '64KiB'", "").await;
    let client = node.client(Protocol::H1);
    let (feed, id) = begin_and_leave(&node, &client, &mut origin).await;
    tokio::spawn(async move {
        for number in 0..3000 {
            feed.send(token(&numbered(number))).await;
        }
    });
    eventually(async || node.metric("menshen_resume_memory_bytes").await > 32 << 10).await;

    let mut events = Events::resume(&client, &id).await;

    for number in 0..3000 {
        assert_eq!(events.next().await, numbered(number));
    }
    assert!(node.metric("menshen_resume_memory_bytes").await <= 68 << 10);
    let reply = try_resume(&client, &id).await;
    assert_eq!(api_error(&reply), "410 stream_expired");
    assert_contains(reply.text(), "limits.resume_size");
}

#[tokio::test]
async fn one_key_fills_half_the_memory_at_most_and_evicts_only_its_own_finished_answers() {
    let (mut origin, node) = limited("resume_memory = '1MiB'", "").await;
    let (modest, greedy) = (
        node.client(Protocol::H1).bearer("modest"),
        node.client(Protocol::H1).bearer("greedy"),
    );
    let mut firsts = Vec::new();
    for client in std::iter::once(&modest).chain([&greedy; 20]) {
        let (feed, mut events) = Events::begin(client, &mut origin).await;
        firsts.push(events.last_id.clone());
        feed.send(token(&"x".repeat(60_000))).await;
        drop(feed);
        assert_eq!(events.rest().await[0].len(), 60_000);
    }

    assert!(node.metric("menshen_resume_memory_bytes").await < 600 << 10);
    assert_eq!(try_resume(&modest, &firsts[0]).await.status, 200);
    assert_eq!(try_resume(&greedy, &firsts[1]).await.status, 410);
    assert_eq!(try_resume(&greedy, &firsts[20]).await.status, 200);
    prints(&node, "doctor", "resume_memory_short").await;
}

#[tokio::test]
async fn hanging_up_does_not_get_a_client_more_generations_than_its_stream_limit() {
    let (mut origin, node) =
        limited("streams = 128", "stream_limit = { max = 2, by = 'client' }").await;
    let client = node.client(Protocol::H1);
    let mut left = Vec::new();
    for _ in 0..3 {
        left.push(begin_and_leave(&node, &client, &mut origin).await);
    }

    soon(left[2].0.cancelled()).await;

    left[0].0.send(token("two")).await;
    assert_eq!(
        Events::resume(&client, &left[0].1).await.next().await,
        "two"
    );
}

#[tokio::test]
async fn a_prompt_over_its_size_or_the_budget_is_refused_and_the_budget_comes_back() {
    let (mut origin, node) =
        limited("prompt_size = '900KiB'\nlimits.prompt_memory = '2MiB'", "").await;
    let client = node.h2();
    let large = |size| json!({ "model": "m", "input": "x".repeat(size) }).to_string();
    assert_eq!(
        api_error(&client.post(CHAT, large(1 << 20)).await),
        "413 too_large"
    );

    let first = client.start(Method::POST, CHAT, full(large(800_000)));
    let mut visit = origin.next().await;
    let refused = client.post(CHAT, large(800_000)).await;
    assert_eq!(
        (&*api_error(&refused), refused.header("retry-after")),
        ("503 overloaded", "1")
    );

    visit.read().await.unwrap();
    let _stream = (visit.stream(SSE), first.await);
    let _second = client.start(Method::POST, CHAT, full(large(800_000)));
    origin.next().await;
}
