//! Which photos are enrolled, and which are refused.

use futures_util::future::join_all;
use serde_json::json;

use super::photos::*;
use super::support::*;
use crate::harness::*;

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_photo_with_no_plain_subject_or_the_wrong_one_is_refused() {
    let setup = Node::with_gates().recognition("enrolment_image_size = \"64KiB\"");
    let building = Building::with(setup, Protocol::H3).await;
    let (node, bob, stranger) = (&building.node, photo(BOB, 1), photo(STRANGER, 1));
    add_person(node, "bob").await;
    put(&node.admin(), "/v1/people/shy", json!({ "name": "Shy" })).await;
    let side_by_side = scene(&[(&bob, 250, [70, 115]), (&stranger, 250, [320, 115])]);

    for (id, photo, status, code) in [
        ("nobody", bob.clone(), 404, "not_found"),
        ("shy", bob.clone(), 409, "no_consent"),
        ("bob", noise(65 << 10), 413, "too_large"),
        ("bob", scene(&[]), 422, "no_face"),
        ("bob", side_by_side, 422, "several_faces"),
        ("bob", scene(&[(&bob, 80, [280, 200])]), 422, "low_quality"),
        ("bob", photo(ANN, 3), 409, "duplicate_face"),
        ("ann", bob.clone(), 409, "different_face"),
    ] {
        let reply = add_photo(node, id, photo).await;
        assert_eq!(reply.problem(), format!("{status} {code}"));
    }
    assert_eq!(decide(&building.gate(), bob.clone()).await, "deny unknown");

    let in_front = scene(&[(&bob, 250, [195, 115]), (&stranger, 160, [460, 40])]);
    assert_eq!(add_photo(node, "bob", in_front).await.json()["photos"], 1);
    assert_eq!(decide(&building.gate(), photo(BOB, 2)).await, "allow bob");
    assert_eq!(decide(&building.gate(), stranger).await, "deny unknown");
}

#[tokio::test]
async fn one_face_sent_for_several_ids_at_once_is_enrolled_once() {
    let node = Node::with_models(Models::Synthetic).start().await;
    let ids = ["a", "b", "c", "d"];
    for id in ids {
        add_person(&node, id).await;
    }

    let replies = join_all(ids.map(|id| add_photo(&node, id, drawing(BOB, 1)))).await;

    let (enrolled, refused): (Vec<_>, Vec<_>) = replies.iter().partition(|r| r.status == 201);
    assert_eq!(enrolled.len(), 1);
    for reply in refused {
        assert_eq!(reply.json()["person"], enrolled[0].json()["id"]);
    }
}

#[tokio::test]
async fn a_repeated_photo_adds_nothing_and_only_withdrawn_consent_removes_any() {
    let building = Building::synthetic(Protocol::H3).await;
    let (node, admin) = (&building.node, building.node.admin());
    let update = async |fields| put(&admin, "/v1/people/ann", fields).await.json();

    assert_eq!(
        add_photo(node, "ann", drawing(ANN, 1)).await.json()["photos"],
        1
    );
    assert_eq!(
        add_photo(node, "ann", drawing(ANN, 3)).await.json()["photos"],
        2
    );
    assert_eq!(update(json!({ "name": "Ann" })).await["photos"], 2);
    assert_eq!(update(json!({ "consent": false })).await["photos"], 0);
    assert_eq!(update(json!({ "consent": true })).await["photos"], 0);

    assert_eq!(
        decide(&building.gate(), drawing(ANN, 2)).await,
        "deny unknown"
    );
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_person_has_at_most_32_photos() {
    let building = Building::new(Protocol::H3).await;
    let another = |n: u8| square(&photo(ANN, 1), [f32::from(n); 2], 200.0);
    for n in 1..32 {
        let reply = add_photo(&building.node, "ann", another(n)).await;
        assert_eq!(reply.json()["photos"], n + 1);
    }

    let refused = add_photo(&building.node, "ann", another(32)).await;

    assert_eq!(refused.problem(), "409 too_many_photos");
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_face_that_a_door_would_take_for_someone_else_is_a_duplicate() {
    let node = Building::new(Protocol::H2).await.node;
    enrol(&node, "first", photo("00001", 1)).await;
    add_person(&node, "second").await;

    // The two photos score about 0.58.
    let reply = add_photo(&node, "second", photo("00001", 2)).await;

    assert_eq!(reply.problem(), "409 duplicate_face");
}
