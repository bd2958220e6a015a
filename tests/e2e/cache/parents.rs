//! A tier of parents between edges and their origin.

use futures_util::future::join_all;

use super::*;

async fn edge_of(parents: &[Node], origin: &Origin, protocol: &str) -> Node {
    let urls = Vec::from_iter(
        parents
            .iter()
            .map(|it| format!("https://{}", it.address(Protocol::H2))),
    );
    let roots = String::from_iter(parents.iter().map(|it| it.read("data/ca.pem")));
    let keys =
        format!("parents = {urls:?}\nparent_ca = 'parents.pem'\nparent_protocol = '{protocol}'");
    caching(origin)
        .route(&keys)
        .file("parents.pem", roots)
        .start()
        .await
}

async fn tiers(parents: usize, edges: usize) -> (Origin, Vec<Node>, Vec<Node>) {
    let origin = Origin::start().await;
    let parents = join_all((0..parents).map(|_| caching(&origin).start())).await;
    let edges =
        join_all((0..edges).map(|it| edge_of(&parents, &origin, ["h2", "h3"][it % 2]))).await;
    (origin, parents, edges)
}

#[tokio::test]
async fn five_edges_that_miss_at_once_cost_the_origin_one_fetch() {
    let (mut origin, parents, edges) = tiers(2, 5).await;
    let clients = Vec::from_iter(edges.iter().flat_map(|it| [it.h2(), it.h3()]));
    let responses = Vec::from_iter(clients.iter().map(|it| it.start_get("/cold")));
    let (feed, body) = feed();
    origin.respond(200, &[FRESH], body).await;
    feed.send("one ").await;
    let responses = soon(join_all(responses)).await;
    feed.send("copy").await;
    drop(feed);
    for response in responses {
        let reply = Reply::read(response.unwrap()).await.unwrap();
        assert_eq!(reply.text(), "one copy");
        let hops = Vec::from_iter(
            reply
                .headers
                .get_all("cache-status")
                .iter()
                .map(|it| it.to_str().unwrap()),
        )
        .join(", ");
        assert!(
            hops.starts_with("\"127.0.0.1:") && hops.contains(", menshen;"),
            "{hops}"
        );
    }
    assert!(!origin.has_pending_request());
    let asked =
        async || join_all(parents.iter().map(|it| it.metric("menshen_requests_total"))).await;
    eventually(async || matches!(asked().await[..], [0, 5] | [5, 0])).await;
}

#[tokio::test]
async fn a_dead_parent_is_passed_over_and_the_origin_is_the_last_resort() {
    let (mut origin, mut parents, edges) = tiers(2, 1).await;
    for (round, hops) in [2, 1].into_iter().enumerate() {
        parents[round].kill().await;
        for number in 0..8 {
            let response = edges[0].h2().start_get(&format!("/{round}/{number}"));
            let visit = origin.next().await;
            assert_eq!(visit.header("via").split(',').count(), hops);
            visit.respond_ok("up");
            assert_eq!(reply_to(response).await.text(), "up");
        }
    }
}

#[tokio::test]
async fn an_edge_that_was_purged_takes_no_old_copy_from_its_parent() {
    let (mut origin, _parents, mut edges) = tiers(1, 1).await;
    let fields = [FRESH, ("cache-tag", "shop")];
    miss(&edges[0].h2(), &mut origin, "/a", &fields, "first").await;
    for purge in [
        "purge https://localhost/a",
        "purge --prefix https://localhost/",
        "purge --tag shop",
    ] {
        command(&edges[0], purge).await;
        edges[0].restart().await;
        miss(&edges[0].h2(), &mut origin, "/a", &fields, purge).await;
    }
}

#[tokio::test]
async fn a_parent_shares_no_private_response() {
    let (mut origin, _parents, edges) = tiers(1, 2).await;
    for (edge, user) in edges.iter().zip(["ann", "bob"]) {
        let client = edge.h2().with_header("cookie", &format!("user={user}"));
        miss(&client, &mut origin, "/me", &[FRESH], user).await;
    }
}

#[tokio::test]
async fn an_edge_caches_by_what_the_origin_said_and_not_by_its_parents_response_headers() {
    let mut origin = Origin::start().await;
    let edits = "response_headers = { set.cache-control = 'public, max-age=9999', remove = ['set-cookie', 'cache-tag', 'vary'] }";
    let parents = [caching(&origin).route(edits).start().await];
    let edge = edge_of(&parents, &origin, "h2").await;
    let private = [
        &[("cache-control", "no-store")][..],
        &[FRESH, ("set-cookie", "a=1")],
        &[FRESH, ("vary", "x-user")],
    ];
    for (index, fields) in private.into_iter().enumerate() {
        for user in ["ann", "bob"] {
            let client = edge.h2().with_header("x-user", user);
            let reply = miss(&client, &mut origin, &format!("/{index}"), fields, user).await;
            assert_contains(reply.header("cache-status"), "127.0.0.1");
        }
    }
    miss(
        &edge.h2(),
        &mut origin,
        "/a",
        &[FRESH, ("cache-tag", "shop")],
        "a",
    )
    .await;
    assert_eq!(
        soon(edge.h2().get("/a")).await.header("cache-control"),
        FRESH.1
    );
    assert_eq!(json_of(&edge, "purge --tag shop").await["purged"], 1);
}
