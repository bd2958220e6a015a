//! Counting tokens, and reporting them.

use super::*;

const COUNTS: [&str; 4] = [
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "estimated_tokens",
];

#[tokio::test]
async fn each_api_is_counted_by_the_providers_figures_and_passes_unchanged() {
    let (mut origin, mut node) =
        proxy_with(|setup| setup.workers(2).route("llm = true\nmanaged_keys = true")).await;
    let client = node
        .client(Protocol::H1)
        .bearer(&create_key(&node, "team").await);
    let chat = json!({ "prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": { "cached_tokens": 1 } });
    let response = json!({ "usage": { "input_tokens": 100, "output_tokens": 10, "input_tokens_details": { "cached_tokens": 1 } } });
    let message = json!({ "usage": { "input_tokens": 97, "output_tokens": 10, "cache_read_input_tokens": 1, "cache_creation_input_tokens": 2 } });
    let answers = [
        (CHAT, JSON.1, json!({ "usage": chat }).to_string()),
        (CHAT, SSE, token("a") + &token("b") + &event(json!({ "choices": [], "usage": chat }))),
        ("/v1/responses", JSON.1, response.to_string()),
        ("/v1/responses", SSE, event(json!({ "type": "response.completed", "response": response }))),
        ("/v1/%6dessages", JSON.1, message.to_string()),
        ("/v1/messages", SSE, event(json!({ "type": "message_start", "message": message })) + &event(json!({ "type": "message_delta", "usage": { "output_tokens": 10 } }))),
        ("/v1/embeddings", JSON.1, json!({ "data": vec![0.25; 300_000], "usage": { "prompt_tokens": 100, "total_tokens": 100 } }).to_string()),
        ("/v1/messages/count_tokens", JSON.1, json!({ "input_tokens": 5000 }).to_string()),
    ];
    for (path, kind, answer) in answers {
        let response = client.with_header("accept-encoding", "gzip").start(
            Method::POST,
            path,
            full(prompt("m")),
        );
        let mut visit = origin.next().await;
        assert_eq!(visit.header("accept-encoding"), "identity");
        assert_eq!(visit.read().await.unwrap(), prompt("m"));
        visit.respond(200, &[("content-type", kind)], full(answer.clone()));
        assert!(reply_to(response).await.text() == answer, "{path}");
    }

    let url = format!("http://{}", origin.address);
    let series = format!(
        r#"menshen_llm_tokens_total{{site="*",model="m",origin="{url}",key="team",kind="output"}}"#
    );
    assert_eq!(node.metric(&series).await, 60);
    assert_eq!(
        node.metric("menshen_llm_first_token_seconds_count").await,
        1
    );
    node.stop().await;
    node.restart().await;
    for (by, name) in [
        ("site", "*"),
        ("key", "team"),
        ("model", "m"),
        ("origin", &url),
    ] {
        let report = json_of(&node, &format!("usage --since 1h --by {by}")).await;
        assert_eq!(
            columns(&report["usage"], &[&["name"][..], &COUNTS].concat()),
            [format!("{name} 700 60 6 0")]
        );
    }
    prints(
        &node,
        "usage --since 1h --tokens --csv",
        &format!("*,team,m,{url},700,60,6,4,0,7,7,0,0,0,"),
    )
    .await;
    prints(&node, "usage --since 1h --by model", "100.0%").await;
    prints(&node, "doctor", &url).await;
}

#[tokio::test]
async fn what_ends_without_figures_is_estimated_and_marked_and_a_refusal_is_free() {
    let (mut origin, node) = proxy_with(|setup| setup.route("llm = true")).await;
    let client = node.h2();
    let response = client.start(Method::POST, CHAT, full(prompt("made-up")));
    origin.respond(404, &[JSON], answer(5, 5)).await;
    reply_to(response).await;
    assert_eq!(totals(&node, COUNTS).await, [0; 4]);

    let (feed, mut events) = Events::begin(&client, &mut origin).await;
    feed.send(token("eight ch").repeat(3)).await;
    for _ in 0..3 {
        events.next().await;
    }
    drop(events);
    soon(feed.cancelled()).await;
    assert_eq!(totals(&node, COUNTS).await, [10, 6, 0, 16]);

    let unanswered = client.start(Method::POST, CHAT, full(prompt("m")));
    let mut visit = origin.next().await;
    drop(unanswered);
    soon(visit.cancelled()).await;
    assert_eq!(totals(&node, COUNTS).await, [20, 6, 0, 26]);
    let by_model = json_of(&node, "usage --since 1h --by model").await;
    assert_eq!(
        columns(&by_model["usage"], &["name", "generations"]),
        ["(other models) 1", "m 2"]
    );
}

