//! A stream outlives its client's connection.

use super::*;

#[apply(every_protocol)]
async fn a_lost_connection_costs_no_event_and_no_second_generation(protocol: Protocol) {
    let (mut origin, node) = resuming("60s").await;
    let first = Losable::to(&node, protocol).await;
    let (feed, mut events) = Events::begin(&first.client.bearer("k"), &mut origin).await;
    feed.send(token("one") + "data: {\"choices\":[{\"delta\":")
        .await;
    assert_eq!(events.next().await, "one");

    first.lose(&node).await;
    assert!(
        feed.send(String::from("{\"content\":\"two\"}}]}\r\n\r\n") + &token("three"))
            .await
    );

    // New connections land on every worker.
    for other in [Protocol::H1, Protocol::H2, Protocol::H3, Protocol::H3S2n].repeat(2) {
        let connection = Losable::to(&node, other).await;
        let mut again = Events::resume(&connection.client.bearer("k"), &events.last_id).await;
        assert_eq!([again.next().await, again.next().await], ["two", "three"]);
        connection.lose(&node).await;
    }
    let mut last = Events::resume(&node.client(protocol).bearer("k"), &events.last_id).await;
    feed.send(ending(7, 3)).await;
    drop(feed);
    let rest = last.rest().await;
    assert_eq!([&rest[0], &rest[1], &rest[3]], ["two", "three", "[DONE]"]);
    assert!(!origin.has_pending_request());
    let counts = [
        "input_tokens",
        "output_tokens",
        "generations",
        "completed",
        "resumed",
    ];
    assert_eq!(totals(&node, counts).await, [7, 3, 1, 1, 1]);
}

#[apply(every_multiplexed_protocol)]
async fn a_reset_stops_the_origin_from_the_first_connection_or_a_later_one(protocol: Protocol) {
    let (mut origin, node) = resuming("1h").await;
    let client = node.client(protocol);
    let (feed, events) = Events::begin(&client, &mut origin).await;
    let id = events.last_id.clone();
    drop(events);
    soon(feed.cancelled()).await;
    assert_eq!(
        api_error(&try_resume(&client, &id).await),
        "410 stream_expired"
    );

    for _ in 0..4 {
        let (feed, id) = begin_and_leave(&node, &node.client(Protocol::H1), &mut origin).await;
        let later = client.with_new_connection();
        drop(Events::resume(&later, &id).await);
        soon(feed.cancelled()).await;
        node.metric_reaches("menshen_streams_open", 0).await;
    }
}

#[tokio::test]
async fn delete_with_the_id_stops_the_origin_for_its_owner_alone() {
    let (mut origin, node) = resuming("1h").await;
    let client = node.client(Protocol::H1).bearer("k");
    let (feed, id) = begin_and_leave(&node, &client, &mut origin).await;
    let cancel = async |client: Client| {
        client
            .with_header("last-event-id", &id)
            .call(Method::DELETE, CHAT, empty())
            .await
    };

    assert_eq!(
        api_error(&cancel(client.bearer("other")).await),
        "410 stream_expired"
    );
    assert!(feed.send(token("two")).await);
    assert_eq!(cancel(client).await.status, 204);

    soon(feed.cancelled()).await;
    assert!(!origin.has_pending_request());
}

#[tokio::test]
async fn an_id_works_only_with_the_method_url_and_credentials_that_began_its_stream() {
    let (mut origin, node) = resuming("1h").await;
    let anonymous = node.client(Protocol::H1);
    let owner = anonymous.bearer("k");
    let (feed, id) = begin_and_leave(&node, &owner, &mut origin).await;
    let (stream, offset) = id.rsplit_once('.').unwrap();
    let guess = format!("{}{}.{offset}", &stream[..stream.len() - 4], "AAAA");
    let inside_an_event = format!("{stream}.9");

    for (client, method, path, id) in [
        (&anonymous, Method::POST, CHAT, &*id),
        (&anonymous.bearer("other"), Method::POST, CHAT, &id),
        (
            &owner.with_header("x-api-key", "more"),
            Method::POST,
            CHAT,
            &id,
        ),
        (
            &owner.with_header("host", "other.test"),
            Method::POST,
            CHAT,
            &id,
        ),
        (&owner, Method::GET, CHAT, &id),
        (&owner, Method::POST, "/v1/chat/completions?other", &id),
        (&owner, Method::POST, CHAT, &guess),
        (&owner, Method::POST, CHAT, &inside_an_event),
        (&owner, Method::POST, CHAT, &format!("{stream}.99999")),
        (&owner, Method::GET, CHAT, "ms.damaged"),
        (&owner, Method::POST, CHAT, "17"),
    ] {
        let reply = client
            .with_header("last-event-id", id)
            .call(method, path, empty())
            .await;
        assert_eq!(api_error(&reply), "410 stream_expired", "{path} {id}");
        assert_eq!(reply.header("x-should-retry"), "false");
    }

    assert!(!origin.has_pending_request());
    feed.send(token("two")).await;
    let with_a_cdns_cookie = owner.with_header("cookie", "__cf_bm=1");
    assert_eq!(
        Events::resume(&with_a_cdns_cookie, &id).await.next().await,
        "two"
    );
}

