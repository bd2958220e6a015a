//! Photos that are learned automatically from attempts at gates.

use serde_json::{Value, json};

use super::photos::*;
use super::support::*;
use crate::building::present;
use crate::harness::*;

async fn learned(node: &Node, id: &str) -> Value {
    let person = json_of(node, &format!("people show {id}")).await;
    json!([person["photos"], person["learned"][0]["gate"]])
}

/// Photos are learned in order, so once Ann's is added, all earlier ones have been processed.
async fn let_ann_learn(building: &Building) {
    command(&building.node, "people set ann --learning-consent").await;
    assert_eq!(decide(&building.gate(), photo(ANN, 2)).await, "allow ann");
    eventually(async || learned(&building.node, "ann").await == json!([2, "lobby"])).await;
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn only_a_live_face_that_consents_and_is_beyond_doubt_gains_a_photo() {
    let building = Building::new(Protocol::H2).await;
    let (node, gate) = (&building.node, building.gate());
    enrol(node, "bob", photo(BOB, 1)).await;
    enrol(node, "faint", photo(FAINT, 1)).await;
    command(node, "people set faint --learning-consent --cards 7").await;

    assert_eq!(
        present(&gate, "card=7", photo(FAINT, 2)).await,
        "matched faint"
    );
    set_liveness(node, "default", "balanced").await;
    assert_eq!(decide(&gate, photo(BOB, 2)).await, "allow bob");
    assert_eq!(decide(&gate, photo(FAINT, 2)).await, "allow faint");
    assert_eq!(
        present(&gate, "card=7", photo(FAINT, 1)).await,
        "matched faint"
    );
    let_ann_learn(&building).await;
    for id in ["bob", "faint"] {
        assert_eq!(learned(node, id).await, json!([1, null]), "{id}");
    }

    assert_eq!(decide(&gate, photo(ANN, 3)).await, "allow ann");
    assert_eq!(
        present(&gate, "card=7", photo(FAINT, 2)).await,
        "matched faint"
    );
    eventually(async || learned(node, "faint").await == json!([2, "lobby"])).await;
    assert_eq!(
        learned(node, "ann").await,
        json!([2, "lobby"]),
        "not twice in an hour"
    );
    assert_contains(
        &json_of(node, "audit list").await.to_string(),
        "photos.learn",
    );
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn learned_photos_go_with_their_consent_or_by_an_operator_and_the_enrolled_one_stays() {
    let building = Building::new(Protocol::H2).await;
    let node = &building.node;
    set_liveness(node, "default", "balanced").await;

    for line in [
        "people erase-learned ann",
        "people set ann --learning-consent=false",
    ] {
        let_ann_learn(&building).await;
        command(node, line).await;
        assert_eq!(learned(node, "ann").await, json!([1, null]));
    }
    assert_eq!(decide(&building.gate(), photo(ANN, 2)).await, "allow ann");
    let audit = json_of(node, "audit list").await.to_string();
    for given in [true, false] {
        let entry = format!(r#"["learning_consent"],"learning_consent":{given}"#);
        assert!(audit.contains(&entry), "{audit}");
    }

    command(node, "people set ann --learning-consent").await;
    command(node, "people set ann --consent=false").await;
    assert_eq!(
        json_of(node, "people set ann --consent").await["learning_consent"],
        false
    );
    command(node, "people add cy --name Cy").await;
    refuses(node, "people set cy --learning-consent", "no_consent").await;
}
