//! Staged rollouts of site configuration, and fleet-wide purges.

use super::*;

const GATES: &str = "[[site.route]]\r\npath = '/v1/'\r\nservice = 'gates'\r\n";

fn sites(centre: &Node, route: &str) {
    let text = format!(
        "\u{feff}[[site]]\r\nhosts = ['*']\r\n[[site.route]]\r\npath = '/'\r\n{route}\r\n{GATES}"
    );
    centre.write("sites.toml", text);
}

async fn says(edge: &Node) -> String {
    edge.h2().get("/").await.text().to_owned()
}

#[tokio::test]
async fn sites_go_to_one_edge_then_a_share_then_all_across_a_restart_of_the_centre() {
    let mut pair = Pair::new().await;
    let mut others = Vec::new();
    for id in ["two", "three", "away"] {
        others.push(pair.nats.edge(&pair.centre, id, "default").await);
    }
    let mut away = others.pop().unwrap();
    away.kill().await;
    pair.centre.restart().await;
    sites(&pair.centre, "reply = 'new'");

    command(
        &pair.centre,
        "rollout sites.toml --soak 4s --share 50 --no-wait",
    )
    .await;
    refuses(&pair.centre, "rollout sites.toml", "rollout_running").await;
    let mut seen = Vec::<String>::new();
    within(
        90,
        until(async || {
            let now = get(&pair.centre, "rollout").await;
            let count = now["nodes"].as_array().unwrap().len();
            let now = format!("{} {count}", columns(&json!([now]), &["state", "stage"])[0]);
            if !seen.contains(&now) && count > 0 && seen.push_mut(now).contains("share") {
                pair.centre.restart().await;
            }
            seen.last().is_some_and(|it| !it.starts_with("running"))
        }),
    )
    .await;

    assert_eq!(
        seen,
        [
            "running one 1",
            "running share 2",
            "running all 3",
            "done all 3"
        ]
    );
    away.restart().await;
    eventually(async || says(&away).await == "new").await;
    pair.nats.kill().await;
    pair.edge.restart().await;
    command(&pair.edge, "reload").await;
    for edge in others.iter().chain([&pair.edge]) {
        assert_eq!(says(edge).await, "new");
    }
}

#[tokio::test]
async fn sites_that_fail_or_are_refused_get_no_further_than_one_edge() {
    let pair = Pair::new().await;
    let spared = pair.nats.edge(&pair.centre, "two", "default").await;
    sites(&pair.centre, "reply = 'good'");
    prints(
        &pair.centre,
        "rollout sites.toml --soak 1s",
        "are rolled out",
    )
    .await;
    let (client, reloads) = (pair.edge.h2(), spared.log().matches("reloaded").count());
    let traffic = async {
        loop {
            client.get("/").await;
            pace(20).await;
        }
    };
    // New sites are judged against the traffic before them.
    let baseline = async || {
        let requests = async || pair.edge.metric("menshen_requests_total").await;
        let enough = requests().await + 100;
        eventually(async || requests().await >= enough).await;
    };
    let rollouts = async {
        baseline().await;
        sites(&pair.centre, "origins = ['http://127.0.0.1:1']");
        let failed = try_command(&pair.centre, "rollout sites.toml --soak 60s").await;
        assert!(!failed.success, "{failed:?}");
        assert_contains(&failed.stdout, "responses were errors");
        eventually(async || says(&pair.edge).await == "good").await;
        baseline().await;

        sites(&pair.centre, "replay = 'typo'");
        let refused = try_command(&pair.centre, "rollout sites.toml").await;
        assert_contains(&refused.stdout, "\"one\" refused it");
        assert_contains(&refused.stdout, "replay");

        sites(&pair.centre, "reply = 'doubtful'");
        command(&pair.centre, "rollout sites.toml --no-wait").await;
        eventually(async || says(&pair.edge).await == "doubtful").await;
        command(&pair.centre, "rollout --stop").await;
        eventually(async || says(&pair.edge).await == "good").await;
    };
    tokio::select! { () = traffic => {}, () = rollouts => {} }

    assert_eq!(spared.log().matches("reloaded").count(), reloads);
    pair.centre.write("whole.toml", "workers = 2");
    refuses(&pair.centre, "rollout whole.toml", "whole.toml:1").await;
}

#[tokio::test]
async fn a_purge_reaches_an_edge_that_was_away() {
    let (mut pair, mut origin) = (Pair::new().await, Origin::start().await);
    let token = invite(&pair.centre, "two", "default").await;
    let edge = pair
        .nats
        .edge_with("default", &token)
        .route(&origin.route("/"))
        .route("cache = true")
        .start()
        .await;
    let client = edge.h2();
    let mut fetch = async |text: &'static str| {
        let response = client.start_get("/page");
        origin
            .respond(
                200,
                &[("cache-control", "max-age=600"), ("cache-tag", "news")],
                full(text),
            )
            .await;
        reply_to(response).await;
    };
    fetch("old").await;

    pair.nats.kill().await;
    command(&pair.centre, "purge --tag news").await;
    pair.centre.restart().await;
    assert_eq!(client.get("/page").await.text(), "old");
    pair.nats.start().await;

    eventually(async || {
        columns(&get(&pair.centre, "nodes").await["nodes"], &["has_purged"]) == ["true"; 2]
    })
    .await;
    fetch("new").await;
    assert_eq!(client.get("/page").await.text(), "new");
}

#[tokio::test]
async fn sites_that_would_leave_the_gates_unanswered_are_taken_back() {
    let pair = Pair::new().await;
    let text = "[[site]]\nhosts = ['*']\nroute = [{ path = '/', reply = 'new' }]";
    pair.centre.write("sites.toml", text);

    let refused = try_command(&pair.centre, "rollout sites.toml --soak 5s").await;

    assert!(!refused.success, "{refused:?}");
    assert_contains(&refused.stdout, "serves gates");
}

#[tokio::test]
async fn the_doctor_at_a_centre_sees_an_edge_that_has_gone() {
    let mut pair = Pair::with(Models::Synthetic).await;
    pair.settle().await;
    let is_seen = async |centre| {
        json_of(centre, "doctor").await["findings"]
            .to_string()
            .contains("fleet_cut_off")
    };
    eventually(async || !is_seen(&pair.centre).await).await;

    pair.edge.kill().await;

    within(60, until(async || is_seen(&pair.centre).await)).await;
}
