//! Edges upload events, attendance, usage, audit entries and retained attempts to the centre.

use super::*;

#[tokio::test]
async fn what_an_edge_records_during_an_outage_arrives_once_even_if_nats_loses_everything() {
    let mut pair = Pair::new().await;
    let mut feed = Subscription::to(&pair.centre).await;
    swipe(&pair.gate(), "7").await;
    let event = feed.next().await.data;
    assert_eq!(event["node"], "one");
    assert_eq!(event["person"]["id"], "bob");

    pair.centre.kill().await;
    let gate = pair.gate();
    for _ in 0..20 {
        assert_eq!(
            present(&gate, "card=7&purpose=attendance", "").await,
            "matched bob"
        );
    }
    command(&pair.edge, "purge --tag a").await;
    pair.nats.kill().await;
    pair.nats.lose_storage();
    eventually(async || pair.edge.metric("menshen_fleet_unarchived_events").await >= 20).await;
    pair.nats.start().await;
    pair.centre.restart().await;

    let all = events(&pair.edge).await;
    eventually(async || events(&pair.centre).await == all).await;
    pair.edge
        .metric_reaches("menshen_fleet_unarchived_events", 0)
        .await;
    let today = jiff::Timestamp::now().strftime("%Y-%m-%d");
    let line = format!("attendance --from {today} --to {today}");
    assert_eq!(
        json_of(&pair.centre, &line).await["people"],
        json_of(&pair.edge, &line).await["people"]
    );
    let requests =
        async |node: &Node| get(node, "usage?by=gate").await["usage"][0]["requests"].clone();
    eventually(async || requests(&pair.centre).await == 21).await;
    let audit = columns_of(&pair.centre, "audit list", &["by", "action"]).await;
    assert_eq!(
        audit
            .iter()
            .filter(|it| *it == "owner at one cache.purge")
            .count(),
        1,
        "{audit:?}"
    );
    command(&pair.centre, "audit verify").await;

    let new = pair.nats.edge(&pair.centre, "two", "default").await;
    assert_eq!(swipe(&pair.gate_at(&new), "7").await, "matched bob");
}

#[tokio::test]
async fn a_doubtful_attempt_is_looked_at_again_at_the_centre() {
    let pair = Pair::with(Models::Synthetic).await;
    command(&pair.centre, "zones set default --keep-attempts-days 1").await;
    enrol(&pair.centre, "ann", drawing(ANN, 1)).await;
    pair.settle().await;

    assert_eq!(
        decide(&pair.gate(), drawing(STRANGER, 1)).await,
        "deny unknown"
    );

    let kept = async |node: &Node| json_of(node, "attempts list").await;
    eventually(async || kept(&pair.centre).await[0]["looked"] == true).await;
    assert_eq!(
        kept(&pair.centre).await[0]["trace_id"],
        kept(&pair.edge).await[0]["trace_id"]
    );
    assert!(!pair.nats.holds(&drawing(STRANGER, 1)[1000..1032]));
}

#[tokio::test]
async fn a_kept_attempt_that_would_hold_up_heartbeats_stays_at_its_edge() {
    let pair = Pair::with(Models::Synthetic).await;
    command(&pair.centre, "zones set default --keep-attempts-days 1").await;
    pair.settle().await;
    let mut large = drawing(STRANGER, 1).to_vec();
    large.resize(1 << 20, 0);
    let kept = async |node: &Node| columns_of(node, "attempts list", &["trace_id"]).await;

    for (frame, count) in [(large, 1), (drawing(STRANGER, 2).to_vec(), 2)] {
        assert_eq!(decide(&pair.gate(), frame).await, "deny unknown");
        eventually(async || kept(&pair.edge).await.len() == count).await;
    }

    let small = kept(&pair.edge).await.remove(1);
    eventually(async || kept(&pair.centre).await.contains(&small)).await;
    assert_eq!(kept(&pair.centre).await, [small]);
}
