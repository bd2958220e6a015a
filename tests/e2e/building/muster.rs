//! Who is inside, the visitors' log, and exports of events.

use calamine::Reader;

use super::*;

async fn inside(node: &Node, flags: &str) -> Vec<String> {
    columns(
        &json_of(node, format!("muster {flags}").trim()).await["people"],
        &["id", "zone"],
    )
}

#[tokio::test]
async fn the_muster_follows_people_through_a_building_and_its_rooms() {
    let node = without_models().await;
    for line in [
        "zones set lab",
        "zones set vault",
        "zones set far --campus north",
        "people add ann --name Ann --cards 7",
        "people add bob --name Bob --cards 8",
    ] {
        command(&node, line).await;
    }
    let (front, lab, vault) = (
        gate(&node, "front").await,
        gate(&node, "lab --zone lab").await,
        gate(&node, "vault --zone vault").await,
    );

    for (door, query, expected) in [
        (&front, "card=7&direction=in", &["ann default"][..]),
        (&front, "card=9&direction=in", &["ann default"]),
        (&vault, "card=7&direction=in", &["ann vault"]),
        (&vault, "card=7&direction=out", &["ann default"]),
        // The lab has no exit, so only leaving the building ends this entry.
        (&lab, "card=7", &["ann lab"]),
        (&lab, "card=8", &["ann lab", "bob lab"]),
        (&front, "card=7&direction=out", &["bob lab"]),
        (&front, "card=7&direction=in", &["ann default", "bob lab"]),
    ] {
        present(door, query, "").await;
        assert_eq!(inside(&node, "").await, expected, "{query}");
    }

    assert_eq!(inside(&node, "--zone lab").await, ["bob lab"]);
    assert!(inside(&node, "--campus north").await.is_empty());
    refuses(&node, "muster --campus nroth", "north").await;
    command(&node, "muster --out inside.csv").await;
    assert!(
        std::fs::read_to_string(node.path("inside.csv"))
            .unwrap()
            .contains(r#""default","lab","bob","Bob""#)
    );
    command(&node, "people reset-passback bob").await;
    command(&node, "people erase ann").await;
    assert!(inside(&node, "").await.is_empty());
}

#[tokio::test]
async fn the_visitors_log_outlasts_a_visit_but_not_an_erasure_on_request() {
    let node = without_models().await;
    let door = gate(&node, "door").await;
    command(&node, "people add ann --name Ann").await;
    for (id, more) in [("li", "--cards 5"), ("absent", "--cards 6")] {
        let line = format!(
            "visitors add --id {id} --name =Li~Na --host ann --valid-until {} {more}",
            ahead(3600)
        );
        command(&node, &line).await;
    }
    let log = async || {
        let each = rows_of(&node, "visitors log").await.into_iter();
        Vec::from_iter(each.map(|it| {
            format!(
                "{} {} {} {}",
                it["id"],
                it["host"]["name"],
                it["arrived_at"].is_string(),
                it["left_at"].is_string()
            )
        }))
    };

    present(&door, "card=5&direction=in", "").await;
    assert_eq!(
        json_of(&node, "muster").await["people"][0]["host"]["name"],
        "Ann"
    );
    assert_eq!(
        log().await,
        [r#""li" "Ann" true false"#, r#""absent" "Ann" false false"#]
    );
    present(&door, "card=5&direction=out", "").await;
    command(&node, &format!("people set li --valid-until {}", ahead(1))).await;
    eventually(async || !try_command(&node, "people show li").await.success).await;
    command(&node, "people erase absent").await;
    assert_eq!(log().await, [r#""li" "Ann" true true"#]);

    command(&node, "visitors log --out log.csv").await;
    assert!(
        std::fs::read_to_string(node.path("log.csv"))
            .unwrap()
            .contains("'=Li Na")
    );
    command(&node, "people erase li").await;
    assert!(log().await.is_empty());
}

#[tokio::test]
async fn events_are_exported_with_the_filters_of_a_search() {
    let node = without_models().await;
    let door = gate(&node, "door").await;
    command(&node, "people add 00123 --name 张伟 --cards 7").await;
    for card in ["card=7", "card=8", "card=7"] {
        present(&door, card, "").await;
    }

    command(&node, "events --decision allow --out allowed.xlsx").await;
    command(&node, "events --out all.csv").await;

    let mut book = calamine::open_workbook_auto(node.path("allowed.xlsx")).unwrap();
    let sheet = book.worksheet_range("Events").unwrap();
    let rows = sheet
        .rows()
        .map(|row| format!("{} {} {}", row[0], row[7], row[8]));
    assert_eq!(
        Vec::from_iter(rows),
        ["event person name", "1 00123 张伟", "3 00123 张伟"]
    );
    let text = std::fs::read_to_string(node.path("all.csv")).unwrap();
    assert!(
        text.lines().count() == 4 && text.contains("unknown_card"),
        "{text}"
    );
}
