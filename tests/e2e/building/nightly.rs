//! Nightly imports of HR's roster, combined with operators' manual edits.

use std::fs;

use rust_xlsxwriter::Workbook;

use super::*;
use crate::recognition::photos::*;

async fn import(node: &Node, rows: &str, flags: &str) -> Output {
    node.write("hr.csv", rows);
    try_command(node, format!("people import hr.csv {flags}").trim()).await
}

async fn cards(door: &Client, cards: &str) -> String {
    let mut reasons = Vec::new();
    for card in cards.split(' ') {
        reasons.push(present(door, &format!("card={card}"), "").await);
    }
    reasons.join(", ")
}

#[tokio::test]
async fn an_unchanged_roster_undoes_nothing_that_was_done_by_hand() {
    let node = without_models().await;
    let rows = "id,name,department,card,valid_until,status\na,A,Sales,1,,active\nb,B,Sales,2,,active\n\
        c,C,Sales,3,,active\nd,D,Sales,4,,active\ne,E,Sales,5,,active";
    assert_contains(
        &import(&node, rows, "").await.stderr,
        "the group \"Sales\" is new",
    );
    for line in [
        "people set a --status blocked",
        &format!("people set b --valid-until {}", day(-3)),
        "people lost-card c 3",
        "people set d --groups Sales,lab",
        "people set e --cards 55",
    ] {
        command(&node, line).await;
    }
    let door = gate(&node, "door").await;
    let before = json_of(&node, "people list").await;

    for flags in ["", "--allow-widening"] {
        let again = import(&node, rows, flags).await;
        assert!(again.success, "{again:?}");
        assert!(again.stdout.contains("\"a\": kept status \"blocked\", as set by hand; the roster would make it \"active\""), "{again:?}");
        assert_eq!(json_of(&node, "people list").await, before);
        assert_eq!(
            cards(&door, "1 2 3 4 5 55").await,
            "blocked a, expired b, revoked c, matched d, unknown_card, matched e"
        );
    }
    let stolen = import(&node, "id,name,card\nf,F,003", "").await;
    assert_contains(
        &stolen.stdout,
        "C2: rejected: the card 003 is marked as lost",
    );

    assert!(import(&node, rows, "--overwrite").await.success);
    assert_eq!(
        cards(&door, "1 2 3 5 55").await,
        "matched a, matched b, revoked c, matched e, unknown_card"
    );
    command(&node, "people lost-card c 3 --found").await;
    assert_eq!(cards(&door, "3").await, "matched c");
}

#[tokio::test]
async fn news_narrows_at_once_and_widens_only_when_that_is_agreed() {
    let node = without_models().await;
    let (head, past) = ("id,name,department,card,Termination Date\n", day(-3));
    let monday = format!("{head}a,A,Sales,1,\nb,B,Sales,2,{past}\nc,C,Lab,3,\nd,D,Sales,4,");
    let tuesday = format!("{head}a,A,lab,1,\nb,B,Sales,2,\nc,C,Lab,3,{past}\nd,D,Legal,44,");
    import(&node, &monday, "").await;
    command(&node, "zones set lab --groups Lab").await;
    command(&node, "people set d --groups Sales,guards").await;
    let lobby = gate(&node, "lobby").await;
    let lab = gate(&node, "lab --zone lab").await;

    let preview = import(&node, &tuesday, "--dry-run").await;
    assert_contains(
        &preview.stdout,
        "\"d\": would change cards from \"4\" to \"44\"",
    );
    assert_eq!(cards(&lobby, "3 44").await, "matched c, unknown_card");
    for _ in 0..2 {
        let held = import(&node, &tuesday, "").await;
        assert!(!held.success, "{held:?}");
        assert_contains(&held.stderr, "2 of the rows would widen");
        assert_contains(
            &held.stdout,
            &format!("widens access: valid_until from \"{past}\" to none"),
        );
        assert_eq!(cards(&lab, "1").await, "not_in_group a");
        assert_eq!(
            cards(&lobby, "2 3 4 44").await,
            "expired b, expired c, unknown_card, matched d"
        );
    }
    assert_eq!(
        json_of(&node, "people show d").await["groups"].to_string(),
        r#"["Legal","guards"]"#
    );

    assert!(import(&node, &tuesday, "--allow-widening").await.success);
    assert_eq!(cards(&lab, "1").await, "matched a");
    assert_eq!(cards(&lobby, "2").await, "matched b");
    // Monday's file comes again by mistake.
    assert!(!import(&node, &monday, "").await.success);
    assert_eq!(cards(&lobby, "3 4").await, "expired c, unknown_card");
}

