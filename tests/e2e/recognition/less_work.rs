//! Early retries, regions, the cascade and the cache, as a gate and the owner see them.

use bytes::Bytes;
use models::Image;
use serde_json::{Value, json};

use super::photos::*;
use super::support::*;
use crate::harness::*;

/// Against their first photo, their fourth falls just short until a second look.
const DOUBTFUL: &str = "00108";

/// Ann's second photo, shrunk to `detail` and enlarged again, with its levels changed by `light`.
fn spoilt(detail: u32, light: fn(f32, [usize; 2]) -> f32) -> Bytes {
    let (small, side) = (decode(&photo(ANN, 2)).shrink_to(detail), detail as f32);
    let rgb = (0..250 * 250 * 3).map(|at| {
        let place = [at / 3 % 250, at / 750];
        let [x, y] =
            place.map(|at| ((at as f32 + 0.5) * side / 250.0 - 0.5).clamp(0.0, side - 1.01));
        let level =
            |x: usize, y: usize| f32::from(small.rgb()[(y * detail as usize + x) * 3 + at % 3]);
        let row =
            |y| level(x as usize, y) * (1.0 - x.fract()) + level(x as usize + 1, y) * x.fract();
        light(
            row(y as usize) * (1.0 - y.fract()) + row(y as usize + 1) * y.fract(),
            place,
        ) as u8
    });
    let image = Image::from_rgb(250, 250, rgb.collect()).unwrap();
    image.encode_jpeg(95).unwrap().into()
}

/// What each event so far says had run.
async fn ran(building: &Building, what: &str) -> Value {
    let events = journal(building).await;
    events
        .iter()
        .map(|event| event["ran"][what].clone())
        .collect()
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_poor_frame_is_a_retry_before_any_matching_and_the_fourth_is_a_fallback() {
    let setup = Node::with_gates().recognition("min_quality = 0.5");
    let building = Building::with(setup, Protocol::H3).await;
    let gate = building.gate();
    let blurred = spoilt(18, |level, _| level);
    let dark = spoilt(250, |level, _| level * 0.06);
    let backlit = spoilt(250, |level, [x, y]| {
        match x.abs_diff(125) < 75 && y.abs_diff(125) < 90 {
            true => level * 0.12,
            false => 220.0,
        }
    });

    for (frame, expected, hint) in [
        (blurred.clone(), "retry blurred", "Hold still"),
        (dark.clone(), "retry too_dark", "more light"),
        (backlit, "retry backlit", "behind you"),
        (dark.clone(), "fallback too_many_tries", "card"),
    ] {
        let reply = recognize(&gate, frame).await;
        assert_eq!(reply.status, 200);
        assert_eq!(gist(&reply.json()), expected);
        assert!(reply.json()["hint"].as_str().unwrap().contains(hint));
        assert!(!reply.header("server-timing").contains("embed"));
    }

    let (gate, burst) = form(&gate, "cut", &[&blurred, &photo(ANN, 2), &dark]);
    assert_eq!(decide(&gate, burst).await, "allow ann");
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_gate_with_a_region_sees_only_who_stands_in_it() {
    let building = Building::new(Protocol::H2).await;
    let left = json!({ "x": 0.0, "y": 0.0, "width": 0.5, "height": 1.0 });
    let token = add_gate(&building.node, json!({ "id": "lane", "region": left })).await;
    let lane = building.node.h2().bearer(&token);
    let (ann, stranger) = (photo(ANN, 2), photo(STRANGER, 1));
    let pair = |left, right| scene(&[(left, 250, [70, 115]), (right, 250, [320, 115])]);

    assert_eq!(decide(&lane, pair(&ann, &stranger)).await, "allow ann");
    assert_eq!(decide(&lane, pair(&stranger, &ann)).await, "deny unknown");
    let beside = scene(&[(&ann, 250, [320, 115])]);
    assert_eq!(decide(&lane, beside.clone()).await, "retry outside_region");
    assert_eq!(decide(&building.gate(), beside).await, "allow ann");
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn only_a_doubtful_score_or_attendance_takes_the_heavy_pass() {
    let file = test_data("models/onnx/mobilefacenet_192.onnx");
    let with_second = Node::with_gates().recognition(&format!("second_embedder.file = {file:?}"));
    for setup in [Node::with_gates(), with_second] {
        let building = Building::with(setup, Protocol::H3).await;
        let (gate, admin) = (building.gate(), building.node.admin());
        let look =
            async |when| put(&admin, "/v1/zones/default", json!({ "second_look": when })).await;
        enrol(&building.node, "dee", photo(DOUBTFUL, 1)).await;

        assert_eq!(decide(&gate, photo(DOUBTFUL, 4)).await, "allow dee");
        assert_eq!(decide(&gate, photo(STRANGER, 1)).await, "deny unknown");
        look("never").await;
        assert_eq!(decide(&gate, photo(DOUBTFUL, 4)).await, "deny unknown");
        look("attendance").await;
        assert_eq!(decide(&gate, photo(ANN, 2)).await, "allow ann");
        let attendance = decide_with(&gate, "purpose=attendance", photo(ANN, 2));
        assert_eq!(attendance.await, "allow ann");

        let expected = json!(["embedder", null, null, null, "embedder"]);
        assert_eq!(ran(&building, "heavy_pass").await, expected);
    }
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_repeated_frame_costs_no_inference_and_obeys_every_change() {
    let building = Building::new(Protocol::H3).await;
    let (gate, admin) = (building.gate(), building.node.admin());
    let reason = async |frame| recognize(&gate, frame).await.json()["reason"].clone();
    assert_eq!(reason(read_data(SPOOFS[0])).await, "unknown");
    assert_eq!(reason(photo(ANN, 2)).await, "matched");

    let again = recognize(&gate, photo(ANN, 2)).await;
    assert_eq!(gist(&again.json()), "allow ann");
    assert!(!again.header("server-timing").contains("decode"));
    put(&admin, "/v1/groups/lab", json!({})).await;
    put(&admin, "/v1/zones/default", json!({ "groups": ["lab"] })).await;
    assert_eq!(reason(photo(ANN, 2)).await, "not_in_group");
    put(&admin, "/v1/people/ann", json!({ "groups": ["lab"] })).await;
    assert_eq!(reason(photo(ANN, 2)).await, "matched");
    set_liveness(&building.node, "default", "strict").await;
    assert_eq!(reason(read_data(SPOOFS[0])).await, "spoof");
    set_liveness(&building.node, "default", "off").await;
    put(&admin, "/v1/people/ann", json!({ "consent": false })).await;
    assert_eq!(reason(photo(ANN, 2)).await, "unknown");

    let expected = json!([false, false, true, true, true, false, false]);
    assert_eq!(ran(&building, "cached").await, expected);
}
