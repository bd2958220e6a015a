//! `tests/released/VERSION.zip` has a data folder and its backup as that release wrote them, and in
//! `shown.json` what its commands showed. Its people and their templates are made up.
//! `VERSION-gate.zip` has a gate's state, with two events still to deliver, and its node.

use std::fs::{self, File};

use serde_json::Value;
use tempfile::TempDir;

use super::kept;
use crate::building::present;
use crate::gate::support::{told, url};
use crate::harness::*;

const RELEASES: [&str; 2] = ["0.1.0", "0.2.0"];

fn unpack(release: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let file = File::open(kept(&format!("{release}.zip")));
    zip::ZipArchive::new(file.unwrap())
        .unwrap()
        .extract(&folder)
        .unwrap();
    folder
}

/// A later release may show more fields.
fn has_all_of(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (_, Value::Object(fields)) => fields
            .iter()
            .all(|(name, then)| has_all_of(&now[name], then)),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len()
                && now
                    .iter()
                    .zip(then)
                    .all(|(now, then)| has_all_of(now, then))
        }
        _ => now == then,
    }
}

async fn is_whole(folder: TempDir) {
    let shown = fs::read_to_string(folder.path().join("shown.json")).unwrap();
    // The first release's zones set no target, so they use the current default.
    let [then, now] = ["0.002", "0.0001"].map(|it| format!("\"false_accept_target\": {it}"));
    let shown: Value = serde_json::from_str(&shown.replace(&then, &now)).unwrap();
    let node = Node::serve(folder, &["--config", "menshen.toml"]).await;

    for (line, then) in shown["commands"].as_object().unwrap() {
        let now = json_of(&node, line).await;
        assert!(has_all_of(&now, then), "{line}\nwas {then}\nis {now}");
    }
    // The client uses that release's CA and token.
    let gate = Client::new(
        Protocol::H3,
        node.address(Protocol::H3),
        Some(node.path("ca.pem")),
    )
    .bearer(shown["gate"].as_str().unwrap());
    assert_eq!(present(&gate, "card=7", "").await, "matched 00123");
    assert_eq!(present(&gate, "card=8", "").await, "blocked bob");
    command(&node, "audit verify").await;
    assert!(!node.log().contains("decrypt"), "{}", node.log());
}

#[tokio::test]
async fn the_data_folder_of_every_release_opens_whole() {
    for release in RELEASES {
        is_whole(unpack(release)).await;
    }
}

#[tokio::test]
async fn the_backup_of_every_release_restores_whole() {
    for release in RELEASES {
        let folder = unpack(release);
        fs::rename(folder.path().join("data"), folder.path().join("old")).unwrap();
        let restored = run(menshen(folder.path())
            .args("restore backup --key old/master.key --config menshen.toml".split(' ')))
        .await;
        assert!(restored.success, "{restored:?}");
        is_whole(folder).await;
    }
}

#[tokio::test]
async fn the_state_of_every_releases_gate_decides_and_delivers() {
    for release in RELEASES {
        let folder = unpack(&format!("{release}-gate"));
        let mut node = Node::serve(folder, &["--config", "menshen.toml"]).await;
        let gate = async |node: &Node, line: &str| {
            let line = format!("gate {line} --json --config gate.toml --node {}", url(node));
            run(menshen(&node.path("")).args(line.split(' ')))
                .await
                .json()
        };
        let offline = ["allow ann offline", "deny bob offline"];

        node.kill().await;
        let before = [gate(&node, "--card 7").await, gate(&node, "--card 8").await];
        node.restart_unready().await;
        let synced = gate(&node, "sync").await;
        let events = json_of(&node, "events --since 2026-01-01").await;
        node.kill().await;
        let after = [gate(&node, "--card 7").await, gate(&node, "--card 8").await];

        assert_eq!(before.map(|it| told(&it)), offline);
        assert_eq!(synced["delivered"], 4);
        let events = Vec::from_iter(events.as_array().unwrap().iter().map(told));
        assert_eq!(events, offline.repeat(2));
        assert_eq!(after.map(|it| told(&it)), offline);
    }
}

#[tokio::test]
async fn the_slips_that_the_first_release_stored_are_reported_and_never_merged() {
    let node = Node::serve(unpack("0.1.0-gate"), &["--config", "menshen.toml"]).await;
    let findings = async || {
        let found = &json_of(&node, "doctor").await["findings"];
        columns(found, &["rule", "detail"]).join("\n")
    };

    let found = findings().await;
    for part in [
        "names_look_alike",
        "００１２",
        "rule_has_no_effect",
        "nobody",
    ] {
        assert!(found.contains(part), "{part}: {found}");
    }
    for (id, name) in [("0012", "Narrow"), ("００１２", "Wide")] {
        let shown = json_of(&node, &format!("people show {id}")).await;
        assert_eq!(shown["name"], name);
    }

    command(&node, "people erase ００１２").await;
    assert!(!findings().await.contains("names_look_alike"));
    assert_eq!(
        json_of(&node, "people show ００１２").await["name"],
        "Narrow"
    );
}
