//! What the workers and the admin address share.

use std::sync::Arc;

use std::time::Duration;

use anyhow::Context;
use menshen_diagnostics::Telemetry;
use menshen_keys::KeyStore;
use menshen_proxy::cache::Storage;
use proxy_config::Config;
use tokio::task::spawn_blocking;

use super::{Doors, Plugin};

/// How soon a budget reflects what other processes have spent, and a new day.
const SPENDING_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Services {
    pub cache: Arc<Storage>,
    pub telemetry: Telemetry,
    pub doors: Doors,
    pub keys: KeyStore,
}

impl Services {
    /// Takes the disk cache and the backlog, which only one process may own at a time.
    pub fn take_ownership(&self, config: &Config) -> anyhow::Result<()> {
        self.doors.set_backlog_owner(true);
        self.cache
            .open_disk(config)
            .context("cannot open the cache")
    }

    /// Takes in what another process of this node has written.
    pub async fn catch_up(&self) {
        self.doors.sync_store().await;
        self.reload_keys().await;
    }

    pub async fn reload_keys(&self) {
        let keys = self.keys.clone();
        if let Ok(Err(error)) = spawn_blocking(move || keys.reload()).await {
            tracing::error!("the API keys stay as they were: {error:#}");
        }
    }

    /// A failure to save is logged where it happens. Budgets then count on in memory.
    pub async fn update_spending(&self) {
        let (keys, telemetry) = (self.keys.clone(), self.telemetry.clone());
        let _ = spawn_blocking(move || menshen_admin::update_spending(&keys, &telemetry)).await;
    }

    pub async fn follow_spending(self) {
        loop {
            tokio::time::sleep(SPENDING_INTERVAL).await;
            self.update_spending().await;
        }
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
