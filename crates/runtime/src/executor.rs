//! Builds the single-threaded Tokio runtime that each async thread runs.

use anyhow::{Context, Result};
use tokio::runtime::{Builder, LocalRuntime};

/// Workers make no blocking calls, so few are needed.
const MAX_BLOCKING_THREADS: usize = 16;

pub fn local_runtime() -> Result<LocalRuntime> {
    let mut builder = Builder::new_current_thread();
    builder
        .enable_all()
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .thread_name("blocking");
    (builder.build_local(Default::default())).context("cannot start a runtime")
}
