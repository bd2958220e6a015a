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

async fn pair(keys: &str) -> (Named, Named, Node) {
    let (a, b) = (Named::start("a").await, Named::start("b").await);
    let node = Node::routing(&format!("origins = [{}, {}]\n{keys}", a.url(), b.url()));
    (a, b, node.start().await)
}