#[tokio::test]
async fn a_browser_must_bring_the_cookies_that_it_had_or_was_given_in_their_place() {
    let (mut origin, node) = proxy_with(|setup| setup.route("resume = '1h'")).await;
    let browser = |cookies| node.client(Protocol::H1).with_header("cookie", cookies);
    let response = browser("session=old; theme=dark").start_get("/feed");
    let (feed, body) = feed();
    origin
        .respond(
            200,
            &[("content-type", SSE), ("set-cookie", "session=new; Path=/")],
            body,
        )
        .await;
    let events = Events::new(response.await);
    feed.send("data: a\n\n").await;

    for (cookies, status) in [
        ("theme=dark", 410),
        ("session=mallory; theme=dark", 410),
        ("theme=dark; session=old", 200),
        ("session=new; theme=dark; extra=1", 200),
    ] {
        let response = browser(cookies)
            .with_header("last-event-id", &events.last_id)
            .start_get("/feed");
        let response = response.await.unwrap();
        assert_eq!(response.status(), status, "{cookies}");
        assert!(!response.headers().contains_key("set-cookie"));
    }
}

#[tokio::test]
async fn after_the_window_the_origin_is_stopped_and_the_id_gets_an_error() {
    let (mut origin, node) = resuming("300ms").await;
    let client = node.client(Protocol::H1);
    let (feed, id) = begin_and_leave(&node, &client, &mut origin).await;

    soon(feed.cancelled()).await;

    let reply = try_resume(&client, &id).await;
    assert_eq!(api_error(&reply), "410 stream_expired");
    assert_contains(reply.text(), "left for over 300ms");
    assert!(!origin.has_pending_request());
    node.metric_reaches("menshen_resume_memory_bytes", 0).await;
}

#[tokio::test]
async fn a_stream_that_has_ended_gives_its_rest_and_then_says_how_it_ended() {
    let (mut origin, node) = resuming("1h").await;
    let client = node.client(Protocol::H1);
    let (whole, whole_id) = begin_and_leave(&node, &client, &mut origin).await;
    let (broken, broken_id) = begin_and_leave(&node, &client, &mut origin).await;
    whole.send(token("two")).await;
    drop(whole);
    broken.send(token("two")).await;
    broken.flushed().await;
    broken.abort().await;
    eventually(async || totals(&node, ["generations"]).await == [2]).await;

    let mut events = Events::resume(&client, &whole_id).await;
    assert_eq!(events.rest().await, ["two"]);
    assert_eq!(
        Events::resume(&client, &events.last_id).await.rest().await,
        [""; 0]
    );
    let mut events = Events::resume(&client, &broken_id).await;
    assert_eq!(events.next().await, "two");
    assert!(events.try_next().await.is_err());
    assert_eq!(
        api_error(&try_resume(&client, &events.last_id).await),
        "502 origin_aborted"
    );
    assert!(!origin.has_pending_request());
}

#[tokio::test]
async fn coming_back_ends_the_connection_that_the_node_still_thinks_alive() {
    let (mut origin, node) = resuming("1h").await;
    let (feed, mut silent) = Events::begin(&node.h2(), &mut origin).await;

    let mut again = Events::resume(&node.h2(), &silent.last_id).await;

    assert!(silent.try_next().await.is_err());
    drop(silent);
    feed.send(token("one")).await;
    assert_eq!(again.next().await, "one");
}

