//! Several origins, their names, and their certificates.

mod balancing;
mod failing;
mod names;
mod ordinary;
mod tls;

use crate::harness::*;

/// Who answered each of so many requests in turn.
async fn answers(client: &Client, count: usize) -> String {
    let mut names = String::new();
    for _ in 0..count {
        names += client.get("/").await.text();
    }
    names
}

async fn pair(keys: &str) -> (NamedOrigin, NamedOrigin, Node) {
    let (a, b) = (NamedOrigin::start("a").await, NamedOrigin::start("b").await);
    let node = Node::routing(&format!("origins = [{}, {}]\n{keys}", a.url(), b.url()));
    (a, b, node.start().await)
}
