//! `menshen people`, `gates` and `zones`.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::photos::*;
use super::support::*;
use crate::harness::*;

#[track_caller]
fn assert_complains(output: &Output, cause: &str) {
    let complaint = output.expect_failure();
    assert!(complaint.contains(cause), "{complaint}");
    assert_eq!(complaint.lines().count(), 1, "{complaint}");
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_newcomer_gets_to_an_allow_with_a_saved_portrait_as_the_readme_says() {
    let node = Node::with_gates().start().await;
    let portrait = read_data("inputs/photos/same/tight-crop.jpg");
    node.write("me.jpg", portrait);
    let port = node.address(Protocol::H3).port();
    let gate = format!("gate --node https://localhost:{port} --token-file gate.token");
    let gate = format!("{gate} --ca data/ca.pem me.jpg");
    let attempt = async || {
        run(menshen(&node.path("")).args(gate.split(' ')))
            .await
            .json()
    };

    command(&node, "people add me --name Me --consent me.jpg").await;
    command(&node, "gates add lobby --token-file gate.token").await;
    assert_eq!(
        attempt().await["hint"],
        "Step back, so that your shoulders are in view."
    );
    command(&node, "zones set default --liveness off").await;

    assert_eq!(gist(&attempt().await), "allow me");
}

#[tokio::test]
async fn a_refused_photo_is_named_and_the_others_are_enrolled() {
    let node = Node::with_models(Models::Synthetic)
        .recognition("enrolment_image_size = \"1MiB\"")
        .start()
        .await;
    node.write("wall.jpg", scene(&[]));
    node.write("huge.jpg", noise(16 << 20));
    node.write("bob.jpg", drawing(BOB, 1));

    let line = "people add bob --name Bob --consent wall.jpg huge.jpg bob.jpg --json";
    let added = try_command(&node, line).await;

    assert_complains(&added, "\"wall.jpg\" was refused: no face");
    assert_complains(&added, "(too_large)");
    assert_eq!(added.json()["photos"], 1);
    let twin = "people add rob --name Rob --consent bob.jpg";
    assert_complains(
        &try_command(&node, twin).await,
        "already enrolled as \"bob\"",
    );
    assert_eq!(node.admin().get("/v1/people/rob").await.status, 404);
    command(&node, &format!("{twin} --twin")).await;
}

#[tokio::test]
async fn people_are_added_listed_as_text_and_erased() {
    let node = admin_only().await;
    node.write("a.jpg", "");
    let add = "people add 007/x --name 张\u{1b}[2J";
    command(&node, add).await;

    for (line, cause) in [
        (
            "people add 007/x --name Other",
            "belongs to \"张\\u{1b}[2J\"",
        ),
        ("people add 8 --name B a.jpg", "--consent"),
        (
            "people add 8 --name B --consent b.jpg",
            "cannot read \"b.jpg\"",
        ),
        ("people set 8 --groups a", "no person \"8\""),
        ("people erase 8", "no person \"8\""),
        ("people list --data-dir elsewhere", "elsewhere/admin.token"),
    ] {
        assert_complains(&try_command(&node, line).await, cause);
    }

    command(&node, "people set 007/x --groups b,a").await;
    let table = "ID     NAME         CONSENT  PHOTOS  CAMPUSES  GROUPS  STATUS  VALID_UNTIL\n\
                 007/x  张\\u{1b}[2J  no       0       default   a,b     active  none\n";
    assert_eq!(try_command(&node, "people list").await.stdout, table);
    command(&node, "people erase 007/x").await;
    assert_eq!(json_of(&node, "people list").await, json!([]));
}

#[tokio::test]
async fn a_gates_token_goes_to_a_private_file_that_is_never_overwritten() {
    let node = admin_only().await;
    let zone = json_of(&node, "zones set lab --liveness strict").await;
    assert_eq!(json_of(&node, "zones list").await[1], zone);

    let added = try_command(
        &node,
        "gates add a --zone lab --rights events --token-file a --json",
    )
    .await;

    let mut gate = json!({
        "id": "a", "zone": "lab", "rights": ["events"], "purpose": "access",
        "direction": null, "counts_attendance": false, "region": null, "certified_until": null,
        "lockdown": false, "held_until": null, "door": null, "order": null,
        "version": added.json()["version"],
    });
    assert_eq!(added.json(), gate);
    let set = "gates set a --direction out --counts-attendance --region 0,0,0.5,1";
    command(&node, set).await;
    (gate["direction"], gate["counts_attendance"]) = (json!("out"), json!(true));
    let changed = json_of(&node, "gates set a --region none").await;
    assert_ne!(
        std::mem::replace(&mut gate["version"], changed["version"].clone()),
        changed["version"]
    );
    assert_eq!(changed, gate);
    let mode = node.path("a").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    assert_complains(
        &try_command(&node, "gates add b --token-file a").await,
        "exists",
    );
    assert_complains(
        &try_command(&node, "gates add a --token-file b").await,
        "gate_exists",
    );
    assert!(!node.path("b").exists());
    assert_eq!(json_of(&node, "gates list").await, json!([gate]));

    let token = node.read("a");
    let as_gate = node.anonymous_admin().bearer(token.trim());
    assert_eq!(as_gate.get("/v1/gates").await.status, 403);
    command(&node, "gates revoke a").await;
    assert_eq!(as_gate.get("/v1/gates").await.status, 401);
}

#[tokio::test]
async fn a_command_ignores_proxies_and_says_when_the_node_is_down() {
    let mut node = admin_only().await;
    let proxy = Origin::start().await;
    let mut list = menshen(&node.path(""));
    list.args([
        "zones",
        "list",
        "--admin",
        &node.admin_address().to_string(),
    ]);
    list.env("ALL_PROXY", format!("http://{}", proxy.address));

    assert!(run(&mut list).await.success);
    assert!(!proxy.has_pending_request());

    node.terminate().await;
    node.exit_status().await;
    assert_complains(&run(&mut list).await, "is it running");
}
