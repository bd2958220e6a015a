//! The cache on a file system that fills up.

use std::process::Command;

use tempfile::TempDir;

use crate::cache::{Files, caching, hit};
use crate::harness::*;

struct SmallDisk(TempDir);

impl SmallDisk {
    fn mount() -> Self {
        let disk = Self(TempDir::new().unwrap());
        let mounted = Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=1m", "tmpfs"])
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
    let (disk, origin) = (SmallDisk::mount(), Origin::start().await);
    let node = caching(&origin)
        .top(&format!("cache.dir = {:?}", disk.0.path()))
        .start()
        .await;
    let (_files, client) = (Files::serve(origin), node.client(Protocol::H2));
    let paths: Vec<_> = (0..20).map(|index| format!("/300000?{index}")).collect();

    for path in &paths {
        assert!(client.get(path).await.body == Files::bytes(0, 0..300_000));
    }
    node.logs("memory serves alone").await;
    for path in &paths {
        hit(&client, path).await;
    }
    assert_eq!(disk.0.path().read_dir().unwrap().count(), 0);
}