#[tokio::test]
async fn include_usage_asks_for_the_figures_and_shows_them_only_to_a_client_that_asked() {
    let (mut origin, node) =
        proxy_with(|setup| setup.route("llm = true\ninclude_usage = true")).await;
    for asked in [false, true] {
        let body =
            json!({ "model": "m", "stream": true, "stream_options": { "include_usage": asked } });
        let response = node.h2().start(Method::POST, CHAT, full(body.to_string()));
        let mut visit = origin.next().await;
        let sent: Value = serde_json::from_slice(&visit.read().await.unwrap()).unwrap();
        assert_eq!(sent["stream_options"]["include_usage"], true);
        visit.respond(
            200,
            &[("content-type", SSE)],
            full(token("one") + &ending(7, 1)),
        );

        assert_eq!(
            Events::new(response.await).rest().await.len(),
            2 + usize::from(asked)
        );
    }
    assert_eq!(totals(&node, COUNTS).await, [14, 2, 0, 0]);
}

#[tokio::test]
async fn an_abandoned_answer_costs_output_and_a_stream_without_its_end_has_failed() {
    let (mut origin, node) = proxy_with(|setup| setup.route("llm = true")).await;
    let body = json!({ "model": "m", "max_tokens": 1 }).to_string();
    let (client, fields) = (node.h2(), ["output_tokens", "completed", "failed"]);
    let abandoned = client.start(Method::POST, CHAT, full(body));
    let mut visit = origin.next().await;
    drop(abandoned);
    soon(visit.cancelled()).await;
    assert_eq!(totals(&node, fields).await, [1, 0, 0]);

    let response = client.start(Method::POST, CHAT, full(prompt("m")));
    origin
        .respond(200, &[("content-type", SSE)], full(token("one")))
        .await;
    reply_to(response).await;
    assert_eq!(totals(&node, fields).await, [2, 0, 1]);
}

#[tokio::test]
async fn a_cancelled_stream_pays_for_a_long_silence_before_its_first_token() {
    let (mut origin, node) = proxy_with(|setup| setup.route("llm = true")).await;
    let body = json!({ "model": "m", "stream": true, "max_tokens": 30 }).to_string();
    let (response, (feed, events)) = (node.h2().start(Method::POST, CHAT, full(body)), feed());
    origin.respond(200, &[("content-type", SSE)], events).await;
    let response = soon(response).await.unwrap();

    stay_silent_for(5500).await;
    drop(response);

    soon(feed.cancelled()).await;
    assert_eq!(
        totals(&node, ["output_tokens", "estimated_tokens"]).await,
        [30, 30]
    );
}

#[tokio::test]
async fn a_cancelled_response_pays_for_the_stored_one_that_it_continues() {
    let (mut origin, node) = proxy_with(|setup| setup.route("llm = true")).await;
    let ask = |body: Value| {
        node.h2()
            .start(Method::POST, "/v1/responses", full(body.to_string()))
    };
    let first = ask(json!({ "model": "m" }));
    let stored =
        json!({ "id": "resp_1", "usage": { "input_tokens": 50_000, "output_tokens": 10 } });
    origin.respond(200, &[JSON], full(stored.to_string())).await;
    reply_to(first).await;

    let second = ask(json!({ "model": "m", "stream": true, "previous_response_id": "resp_1" }));
    let mut visit = origin.next().await;
    drop(second);

    soon(visit.cancelled()).await;
    assert_eq!(totals(&node, ["input_tokens"]).await, [100_010]);
}
