//! The single-threaded runtime that each of a node's async threads has.

use anyhow::{Context, Result};
use tokio::runtime::{Builder, LocalRuntime};

/// Threads for a runtime's blocking calls, which no worker makes.
const BLOCKING: usize = 16;

pub fn local_runtime() -> Result<LocalRuntime> {
    let mut builder = Builder::new_current_thread();
    builder
        .enable_all()
        .max_blocking_threads(BLOCKING)
        .thread_name("blocking");
    (builder.build_local(Default::default())).context("cannot start a runtime")
}
