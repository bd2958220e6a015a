//! Applies the centre's commands: sites, purges, ACME challenges, the embedder and inventory
//! requests.

use anyhow::{Context, Result, bail, ensure};
use menshen_access::Faces;
use menshen_people::migration::{MAX_MODEL_BYTES, MigrationPlan};
use menshen_proxy::cache::Purge;
use menshen_proxy::managed_sites;
use tokio::io::AsyncReadExt;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::{EdgeTasks, next_pong};
use crate::wire::{Pong, RpcRequest, RpcResponse};
use crate::{bus, retry_forever};

const LAST_PURGE_KEY: &str = "purged";

impl EdgeTasks<'_> {
    /// Must run before the first ping.
    pub(super) async fn load_applied_state(&self) -> Result<()> {
        let services = &self.edge.services;
        let purged = services.store.read(|db| db.kv_get(LAST_PURGE_KEY)).await?;
        let mut report = self.next_ping.borrow_mut();
        report.purged = purged.unwrap_or_default();
        report.sites = managed_sites::load(&services.authority.data_dir)?
            .as_deref()
            .map(crate::wire::sites_digest);
        Ok(())
    }

    /// Each kind of command has its own loop, so that a slow download cannot delay a purge.
    pub(super) async fn run_commands(&self) {
        tokio::join!(
            self.on_each_pong("take the centre's sites", Self::apply_sites),
            self.on_each_pong("purge", Self::purge),
            self.on_each_pong("take the centre's API keys", Self::apply_api_keys),
            self.on_each_pong(
                "share what the API keys have spent",
                Self::exchange_spending
            ),
            self.on_each_pong("answer an ACME challenge", Self::serve_challenges),
            self.on_each_pong("get the centre's embedder", Self::set_target_embedder),
            self.on_each_pong("tell the centre what this edge holds", Self::send_inventory),
        );
    }

    async fn on_each_pong(&self, job: &str, act: impl AsyncFn(&Self, &Pong) -> Result<()>) {
        retry_forever(job, async || -> Result<()> {
            let mut pongs = self.pongs.subscribe();
            loop {
                act(self, &*next_pong(&mut pongs).await?).await?;
            }
        })
        .await;
    }

    async fn apply_sites(&self, pong: &Pong) -> Result<()> {
        let is_settled = {
            let mut report = self.next_ping.borrow_mut();
            report
                .refused_sites
                .take_if(|(refused, _)| *refused != pong.sites);
            report.sites == pong.sites || report.refused_sites.is_some()
        };
        if is_settled {
            return Ok(());
        }
        let text = match pong.sites {
            None => None,
            Some(digest) => match self.rpc.request(RpcRequest::Sites(digest)).await? {
                RpcResponse::Text(text) => Some(text),
                _ => bail!("it did not send them"),
            },
        };
        let (reply, outcome) = oneshot::channel();
        self.handles
            .adoptions
            .send((text, reply))
            .await
            .ok()
            .context("the node is stopping")?;
        match outcome.await? {
            Ok(()) => {
                self.next_ping.borrow_mut().sites = pong.sites;
                self.health_history
                    .borrow_mut()
                    .record_sites_change(self.edge.services.telemetry.health_summary());
            }
            Err(error) => {
                self.next_ping.borrow_mut().refused_sites =
                    Some((pong.sites, format!("{:.2000}", format!("{error:#}"))))
            }
        }
        self.ping_now.notify_one();
        Ok(())
    }

    async fn purge(&self, pong: &Pong) -> Result<()> {
        let (services, done) = (&self.edge.services, self.next_ping.borrow().purged);
        let Some(last) = pong
            .purges
            .last()
            .map(|(number, _)| *number)
            .filter(|last| *last > done)
        else {
            return Ok(());
        };
        for (_, order) in pong.purges.iter().filter(|(number, _)| *number > done) {
            let purge = order
                .as_ref()
                .and_then(|order| order.to_purge().ok())
                .unwrap_or_else(Purge::everything);
            let cache = services.cache.clone();
            spawn_blocking(move || cache.purge(&purge))
                .await?
                .context("the node is stopping")?;
        }
        services
            .store
            .write(move |db| db.kv_put(LAST_PURGE_KEY, &last))
            .await?;
        self.next_ping.borrow_mut().purged = last;
        self.ping_now.notify_one();
        Ok(())
    }

    async fn serve_challenges(&self, pong: &Pong) -> Result<()> {
        if self.next_ping.borrow().challenges != pong.challenges {
            self.handles.certificates.set_challenges(&pong.challenges)?;
            self.next_ping.borrow_mut().challenges = pong.challenges.clone();
            self.ping_now.notify_one();
        }
        Ok(())
    }

    async fn set_target_embedder(&self, pong: &Pong) -> Result<()> {
        let (store, target) = (&self.edge.services.store, pong.embedder.clone());
        // An edge that holds no faces has no templates to wait for.
        let force = pong.force_embedder || pong.faces == Faces::Centre;
        let fetched = match &target {
            Some(uploaded) => self.download_model(&uploaded.sha256).await,
            None => Ok(()),
        };
        self.next_ping.borrow_mut().obstacle = fetched
            .as_ref()
            .err()
            .map(|error| format!("cannot get the file: {error:#}"));
        fetched?;
        let plan = store.read(MigrationPlan::load).await?;
        if (&plan.target, plan.force) != (&target, force) {
            store
                .write(move |db| MigrationPlan::set_target(db, target, force))
                .await?;
        }
        Ok(())
    }

    async fn download_model(&self, sha256: &str) -> Result<()> {
        let (migration, sha256) = (self.edge.services.migration.clone(), sha256.to_owned());
        if migration.file(&sha256)?.exists() {
            return Ok(());
        }
        let bucket = self
            .rpc
            .jetstream
            .get_object_store(bus::MODELS_BUCKET)
            .await?;
        let mut object = bucket.get(&sha256).await?.take(MAX_MODEL_BYTES as u64);
        let mut bytes = Vec::new();
        while tokio::time::timeout(5 * bus::TIMEOUT, object.read_buf(&mut bytes)).await?? > 0 {}
        spawn_blocking(move || migration.store_file(&sha256, &bytes)).await?
    }

    async fn send_inventory(&self, pong: &Pong) -> Result<()> {
        let mut next = pong.wants_inventory.then(Default::default);
        while let Some(after) = next {
            let campus = self.identity.campus.clone();
            let page = self
                .edge
                .services
                .store
                .read_bulk(move |db| db.inventory(&campus, after))
                .await?;
            next = page.next.clone();
            ensure!(
                matches!(
                    self.rpc.request(RpcRequest::Inventory(page)).await?,
                    RpcResponse::Done
                ),
                "it did not take a page"
            );
        }
        Ok(())
    }
}
