//! Restores, retention and moving the key never grant access or lose data.

use std::fs;

use super::*;

const RESTORE: &str = "restore b.bak --config menshen.toml --key";

async fn door(node: &Node, token: &Value) -> Client {
    node.h3().bearer(token["token"].as_str().unwrap())
}

#[tokio::test]
async fn what_was_taken_away_after_a_backup_stays_away() {
    let mut node = without_models().await;
    for number in 1..=5 {
        command(
            &node,
            &format!("people add p{number} --name P --cards {number}"),
        )
        .await;
    }
    command(&node, "zones set lab").await;
    let mut gates = Vec::new();
    for flags in ["lobby", "side", "stolen", "lab --zone lab"] {
        gates.push(json_of(&node, &format!("gates add {flags}")).await);
    }
    command(
        &node,
        "tokens add fired --role operator --token-file fired.token",
    )
    .await;
    command(&node, "backup b.bak").await;
    for line in [
        "people erase p1",
        "people set p2 --status blocked",
        "people lost-card p3 3",
        "people set p5 --groups staff",
        "zones set lab --groups staff",
        "gates lockdown side",
        "gates revoke stolen",
        "tokens revoke fired",
    ] {
        command(&node, line).await;
    }
    node.stop().await;
    fs::rename(node.path("data"), node.path("old")).unwrap();
    fs::copy(node.path("old/master.key"), node.path("key")).unwrap();

    let unknown = offline(&node, &format!("{RESTORE} key")).await;
    unknown.assert_fails_with("--accept-stale");
    assert!(!node.path("data/menshen.db").exists());
    let restored = offline(&node, &format!("{RESTORE} key --later old --json")).await;
    assert_eq!(restored.json()["stale"], false);
    node.restart_unready().await;

    for (gate, card, reason) in [
        (0, 1, "unknown_card"),
        (0, 2, "blocked p2"),
        (0, 3, "revoked p3"),
        (0, 4, "matched p4"),
        (1, 4, "lockdown p4"),
        (2, 4, "unauthorized"),
        (3, 4, "not_in_group p4"),
    ] {
        assert_eq!(
            present(
                &door(&node, &gates[gate]).await,
                &format!("card={card}"),
                ""
            )
            .await,
            reason
        );
    }
    assert!(
        !try_command(&node, "people list --admin-token-file fired.token")
            .await
            .success
    );
    command(&node, "people receipts p1").await;
    command(&node, "audit verify").await;
}

#[tokio::test]
async fn a_subscriber_from_before_a_restore_gets_a_gap_and_every_new_event() {
    let mut node = without_models().await;
    let gate = json_of(&node, "gates add lobby").await;
    let swipe = async |node: &Node, count| {
        for _ in 0..count {
            present(&door(node, &gate).await, "card=1", "").await;
        }
    };
    fs::create_dir(node.path("data/embedders")).unwrap();
    node.write("data/embedders/own.onnx", "weights");
    swipe(&node, 2).await;
    command(&node, "backup b.bak").await;
    swipe(&node, 5).await;
    node.stop().await;
    fs::rename(node.path("data/master.key"), node.path("key")).unwrap();
    fs::remove_dir_all(node.path("data")).unwrap();

    let restored = offline(&node, &format!("{RESTORE} key --accept-stale --json")).await;
    assert_eq!(restored.json()["stale"], true);
    node.restart_unready().await;
    swipe(&node, 7).await;

    assert_eq!(
        fs::read(node.path("data/embedders/own.onnx")).unwrap(),
        b"weights"
    );
    for (last_id, kept) in [("7", 0), ("1", 1)] {
        let mut events = Subscription::open(&node.admin(), "", last_id).await;
        let mut seen = Vec::new();
        for _ in 0..kept + 8 {
            seen.push(events.next().await);
        }
        assert_eq!(&*seen[kept].kind, "gap");
        assert_eq!(seen[kept].data["reason"], "restored");
        assert!(
            seen[kept + 1..]
                .iter()
                .all(|it| it.kind == "decision" && it.id > 7)
        );
    }
}

#[tokio::test]
async fn a_shorter_retention_says_what_it_would_delete_and_waits_to_be_confirmed() {
    let mut node = without_models().await;
    let lobby = gate(&node, "lobby").await;
    for _ in 0..3 {
        present(&lobby, "card=1", "").await;
    }
    node.stop().await;
    let store = node.store();
    let age = "UPDATE events SET recorded_at = recorded_at - 40 * 86400000 WHERE number < 3";
    store.execute(age, []).unwrap();
    node.edit_config(
        "models = 'nowhere'",
        "models = 'nowhere'\nevent_retention = '30d'",
    );
    node.restart_unready().await;
    let events = async || rows_of(&node, "events").await.len();

    node.wait_for_log("event_retention stays 400 days; the config's 30 would delete 2 records")
        .await;
    prints(&node, "doctor", "menshen retention --confirm").await;
    assert_eq!(events().await, 3);

    command(&node, "retention --confirm").await;
    eventually(async || events().await == 1).await;
}

