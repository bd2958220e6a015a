//! Replication of changes from the centre to the edges, including disconnected edges.

use super::*;

#[tokio::test]
async fn an_enrolment_reaches_the_edge_and_an_erasure_is_confirmed_by_each() {
    let pair = Pair::with(Models::Synthetic).await;
    let mut away = pair.nats.edge(&pair.centre, "two", "default").await;
    enrol(&pair.centre, "ann", drawing(ANN, 1)).await;
    eventually(async || decide(&pair.gate(), drawing(ANN, 2)).await == "allow ann").await;
    assert_eq!(
        decide(&pair.gate(), drawing(STRANGER, 1)).await,
        "deny unknown"
    );
    assert!(pair.nats.holds(b"menshen.down.default") && !pair.nats.holds(b"Robert"));
    pair.settle().await;

    away.kill().await;
    command(&pair.centre, "people erase ann").await;
    let latest = async || {
        columns_of(
            &pair.centre,
            "nodes changes --limit 1",
            &["kind", "state", "applied", "pending"],
        )
        .await
    };
    eventually(async || latest().await == [r#"person erased ["one"] ["two"]"#]).await;
    assert_eq!(decide(&pair.gate(), drawing(ANN, 2)).await, "deny unknown");
    away.restart().await;
    eventually(async || latest().await == [r#"person erased ["one","two"] []"#]).await;
    assert_eq!(
        decide(&pair.gate_at(&away), drawing(ANN, 2)).await,
        "deny unknown"
    );
}

#[tokio::test]
async fn an_edge_boots_and_decides_alone_until_its_zone_says_that_it_is_too_stale() {
    let mut pair = Pair::new().await;
    let mut tokens = Vec::new();
    for (zone, rule) in [
        ("vault", "refuse"),
        ("office", "exit_only"),
        ("canteen", "carry_on"),
    ] {
        command(
            &pair.centre,
            &format!("zones set {zone} --max-stale-seconds 10 --when-stale {rule}"),
        )
        .await;
        tokens.push(add_gate(&pair.centre, json!({ "id": zone, "zone": zone })).await);
    }
    pair.settle().await;
    let reasons = async |edge: &Node| {
        let mut all = Vec::new();
        for (token, way) in tokens.iter().flat_map(|it| [(it, "in"), (it, "out")]) {
            let gate = edge.h3().bearer(token);
            all.push(
                ask(&gate, &format!("card=7&direction={way}"), "")
                    .await
                    .json()["reason"]
                    .as_str()
                    .unwrap()
                    .to_owned(),
            );
        }
        all.join(" ")
    };
    assert_eq!(reasons(&pair.edge).await, ["matched"; 6].join(" "));

    pair.centre.kill().await;
    pair.nats.kill().await;
    pair.edge.restart().await;
    assert_eq!(swipe(&pair.gate(), "7").await, "matched bob");
    let staleness = async || pair.edge.gauge("menshen_fleet_staleness_seconds").await;
    eventually(async || staleness().await > 10.0).await;
    assert!(staleness().await < 20.0);
    assert_eq!(
        reasons(&pair.edge).await,
        "stale stale stale matched matched matched"
    );
    assert_eq!(swipe(&pair.gate(), "7").await, "matched bob");

    pair.nats.start().await;
    pair.centre.restart().await;
    eventually(async || !reasons(&pair.edge).await.contains("stale")).await;
}

#[tokio::test]
async fn a_restored_centre_learns_again_what_it_had_taken_away_and_what_had_happened() {
    let mut pair = Pair::with(Models::Synthetic).await;
    command(&pair.centre, "people add cy --name Cy --cards 8").await;
    enrol(&pair.centre, "ann", drawing(ANN, 1)).await;
    let side = add_gate(&pair.centre, json!({ "id": "side" })).await;
    pair.settle().await;
    command(&pair.centre, "backup old.bak").await;
    for line in [
        "people erase bob",
        "people set cy --status suspended",
        "people set ann --consent=false",
        "gates revoke side",
    ] {
        command(&pair.centre, line).await;
    }
    pair.settle().await;
    let answers = async |gate: Client| {
        let others = [
            swipe(&gate, "7").await,
            swipe(&gate, "8").await,
            swipe(&gate.bearer(&side), "8").await,
        ];
        [decide(&gate, drawing(ANN, 2)).await, others.join(", ")].join(", ")
    };
    let expected = answers(pair.gate()).await;
    assert!(!expected.contains("matched"), "{expected}");
    assert!(!expected.contains("allow"), "{expected}");
    assert!(expected.ends_with("unauthorized"), "{expected}");
    let happened = events(&pair.edge).await;
    eventually(async || events(&pair.centre).await == happened).await;

    restore(&mut pair.centre, "old.bak").await;
    // A change to someone whom the backup has brought back.
    command(&pair.centre, "people set bob --name Bobby").await;
    eventually(async || {
        assert_eq!(answers(pair.gate()).await, expected);
        pair.centre.admin().get("/v1/people/bob").await.status == 404
    })
    .await;
    pair.settle().await;
    let happened = events(&pair.edge).await;
    eventually(async || events(&pair.centre).await == happened).await;
    assert_eq!(answers(pair.gate()).await, expected);
    assert_eq!(answers(pair.gate_at(&pair.centre)).await, expected);
}

#[tokio::test]
async fn a_restored_edge_catches_up_and_its_new_events_still_arrive() {
    let mut pair = Pair::new().await;
    command(&pair.edge, "backup old.bak").await;
    for _ in 0..3 {
        swipe(&pair.gate(), "7").await;
    }
    eventually(async || events(&pair.centre).await.len() == 3).await;
    command(&pair.centre, "people erase bob").await;
    pair.settle().await;

    pair.nats.kill().await;
    restore(&mut pair.edge, "old.bak").await;
    let plain = Client::new(Protocol::H1, pair.edge.plain_address(), None).bearer(&pair.token);
    assert!(swipe(&plain, "7").await.starts_with("stale"));
    pair.nats.start().await;
    pair.edge.wait_for_resync().await;
    assert_eq!(swipe(&pair.gate(), "7").await, "unknown_card");
    eventually(async || events(&pair.centre).await.len() == 5).await;
}

#[tokio::test]
async fn an_edge_and_a_centre_go_on_through_an_upgrade() {
    let pair = Pair::new().await;
    pair.edge.upgrade().await;
    pair.centre.upgrade().await;

    command(&pair.centre, "people add cy --name Cy --cards 8").await;
    pair.settle().await;
    assert_eq!(swipe(&pair.gate(), "8").await, "matched cy");
    eventually(async || events(&pair.centre).await.len() == 1).await;
}

#[tokio::test]
async fn an_edge_that_was_given_no_time_zone_goes_by_its_centres() {
    let nats = Nats::single().await;
    let centre = (nats.node("centre", "centre")).recognition("time_zone = 'Asia/Shanghai'");
    let centre = centre.start_unready().await;
    let hour = jiff::Timestamp::now()
        .in_tz("Asia/Shanghai")
        .unwrap()
        .hour();
    let hours = format!("schedules set now --hours {hour}:00-{}:00", (hour + 2) % 24);
    for line in [
        &hours,
        "zones set default --schedule now",
        "people add ann --name Ann --cards 1",
    ] {
        command(&centre, line).await;
    }
    let token = add_gate(&centre, json!({ "id": "door" })).await;

    let edge = nats.edge(&centre, "one", "default").await;

    let ca = Some(centre.ca());
    let gate = Client::new(Protocol::H3, edge.address(Protocol::H3), ca).bearer(&token);
    assert_eq!(present(&gate, "card=1", "").await, "matched ann");
}

#[tokio::test]
async fn an_unconfirmed_erasure_stays_listed_after_newer_changes_and_after_its_edge_is_revoked() {
    let mut pair = Pair::new().await;
    pair.settle().await;
    pair.edge.kill().await;
    command(&pair.centre, "people erase bob").await;
    command(&pair.centre, "nodes changes").await;
    command(&pair.centre, "zones set default --card-and-face").await;
    let erasures = async || {
        let mut all = columns_of(
            &pair.centre,
            "nodes changes --limit 1",
            &["state", "pending", "revoked"],
        )
        .await;
        all.retain(|it| it.starts_with("erased"));
        all
    };
    assert_eq!(erasures().await, [r#"erased ["one"] []"#]);

    eventually(async || columns_of(&pair.centre, "nodes list", &["state"]).await == ["silent"])
        .await;
    command(&pair.centre, "nodes revoke one").await;

    assert!(
        erasures()
            .await
            .contains(&r#"erased [] ["one"]"#.to_owned())
    );
}

#[tokio::test]
async fn a_zone_from_before_an_edges_upgrade_shows_its_campuss_time_zone() {
    let pair = Pair::new().await;
    command(&pair.centre, "campuses set default --time-zone Asia/Tokyo").await;
    pair.settle().await;
    let forget = "UPDATE zones SET settings = json_remove(settings, '$.time_zone')";
    assert_eq!(pair.edge.store().execute(forget, []), Ok(1));

    eventually(async || get(&pair.edge, "zones/default").await["time_zone"] == "Asia/Tokyo").await;
    let zones = get(&pair.edge, "zones").await;
    assert_eq!(zones["zones"][0]["time_zone"], "Asia/Tokyo");
}
