//! `tests/released/VERSION.zip` has a data folder and its backup as that release wrote them, and in
//! `shown.json` what its commands showed. Its people and their templates are made up.

use std::fs::{self, File};

use serde_json::Value;
use tempfile::TempDir;

use super::kept;
use crate::building::{command, json_of, present};
use crate::harness::*;

const RELEASES: [&str; 1] = ["0.1.0"];

fn unpack(release: &str) -> TempDir {
    let (folder, file) = (
        TempDir::new().unwrap(),
        File::open(kept(&format!("{release}.zip"))),
    );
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
    // Its zones never chose a target, and so follow the default.
    let [then, now] = ["0.002", "0.0001"].map(|it| format!("\"false_accept_target\": {it}"));
    let shown: Value = serde_json::from_str(&shown.replace(&then, &now)).unwrap();
    let node = Node::serve(folder, &["--config", "menshen.toml"]).await;

    for (line, then) in shown["commands"].as_object().unwrap() {
        let now = json_of(&node, line).await;
        assert!(has_all_of(&now, then), "{line}\nwas {then}\nis {now}");
    }
    // It trusts the CA of then, and has the token of then.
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
