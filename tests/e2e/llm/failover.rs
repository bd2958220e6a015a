//! `retry_on` and `first_token_timeout`.

use super::*;

const RETRYING: &str = "llm = true\nretry_on = [429, 500, 502, 529]";
const ACCOUNTS: [&str; 2] = [
    "request_headers.set.authorization = 'Bearer A'",
    "request_headers.set.x-api-key = 'B', rewrite = '/openai/', model_names.m = 'their-m', models = ['*']",
];

#[apply(every_protocol)]
async fn a_refused_prompt_of_many_megabytes_goes_on_with_the_next_origins_own_terms(
    protocol: Protocol,
) {
    let ([mut first, mut second], node) = two_origins(RETRYING, ACCOUNTS).await;
    let body = |model| {
        format!(
            r#"{{ "input": "{}", "model" :"{model}" }}"#,
            "long ".repeat(2_000_000)
        )
    };
    let client = node
        .client(protocol)
        .bearer("own")
        .with_header("x-api-key", "own");
    let response = client.start(Method::POST, CHAT, full(body("m")));

    let mut visit = first.next().await;
    assert!(visit.read().await.unwrap() == body("m"));
    assert_eq!(
        [visit.header("authorization"), visit.header("x-api-key")],
        ["Bearer A", ""]
    );
    visit.respond(529, &[], full("busy"));

    let mut visit = second.next().await;
    assert!(visit.read().await.unwrap() == body("their-m"));
    assert_eq!(
        [visit.header("authorization"), visit.header("x-api-key")],
        ["", "B"]
    );
    assert_eq!(
        (visit.target(), visit.header("host")),
        ("/openai/v1/chat/completions", second.address.to_string())
    );
    visit.respond(200, &[JSON], answer(9, 1));
    let reply = reply_to(response).await;
    assert_eq!(reply.json()["usage"], usage(9, 1));
    assert_eq!(
        totals(&node, ["input_tokens", "generations", "failed_over"]).await,
        [9, 1, 1]
    );
    let trace = format!("trace {}", reply.header("menshen-trace-id"));
    eventually(async || try_command(&node, &trace).await.success).await;
    prints(
        &node,
        &trace,
        &format!("moved on from http://{}: it answered 529", first.address),
    )
    .await;
}

#[tokio::test]
async fn a_status_that_is_not_listed_and_the_last_origins_refusal_reach_the_client() {
    let ([mut first, mut second], node) = two_origins("retry_on = [503]", ["", ""]).await;
    let response = node.h2().start(Method::POST, "/", full("order"));
    first.respond(500, &[], full("first")).await;
    assert_eq!(reply_to(response).await.text(), "first");

    let response = node.h2().start(Method::POST, "/", full("order"));
    first.respond(503, &[], full("first")).await;
    let mut visit = second.next().await;
    assert_eq!(visit.read().await.unwrap(), "order");
    visit.respond(503, &[], full("second"));

    assert_eq!(reply_to(response).await.text(), "second");
    assert!(!first.has_pending_request());
}

#[tokio::test]
async fn an_origin_that_is_down_or_hangs_up_is_passed_over() {
    let ([mut first, mut second], node) = two_origins(RETRYING, ["", ""]).await;
    let response = node.h2().start(Method::POST, CHAT, full(prompt("m")));
    drop(first.next().await);
    second.respond(200, &[JSON], answer(1, 1)).await;
    assert_eq!(reply_to(response).await.status, 200);

    drop(first);
    assert_eq!(spend(&node.h2(), &mut second, 1, 1).await.status, 200);
}

#[tokio::test]
async fn every_worker_leaves_an_origin_alone_for_as_long_as_it_asks() {
    let ([mut first, mut second], node) = two_origins(RETRYING, ACCOUNTS).await;
    let post = |model| node.h2().start(Method::POST, CHAT, full(prompt(model)));
    let response = post("m");
    first
        .respond(429, &[("retry-after", "3000")], empty())
        .await;
    second.respond(200, &[JSON], answer(1, 1)).await;
    reply_to(response).await;

    for _ in 0..8 {
        spend(&node.h2(), &mut second, 1, 1).await;
    }
    let response = post("m");
    second
        .respond(529, &[("retry-after", "2000")], empty())
        .await;
    assert_eq!(reply_to(response).await.status, 529);

    let refused = reply_to(post("m")).await;
    assert_eq!(api_error(&refused), "429 origins_busy");
    assert!((1900..=2000).contains(&refused.header("retry-after").parse().unwrap()));
    assert!(!first.has_pending_request() && !second.has_pending_request());
    let _other_model = post("other");
    first.next().await;
}

