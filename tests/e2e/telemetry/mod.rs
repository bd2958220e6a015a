//! A node's metrics, logs, traces and diagnostics.

mod doctor;
mod logs;
mod poor_link;
mod requests;
mod streams;
mod traces;
mod usage;

use serde_json::Value;

use crate::harness::*;

const ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

fn traced(client: &Client) -> Client {
    client.with_header("traceparent", &format!("00-{ID}-00f067aa0ba902b7-01"))
}

/// A record is written when its exchange has ended on the node, which a client may see first.
async fn eventually<T>(look: impl AsyncFnMut() -> Option<T>) -> T {
    within(60, poll(look)).await
}

async fn reaches(node: &Node, series: &str, count: u64) {
    eventually(async || (node.metric(series).await >= count).then_some(())).await;
    assert_eq!(node.metric(series).await, count, "{series}");
}

async fn trace(node: &Node) -> Value {
    let path = format!("/v1/traces/{ID}");
    eventually(async || Some(node.admin().get(&path).await).filter(|reply| reply.status == 200))
        .await
        .json()
}

/// Its duration in milliseconds, or 0 if it is not there.
fn stage(trace: &Value, name: &str) -> f64 {
    let mut stages = trace["stages"].as_array().unwrap().iter();
    let found = stages.find(|stage| stage["name"] == name);
    found.map_or(0.0, |stage| stage["duration_ms"].as_f64().unwrap())
}

async fn usage(node: &Node) -> Value {
    get(node, "usage?since=1h").await["total"].take()
}
