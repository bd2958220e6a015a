//! A node whose people have only Intel's templates, as in a store of format 1, and then gets SFace.

use std::os::unix::fs::symlink;

use models::manifest::{DEFAULT_FILES, SFACE};
use serde_json::{Value, json};

use super::photos::*;
use super::support::*;
use crate::harness::*;

/// A folder with every model file but SFace.
pub struct OldModels(tempfile::TempDir);

impl OldModels {
    pub fn new() -> Self {
        let models = Self(tempfile::tempdir().unwrap());
        (DEFAULT_FILES.iter().filter(|file| **file != SFACE))
            .for_each(|file| models.add(file.name));
        models
    }

    fn add(&self, name: &str) {
        symlink(test_data("models").join(name), self.0.path().join(name)).unwrap();
    }

    pub fn add_sface(&self) {
        self.add(SFACE.name);
    }

    /// Restarts the node with this models folder.
    pub async fn give(&self, node: &mut Node) {
        node.pin_ports();
        node.edit_config(
            test_data("models").to_str().unwrap(),
            self.0.path().to_str().unwrap(),
        );
        node.restart().await;
    }
}

/// With few people, Intel's embedder has a threshold above this, and SFace one below it.
pub const INTELS: f64 = 0.605;

/// The answer, and its threshold.
pub async fn judged(node: &Node, gate: &Client, frame: bytes::Bytes) -> (String, f64) {
    let mut feed = Subscription::to(node).await;
    let answer = decide(gate, frame).await;
    (
        answer,
        feed.next().await.data["ran"]["threshold"].as_f64().unwrap(),
    )
}

pub async fn state(node: &Node) -> Value {
    let state = get(node, "recognition").await;
    json!([
        state["missing_embedder"].is_string(),
        state["awaiting_templates"]
    ])
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_node_without_sface_says_so_and_is_stricter_until_the_file_comes() {
    let (mut building, models) = (Building::new(Protocol::H3).await, OldModels::new());
    models.give(&mut building.node).await;
    let (node, gate) = (&building.node, building.gate());
    node.wait_for_log("Intel's embedder decides alone").await;
    enrol(node, "faint", photo(FAINT, 1)).await;

    assert_eq!(
        columns(&json_of(node, "doctor").await["findings"], &["rule"])[0],
        "no_sface"
    );
    let (answer, threshold) = judged(node, &gate, photo(ANN, 2)).await;
    assert!(answer == "allow ann", "{answer} {threshold}");
    assert!(threshold > INTELS, "{answer} {threshold}");
    assert_eq!(decide(&gate, photo(FAINT, 2)).await, "deny unknown");

    models.add_sface();
    eventually(async || state(node).await == json!([false, 0])).await;
    node.wait_for_log("made new templates of 1 earlier photos")
        .await;
    assert_eq!(decide(&gate, photo(FAINT, 2)).await, "allow faint");
    assert_eq!(decide(&gate, photo(STRANGER, 1)).await, "deny unknown");
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn whoever_comes_before_their_turn_in_a_migration_is_judged_by_sface_at_once() {
    let (mut building, models) = (Building::new(Protocol::H3).await, OldModels::new());
    models.give(&mut building.node).await;
    for number in 100..160 {
        enrol(
            &building.node,
            &format!("p{number}"),
            photo(&format!("00{number}"), 1),
        )
        .await;
    }
    enrol(&building.node, "bob", photo(BOB, 1)).await;

    models.add_sface();
    building.node.restart().await;

    let (answer, threshold) = judged(&building.node, &building.gate(), photo(BOB, 2)).await;
    assert!(answer == "allow bob", "{answer} {threshold}");
    assert!(threshold < INTELS, "{answer} {threshold}");
    eventually(async || state(&building.node).await == json!([false, 0])).await;
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_vector_from_intels_embedder_opens_nothing() {
    let building = Building::new(Protocol::H2).await;
    let gate = (building.another_gate(json!({ "id": "smart", "rights": ["vectors"] }))).await;
    let mut intels = models::ModelSet::in_dir(test_data("models"));
    intels.embedder = models::EmbedderModel::Intel;
    let (model, vector) = embedding(&intels, &photo(ANN, 1));

    let body = json!({ "vector": vector, "model": model, "nonce": "0123456789abcdef" });
    let query = format!("captured_at={}", jiff::Timestamp::now());
    let reply = ask(&gate, &query, body.to_string()).await;

    assert_eq!(reply.problem(), "409 wrong_model");
}
