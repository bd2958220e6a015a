//! Defaults that follow the memory that the process may use.

use std::sync::LazyLock;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The machine's memory, or less under a cgroup. Read once, so that a reload sees no change.
static AVAILABLE: LazyLock<u64> = LazyLock::new(|| {
    let mut system = System::new();
    system.refresh_memory();
    let cgroup = sysinfo::get_current_pid().ok().and_then(|pid| {
        let only = ProcessesToUpdate::Some(&[pid]);
        system.refresh_processes_specifics(only, false, ProcessRefreshKind::nothing());
        system.process(pid)?.cgroup_limits()
    });
    let total = cgroup.map_or(system.total_memory(), |it| it.total_memory);
    // Without /proc nothing is known.
    if total == 0 { u64::MAX } else { total }
});

/// An eighth of the node's memory, from 32 MiB up to `most`. Five budgets take this much each: the
/// cache, prompts, kept answers, and gates' attempts twice.
pub fn memory_share(most: usize) -> usize {
    (*AVAILABLE / 8).clamp(32 << 20, most as u64) as usize
}
