//! Streams, keys and budgets across a fleet.

use http::Method;

use super::*;
use crate::llm::support::*;

struct Fleet {
    origin: Origin,
    /// The centre, and edges of two campuses.
    nodes: [Node; 3],
    nats: Nats,
}

impl Fleet {
    async fn start() -> Self {
        let (origin, nats) = (
            Origin::start().await,
            Nats::single().await.for_nodes_with(Models::None),
        );
        let route = origin.route("/v1/chat/") + "\nllm = true\nresume = '1h'\nmanaged_keys = true";
        let centre = nats.node("centre", "centre").route(&route).start().await;
        command(&centre, "campuses set north").await;
        let edge = async |id, campus| {
            nats.edge_with(campus, &invite(&centre, id, campus).await)
                .route(&route)
                .start()
                .await
        };
        let (one, two) = (edge("one", "default").await, edge("two", "north").await);
        Self {
            origin,
            nodes: [centre, one, two],
            nats,
        }
    }

    /// A client for each node, once all of them have the key.
    async fn clients(&self, flags: &str) -> [Client; 3] {
        let key = create_key(&self.nodes[0], format!("team {flags}").trim()).await;
        for node in &self.nodes {
            eventually(async || node.admin().get("/v1/keys/team").await.status == 200).await;
        }
        let ca = Some(self.nodes[0].ca());
        (self.nodes.each_ref())
            .map(|it| Client::new(Protocol::H1, it.address(Protocol::H1), ca.clone()).bearer(&key))
    }
}

#[tokio::test]
async fn a_stream_is_resumed_joined_and_cancelled_at_any_node_and_counted_once() {
    let mut fleet = Fleet::start().await;
    let clients = fleet.clients("").await;
    for (holder, client) in clients.iter().enumerate() {
        let keyed = |client: &Client| client.with_header("idempotency-key", &holder.to_string());
        let (feed, id) =
            begin_and_leave(&fleet.nodes[holder], &keyed(client), &mut fleet.origin).await;
        feed.send(token("a private answer")).await;
        let others = [1, 2].map(|step| &clients[(holder + step) % 3]);

        let mut resumed = Events::resume(others[0], &id).await;
        let mut joined = Events::new(
            keyed(others[1])
                .open(Method::POST, CHAT, full(prompt("m")))
                .await,
        );

        assert_eq!(
            [resumed.next().await, joined.next().await],
            ["a private answer", "one"]
        );
        feed.send(ending(7, 2)).await;
        resumed.next().await;
        assert_eq!(resumed.next().await, "[DONE]");
        others[1]
            .with_header("last-event-id", &id)
            .call(Method::DELETE, CHAT, empty())
            .await;
        soon(feed.cancelled()).await;
        for node in &fleet.nodes {
            node.metric_reaches("menshen_streams_open", 0).await;
        }
    }

    assert!(!fleet.origin.has_pending_request());
    within(
        60,
        until(async || totals(&fleet.nodes[0], ["input_tokens", "generations"]).await == [21, 3]),
    )
    .await;
    assert!(!fleet.nats.holds(b"private"));
}

#[tokio::test]
async fn an_upgraded_edge_still_serves_its_old_streams_and_a_lost_bus_is_a_reason_to_retry() {
    let mut fleet = Fleet::start().await;
    let [_, one, two] = fleet.clients("").await;
    let (feed, id) = begin_and_leave(&fleet.nodes[1], &one, &mut fleet.origin).await;
    let mut events = Events::resume(&two, &id).await;

    fleet.nodes[1].upgrade().await;
    fleet.nodes[2].upgrade().await;
    feed.send(token("two")).await;
    assert_eq!(within(60, events.next()).await, "two");
    fleet.nats.kill().await;

    let refused = try_resume(&two, &id).await;
    assert_eq!(
        (&*api_error(&refused), refused.header("retry-after")),
        ("503 stream_unreachable", "1")
    );
    assert_eq!(Events::resume(&one, &id).await.next().await, "two");
    assert_eq!(
        spend(
            &two.with_header("idempotency-key", "1"),
            &mut fleet.origin,
            1,
            1
        )
        .await
        .status,
        200
    );
}

#[tokio::test]
async fn a_budget_is_shared_and_each_node_overshoots_only_until_it_hears_of_the_others() {
    let mut fleet = Fleet::start().await;
    let clients = fleet.clients("--budget 100/month").await;
    refuses(&fleet.nodes[1], "keys revoke team", "change them there").await;
    fleet.nats.kill().await;
    for client in &clients[1..] {
        assert_eq!(spend(client, &mut fleet.origin, 40, 20).await.status, 200);
    }

    fleet.nats.start().await;

    for (node, client) in fleet.nodes.iter().zip(&clients) {
        within(
            60,
            until(async || get(node, "keys/team").await["tokens_this_month"] == 120),
        )
        .await;
        assert_eq!(
            api_error(&client.post(CHAT, prompt("m")).await),
            "429 insufficient_quota"
        );
    }
    command(&fleet.nodes[0], "keys revoke team").await;
    for client in &clients {
        eventually(async || client.post(CHAT, prompt("m")).await.status == 401).await;
    }
}

#[tokio::test]
async fn a_centre_that_has_yet_to_reach_the_bus_does_not_call_a_stream_expired() {
    let mut fleet = Fleet::start().await;
    let clients = fleet.clients("").await;
    let (_feed, id) = begin_and_leave(&fleet.nodes[1], &clients[1], &mut fleet.origin).await;
    fleet.nats.kill().await;

    fleet.nodes[0].stop().await;
    fleet.nodes[0].restart().await;

    let key = create_key(&fleet.nodes[0], "other").await;
    let client = fleet.nodes[0]
        .h2()
        .bearer(&key)
        .with_header("last-event-id", &id);
    assert_eq!(
        api_error(&soon(client.post(CHAT, prompt("m"))).await),
        "503 stream_unreachable"
    );
}