#[tokio::test]
async fn the_master_key_moves_out_of_the_data_folder_and_is_found_there() {
    let mut node = without_models().await;
    command(&node, "people add ann --name Ann").await;
    let key = node.read("data/master.key");
    prints(&node, "doctor", "menshen move-key").await;
    fs::create_dir(node.path("taken")).unwrap();
    node.write("taken/master.key", "42".repeat(32));

    let output = offline(&node, "move-key taken").await;
    output.assert_fails_with("another key");
    let output = offline(&node, "move-key data/keys").await;
    output.assert_fails_with("in the data folder");
    assert!(offline(&node, "move-key keys").await.success);

    assert_eq!(node.read("keys/master.key"), key);
    let mut files = fs::read_dir(node.path("data"))
        .unwrap()
        .flat_map(|it| fs::read(it.unwrap().path()));
    assert!(files.all(|bytes| memchr::memmem::find(&bytes, key.trim().as_bytes()).is_none()));
    assert!(
        !command(&node, "doctor")
            .await
            .stdout
            .contains("menshen move-key")
    );
    node.stop().await;
    assert!(offline(&node, "rotate-key").await.success);
    node.restart_unready().await;
    assert_eq!(json_of(&node, "people show ann").await["name"], "Ann");
    assert!(!node.path("data/master.key").exists());
}

#[tokio::test]
async fn a_folder_for_the_key_is_used_only_if_it_will_last() {
    for (flag, place) in [("--key-dir", "keys"), ("--key-volume", "data")] {
        let folder = tempfile::TempDir::new().unwrap();
        fs::create_dir(folder.path().join("keys")).unwrap();
        let config = "admin.address = '127.0.0.1:0'\n[[listener]]\naddress = '127.0.0.1:0'\n\
            [[site]]\nhosts = ['*']\nroute = [{ path = '/', reply = 'up' }]";
        fs::write(folder.path().join("menshen.toml"), config).unwrap();

        let node = Node::serve(folder, &["--config", "menshen.toml", flag, "keys"]).await;

        let has_key = ["keys", "data"].map(|it| node.path(it).join("master.key").exists());
        assert_eq!(has_key, ["keys", "data"].map(|it| it == place));
    }
}

#[tokio::test]
async fn a_restore_keeps_the_history_the_keys_place_and_the_blocks_of_newcomers() {
    let mut node = without_models().await;
    let lobby = json_of(&node, "gates add lobby").await;
    node.write("hr.csv", "id,name,card\na,A,1\nb,B,2\nc,C,3\n");
    assert!(
        offline(&node, "move-key keys --config menshen.toml")
            .await
            .success
    );
    for line in [
        "backup b.bak",
        "people import hr.csv",
        "people set a --status blocked",
        "people lost-card b 2",
    ] {
        command(&node, line).await;
    }
    present(&door(&node, &lobby).await, "card=3", "").await;
    node.stop().await;
    fs::rename(node.path("data"), node.path("old")).unwrap();

    let restored = offline(&node, "restore b.bak --config menshen.toml --later old").await;

    assert!(restored.success, "{restored:?}");
    assert!(!node.path("data/master.key").exists(), "{restored:?}");
    node.restart_unready().await;
    assert_eq!(columns_of(&node, "events", &["reason"]).await, ["matched"]);
    prints(&node, "audit list", "people.import").await;
    command(&node, "audit verify").await;
    assert_eq!(rows_of(&node, "events --person c").await.len(), 1);
    let lobby = door(&node, &lobby).await;
    assert_eq!(present(&lobby, "card=3", "").await, "unknown_card");
    command(&node, "people import hr.csv --allow-widening").await;
    for (card, answer) in [(1, "blocked a"), (2, "revoked b"), (3, "matched c")] {
        assert_eq!(present(&lobby, &format!("card={card}"), "").await, answer);
    }

    command(&node, "backup c.bak").await;
    node.stop().await;
    for (from, place, backup, why) in [
        ("data", "aside", "c", "older than the backup"),
        ("aside", "old/data", "b", "may be later"),
    ] {
        fs::rename(node.path(from), node.path(place)).unwrap();
        let line = format!("restore {backup}.bak --config menshen.toml --later old");
        let output = offline(&node, &line).await;
        output.assert_fails_with(why);
    }
}
