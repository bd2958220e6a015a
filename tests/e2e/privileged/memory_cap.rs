//! A node in a cgroup with little memory.

use std::fs;
use std::path::PathBuf;

use crate::cache::caching;
use crate::harness::*;

struct Cgroup(PathBuf);

impl Cgroup {
    /// A child of this process's own.
    fn capped_at(bytes: u64) -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let path_after = |mark| Some(own.split_once(mark)?.1.lines().next()?.to_owned());
        let (parent, file) = match path_after(":memory:") {
            Some(path) => (format!("memory{path}"), "memory.limit_in_bytes"),
            None => (path_after("0::").unwrap(), "memory.max"),
        };
        let name = format!("/sys/fs/cgroup/{parent}/menshen-{}", std::process::id());
        fs::create_dir(&name).unwrap();
        let group = Self(name.into());
        fs::write(group.0.join(file), bytes.to_string()).unwrap();
        group
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[tokio::test]
#[ignore = "needs the right to make a cgroup"]
async fn the_default_budgets_shrink_to_fit_a_cgroup() {
    let (group, origin) = (Cgroup::capped_at(512 << 20), Origin::start().await);
    let mut node = caching(&origin).start().await;
    fs::write(group.0.join("cgroup.procs"), node.pid().to_string()).unwrap();
    node.upgrade().await;

    // Five eighths of the cache's 64 MiB hold responses.
    let traffic = get(&node, "traffic").await;
    assert_eq!(traffic["cache"]["memory_limit"], 40 << 20);
    node.kill().await;
}
