//! Logs, traces, metrics and `tail` say which route and origin answered.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::*;

async fn logged(keys: &str) -> String {
    let (mut origin, node) =
        proxy_with(|it| it.top_level(&format!("telemetry.access_log = 'access.log'\n{keys}")))
            .await;
    let client = node
        .h2()
        .with_header("user-agent", "say \"hi\"")
        .with_header("referer", "https://a.test/?token=1");
    let response = client.start_get("/a?b=1");
    origin.respond(429, &[], full("wait")).await;
    reply_to(response).await;
    let labels = format!(
        "site=\"*\",route=\"/\",origin=\"http://{}\",status=\"429\"",
        origin.address
    );
    node.metric_reaches(&format!("menshen_route_requests_total{{{labels}"), 1)
        .await;
    eventually(async || node.read("access.log").ends_with('\n')).await;
    node.read("access.log")
}

#[tokio::test]
async fn the_access_log_has_the_chosen_fields_or_the_combined_format() {
    let line =
        logged("telemetry.access_log_fields = ['status', 'route', 'user_agent', 'referer']").await;
    let expected = json!({"status": 429, "route": "/", "user_agent": "say \"hi\"", "referer": "https://a.test/"});
    assert_eq!(serde_json::from_str::<Value>(&line).unwrap(), expected);

    let line =
        logged("telemetry.access_log_format = 'combined'\ntelemetry.access_log_query = true").await;
    assert!(line.starts_with("127.0.0.1 - - ["), "{line}");
    assert_contains(
        &line,
        r#"] "GET /a?b=1 HTTP/2.0" 429 4 "https://a.test/?token=1" "say \x22hi\x22""#,
    );
}

#[tokio::test]
async fn a_request_id_leads_to_each_origin_that_failed_and_why() {
    let mut origin = Origin::start().await;
    let keys = format!(
        "origins = ['http://127.0.0.1:1', {{ url = 'http://{}', backup = true }}]",
        origin.address
    );
    let node = Node::routing(&keys).start().await;
    let response = node.h2().start_get("/");
    origin.respond(502, &[], empty()).await;
    let reply = reply_to(response).await;
    let (id, address) = (reply.header("menshen-trace-id"), origin.address.to_string());

    eventually(async || try_command(&node, &format!("trace {id}")).await.success).await;
    for text in ["http://127.0.0.1:1", "refused", &address] {
        prints(&node, &format!("trace {id}"), text).await;
    }
    let is_logged = || {
        node.log()
            .lines()
            .any(|it| it.contains(id) && it.contains(&address))
    };
    eventually(async || is_logged()).await;
}

#[tokio::test]
async fn tail_follows_the_requests_that_pass_its_filters() {
    let node = Node::routing("reply = { status = 404 }")
        .route("[[site.route]]\npath = '/api/ok'\nreply = 'up'")
        .start()
        .await;
    let mut tail = menshen(&node.path(""))
        .args("tail --json --status 4xx --path /api --count 1 --admin".split(' '))
        .arg(node.admin_address().to_string())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut notices = BufReader::new(tail.stderr.take().unwrap()).lines();
    soon(notices.next_line()).await.unwrap();
    for path in ["/other", "/api/ok", "/api/gone"] {
        node.h2().get(path).await;
    }
    let output = soon(tail.wait_with_output()).await.unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["path"],
        "/api/gone"
    );
}