#[tokio::test]
async fn the_missing_are_listed_and_no_hidden_or_refused_row_is_among_them() {
    let node = without_models().await;
    import(
        &node,
        "id,name,card\n01,A,1\n02,B,2\n03,C,3\n04,D,4\n05,E,5",
        "",
    )
    .await;
    command(&node, "people add guard --name G --cards 9").await;
    let door = gate(&node, "door").await;
    let mut book = Workbook::new();
    let sheet = book.add_worksheet();
    let rows = [
        ["id", "name", "card"],
        ["01", "A", "1"],
        ["02", "B", "2"],
        ["3", "C", "3"],
        ["04", "D", "no card!"],
        ["06", "F", "6"],
    ];
    sheet.write_row_matrix(0, 0, rows).unwrap();
    sheet.set_row_hidden(2).unwrap().set_row_hidden(5).unwrap();
    book.save(node.path("hr.xlsx")).unwrap();

    let report = try_command(&node, "people import hr.xlsx --json")
        .await
        .stdout;
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(
        columns(&report["rows"], &["outcome"]),
        ["unchanged", "hidden", "rejected", "rejected", "hidden"]
    );
    assert_eq!(
        columns(&report["missing"], &["id", "was_listed", "ended"]),
        ["05 true false", "guard false false"]
    );
    assert_eq!(cards(&door, "5 6").await, "matched 05, unknown_card");

    let said = try_command(&node, "people import hr.xlsx --end-missing")
        .await
        .stdout;
    assert_contains(&said, "Row 6, \"06\": hidden");
    assert_contains(&said, "\"05\" \"E\"; their access has ended");
    assert_eq!(
        cards(&door, "2 3 4 5 9").await,
        "matched 02, matched 03, matched 04, expired 05, matched guard"
    );

    let cut_short = import(&node, "id,name,card", "--end-missing").await;
    assert_contains(&cut_short.stderr, "may be cut short");
    assert!(!import(&node, "id,name,card\n05,E,5", "").await.success);
    assert_eq!(cards(&door, "1 5").await, "matched 01, expired 05");
    assert!(
        import(&node, "id,name,card\n05,E,5", "--allow-widening")
            .await
            .success
    );
    assert_eq!(cards(&door, "5").await, "matched 05");
}

#[tokio::test]
async fn a_leavers_card_does_not_pass_to_whoever_gets_their_id() {
    let node = without_models().await;
    command(&node, "people add 7 --name Leaver --cards 1").await;

    let refused = import(&node, "id,name\n7,New Hire", "").await;

    assert_contains(&refused.stdout, "has a card under another name");
    assert_eq!(json_of(&node, "people show 7").await["name"], "Leaver");
}

#[tokio::test]
async fn an_old_roster_neither_erases_a_face_nor_enrols_one_that_was_erased() {
    let node = Building::synthetic(Protocol::H3).await.node;
    fs::create_dir(node.path("photos")).unwrap();
    node.write("photos/ann.jpg", drawing(ANN, 1));
    let photos = async || json_of(&node, "people show ann").await["photos"].clone();

    assert!(
        import(&node, "id,name,consent\nann,Name of ann,no", "")
            .await
            .success
    );
    assert_eq!(photos().await, 1);
    command(&node, "people photos ann --none").await;
    assert!(
        import(
            &node,
            "id,name,consent\nann,Name of ann,yes",
            "--photos photos"
        )
        .await
        .success
    );
    assert_eq!(photos().await, 0);
}

#[tokio::test]
async fn an_addition_that_fails_leaves_nothing_for_a_roster_to_trip_on() {
    let node = Building::synthetic(Protocol::H3).await.node;
    node.write("x.jpg", &drawing(BOB, 1)[..900]);

    refuses(
        &node,
        "people add 9 --name New --cards 9 --consent x.jpg",
        "was not added",
    )
    .await;
    refuses(&node, "people receipts 9", "no receipt").await;
    assert!(import(&node, "id,name,card\n9,New,9", "").await.success);
    assert_eq!(
        node.admin().post("/v1/people/ann/discard", "").await.status,
        409
    );
}

#[tokio::test]
async fn a_leaver_leaves_whatever_else_is_wrong_with_their_row() {
    let node = without_models().await;
    let rows =
        "id,name,card,active,termination date\na,A,1,Y,\nb,B,2,Y,\nc,C,3,Y,\nd,D,4,Y,\ne,E,5,Y,\n";
    assert!(import(&node, rows, "").await.success);
    command(&node, "people set d --status suspended").await;
    let later = "id,name,card,active,termination date\nn,New,1,Y,\na,A,1,N,\nb,B,2,N,12/01/2020\n\
        c,C,3.0E+00,Y,2020-01-15\nd,D,4,N,\ne,E,TBD,Y,\n";

    let told = import(&node, later, "").await;

    assert!(!told.success, "{told:?}");
    assert_contains(&told.stdout, "has no digit");
    let door = gate(&node, "door").await;
    let left = "suspended a, suspended b, expired c, suspended d, matched e";
    assert_eq!(cards(&door, "1 2 3 4 5").await, left);
    import(&node, rows, "--allow-widening").await;
    assert_eq!(cards(&door, "1 4").await, "matched a, suspended d");
}

#[tokio::test]
async fn a_file_that_is_cut_in_its_last_row_changes_no_card() {
    let node = without_models().await;
    import(&node, "id,name,card\na,A,90031234\n", "").await;

    for cut in ["id,name,card\na,A,900", "id,name,card,status\nb,B,900"] {
        let told = import(&node, cut, "").await;
        assert!(!told.success, "{told:?}");
        assert_contains(&told.stdout, "cut short");
    }

    let door = gate(&node, "door").await;
    assert_eq!(
        cards(&door, "90031234 900").await,
        "matched a, unknown_card"
    );
}

#[tokio::test]
async fn each_offices_roster_ends_only_the_people_that_it_had() {
    let node = without_models().await;
    for campus in ["berlin", "shanghai"] {
        command(&node, &format!("campuses set {campus}")).await;
    }
    let ended = async |campus: &str, rows: &str| {
        let flags = format!("--campus {campus} --end-missing --json");
        let output = import(&node, &format!("id,name,campus\n{rows}"), &flags).await;
        let report: Value = serde_json::from_str(&output.stdout).unwrap();
        columns(&report["missing"], &["id", "ended"])
    };

    for _ in 0..2 {
        assert_eq!(ended("berlin", "jo,Jo,").await, [""; 0]);
        assert_eq!(
            ended("shanghai", "li,Li,\nwu,Wu,shanghai;berlin").await,
            [""; 0]
        );
    }

    assert_eq!(ended("shanghai", "li,Li,").await, ["wu true"]);
}