#[tokio::test]
async fn a_wait_ends_and_binds_only_the_credential_that_was_told_to_wait() {
    let (mut origin, node) = proxy_with(|setup| setup.route(RETRYING)).await;
    for (key, wait) in [("long", "3000000"), ("short", "200")] {
        let response = node
            .h2()
            .bearer(key)
            .start(Method::POST, CHAT, full(prompt("m")));
        origin
            .respond(429, &[("retry-after-ms", wait)], empty())
            .await;
        assert_eq!(reply_to(response).await.status, 429);
    }

    let_expire(200).await;

    assert_eq!(
        spend(&node.h2().bearer("short"), &mut origin, 1, 1)
            .await
            .status,
        200
    );
    assert_eq!(
        api_error(&node.h2().bearer("long").post(CHAT, prompt("m")).await),
        "429 origins_busy"
    );
}

#[tokio::test]
async fn a_stream_that_is_late_or_fails_before_its_first_token_is_replaced_unseen() {
    let route = "llm = true\nmanaged_keys = true\nfirst_token_timeout = '1s'";
    let ([mut first, mut second], node) = two_origins(route, ["", ""]).await;
    let client = node.h2().bearer(&create_key(&node, "team").await);
    let start =
        event(json!({ "type": "message_start", "message": { "usage": { "input_tokens": 100 } } }));
    let overloaded = event(json!({ "type": "error", "error": { "type": "overloaded_error" } }));

    for opening in [None, Some(start + ": ping\n\n"), Some(overloaded)] {
        let response = client.start(Method::POST, CHAT, full(prompt("m")));
        let mut visit = first.next().await;
        match opening {
            None => soon(visit.cancelled()).await,
            Some(opening) => {
                let feed = visit.stream(SSE);
                feed.send(opening).await;
                soon(feed.cancelled()).await;
            }
        }
        let feed = second.next().await.stream(SSE);
        let mut events = Events::new(response.await);
        // The last origin may take as long as it needs.
        stay_silent_for(1100).await;
        feed.send(token("one") + &ending(7, 1)).await;
        drop(feed);
        assert_eq!(events.rest().await[0], "one");
    }

    assert_eq!(
        totals(&node, ["input_tokens", "failed_over"]).await,
        [121, 3]
    );
    assert_eq!(get(&node, "keys/team").await["tokens_today"], 24);
}

#[tokio::test]
async fn after_its_first_token_a_stream_is_never_replaced() {
    let route = format!("{RETRYING}\nfirst_token_timeout = '1h'");
    let ([mut first, second], node) = two_origins(&route, ["", ""]).await;
    let response = node.h2().start(Method::POST, CHAT, full(prompt("m")));
    let feed = first.next().await.stream(SSE);
    feed.send(token("")).await;
    feed.send(token("one")).await;
    let mut events = Events::new(soon(response).await);
    assert_eq!([events.next().await, events.next().await], ["", "one"]);

    feed.abort().await;

    assert!(events.try_next().await.is_err());
    assert!(!second.has_pending_request());
}

#[tokio::test]
async fn a_stored_object_is_found_at_any_origin_and_is_not_called_missing_while_one_fails() {
    let ([mut first, mut second], node) =
        two_origins("llm = true\nretry_on = [500]", ["", ""]).await;
    let follow_up = r#"{"model":"m","previous_response_id":"resp_1"}"#;
    let with_file = r#"{"model":"m","messages":[{"content":[{"file_id":"file-1"}]}]}"#;
    for (method, path, body) in [
        (Method::GET, "/v1/files/file-XjGxS3KTG0uNmNOK362iJu", ""),
        (Method::POST, "/v1/responses", follow_up),
        (Method::POST, CHAT, with_file),
    ] {
        for (statuses, expected) in [([400, 200], 200), ([404, 404], 404), ([500, 404], 503)] {
            let response = node.h2().start(method.clone(), path, full(body));

            first.respond(statuses[0], &[JSON], full("{}")).await;
            second.respond(statuses[1], &[JSON], full("{}")).await;

            assert_eq!(reply_to(response).await.status, expected, "{path}");
        }
    }
}
