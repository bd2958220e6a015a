//! Wiegand cards, and PINs.

use super::*;

#[tokio::test]
async fn a_card_is_the_same_as_printed_as_read_and_in_a_roster() {
    let node = without_models().await;
    let (door, told) = (
        gate(&node, "door").await,
        gate(&node, "told --rights cards").await,
    );
    command(
        &node,
        "people add ann --name Ann --cards 068,55881,0007654321",
    )
    .await;
    node.write("staff.csv", "id,name,card\nbob,Bob,\"012,00345\"\n");
    command(&node, "people import staff.csv").await;

    for (card, expected) in [
        ("068,55881", "matched ann"),
        ("0004512329", "matched ann"),
        ("7654321", "matched ann"),
        ("786777", "matched bob"),
        ("68", "unknown_card"),
        ("55881", "unknown_card"),
    ] {
        assert_eq!(
            present(&door, &format!("card={card}"), "").await,
            expected,
            "{card}"
        );
    }
    refuses(
        &node,
        "people add cy --name Cy --cards 4512329",
        "card_taken",
    )
    .await;
    refuses(
        &node,
        "people add cy --name Cy --cards 68,55881",
        "68/55881",
    )
    .await;

    assert_eq!(
        ask(&told, "card=786777", "").await.json()["card"],
        "012,00345"
    );
    assert_eq!(
        ask(&door, "card=786777", "").await.json()["card"],
        Value::Null
    );
    command(&node, "people set bob --status blocked").await;
    assert_eq!(
        ask(&told, "card=786777", "").await.json()["card"],
        Value::Null
    );
}

#[tokio::test]
async fn a_zone_with_pins_admits_only_with_the_right_one_and_stops_guessing() {
    let node = without_models().await;
    let door = gate(&node, "door --rights offline").await;
    command(&node, "people add ann --name Ann --cards 7 --pin 04711093").await;
    command(&node, "people add bob --name Bob --cards 8").await;
    command(&node, "zones set default --card-and-pin").await;
    let typed = async |card, pin| present(&door.with_header("menshen-pin", pin), card, "").await;

    assert_eq!(present(&door, "card=7", "").await, "pin_required ann");
    assert_eq!(
        present(&door, "card=7&direction=out", "").await,
        "matched ann"
    );
    assert_eq!(typed("card=7", "04711093").await, "matched ann");
    assert_eq!(typed("card=8", "04711093").await, "wrong_pin bob");
    assert_eq!(typed("card=7", "12").await, "bad_request");
    for _ in 0..5 {
        assert_eq!(typed("card=7", "4711093").await, "wrong_pin ann");
    }
    assert_eq!(typed("card=7", "04711093").await, "too_many_tries ann");

    let shown = [get(&node, "people/ann").await, get(&node, "audit").await];
    assert!(shown[0]["has_pin"] == true && !format!("{shown:?}").contains("4711093"));

    // A gate of a release that knew no PINs would admit by the card alone.
    for (path, rights) in [("/v1/watch", "[]"), ("/v1/watch?pins", r#"["offline"]"#)] {
        let mut body = door
            .open(http::Method::POST, path, full("null"))
            .await
            .unwrap()
            .into_body();
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            line.extend_from_slice(next_chunk(&mut body).await.as_ref());
        }
        let update: Value = serde_json::from_slice(&line).unwrap();
        assert_eq!(update["terms"]["gate"]["rights"].to_string(), rights);
    }
}
