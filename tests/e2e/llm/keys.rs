//! Managed keys, and their limits.

use super::*;

async fn managed() -> (Origin, Node) {
    proxy_with(|setup| {
        setup
            .workers(2)
            .route("llm = true\nresume = '1h'\nmanaged_keys = true")
    })
    .await
}

#[tokio::test]
async fn a_key_works_at_once_and_its_revocation_ends_its_streams_read_or_not() {
    let (mut origin, mut node) = managed().await;
    let key = create_key(&node, "team").await;
    let client = node.client(Protocol::H1).bearer(&key);
    let response = client.start(Method::POST, CHAT, full(prompt("m")));
    let visit = origin.next().await;
    assert_eq!(
        [visit.header("x-key-name"), visit.header("authorization")],
        ["team", ""]
    );
    visit.respond_ok("{}");
    reply_to(response).await;
    let (unread, _) = begin_and_leave(&node, &client, &mut origin).await;
    let (_feed, mut events) = Events::begin(&client, &mut origin).await;
    refuses(
        &node,
        "keys create team",
        "there is a key called team already",
    )
    .await;
    node.upgrade().await;

    command(&node, "keys revoke team").await;

    assert!(events.try_next().await.is_err());
    soon(unread.cancelled()).await;
    prints(&node, "keys list", "(revoked").await;
    assert!(!node.read("data/api-keys.json").contains(&key));
    node.restart().await;
    assert_eq!(
        api_error(&node.h2().bearer(&key).post(CHAT, prompt("m")).await),
        "401 unauthorized"
    );
}

#[tokio::test]
async fn a_route_admits_managed_keys_only_while_it_says_so() {
    let (mut origin, node) = managed().await;
    let client = node.h2().bearer(&create_key(&node, "team").await);
    let (feed, _events) = Events::begin(&client, &mut origin).await;

    node.reload("managed_keys = true", "api_keys = {}").await;

    soon(feed.cancelled()).await;
    assert_eq!(client.post(CHAT, prompt("m")).await.status, 401);
    node.reload("api_keys = {}", "managed_keys = true").await;
    assert_eq!(spend(&client, &mut origin, 1, 1).await.status, 200);
}

#[tokio::test]
async fn a_key_cannot_get_round_its_models_or_its_count() {
    let (mut origin, node) = managed().await;
    let client = node
        .h2()
        .bearer(&create_key(&node, "team --models gpt-4*,mini --budget 1M/day").await);

    for (path, body, error) in [
        (CHAT, prompt("gpt-5"), "403 model_not_allowed"),
        (CHAT, "{}".into(), "403 model_not_allowed"),
        (
            CHAT,
            r#"{"model":"mini","tools":[{},{"model":"opus"}]}"#.into(),
            "403 model_not_allowed",
        ),
        (
            CHAT,
            r#"{"model":"mini","fallbacks":[{"model":"opus"}]}"#.into(),
            "403 model_not_allowed",
        ),
        (
            CHAT,
            r#"{"model":"mini","fallbacks":"default"}"#.into(),
            "403 model_not_allowed",
        ),
        (
            CHAT,
            r#"{"model":"mini","models":["opus"]}"#.into(),
            "403 model_not_allowed",
        ),
        ("/v1/batches", prompt("mini"), "403 api_not_allowed"),
        (
            "/v1/responses",
            r#"{"model":"mini","background":true}"#.into(),
            "403 api_not_allowed",
        ),
    ] {
        assert_eq!(api_error(&client.post(path, body).await), error);
    }

    for path in ["/v1/files", CHAT, "/v1/responses/resp_1/../../files"] {
        assert_eq!(
            api_error(&soon(client.get(path)).await),
            "403 api_not_allowed"
        );
    }

    let reply = client.post("/v1/messages", prompt("opus")).await;
    assert_eq!(reply.json()["error"]["type"], "permission_error");
    assert_eq!(reply.json()["request_id"], reply.header("request-id"));
    assert_contains(reply.text(), "it may use gpt-4*, mini");
    assert!(!origin.has_pending_request());

    let client = client.with_header("content-type", "application/json");
    for (path, body) in [
        ("/v1/responses/resp_1/cancel", ""),
        (
            CHAT,
            r#"{"model":"mini","tools":[{"type":"function"},{"model":"gpt-4o"}]}"#,
        ),
    ] {
        let response = client.start(Method::POST, path, full(body));
        origin.respond(200, &[JSON], full("{}")).await;
        assert_eq!(reply_to(response).await.status, 200);
    }
}

#[tokio::test]
async fn a_key_without_limits_reads_a_stored_object_by_its_id_and_cannot_list_those_of_others() {
    const FILE: &str = "/v1/files/file-XjGxS3KTG0uNmNOK362iJu";
    let (mut origin, node) = managed().await;
    let client = node.h2().bearer(&create_key(&node, "team").await);

    for list in [
        "/v1/files",
        "/v1/files?after=file-XjGxS3KTG0uNmNOK362iJu",
        "/v1/messages/batches",
        "/v1/fine_tuning/jobs",
        &format!("{FILE}/.."),
        CHAT,
    ] {
        let reply = soon(client.get(list)).await;
        assert_eq!(api_error(&reply), "403 api_not_allowed", "{list}");
    }

    let response = client.start_get(&format!("{FILE}/content"));
    origin.next().await.respond_ok("mine");
    assert_eq!(reply_to(response).await.text(), "mine");
}

