//! A retry with the same `Idempotency-Key` joins the first answer.

use futures_util::future::join_all;

use super::*;

fn keyed(node: &Node, protocol: Protocol) -> Client {
    node.client(protocol)
        .bearer("k")
        .with_header("idempotency-key", "1")
}

#[tokio::test]
async fn retries_before_during_and_after_a_whole_answer_all_get_it_once_paid() {
    let (mut origin, node) = resuming("1h").await;
    let post = |protocol| keyed(&node, protocol).start(Method::POST, CHAT, full(prompt("m")));
    let timed_out = post(Protocol::H1);
    let mut visit = origin.next().await;
    drop(timed_out);

    let retries = [Protocol::H1, Protocol::H2, Protocol::H3]
        .repeat(3)
        .into_iter()
        .map(post);
    let retries = Vec::from_iter(retries);
    node.metric_reaches("menshen_requests_total", 10).await;
    visit.respond(200, &[JSON, ("x-own", "kept")], answer(5, 6));

    let mut replies = join_all(retries.into_iter().map(reply_to)).await;
    replies.push(reply_to(post(Protocol::H2)).await);
    for reply in replies {
        assert_eq!(reply.json()["usage"], usage(5, 6));
        assert_eq!(
            [reply.header("x-own"), reply.header("idempotent-replayed")],
            ["kept", "true"]
        );
    }
    assert!(!origin.has_pending_request());
    assert_eq!(
        totals(&node, ["output_tokens", "generations", "resumed"]).await,
        [6, 1, 1]
    );
}

#[tokio::test]
async fn a_retry_gets_a_stream_from_its_start_and_one_of_two_readers_cannot_cancel_it() {
    let (mut origin, node) = resuming("1h").await;
    let (feed, mut first) = Events::begin(&keyed(&node, Protocol::H2), &mut origin).await;
    feed.send(token("one")).await;
    first.next().await;

    let client = keyed(&node, Protocol::H2);
    let mut retry = Events::new(client.open(Method::POST, CHAT, full(prompt("m"))).await);
    drop(first);
    node.metric_reaches("menshen_streams_open", 1).await;
    feed.send(token("two")).await;

    assert_eq!([retry.next().await, retry.next().await], ["one", "two"]);
    drop(retry);
    soon(feed.cancelled()).await;
}

#[tokio::test]
async fn any_difference_or_a_lack_of_credentials_makes_a_request_of_its_own() {
    let (mut origin, node) = proxy_with(|setup| setup.route("resume = '1h'")).await;
    let anonymous = node.h2().with_header("idempotency-key", "1");
    let (owner, with_cookie) = (
        anonymous.bearer("k"),
        anonymous.with_header("cookie", "lang=en"),
    );

    for (number, (client, path, body)) in [
        (&owner, "/a", "x"),
        (&owner, "/a", "y"),
        (&owner, "/b", "x"),
        (&owner.with_header("cookie", "session=2"), "/a", "x"),
        (
            &node.h2().bearer("k").with_header("idempotency-key", "2"),
            "/a",
            "x",
        ),
        (&anonymous.bearer("other"), "/a", "x"),
        (&anonymous, "/a", "x"),
        (&anonymous, "/a", "x"),
        (&with_cookie, "/a", "x"),
        (&with_cookie, "/a", "x"),
    ]
    .into_iter()
    .enumerate()
    {
        let response = client.start(Method::POST, path, full(body));
        origin.next().await.respond_ok(number.to_string());
        assert_eq!(reply_to(response).await.text(), number.to_string());
    }
    assert_eq!(owner.post("/a", "x").await.text(), "0");
}

#[tokio::test]
async fn an_error_is_not_kept_for_the_retry() {
    let (mut origin, node) = resuming("1h").await;
    let client = keyed(&node, Protocol::H2);
    let post = || client.start(Method::POST, CHAT, full(prompt("m")));
    let first = post();
    origin.respond(529, &[], full("busy")).await;
    assert_eq!(reply_to(first).await.text(), "busy");

    let second = post();
    drop(origin.next().await);
    assert_eq!(api_error(&reply_to(second).await), "502 origin_aborted");

    assert_eq!(spend(&client, &mut origin, 1, 1).await.status, 200);
}
