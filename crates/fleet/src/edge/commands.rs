//! Applies the centre's commands: sites, purges, ACME challenges, the embedder and inventory
//! requests.

use anyhow::{Context, Result, bail, ensure};
use menshen_access::Faces;
use menshen_people::migration::{MAX_FILE, Plan};
use menshen_proxy::cache::Purge;
use menshen_proxy::managed_sites;
use tokio::io::AsyncReadExt;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::{Work, next_pong};
use crate::wire::{Answer, Ask, Pong};
use crate::{bus, keep_trying};

const PURGED: &str = "purged";

impl Work<'_> {
    /// Must run before the first ping.
    pub(super) async fn recall(&self) -> Result<()> {
        let parts = &self.edge.parts;
        let purged = parts.store.read(|db| db.note(PURGED)).await?;
        let mut report = self.report.borrow_mut();
        report.purged = purged.unwrap_or_default();
        report.sites = managed_sites::kept(&parts.authority.data_dir)?
            .as_deref()
            .map(crate::wire::sites_digest);
        Ok(())
    }

    /// Each kind of command has its own loop, so that a slow download cannot delay a purge.
    pub(super) async fn take_orders(&self) {
        tokio::join!(
            self.heed("take the centre's sites", Self::adopt_sites),
            self.heed("purge", Self::purge),
            self.heed("answer an ACME challenge", Self::show_challenges),
            self.heed("get the centre's embedder", Self::aim_embedder),
            self.heed("tell the centre what this edge holds", Self::send_inventory),
        );
    }

    async fn heed(&self, job: &str, act: impl AsyncFn(&Self, &Pong) -> Result<()>) {
        keep_trying(job, async || -> Result<()> {
            let mut heard = self.heard.subscribe();
            loop {
                act(self, &*next_pong(&mut heard).await?).await?;
            }
        })
        .await;
    }

    async fn adopt_sites(&self, pong: &Pong) -> Result<()> {
        let is_settled = {
            let mut report = self.report.borrow_mut();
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
            Some(digest) => match self.line.ask(Ask::Sites(digest)).await? {
                Answer::Text(text) => Some(text),
                _ => bail!("it did not send them"),
            },
        };
        let (reply, outcome) = oneshot::channel();
        self.running
            .adoptions
            .send((text, reply))
            .await
            .ok()
            .context("the node is stopping")?;
        match outcome.await? {
            Ok(()) => {
                self.report.borrow_mut().sites = pong.sites;
                self.history
                    .borrow_mut()
                    .adopt(self.edge.parts.telemetry.vitals());
            }
            Err(error) => {
                self.report.borrow_mut().refused_sites =
                    Some((pong.sites, format!("{:.2000}", format!("{error:#}"))))
            }
        }
        self.ping_now.notify_one();
        Ok(())
    }

    async fn purge(&self, pong: &Pong) -> Result<()> {
        let (parts, done) = (&self.edge.parts, self.report.borrow().purged);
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
                .and_then(|order| order.purge().ok())
                .unwrap_or_else(Purge::everything);
            let cache = parts.cache.clone();
            spawn_blocking(move || cache.purge(&purge))
                .await?
                .context("the node is stopping")?;
        }
        parts
            .store
            .write(move |db| db.put_note(PURGED, &last))
            .await?;
        self.report.borrow_mut().purged = last;
        self.ping_now.notify_one();
        Ok(())
    }

    async fn show_challenges(&self, pong: &Pong) -> Result<()> {
        if self.report.borrow().challenges != pong.challenges {
            self.running.certificates.show(&pong.challenges)?;
            self.report.borrow_mut().challenges = pong.challenges.clone();
            self.ping_now.notify_one();
        }
        Ok(())
    }

    async fn aim_embedder(&self, pong: &Pong) -> Result<()> {
        let (store, target) = (&self.edge.parts.store, pong.embedder.clone());
        // An edge that holds no faces has no templates to wait for.
        let force = pong.force_embedder || pong.faces == Faces::Centre;
        let fetched = match &target {
            Some(uploaded) => self.fetch(&uploaded.sha256).await,
            None => Ok(()),
        };
        self.report.borrow_mut().obstacle = fetched
            .as_ref()
            .err()
            .map(|error| format!("cannot get the file: {error:#}"));
        fetched?;
        let plan = store.read(Plan::of).await?;
        if (&plan.target, plan.force) != (&target, force) {
            store.write(move |db| Plan::aim(db, target, force)).await?;
        }
        Ok(())
    }

    async fn fetch(&self, sha256: &str) -> Result<()> {
        let (migration, sha256) = (self.edge.parts.migration.clone(), sha256.to_owned());
        if migration.file(&sha256)?.exists() {
            return Ok(());
        }
        let bucket = self.line.jetstream.get_object_store(bus::MODELS).await?;
        let (mut object, mut bytes) =
            (bucket.get(&sha256).await?.take(MAX_FILE as u64), Vec::new());
        while tokio::time::timeout(5 * bus::TIMEOUT, object.read_buf(&mut bytes)).await?? > 0 {}
        spawn_blocking(move || migration.keep_file(&sha256, &bytes)).await?
    }

    async fn send_inventory(&self, pong: &Pong) -> Result<()> {
        let mut next = pong.wants_inventory.then(Default::default);
        while let Some(after) = next {
            let campus = self.identity.campus.clone();
            let page = self
                .edge
                .parts
                .store
                .read_bulk(move |db| db.inventory(&campus, after))
                .await?;
            next = page.next.clone();
            ensure!(
                matches!(self.line.ask(Ask::Inventory(page)).await?, Answer::Done),
                "it did not take a page"
            );
        }
        Ok(())
    }
}
