//! Migration to SFace, spoofs and learned photos, for each place that a campus can store its faces.

use super::*;
use crate::gate::support::told;
use crate::recognition::migration::{INTELS, OldModels, judged};

async fn enrol_in(pair: &Pair, faces: &str, id: &str, photos: &[bytes::Bytes]) {
    add_person(&pair.centre, id).await;
    pair.settle().await;
    let node = if faces == "pinned" {
        &pair.edge
    } else {
        &pair.centre
    };
    for photo in photos {
        assert_eq!(add_photo(node, id, photo.clone()).await.status, 201);
    }
    pair.settle().await;
}

async fn migrates(faces: &str) -> Pair {
    let mut pair = Pair::keeping_faces(Models::Real, faces).await;
    let models = [OldModels::new(), OldModels::new()];
    models[0].give(&mut pair.centre).await;
    models[1].give(&mut pair.edge).await;
    enrol_in(&pair, faces, "ann", &[photo(ANN, 1)]).await;
    let is_by_sface = async || {
        let (answer, threshold) = judged(&pair.edge, &pair.gate(), photo(ANN, 2)).await;
        assert_eq!(answer, "allow ann");
        threshold < INTELS
    };
    assert!(!is_by_sface().await);

    models[0].add_sface();
    eventually(async || {
        !is_by_sface().await && get(&pair.centre, "recognition").await["missing_embedder"].is_null()
    })
    .await;
    assert_contains(
        &get(&pair.centre, "nodes").await.to_string(),
        "without SFace",
    );
    models[1].add_sface();
    eventually(is_by_sface).await;
    pair
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn an_edge_and_its_offline_gate_get_the_centres_new_templates_with_doors_working() {
    let mut pair = migrates("everywhere").await;
    enrol(&pair.centre, "faint", photo(FAINT, 1)).await;
    let token = add_gate(&pair.centre, json!({ "id": "door", "rights": ["offline"] })).await;
    pair.settle().await;
    let device = pair.device_at(&pair.edge, &token, "").with_real_models();
    device.sync().await;
    pair.edge.kill().await;

    // Too weak a match for Intel's embedder alone.
    assert_eq!(
        told(&device.attempt(photo(FAINT, 2)).await),
        "allow faint offline"
    );
    assert_eq!(
        told(&device.attempt(photo(ANN, 2)).await),
        "allow ann offline"
    );
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_pinned_edge_migrates_its_own_faces() {
    migrates("pinned").await;
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_centre_that_keeps_the_faces_matches_for_an_edge_throughout() {
    migrates("centre").await;
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn spoofs_at_an_edge_are_reported_to_the_centre_and_cleared_there() {
    for faces in ["everywhere", "centre"] {
        let pair = Pair::keeping_faces(Models::Real, faces).await;
        set_liveness(&pair.centre, "default", "balanced").await;
        enrol_in(
            &pair,
            faces,
            "real",
            &[read_data(REAL), read_data(SPOOFS[1])],
        )
        .await;
        let gate = pair.gate();
        for _ in 0..3 {
            assert_eq!(decide(&gate, read_data(SPOOFS[1])).await, "deny spoof");
        }
        assert!(
            decide(&gate, read_data(REAL))
                .await
                .starts_with("retry turn_")
        );
        eventually(async || {
            json_of(&pair.centre, "events")
                .await
                .to_string()
                .contains("repeated_spoofs")
        })
        .await;

        command(&pair.centre, "gates clear-spoofs lobby").await;
        pair.settle().await;
        assert_eq!(decide(&gate, read_data(REAL)).await, "allow real");
    }
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_photo_that_is_gained_at_an_edge_is_kept_where_the_campus_keeps_its_faces() {
    for faces in ["everywhere", "pinned"] {
        let pair = Pair::keeping_faces(Models::Real, faces).await;
        set_liveness(&pair.centre, "default", "balanced").await;
        enrol_in(&pair, faces, "ann", &[photo(ANN, 1)]).await;
        let photos = async || {
            let each = [&pair.centre, &pair.edge].map(|node| get(node, "people/ann"));
            json!(Vec::from_iter(
                futures_util::future::join_all(each)
                    .await
                    .iter()
                    .map(|it| &it["photos"])
            ))
        };
        let at_centre = |count| if faces == "pinned" { 0 } else { count };
        command(&pair.centre, "people set ann --learning-consent").await;
        pair.settle().await;

        assert_eq!(decide(&pair.gate(), photo(ANN, 2)).await, "allow ann");
        eventually(async || photos().await == json!([at_centre(2), 2])).await;
        command(&pair.centre, "people set ann --learning-consent=false").await;
        eventually(async || photos().await == json!([at_centre(1), 1])).await;
    }
}
