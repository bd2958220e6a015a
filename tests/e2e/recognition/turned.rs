//! Photos and frames that are sideways or upside down, with no orientation tag.

use bytes::Bytes;

use super::photos::*;
use super::support::*;
use crate::harness::*;

fn turned(photo: &[u8], quarters: u8) -> Bytes {
    decode(photo)
        .rotated(quarters)
        .encode_jpeg(92)
        .unwrap()
        .into()
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_turned_photo_is_enrolled_upright_and_a_turned_frame_is_never_matched() {
    let building = Building::new(Protocol::H2).await;
    for number in 101..113 {
        let (id, quarters) = (format!("00{number}"), number % 3 + 1);
        enrol(&building.node, &id, turned(&photo(&id, 1), quarters)).await;
        let gate = building.another_gate(serde_json::json!({ "id": id })).await;

        let sideways = decide(&gate, turned(&photo(&id, 1), quarters)).await;

        assert!(sideways.starts_with("retry"), "{id}: {sideways}");
        assert_eq!(decide(&gate, photo(&id, 1)).await, format!("allow {id}"));
    }
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn the_templates_of_an_earlier_format_are_made_again_from_their_photos() {
    let mut building = Building::new(Protocol::H2).await;
    building.node.kill().await;
    let store = building.node.store();
    let templates = || -> Vec<Vec<u8>> {
        let mut all = store.prepare("SELECT vector FROM templates").unwrap();
        let rows = all.query_map([], |row| row.get(0)).unwrap();
        rows.map(Result::unwrap).collect()
    };
    let before = templates();
    (store.execute("INSERT INTO unchecked_photos SELECT key FROM photos", [])).unwrap();

    building.node.restart().await;

    eventually(async || templates().iter().all(|it| !before.contains(it))).await;
    assert_eq!(templates().len(), before.len());
    assert_eq!(decide(&building.gate(), photo(ANN, 2)).await, "allow ann");
}
