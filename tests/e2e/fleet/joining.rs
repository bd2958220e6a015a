//! Joining a fleet: tokens, identities, revocation, and one certificate authority for all edges.

use super::*;

#[tokio::test]
async fn a_token_works_once_and_a_revoked_edge_forgets_its_people_until_it_joins_again() {
    let mut pair = Pair::with(Models::Synthetic).await;
    let used = pair.edge.read("join.token");
    let thief = pair
        .nats
        .edge_with("default", used.trim_start_matches('\u{feff}'))
        .start_unready()
        .await;
    thief.wait_for_log("another node has used the token").await;
    assert_eq!(thief.anonymous_admin().get("/readyz").await.status, 503);
    refuses(&pair.centre, "nodes add one", "node_exists").await;
    let other = pair.nats.edge(&pair.centre, "two", "default").await;
    assert_eq!(swipe(&pair.gate(), "7").await, "matched bob");

    command(&pair.centre, "nodes revoke one").await;
    eventually(async || swipe(&pair.gate(), "7").await == "not_synced").await;
    eventually(async || get(&pair.edge, "people").await["people"] == json!([])).await;
    assert_eq!(
        pair.edge.anonymous_admin().get("/readyz").await.problem(),
        "503 revoked"
    );
    command(&pair.centre, "people add cy --name Cy --cards 8").await;
    eventually(async || swipe(&pair.gate_at(&other), "8").await == "matched cy").await;
    assert_eq!(
        columns_of(&pair.centre, "nodes list", &["id", "state"]).await,
        ["two current", "one revoked"]
    );

    pair.centre
        .metric_reaches("menshen_fleet_nodes{state=\"revoked\"}", 1)
        .await;
    pair.edge
        .write("join.token", invite(&pair.centre, "one", "default").await);
    pair.edge.restart().await;
    pair.edge.wait_for_resync().await;
    assert_eq!(swipe(&pair.gate(), "8").await, "matched cy");
    let mut all = [events(&pair.edge).await, events(&other).await].concat();
    all.sort();
    eventually(async || events(&pair.centre).await == all).await;
}

#[tokio::test]
async fn what_cannot_be_an_edge_says_why() {
    let pair = Pair::new().await;
    let start = async |token: &str, data: &str| {
        pair.edge.write("join.token", token);
        let words = ["serve", "--config", "menshen.toml", "--data-dir", data];
        run(menshen(&pair.edge.path("")).args(words))
            .await
            .expect_failure()
            .to_owned()
    };
    let north = invite(&pair.centre, "n", "north").await;
    let own = pair.centre.path("data");

    assert!(start("", "new").await.contains("has not joined yet"));
    assert!(
        start(&north[..40], "new")
            .await
            .contains("not a whole join token")
    );
    assert!(
        start(&north, "data")
            .await
            .contains("another campus or centre")
    );
    assert!(
        start(&north, own.to_str().unwrap())
            .await
            .contains("of its own")
    );
    for line in [
        "people add x --name X",
        "people erase bob",
        "zones set z",
        "gates revoke lobby",
        "embedder rollback",
    ] {
        refuses(&pair.edge, line, "managed_at_centre").await;
    }
    refuses(&pair.edge, "nodes list", "not_a_centre").await;
}

#[tokio::test]
async fn one_credential_works_at_every_edge_and_a_subscriber_that_moves_is_told_of_the_gap() {
    let pair = Pair::new().await;
    let token = invite(&pair.centre, "two", "default").await;
    let other = pair
        .nats
        .edge_with("default", &token)
        .listener("client_certificates = true")
        .start()
        .await;
    let code = json_of(&pair.centre, "people qr bob").await;
    let issued = pair
        .centre
        .admin()
        .post("/v1/gates/lobby/certificate", "")
        .await
        .json();
    other.write("gate.pem", issued["pem"].as_str().unwrap());
    let reader = json_of(&pair.centre, "tokens add reader --role subscriber").await;
    pair.settle().await;
    let follow = async |node: &Node, last: &str| {
        Subscription::open(
            &node
                .anonymous_admin()
                .bearer(reader["token"].as_str().unwrap()),
            "",
            last,
        )
        .await
    };

    let mut here = follow(&pair.edge, "").await;
    let query = format!("qr={}", code["code"].as_str().unwrap());
    for gate in [
        pair.gate(),
        pair.gate_at(&other),
        other.h2().with_client_cert(other.path("gate.pem")),
    ] {
        assert_eq!(present(&gate, &query, "").await, "matched bob");
    }
    let last = here.next().await.id.to_string();
    for node in [&other, &pair.centre] {
        assert_eq!(follow(node, &last).await.next().await.kind, "gap");
    }
    assert_eq!(follow(&other, "2").await.next().await.kind, "gap");
}

#[tokio::test]
async fn an_edge_gets_certificates_only_for_the_names_that_it_was_given() {
    let pair = Pair::new().await;
    let added = json_of(&pair.centre, "nodes add two --names localhost,*.two.test").await;
    let sites = ["a.two.test", "bank.test"].map(|host| {
        format!("[[site]]\nhosts = ['{host}']\nroute = [{{ path = '/', reply = '' }}]\n")
    });
    let edge = pair
        .nats
        .edge_with("default", added["token"].as_str().unwrap())
        .route(&sites.concat())
        .start_unready()
        .await;
    edge.wait_for_log("may not have the names [\"bank.test\"]")
        .await;

    for (name, is_trusted) in [
        ("localhost", true),
        ("a.two.test", true),
        ("bank.test", false),
    ] {
        let client = edge.h2().with_server_name(name);
        assert_eq!(!client.fails("/").await, is_trusted, "{name}");
    }
}
