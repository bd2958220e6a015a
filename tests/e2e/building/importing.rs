//! `menshen people import`, and finding and changing people afterwards.

use std::fs;

use http::Method;
use serde_json::json;

use super::*;
use crate::recognition::photos::*;

async fn import(node: &Node, roster: &str) -> Vec<String> {
    let report = node
        .admin()
        .post("/v1/roster", roster.to_owned())
        .await
        .json();
    columns(&report["rows"], &["outcome", "cell"])
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn each_sample_gives_the_same_people_and_a_second_run_changes_nothing() {
    let node = Node::with_gates().start().await;
    let run = async |name: &str| {
        let roster = test_data(format!("inputs/rosters/{name}"));
        let photos = test_data("faces/staff");
        let paths = [
            roster.to_str().unwrap(),
            "--photos",
            photos.to_str().unwrap(),
        ];
        node.run(&[&["people", "import", "--json"], &paths[..]].concat())
            .await
    };
    assert_eq!(run("workbook.xlsx").await.json()["photos"]["added"], 12);
    let state = async || {
        let mut log = json_of(&node, "audit list").await;
        (log.as_array_mut().unwrap()).retain(|entry| entry["person"].is_object());
        [json_of(&node, "people list").await, log]
    };
    let before = state().await;
    assert_eq!(
        columns(&before[0], &["id", "photos"]),
        ["00001 4", "00002 4", "00003 4", "00004 0"]
    );

    let output = run("chinese-excel.csv").await;
    output.assert_fails_with("--encoding");
    command(&node, "campuses set default --encoding gbk").await;
    for name in [
        "clean.csv",
        "chinese-excel.csv",
        "title-semicolons.csv",
        "unicode-text.txt",
    ] {
        let again = run(name).await;
        assert!(again.success, "{again:?}");
        assert_eq!(
            columns(&again.json()["rows"], &["outcome"]),
            ["unchanged"; 4],
            "{name}"
        );
    }
    let problems = run("problems.csv").await;
    problems.assert_fails_with("5 of the rows");
    assert_eq!(
        columns(&problems.json()["rows"], &["cell"]),
        ["null", "A3", "A4", "D5", "F6", "D7"]
    );
    assert_eq!(state().await, before);
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn an_import_that_the_node_dies_in_goes_on_and_one_face_under_two_ids_is_flagged() {
    let mut node = Node::with_gates().start().await;
    fs::create_dir(node.path("photos")).unwrap();
    let mut roster = "id,name,consent\n".to_owned();
    for (id, face) in (1..=30).map(|id| (id, id)).chain([(31, 1)]) {
        roster += &format!("p{id},N,yes\n");
        node.write(
            &format!("photos/p{id}.jpg"),
            photo(&format!("{face:05}"), 1),
        );
    }
    node.write("staff.csv", roster);
    let line = "people import staff.csv --photos photos --json";
    let first = (menshen(&node.path("")).args(line.split(' ')))
        .args(["--admin", &node.admin_address().to_string()])
        .output();
    within(60, async {
        while get(&node, "people/p2").await["photos"] != 1 {}
    })
    .await;
    node.restart().await;
    assert!(!first.await.unwrap().status.success());

    let second = try_command(&node, line).await.json();

    assert!(second["photos"]["added"].as_u64() < Some(29), "{second}");
    assert_eq!(
        columns(&second["photos"]["refused"], &["id", "code"]),
        ["p31 duplicate_face"]
    );
    let people = columns_of(&node, "people list", &["photos"]).await;
    assert_eq!(people.iter().filter(|photos| *photos == "1").count(), 30);
}

#[tokio::test]
async fn a_zip_that_escapes_or_swells_is_refused_before_anything_is_imported() {
    let node = admin_only().await;
    node.write("staff.csv", "id,name\n1,Ann");
    for (zip, cause) in [
        (zip_of(&[("a/../../1.jpg", b"")]), "leads outside"),
        (zip_of(&[("/tmp/1.jpg", b"")]), "leads outside"),
        (zip_of(&[("..\\1.jpg", b"")]), "leads outside"),
        (zip_of(&[("1.jpg", &vec![0; 90 << 20])]), "would expand"),
        (b"text".to_vec(), "no zip"),
    ] {
        node.write("photos.zip", zip);
        refuses(&node, "people import staff.csv --photos photos.zip", cause).await;
    }
    assert_eq!(json_of(&node, "people list").await, json!([]));
}

#[tokio::test]
async fn an_old_roster_undoes_no_withdrawal_erasure_or_suspension() {
    let node = admin_only().await;
    let roster = "id,name,consent\n01,A,yes\n02,B,yes\n03,C,yes";
    import(&node, roster).await;
    for line in [
        "set 01 --consent=false",
        "erase 02",
        "set 03 --status suspended",
    ] {
        command(&node, &format!("people {line}")).await;
    }

    assert_eq!(
        import(&node, roster).await,
        ["unchanged C2", "rejected A3", "unchanged null"]
    );
    assert_eq!(import(&node, "id,name\n1,A").await, ["rejected A2"]);
    let people = json_of(&node, "people list").await;
    assert_eq!(
        columns(&people, &["consent", "status"]),
        ["false active", "true suspended"]
    );
}

#[tokio::test]
async fn cards_change_hands_in_any_order_of_rows() {
    let node = without_models().await;
    let lobby = gate(&node, "lobby").await;
    import(&node, "id,name,card\na,A,1\nb,B,2").await;

    assert_eq!(
        import(&node, "id,name,card\na,A,2\nb,B,1").await,
        ["changed null"; 2]
    );
    assert_eq!(
        import(&node, "id,name,card\nc,C,001").await,
        ["rejected C2"]
    );

    assert_eq!(present(&lobby, "card=1", "").await, "matched b");
    assert_eq!(present(&lobby, "card=2", "").await, "matched a");
}

#[tokio::test]
async fn people_are_found_paged_and_exported() {
    let node = admin_only().await;
    let rows = (0..620).map(|n| format!("{n:04},Name {n}É,g{},C{n}\n", n % 2));
    import(
        &node,
        &format!("id,name,group,card\n{}", String::from_iter(rows)),
    )
    .await;
    command(&node, "people set 0003 --status blocked").await;
    let count = async |flags| rows_of(&node, &format!("people list{flags}")).await.len();

    assert_eq!(count("").await, 620);
    assert_eq!(count(" name~61é").await, 1);
    assert_eq!(count(" c61 --group g0").await, 5);
    assert_eq!(count(" --status blocked").await, 1);
    assert_eq!(
        columns_of(&node, "people groups", &["id", "people"]).await,
        ["g0 310", "g1 310"]
    );
    for file in ["all.csv", "all.xlsx"] {
        command(&node, &format!("people export {file}")).await;
        let again = command(&node, &format!("people import {file}")).await;
        assert!(again.stdout.contains("620 unchanged"), "{again:?}");
    }
    refuses(&node, "people export all.csv", "exists").await;
}

#[tokio::test]
async fn photos_are_replaced_only_by_one_that_is_fit() {
    let building = Building::synthetic(Protocol::H2).await;
    let (admin, gate) = (building.node.admin(), building.gate());
    let replace = async |photo| {
        admin
            .call(Method::PUT, "/v1/people/ann/photos", full(photo))
            .await
            .status
    };

    assert_eq!(replace(scene(&[])).await, 422);
    assert_eq!(decide(&gate, drawing(ANN, 2)).await, "allow ann");
    assert_eq!(replace(drawing(BOB, 1)).await, 200);
    assert_eq!(decide(&gate, drawing(ANN, 2)).await, "deny unknown");
    assert_eq!(decide(&gate, drawing(BOB, 2)).await, "allow ann");
    command(&building.node, "people photos ann --none").await;
    assert_eq!(decide(&gate, drawing(BOB, 2)).await, "deny unknown");
}

#[tokio::test]
async fn a_dry_run_names_what_is_easy_to_get_wrong() {
    let node = Building::synthetic(Protocol::H3).await.node;
    node.write(
        "r.csv",
        "id,name,consent,group\nann,name of  Ann,no,\nbo,Bo,no,a，b",
    );

    let said = command(&node, "people import r.csv --dry-run --overwrite")
        .await
        .stdout;

    assert!(
        said.contains("C2: this withdraws the consent of \"ann\" and erases their face"),
        "{said}"
    );
    assert_contains(&said, "D3: \"a，b\" is taken as one group");
    command(&node, "people groups --add empty").await;
    warns(
        &node,
        "zones set z --groups empty",
        "nobody is in the group",
    )
    .await;
}

#[tokio::test]
async fn a_roster_cannot_give_the_id_of_someone_with_a_face_to_another_name() {
    let building = Building::synthetic(Protocol::H3).await;
    let node = &building.node;
    command(node, "people set ann --valid-until 2020-01-31").await;
    add_person(node, "faceless").await;

    let outcomes = import(
        node,
        "id,name,valid_until\nann,New Hire,\nfaceless,Renamed,",
    )
    .await;

    assert_eq!(outcomes, ["rejected B2", "changed null"]);
    assert_eq!(
        present(&building.gate(), "", drawing(ANN, 2)).await,
        "expired ann"
    );
}
