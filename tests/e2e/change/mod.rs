//! Reloads and upgrades.

mod reloading;
mod under_load;
mod upgrading;

use http::Method;

use crate::harness::*;

/// An event stream that the test writes to.
struct Open(BodySender, Body);

impl Open {
    async fn stream(client: &Client, origin: &mut Origin) -> Self {
        let (feed, body) = origin
            .open_stream(client, "/events", "text/event-stream")
            .await;
        Self(feed, body)
    }

    async fn flows(&mut self) {
        assert!(self.0.send("data: on\n\n").await);
        assert_eq!(next_chunk(&mut self.1).await, "data: on\n\n");
    }

    async fn ends_whole(mut self) {
        self.flows().await;
        drop(self.0);
        soon(http_body_util::BodyExt::collect(self.1))
            .await
            .unwrap();
    }
}

/// It answers "one", and has the origin on `/events`.
fn node_with(origin: &Origin) -> NodeBuilder {
    Node::routing("reply = \"one\"").route(&origin.route("/events"))
}
