//! The backups that a node makes and keeps itself.

use std::fs;

use serde_json::json;

use super::roles::status;
use super::*;

async fn schedule_soon(node: &Node) {
    let at = jiff::tz::TimeZone::UTC.to_datetime(ahead(3)).time();
    let schedule = json!({ "at": at, "every_days": 2, "keep": 2 });
    assert_eq!(
        put(&node.admin(), "/v1/backup/schedule", schedule)
            .await
            .status,
        204
    );
}

async fn listed(node: &Node) -> Value {
    node.admin().get("/v1/backups").await.json()
}

#[tokio::test]
async fn a_scheduled_backup_replaces_the_oldest_and_can_be_restored() {
    let mut node = Node::routing("reply = 'hi'")
        .top_level("master_key_file = 'key'\nbackup_dir = 'kept'")
        .start()
        .await;
    command(&node, "people add ann --name Ann").await;
    fs::create_dir(node.path("kept")).unwrap();
    for name in [
        "menshen-20200101T000000Z.backup",
        "menshen-20210101T000000Z.backup",
        "mine.backup",
    ] {
        node.write(&format!("kept/{name}"), "old");
    }

    schedule_soon(&node).await;
    until(async || {
        listed(&node).await["next_at"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
            > ahead(47 * 3600)
    })
    .await;

    let backups = listed(&node).await["backups"].take();
    assert_eq!(
        (&backups[1]["id"], &backups[2]),
        (&json!("menshen-20210101T000000Z.backup"), &Value::Null)
    );
    assert_eq!(
        status(&node.admin(), "GET backups/mine.backup", "").await,
        404
    );
    assert_eq!(
        status(&node.admin(), "DELETE backups/..%2Fkey", "").await,
        404
    );
    assert_eq!(node.read("kept/mine.backup"), "old");
    let newest = node
        .admin()
        .get(&format!(
            "/v1/backups/{}",
            backups[0]["id"].as_str().unwrap()
        ))
        .await;
    node.write("b.bak", newest.body);
    node.write("kept/menshen-20190101T000000Z.backup", "old");
    assert_eq!(status(&node.admin(), "POST backups", "").await, 204);
    assert_eq!(node.read("kept/menshen-20190101T000000Z.backup"), "old");
    node.stop().await;
    fs::remove_dir_all(node.path("data")).unwrap();
    let restored = offline(&node, "restore b.bak --config menshen.toml --accept-stale").await;
    assert!(restored.success, "{restored:?}");
    node.restart().await;
    assert_eq!(columns_of(&node, "people list", &["name"]).await, ["Ann"]);
}

#[tokio::test]
async fn a_failed_backup_is_a_finding_until_one_is_made() {
    let node = Node::routing("reply = 'hi'")
        .top_level("backup_dir = 'kept'")
        .start()
        .await;
    node.write("kept", "a file is in the way");
    let is_found = async || {
        node.admin()
            .get("/v1/doctor")
            .await
            .json()
            .to_string()
            .contains("backup_failed")
    };

    schedule_soon(&node).await;
    until(is_found).await;
    fs::remove_file(node.path("kept")).unwrap();
    until(async || status(&node.admin(), "POST backups", "").await == 204).await;

    assert!(!is_found().await);
    assert_eq!(listed(&node).await["backups"].as_array().unwrap().len(), 1);
}
