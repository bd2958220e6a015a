//! The cache, and the store, on a file system that fills up.

use std::process::Command;

use tempfile::TempDir;

use crate::cache::{Files, caching, hit};
use crate::harness::*;
use crate::recognition::photos::*;
use crate::recognition::support::*;

struct SmallDisk(TempDir);

impl SmallDisk {
    fn mount(size: &str) -> Self {
        let disk = Self(TempDir::new().unwrap());
        let mounted = Command::new("mount")
            .args(["-t", "tmpfs", "-o", &format!("size={size}"), "tmpfs"])
            .arg(disk.0.path())
            .status();
        assert!(mounted.unwrap().success());
        disk
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount")
            .arg("--lazy")
            .arg(self.0.path())
            .status();
    }
}

#[tokio::test]
#[ignore = "needs the right to mount a file system"]
async fn a_full_disk_is_given_back_and_memory_serves_alone() {
    let (disk, origin) = (SmallDisk::mount("1m"), Origin::start().await);
    let node = caching(&origin)
        .top_level(&format!("cache.dir = {:?}", disk.0.path()))
        .start()
        .await;
    let (_files, client) = (Files::serve(origin), node.h2());
    let paths: Vec<_> = (0..20).map(|index| format!("/300000?{index}")).collect();

    for path in &paths {
        assert!(client.get(path).await.body == Files::bytes(0, 0..300_000));
    }
    node.wait_for_log("memory serves alone").await;
    for path in &paths {
        hit(&client, path).await;
    }
    assert_eq!(disk.0.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
#[ignore = "needs the right to mount a file system"]
async fn on_a_full_disk_no_door_opens_unrecorded_the_proxy_serves_and_all_recovers() {
    let disk = SmallDisk::mount("16m");
    let setup = Node::with_gates().route("[[site.route]]\npath = \"/\"\nreply = \"up\"");
    let node = setup.link("data", disk.0.path());
    let building = Building::with(node, Protocol::H3).await;
    let (gate, filler) = (building.gate(), disk.0.path().join("filler"));
    let mut allowed = 0;

    assert!(std::fs::write(&filler, vec![1; 16 << 20]).is_err());
    // The store's log has some room of its own.
    within(120, async {
        loop {
            match &*decide(&gate, photo(ANN, 2)).await {
                "allow ann" => allowed += 1,
                other => break assert!(other.starts_with("fallback"), "{other}"),
            }
        }
    })
    .await;
    assert_eq!(gate.get("/").await.text(), "up");
    let hint = ask(&gate, "card=1", "").await.json()["hint"].to_string();
    assert!(
        hint.contains("Ask a guard: the node's disk is full"),
        "{hint}"
    );
    let admin = building.node.admin();
    let refused = put(&admin, "/v1/people/bo", serde_json::json!({ "name": "Bo" })).await;
    assert_eq!(refused.status, 507);
    assert_eq!(refused.json()["code"], "disk_full");
    building
        .node
        .edit_config("reply = \"up\"", "reply = \"new\"");
    within(60, async {
        while !admin
            .post("/v1/reload", "")
            .await
            .text()
            .contains("is not in the audit log")
        {}
    })
    .await;
    assert_eq!(gate.get("/").await.text(), "new");
    assert_eq!(
        ask(&gate, "purpose=attendance", photo(ANN, 2)).await.status,
        503
    );

    std::fs::remove_file(filler).unwrap();
    assert_eq!(decide(&gate, photo(ANN, 2)).await, "allow ann");
    assert_eq!(journal(&building).await.len(), allowed + 1);
}
