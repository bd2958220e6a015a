//! Changing the embedder, on one node and in a fleet.

use super::*;

async fn upgrade(node: &Node) {
    node.write("next.onnx", synthetic::embedder(2));
    command(node, "embedder upgrade next.onnx --stranger-score 0.536").await;
}

/// Checks that only Ann is admitted, and returns the threshold, which identifies the model.
async fn model(node: &Node, gate: &Client) -> Value {
    assert_eq!(decide(gate, drawing(STRANGER, 1)).await, "deny unknown");
    let mut feed = Subscription::to(node).await;
    assert_eq!(decide(gate, drawing(ANN, 2)).await, "allow ann");
    let model = feed.next().await.data["ran"]["threshold"].clone();
    assert!(model.is_number());
    model
}

#[tokio::test]
async fn one_node_changes_its_embedder_and_goes_back_with_nobody_enrolled_again() {
    let mut building = Building::synthetic(Protocol::H3).await;
    let first = model(&building.node, &building.gate()).await;
    refuses(
        &building.node,
        "embedder upgrade menshen.toml --stranger-score 0.5",
        "bad_model",
    )
    .await;

    upgrade(&building.node).await;
    eventually(async || model(&building.node, &building.gate()).await != first).await;
    building.node.restart().await;
    let second = model(&building.node, &building.gate()).await;
    assert_ne!(second, first);
    enrol(&building.node, "bob", drawing(BOB, 1)).await;

    command(&building.node, "embedder rollback").await;
    eventually(async || model(&building.node, &building.gate()).await != second).await;
    assert_eq!(decide(&building.gate(), drawing(BOB, 1)).await, "allow bob");
}

async fn a_fleet_follows(faces: &str) {
    let pair = Pair::keeping_faces(Models::Synthetic, faces).await;
    add_person(&pair.centre, "ann").await;
    pair.settle().await;
    add_photo(
        if faces == "pinned" {
            &pair.edge
        } else {
            &pair.centre
        },
        "ann",
        drawing(ANN, 1),
    )
    .await;
    pair.settle().await;
    let first = model(&pair.edge, &pair.gate()).await;

    upgrade(&pair.centre).await;
    eventually(async || model(&pair.edge, &pair.gate()).await != first).await;
    eventually(async || get(&pair.centre, "nodes").await["nodes"][0]["embedder"].is_string()).await;
    command(&pair.centre, "embedder rollback").await;
    eventually(async || model(&pair.edge, &pair.gate()).await == first).await;
}

#[tokio::test]
async fn an_edge_switches_when_the_centres_templates_have_come() {
    a_fleet_follows("everywhere").await;
}

#[tokio::test]
async fn a_pinned_edge_makes_its_own_templates() {
    a_fleet_follows("pinned").await;
}

#[tokio::test]
async fn the_centre_matches_for_an_edge_with_either_embedder() {
    a_fleet_follows("centre").await;
}
