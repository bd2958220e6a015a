//! `backup`, `restore`, and storing the master key elsewhere and rotating it.

use std::fs;

use super::*;
use crate::recognition::photos::*;

#[tokio::test]
async fn a_backup_of_a_busy_node_gives_back_its_decisions_and_events() {
    let mut building = Building::with(
        Node::with_models(Models::Synthetic).top_level("master_key_file = 'key'"),
        Protocol::H3,
    )
    .await;
    let node = &building.node;
    command(node, "people add bob --name Bob --cards 7 --groups lab").await;
    let code = code_of(node, "bob").await;
    let decisions = async |gate: Client| {
        let faces = [drawing(ANN, 2), drawing(STRANGER, 1)].map(|face| present(&gate, "", face));
        let others = ["card=7", &code].map(|query| present(&gate, query, bytes::Bytes::new()));
        futures_util::future::join_all(faces.into_iter().chain(others)).await
    };
    let before = decisions(building.gate()).await;
    assert_eq!(
        before,
        ["matched ann", "unknown", "matched bob", "matched bob"]
    );
    let (events, gate) = (json_of(node, "events").await, building.gate());
    let busy = async {
        loop {
            assert_eq!(present(&gate, "card=7", "").await, "matched bob");
        }
    };
    tokio::select! { _ = command(node, "backup b.bak") => {}, () = busy => {} }
    let restore = "restore b.bak --config menshen.toml";
    let output = offline(node, restore).await;
    output.assert_fails_with("a node is running");
    building.node.stop().await;
    let node = &building.node;
    let output = offline(node, restore).await;
    output.assert_fails_with("menshen.db is in the way");
    fs::remove_dir_all(node.path("data")).unwrap();

    let whole = fs::read(node.path("b.bak")).unwrap();
    assert!(memchr::memmem::find(&whole, b"PRIVATE KEY").is_none());
    let mut flipped = whole.clone();
    flipped[whole.len() - 40] ^= 1;
    node.write("other.key", "ab".repeat(32));
    for (bytes, flags, cause) in [
        (&flipped[..], "", "damaged or cut short"),
        (&whole[..whole.len() - 1], "", "damaged or cut short"),
        (b"id,name", "", "not a Menshen backup"),
        (&whole, " --key other.key", "another master key"),
        (&whole, " --key none.key", "there is no none.key"),
    ] {
        node.write("bad.bak", bytes);
        let refused = offline(
            node,
            &format!("restore bad.bak --config menshen.toml{flags}"),
        )
        .await;
        refused.assert_fails_with(cause);
        assert!(!node.path("data").exists());
    }

    let restored = offline(node, &format!("{restore} --accept-stale")).await;
    assert!(restored.success, "{restored:?}");
    assert!(!node.path("data/master.key").exists(), "{restored:?}");
    building.node.restart().await;
    let after = json_of(&building.node, "events").await;
    assert_eq!(
        after.as_array().unwrap()[..4],
        events.as_array().unwrap()[..]
    );
    assert_eq!(decisions(building.gate()).await, before);
    command(&building.node, "audit verify").await;
}

#[tokio::test]
async fn a_restored_node_remembers_which_routes_were_guarded() {
    const GUARD: &str = "allow = ['192.0.2.0/24']";
    for (guarded_before_backup, flags) in [(true, "--accept-stale"), (false, "--later old")] {
        let first = if guarded_before_backup {
            GUARD
        } else {
            "# none"
        };
        let mut node = Node::routing(&format!("reply = 'private'\n{first}"))
            .top_level("master_key_file = 'key'")
            .start()
            .await;
        command(&node, "backup b.bak").await;
        node.reload(first, GUARD).await;
        node.stop().await;
        fs::rename(node.path("data"), node.path("old")).unwrap();

        let restored = offline(
            &node,
            &format!("restore b.bak --config menshen.toml {flags}"),
        )
        .await;
        assert!(restored.success, "{restored:?}");
        node.edit_config(GUARD, "");
        node.restart().await;

        assert_eq!(node.h2().get("/").await.status, 401, "{flags}");
    }
}

#[tokio::test]
async fn the_key_is_rotated_on_a_stopped_node_and_the_old_one_stops_the_start() {
    let mut node = admin_only().await;
    command(&node, "people add ann --name Ann").await;
    let output = offline(&node, "rotate-key").await;
    output.assert_fails_with("stop it first");
    node.stop().await;

    assert!(offline(&node, "rotate-key --new-key new.key").await.success);

    let store = fs::read(node.path("data/menshen.db")).unwrap();
    let refused = offline(&node, "serve --config menshen.toml").await;
    refused.assert_fails_with("master.key is not the key");
    assert!(fs::read(node.path("data/menshen.db")).unwrap() == store);
    node.edit_config("workers = 1", "workers = 1\nmaster_key_file = 'new.key'");
    node.restart().await;
    assert_eq!(json_of(&node, "people show ann").await["name"], "Ann");
}
