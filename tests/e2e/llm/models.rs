//! Choosing origins by model and by conversation, and listing models.

use std::collections::BTreeSet;

use super::*;

const MODELS: [&str; 2] = [
    "models = ['gpt-*']",
    "models = ['claude-4'], model_names.fast = 'haiku'",
];

#[tokio::test]
async fn a_request_goes_only_to_an_origin_that_has_its_model() {
    let ([mut first, mut second], node) = two_origins("llm = true\nretry_on = [500]", MODELS).await;
    let client = node.h2();
    for (model, origin) in [("gpt-5", &mut first), ("claude-4", &mut second)] {
        let response = client.start(Method::POST, CHAT, full(prompt(model)));
        origin.respond(500, &[], full(model)).await;
        assert_eq!(reply_to(response).await.text(), model);
    }

    assert_eq!(
        api_error(&client.post(CHAT, prompt("门神\"")).await),
        "404 model_not_found"
    );
    for (body, cause) in [
        ("", "not a JSON object"),
        ("{\"model\":\"gpt-5\"", "not valid JSON"),
        ("{\"model\":5}", "model must be text"),
        (
            "{\"model\":\"gpt-5\",\"Model\":\"x\"}",
            "model must appear once",
        ),
    ] {
        let reply = client.post(CHAT, body).await;
        assert_eq!(api_error(&reply), "400 bad_request");
        assert_contains(reply.text(), cause);
    }
    assert!(!first.has_pending_request() && !second.has_pending_request());
}

#[tokio::test]
async fn the_list_of_models_joins_the_origins_and_shows_what_the_key_may_use() {
    let ([mut first, second], node) = two_origins("llm = true\nmanaged_keys = true", MODELS).await;
    let all = node.h2().bearer(&create_key(&node, "all").await);
    let some = node
        .h2()
        .bearer(&create_key(&node, "some --models gpt-5,fast").await);
    let own = json!({ "data": [{ "id": "gpt-5", "created": 7 }, { "id": "gpt-4" }, { "id": "whisper" }] });
    let mut ask = async |client: &Client, path, status| {
        let response = client.start_get(path);
        let mut visit = first.next().await;
        assert_eq!(visit.target(), "/v1/models");
        visit.respond(status, &[JSON], full(own.to_string()));
        reply_to(response).await
    };
    let ids = |reply: Reply| columns(&reply.json()["data"], &["id"]);

    assert_eq!(
        ids(ask(&all, "/v1/models", 200).await),
        ["gpt-5", "gpt-4", "fast", "claude-4"]
    );
    assert_eq!(
        ids(ask(&all, "/v1/models", 503).await),
        ["fast", "claude-4"]
    );
    assert_eq!(ids(ask(&some, "/v1/models", 200).await), ["gpt-5", "fast"]);
    assert_eq!(
        ask(&some, "/v1/models/gpt-5", 200).await.json()["created"],
        7
    );
    assert_eq!(
        api_error(&ask(&some, "/v1/models/gpt-4", 200).await),
        "404 model_not_found"
    );
    assert!(!second.has_pending_request());
}

#[tokio::test]
async fn conversations_spread_over_origins_and_each_stays_on_one() {
    let mut origin = Origin::start().await;
    let account = |name| {
        format!(
            "{{ url = 'http://{}', request_headers.set.authorization = '{name}' }}",
            origin.address
        )
    };
    let route = format!("llm = true\norigins = [{}, {}]", account("A"), account("B"));
    let node = Node::routing(&route).workers(2).start().await;
    let mut account_for = async |path, body: Value| {
        let response = node.h2().start(Method::POST, path, full(body.to_string()));
        let visit = origin.next().await;
        let account = visit.header("authorization");
        visit.respond_ok("{}");
        reply_to(response).await;
        account
    };

    let (mut chats, mut stored) = (BTreeSet::new(), BTreeSet::new());
    for number in 0..24 {
        let mut messages = vec![json!({ "role": "system", "content": "Be brief." })];
        let mut accounts = BTreeSet::new();
        for turn in 0..3 {
            messages.push(json!({ "role": "user", "content": format!("{number} {turn}") }));
            accounts.insert(account_for(CHAT, json!({ "model": "m", "messages": messages })).await);
        }
        assert_eq!(accounts.len(), 1);
        chats.extend(accounts);
        stored.insert(account_for("/v1/responses", json!({ "model": "m", "input": number })).await);
    }

    assert_eq!((chats.len(), stored.len()), (2, 1));
}

#[tokio::test]
async fn a_call_without_a_model_goes_to_its_own_vendor_who_learns_nothing_of_the_client() {
    let vendors = [
        "models = ['gpt-*'], request_headers.set.authorization = 'A'",
        "models = ['claude-*'], request_headers.set.x-api-key = 'B'",
    ];
    let ([mut openai, mut anthropic], node) =
        two_origins("llm = true\nmanaged_keys = true", vendors).await;
    node.reload(", backup = true", "").await;
    for number in 0..8 {
        let client = node
            .h2()
            .bearer(&create_key(&node, &format!("k{number}")).await);
        for (header, origin) in [
            ("cookie", &mut openai),
            ("anthropic-version", &mut anthropic),
        ] {
            let response = client
                .with_header(header, "1")
                .start_get("/v1/files/file-XjGxS3KTG0uNmNOK362iJu");
            let visit = origin.next().await;
            assert_eq!(
                ["cookie", "x-key-name", "x-forwarded-for", "forwarded"].map(|it| visit.header(it)),
                [""; 4]
            );
            visit.respond_ok("{}");
            reply_to(response).await;
        }
    }
}

#[tokio::test]
async fn anthropic_is_asked_for_its_list_in_its_own_way_and_for_an_alias() {
    let vendors = ["models = ['gpt-5']", "models = ['claude-*']"];
    let ([_openai, mut anthropic], node) = two_origins("llm = true", vendors).await;

    let response = node.h2().start_get("/v1/models/claude-latest");

    let mut visit = anthropic.next().await;
    assert_eq!(visit.target(), "/v1/models?limit=1000");
    assert_eq!(visit.header("anthropic-version"), "2023-06-01");
    visit.respond(200, &[JSON], full(r#"{"data":[{"id":"claude-5"}]}"#));
    let mut visit = anthropic.next().await;
    assert_eq!(visit.target(), "/v1/models/claude-latest");
    visit.respond(200, &[JSON], full(r#"{"id":"claude-5"}"#));
    assert_eq!(reply_to(response).await.json()["id"], "claude-5");
}
