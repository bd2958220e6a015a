//! What the workers and the admin address share.

use std::sync::Arc;

use anyhow::Context;
use menshen_diagnostics::Telemetry;
use menshen_proxy::cache::Storage;
use proxy_config::Config;

use super::{Doors, Plugin};

#[derive(Clone)]
pub struct Services {
    pub cache: Arc<Storage>,
    pub telemetry: Telemetry,
    pub doors: Doors,
}

impl Services {
    /// Takes the disk cache and the backlog, which only one process may own at a time.
    pub fn take_ownership(&self, config: &Config) -> anyhow::Result<()> {
        self.doors.set_backlog_owner(true);
        self.cache
            .open_disk(config)
            .context("cannot open the cache")
    }

    /// Blocks.
    pub fn give_up_ownership(&self) {
        self.doors.set_backlog_owner(false);
        self.cache.close_disk();
    }

    /// Blocks until all queued writes are on disk.
    pub fn stop(&self) {
        self.doors.stop();
        self.cache.close_disk();
        self.telemetry.stop();
    }
}