#[tokio::test]
async fn a_budget_survives_a_restart_and_a_new_secret_and_can_be_raised() {
    let (mut origin, mut node) = managed().await;
    let client = node
        .h2()
        .bearer(&create_key(&node, "team --budget 1k/month").await);
    assert_eq!(
        spend(&client, &mut origin, 600, 100)
            .await
            .header("x-ratelimit-remaining-tokens"),
        "1000"
    );
    assert_eq!(
        spend(&client, &mut origin, 300, 100)
            .await
            .header("x-ratelimit-remaining-tokens"),
        "300"
    );

    node.stop().await;
    node.restart().await;
    command(&node, "keys revoke team").await;
    let client = node
        .h2()
        .bearer(&create_key(&node, "team --budget 1k/month").await);

    let refused = soon(client.post(CHAT, prompt("m"))).await;
    assert_eq!(api_error(&refused), "429 insufficient_quota");
    let headers = [
        "x-ratelimit-limit-tokens",
        "x-ratelimit-remaining-tokens",
        "x-should-retry",
    ];
    assert_eq!(headers.map(|it| refused.header(it)), ["1000", "0", "false"]);
    let trace = format!("trace {}", refused.header("x-request-id"));
    eventually(async || {
        try_command(&node, &trace)
            .await
            .stdout
            .contains("429 insufficient_quota")
    })
    .await;
    prints(
        &node,
        "keys set team --budget 2k/month",
        "budget 2000/month",
    )
    .await;
    assert_eq!(
        spend(&client, &mut origin, 1, 1)
            .await
            .header("x-ratelimit-remaining-tokens"),
        "900"
    );
}

#[tokio::test]
async fn concurrent_streams_overshoot_a_budget_by_less_than_one_of_them() {
    let (mut origin, node) = managed().await;
    let key = create_key(&node, "team --budget 200/day").await;
    // Each may cost 10 tokens in and 50 out.
    let mut open = Vec::new();
    for _ in 0..4 {
        open.push(Events::begin(&node.h2().bearer(&key), &mut origin).await);
    }

    let refused = node.h2().bearer(&key).post(CHAT, prompt("m")).await;

    assert_eq!(
        (&*api_error(&refused), refused.header("retry-after")),
        ("429 rate_limit_exceeded", "1")
    );
    for (feed, mut events) in open {
        feed.send(ending(10, 50)).await;
        assert_eq!(events.next().await, "[DONE]");
    }
    assert_eq!(get(&node, "keys/team").await["tokens_today"], 240);
}

#[tokio::test]
async fn tokens_a_minute_refuse_with_the_time_to_wait() {
    let (mut origin, node) = managed().await;
    let key = create_key(&node, "team --tokens-per-minute 60").await;
    spend(&node.h2().bearer(&key), &mut origin, 60, 600).await;

    let refused = node.h2().bearer(&key).post(CHAT, prompt("m")).await;

    assert_eq!(api_error(&refused), "429 rate_limit_exceeded");
    assert!((500..=600).contains(&refused.header("retry-after").parse().unwrap()));
    command(&node, "keys set team --tokens-per-minute none").await;
    assert_eq!(
        spend(&node.h2().bearer(&key), &mut origin, 1, 1)
            .await
            .status,
        200
    );
}

#[tokio::test]
async fn a_mistake_in_a_keys_terms_names_its_cause_and_makes_no_key() {
    let (_origin, node) = managed().await;
    for (line, cause) in [
        ("create a --budget 5M", "end it with /day or /month"),
        (
            "create a --tokens-per-minute 1,5k",
            "write a number of tokens",
        ),
        ("create a --budget 9999999b/day", "must be from 1 to"),
        ("create a --models a,,b", "cannot name a model"),
        ("create a --models none", "revoke the key"),
        ("set a", "give --models"),
        ("create a/b", "cannot name a key"),
        ("set a --models b", "there is no key called a"),
    ] {
        refuses(&node, &format!("keys {line}"), cause).await;
    }
    prints(&node, "keys list", "There are no keys").await;
    assert_eq!(
        json_of(&node, "keys create a --models All").await["models"],
        json!([])
    );
}

#[tokio::test]
async fn a_restore_gives_no_budget_back() {
    let (mut origin, mut node) = managed().await;
    let key = create_key(&node, "team --budget 1k/month").await;
    spend(&node.h2().bearer(&key), &mut origin, 600, 100).await;
    command(&node, "backup b.bak").await;
    spend(&node.h2().bearer(&key), &mut origin, 300, 100).await;
    node.stop().await;
    std::fs::rename(node.path("data"), node.path("old")).unwrap();

    let restored = offline(&node, "restore b.bak --config menshen.toml --later old").await;
    assert!(restored.success, "{restored:?}");
    node.restart().await;

    let refused = soon(node.h2().bearer(&key).post(CHAT, prompt("m"))).await;
    assert_eq!(api_error(&refused), "429 insufficient_quota");
    prints(&node, "keys list", "1100").await;
}