#[tokio::test]
async fn an_origins_own_ids_reach_it_once_the_node_has_no_more_to_give() {
    let (mut origin, node) = proxy_with(|setup| setup.route("resume = '1h'")).await;
    let client = node.client(Protocol::H1).with_header("mcp-session-id", "s");
    let (feed, mut events) = Events::begin(&client, &mut origin).await;
    feed.send("id: 4.1\ndata: a\n\nid: 4.2\ndata: b\n\n").await;
    drop(feed);
    events.next().await;
    let get = |id: &str| client.with_header("last-event-id", id).start_get(CHAT);

    let mut again = Events::new(get(&events.last_id).await);
    assert_eq!(again.rest().await, ["b"]);
    assert!(!origin.has_pending_request());

    for (id, origins) in [(&*again.last_id, "4.2"), ("4.1", "4.1")] {
        let (response, request) = (get(id), origin.next().await);
        assert_eq!(request.header("last-event-id"), origins);
        // Left unanswered, the GET would be sent again.
        request.respond_ok("");
        soon(response).await.unwrap();
    }
}

#[tokio::test]
async fn a_stream_is_resumed_across_a_reload_and_two_upgrades() {
    let (mut origin, node) = resuming("1h").await;
    let client = node
        .client(Protocol::H1)
        .bearer("k")
        .with_header("idempotency-key", "1");
    let (feed, id) = begin_and_leave(&node, &client, &mut origin).await;

    node.reload("'1h'", "'2h'").await;
    node.upgrade().await;
    feed.send(token("two")).await;
    let mut events = Events::resume(&client, &id).await;
    assert_eq!(events.next().await, "two");
    node.upgrade().await;

    let mut retry = Events::new(client.open(Method::POST, CHAT, full(prompt("m"))).await);
    feed.send(ending(7, 2)).await;
    drop(feed);
    assert_eq!(events.rest().await.len(), 2);
    assert_eq!(retry.rest().await[..2], ["one", "two"]);
    assert!(!origin.has_pending_request());
    eventually(async || totals(&node, ["input_tokens", "generations"]).await == [7, 1]).await;

    client
        .with_header("last-event-id", &id)
        .call(Method::DELETE, CHAT, empty())
        .await;
    node.metric_reaches("menshen_draining_processes", 0).await;
}

#[tokio::test]
async fn no_prompt_or_answer_reaches_the_disk_or_the_log() {
    let origin = Origin::start().await;
    let setup = Node::proxying(&origin)
        .route("llm = true\nresume = '1h'")
        .env("RUST_LOG", "debug");
    let (mut origin, mut node) = (
        origin,
        setup
            .top_level("telemetry.access_log = 'access.log'")
            .start()
            .await,
    );
    let client = node
        .client(Protocol::H1)
        .bearer("a private key")
        .with_header("idempotency-key", "1");
    let (feed, id) = begin_and_leave(&node, &client, &mut origin).await;
    feed.send(token("a private answer")).await;
    let mut events = Events::resume(&client, &id).await;
    events.next().await;
    feed.abort().await;
    assert!(events.try_next().await.is_err());
    node.stop().await;

    assert_contains(&node.read("access.log"), r#""model":"m""#);
    for secret in ["a private", &id[..30]] {
        assert!(!node.log().contains(secret));
        assert_eq!(
            crate::fleet::support::files_with(&node.path(""), secret.as_bytes()),
            [""; 0].map(std::path::PathBuf::from)
        );
    }
}

#[tokio::test]
async fn a_client_that_has_every_event_is_told_so_whatever_followed_the_last() {
    let (mut origin, node) = resuming("1h").await;
    for tail in ["", ": goodbye\n\n", "data: unfinis"] {
        let response = node.h2().start_get("/feed");
        let feed = origin.next().await.stream(SSE);
        feed.send(format!("data: last\n\n{tail}")).await;
        drop(feed);
        let mut events = Events::new(soon(response).await);
        assert_eq!(events.rest().await, ["last"]);

        let again = node.h2().with_header("last-event-id", &events.last_id);

        assert_eq!(again.get("/feed").await.status, 204);
    }
}

#[tokio::test]
async fn hanging_up_ends_mcps_notification_stream_and_a_call_of_its_newer_versions() {
    let (mut origin, node) = resuming("1h").await;
    for (method, version) in [(Method::GET, "2025-11-25"), (Method::POST, "2026-07-28")] {
        let client = node
            .client(Protocol::H1)
            .with_header("mcp-protocol-version", version);
        let (response, (feed, events)) = (client.start(method, "/mcp", empty()), feed());
        origin.respond(200, &[("content-type", SSE)], events).await;

        drop((soon(response).await.unwrap(), client));

        soon(feed.cancelled()).await;
    }
}
