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
    let sites = ["a.two.test", "bank.test"].map(site);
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
        assert_eq!(is_trusted_as(&edge, name).await, is_trusted, "{name}");
    }

    command(&pair.centre, "nodes allow two bank.test").await;
    command(&edge, "reload").await;
    eventually(async || is_trusted_as(&edge, "bank.test").await).await;
}

fn site(host: &str) -> String {
    format!("[[site]]\nhosts = ['{host}']\nroute = [{{ path = '/', reply = '' }}]\n")
}

async fn is_trusted_as(edge: &Node, name: &str) -> bool {
    !edge.h2().with_server_name(name).fails("/").await
}

#[tokio::test]
async fn after_its_first_day_an_edge_cannot_take_a_name_from_another_campus_or_the_centre() {
    let nats = Nats::single().await.for_nodes_with(Models::None);
    let centre = with_settable_clock(nats.node("centre", "centre")).route(&site("hq.test"));
    let centre = centre.start().await;
    command(&centre, "campuses set north").await;
    let join = async |id, campus, hosts: &[&str]| {
        let edge = nats.edge_with(campus, &invite(&centre, id, campus).await);
        let sites = String::from_iter(hosts.iter().map(|it| site(it)));
        with_settable_clock(edge).route(&sites).start().await
    };
    let theirs = ["both.test", "a.bank.test", "*.cdn.test", "later.test"];
    let one = join("one", "default", &theirs).await;
    let two = join("two", "north", &["both.test"]).await;
    for (edge, name) in [(&one, "later.test"), (&two, "both.test")] {
        eventually(async || is_trusted_as(edge, name).await).await;
    }

    for node in [&centre, &one, &two] {
        node.write("offset", "+25h");
    }
    let taken = ["a.bank.test", "*.bank.test", "a.cdn.test", "hq.test"];
    let added = String::from_iter(taken.iter().chain(&["own.test"]).map(|it| site(it)));
    let last = "[recognition]";
    two.reload(last, &format!("{added}{last}")).await;
    two.wait_for_log("site own.test has a new certificate")
        .await;
    for name in taken {
        let refusal = format!("another campus or the centre has [\"{name}\"]");
        two.wait_for_log(&refusal).await;
        assert!(!two.log().contains(&format!("site {name} has a new")));
    }
    command(&two, "clock --confirm").await;
    eventually(async || {
        let listed = command(&centre, "nodes list").await;
        listed.stdout.contains("menshen nodes allow two")
    })
    .await;

    command(&centre, "nodes allow two A.Bank.test").await;
    command(&two, "reload").await;
    two.wait_for_log("site a.bank.test has a new certificate")
        .await;

    let gates = "[[site]]\nhosts = ['*']\nroute = [{ path = '/v1/', service = 'gates' }]\n";
    centre.write("sites.toml", site("later.test") + gates);
    command(&centre, "rollout sites.toml --campus north --soak 1s").await;
    two.wait_for_log("site later.test has a new certificate")
        .await;
}
