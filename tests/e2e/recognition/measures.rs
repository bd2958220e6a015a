//! The optimisations that save engine time, as a gate and the owner see them.

use bytes::Bytes;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::photos::*;
use super::support::*;
use crate::harness::*;

/// The event of one more attempt.
async fn event(building: &Building, query: &str, frame: Bytes) -> Value {
    let mut events = Subscription::to(&building.node).await;
    ask(&building.gate(), query, frame).await;
    events.next().await.data
}

async fn set_zone(building: &Building, settings: Value) {
    let reply = put(&building.node.admin(), "/v1/zones/default", settings).await;
    assert_eq!(reply.status, 200, "{reply:?}");
}

#[tokio::test]
async fn a_zone_says_how_many_retries_come_before_a_fallback() {
    let building = Building::synthetic(Protocol::H2).await;
    set_zone(&building, json!({ "retries": 2 })).await;

    let retry = ("retry no_face", "camera");
    let fallback = ("fallback too_many_tries", "card");
    for (expected, hint) in [retry, retry, fallback] {
        let reply = recognize(&building.gate(), scene(&[])).await;
        assert_eq!(reply.status, 200);
        assert_eq!(gist(&reply.json()), expected);
        assert!(reply.json()["hint"].as_str().unwrap().contains(hint));
    }

    let reply = recognize(&building.gate(), drawing(ANN, 2)).await;
    assert_eq!(gist(&reply.json()), "allow ann");
    for stage in ["upload", "queue", "quality", "search", "rules", "journal"] {
        assert_contains(reply.header("server-timing"), &format!("{stage};dur="));
    }
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_scheduled_peak_lowers_a_zone_only_to_its_floors_and_events_say_so() {
    let setup =
        Node::with_gates().recognition("peak = { schedule = [\"00:00-12:00\", \"12:00-00:00\"] }");
    let building = Building::with(setup, Protocol::H2).await;
    building
        .node
        .wait_for_log("the peak profile starts, by schedule")
        .await;
    set_liveness(&building.node, "default", "strict").await;

    let usual = event(&building, "", read_data(REAL)).await["ran"].take();
    set_zone(
        &building,
        json!({ "peak_liveness": "balanced", "peak_false_accept_target": 0.02 }),
    )
    .await;
    let lowered = event(&building, "", read_data(REAL)).await["ran"].take();

    assert_eq!(
        json!([usual["peak"], usual["liveness"], lowered["liveness"]]),
        json!([true, "strict", "balanced"])
    );
    assert_eq!(usual["detector_side"], 192);
    assert!(lowered["threshold"].as_f64().unwrap() <= usual["threshold"].as_f64().unwrap());
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn load_starts_the_peak_and_quiet_ends_it() {
    let setup = Node::with_gates().recognition("peak = { start_load = 0.2, hold = \"1s\" }");
    let building = Building::with(setup, Protocol::H2).await;
    let gate = building.gate();
    assert_eq!(
        event(&building, "", photo(ANN, 2)).await["ran"]["peak"],
        false
    );

    join_all((0..40).map(|_| recognize(&gate, photo(ANN, 3)))).await;

    building
        .node
        .wait_for_log("the peak profile starts, by load")
        .await;
    building.node.wait_for_log("the peak profile ends").await;
    let events = journal(&building).await;
    assert!(events.iter().any(|event| event["ran"]["peak"] == true));
    assert_eq!(
        event(&building, "", photo(ANN, 2)).await["ran"]["peak"],
        false
    );
}

#[tokio::test]
async fn repeats_and_the_hot_set_never_outlast_a_change_of_rights_or_an_erasure() {
    let building = Building::synthetic(Protocol::H2).await;
    let (admin, gate) = (building.node.admin(), building.gate());
    assert_eq!(
        event(&building, "", drawing(ANN, 2)).await["ran"]["cached"],
        false
    );
    assert_eq!(
        event(&building, "", drawing(ANN, 2)).await["ran"]["cached"],
        true
    );
    let turn_hot = async || {
        within(20, async {
            // Bytes after a JPEG's end make it a new frame, and so no repeat.
            let fresh = || {
                [&drawing(ANN, 1), &fastrand::u64(..).to_le_bytes()[..]]
                    .concat()
                    .into()
            };
            until(async || event(&building, "", fresh()).await["ran"]["search"] == "hot_set").await;
        })
        .await
    };
    turn_hot().await;

    put(&admin, "/v1/groups/lab", json!({})).await;
    set_zone(&building, json!({ "groups": ["lab"] })).await;
    assert_eq!(
        recognize(&gate, drawing(ANN, 1)).await.json()["reason"],
        "not_in_group"
    );
    put(&admin, "/v1/people/ann", json!({ "groups": ["lab"] })).await;
    turn_hot().await;
    put(&admin, "/v1/campuses/north", json!({})).await;
    put(&admin, "/v1/people/ann", json!({ "campuses": ["north"] })).await;
    assert_eq!(decide(&gate, drawing(ANN, 1)).await, "deny unknown");
    set_zone(&building, json!({ "campus": "north" })).await;
    turn_hot().await;

    delete(&admin, "/v1/people/ann").await;
    for number in [1, 2] {
        assert_eq!(decide(&gate, drawing(ANN, number)).await, "deny unknown");
    }
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_second_embedder_serves_people_enrolled_before_it_and_after() {
    let mut building = Building::new(Protocol::H2).await;
    set_zone(&building, json!({ "second_look": "attendance" })).await;
    let heavy = async |building: &Building, query, face| {
        let event = event(building, query, photo(face, 2)).await;
        json!([gist(&event), event["ran"]["heavy_pass"]])
    };
    assert_eq!(heavy(&building, "", ANN).await, json!(["allow ann", null]));
    assert_eq!(
        heavy(&building, "purpose=attendance", ANN).await,
        json!(["allow ann", "embedder"])
    );

    let file = test_data("models/onnx/mobilefacenet_192.onnx");
    let second = format!("[recognition]\nsecond_embedder = {{ file = {file:?} }}");
    building.node.edit_config("[recognition]", &second);
    building.node.restart().await;
    building
        .node
        .wait_for_log("templates of 1 earlier photos")
        .await;
    enrol(&building.node, "bob", photo(BOB, 1)).await;

    for (face, answer) in [(ANN, "allow ann"), (BOB, "allow bob")] {
        assert_eq!(
            heavy(&building, "purpose=attendance", face).await,
            json!([answer, "embedder"])
        );
    }
}
