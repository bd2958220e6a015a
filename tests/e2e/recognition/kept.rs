//! Doubtful and failed attempts, in a zone that retains them.

use std::fs;

use serde_json::{Value, json};

use super::photos::*;
use super::support::*;
use crate::harness::*;

/// Waits until this many attempts are retained, and each has been rechecked in the background.
async fn kept(node: &Node, count: usize) -> Vec<Value> {
    let look = async || {
        let list = json_of(node, "attempts list").await;
        let list = list.as_array().unwrap();
        (list.len() == count && list.iter().all(|attempt| attempt["looked"] == true))
            .then(|| list.clone())
    };
    within(60, poll(look)).await
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn failed_attempts_are_kept_where_asked_and_can_be_seen_deleted_and_erased() {
    let mut building = Building::new(Protocol::H2).await;
    let (admin, gate) = (building.node.admin(), building.gate());
    let (spoof, stranger) = (read_data(SPOOFS[0]), photo(STRANGER, 1));
    enrol(&building.node, "printed", spoof.clone()).await;
    assert_eq!(decide(&gate, photo(STRANGER, 2)).await, "deny unknown");
    put(
        &admin,
        "/v1/zones/default",
        json!({ "keep_attempts_days": 7 }),
    )
    .await;

    assert_eq!(decide(&gate, photo(ANN, 2)).await, "allow ann");
    assert_eq!(decide(&gate, scene(&[])).await, "retry no_face");
    let denied = recognize(&gate, stranger.clone()).await.json();
    kept(&building.node, 1).await;
    set_liveness(&building.node, "default", "balanced").await;
    assert_eq!(decide(&gate, spoof).await, "deny spoof");
    kept(&building.node, 2).await;
    building.node.restart().await;

    let (node, admin) = (&building.node, building.node.admin());
    let [unknown, spoofed] = &kept(node, 2).await[..] else {
        unreachable!()
    };
    assert_eq!(unknown["trace_id"], denied["trace_id"]);
    assert_eq!(unknown["resembles"], Value::Null);
    assert_eq!(spoofed["reason"], "spoof");
    assert_eq!(spoofed["resembles"]["id"], "printed");
    let id = unknown["id"].as_str().unwrap();
    assert_eq!(
        admin.get(&format!("/v1/attempts/{id}")).await.json()["frames"],
        1
    );
    let image = admin.get(&format!("/v1/attempts/{id}/image")).await;
    assert_eq!(image.header("content-type"), "image/jpeg");
    assert_eq!(image.body, stranger);
    assert!(node.run(&["attempts", "save", id, "who.jpg"]).await.success);
    assert_eq!(fs::read(node.path("who.jpg")).unwrap(), stranger);
    let second = node
        .run(&["attempts", "save", id, "2.jpg", "--frame", "2"])
        .await;
    second.assert_fails_with("frames are 1 to 1");

    assert!(node.run(&["attempts", "delete", id]).await.success);
    assert_eq!((kept(node, 1).await.len(), captures(node).len()), (1, 1));
    delete(&admin, "/v1/people/printed").await;
    assert!(captures(node).is_empty());
    assert_eq!(
        admin.get("/v1/attempts").await.json()["attempts"],
        json!([])
    );
    assert_eq!(admin.get(&format!("/v1/attempts/{id}")).await.status, 404);
}
