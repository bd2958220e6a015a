//! Campuses whose face data is stored only locally, or only at the centre.

use super::*;

#[tokio::test]
async fn a_pinned_campus_enrols_at_its_edge_and_sends_no_face_up() {
    let pair = Pair::keeping_faces(Models::Synthetic, "pinned").await;
    command(&pair.centre, "zones set default --keep-attempts-days 1").await;
    add_person(&pair.centre, "ann").await;
    assert_eq!(
        add_photo(&pair.centre, "ann", drawing(ANN, 1))
            .await
            .problem(),
        "409 campus_pinned"
    );
    pair.settle().await;

    assert_eq!(
        add_photo(&pair.edge, "ann", drawing(ANN, 1)).await.status,
        201
    );
    command(&pair.centre, "people set ann --name Anna").await;
    pair.settle().await;
    assert_eq!(decide(&pair.gate(), drawing(ANN, 2)).await, "allow ann");
    assert_eq!(
        decide(&pair.gate(), drawing(STRANGER, 1)).await,
        "deny unknown"
    );
    eventually(async || events(&pair.centre).await.len() == 2 && !captures(&pair.edge).is_empty())
        .await;
    refuses(
        &pair.centre,
        "campuses set default --faces everywhere",
        "has edges",
    )
    .await;

    for (node, line, code) in [
        (&pair.centre, "people photos ann --none", "campus_pinned"),
        (&pair.centre, "nodes revoke one", "campus_pinned"),
        (&pair.edge, "people qr ann", "managed_at_centre"),
    ] {
        refuses(node, line, code).await;
    }

    command(&pair.centre, "people set ann --consent=false").await;
    pair.settle().await;
    assert_eq!(decide(&pair.gate(), drawing(ANN, 2)).await, "deny unknown");
    archived_events(&pair.centre, &[&pair.edge], &pair.token).await;
    pair.settle().await;
    assert!(captures(&pair.centre).is_empty());
}

#[tokio::test]
async fn an_edge_with_no_gallery_asks_the_centre_and_falls_back_without_it() {
    let mut pair = Pair::keeping_faces(Models::Synthetic, "centre").await;
    enrol(&pair.centre, "ann", drawing(ANN, 1)).await;
    assert_eq!(
        add_photo(&pair.edge, "ann", drawing(ANN, 1))
            .await
            .problem(),
        "409 managed_at_centre"
    );
    pair.settle().await;

    assert_eq!(decide(&pair.gate(), drawing(ANN, 2)).await, "allow ann");
    assert_eq!(
        decide(&pair.gate(), drawing(STRANGER, 1)).await,
        "deny unknown"
    );
    let store = pair.edge.store();
    assert_eq!(
        store
            .query_row("SELECT count(*) FROM templates", [], |row| row
                .get::<_, i64>(0))
            .unwrap(),
        0
    );

    pair.centre.kill().await;
    assert_eq!(
        recognize(&pair.gate(), drawing(ANN, 3)).await.json()["decision"],
        "fallback"
    );
    assert_eq!(swipe(&pair.gate(), "7").await, "matched bob");
    assert_eq!(
        ask(&pair.gate(), "purpose=attendance", drawing(ANN, 3))
            .await
            .json()["decision"],
        "pending"
    );
    pair.centre.restart().await;
    let is_late_match = |event: &Value| event["late"] == true && event["person"]["id"] == "ann";
    eventually(async || {
        rows_of(&pair.centre, "events")
            .await
            .iter()
            .any(is_late_match)
    })
    .await;
}
