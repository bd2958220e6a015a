//! Reloads the config atomically: all of it applies, or none.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use menshen_admin::Reloaded;
use menshen_net::tls::SiteCertificates;
use menshen_net::uplink;
use menshen_proxy::{ValidKeys, managed_sites};
use proxy_config::{Config, Route};

use super::Plugin;
use super::route_guards::Guards;
use super::start::State;
use super::worker::Worker;

/// Settings that are valid, but may not work as expected on this machine.
pub fn warnings(config: &Config) -> Vec<String> {
    let mut seen = HashSet::new();
    let uplinks = config
        .routes()
        .flat_map(Route::upstreams)
        .flat_map(|it| &it.uplinks);
    let missing = uplinks
        .filter(|it| seen.insert(*it))
        .filter_map(|it| uplink::check(it).err());
    let own = config.warnings().into_iter().map(str::to_owned);
    own.chain(missing.map(|error| format!("{error:#}")))
        .collect()
}

pub fn tls_port(config: &Config, addresses: &[SocketAddr]) -> Option<u16> {
    let mut listeners = config.listeners.iter().zip(addresses);
    listeners.find_map(|(listener, address)| listener.tls.then_some(address.port()))
}

/// The sites that an edge gets from its centre.
pub(super) enum Sites {
    Kept,
    /// `None` restores the sites in the edge's own config.
    New(Option<String>),
}

impl State {
    #[tracing::instrument(skip_all)]
    pub(super) async fn reload(&mut self, sites: Sites) -> Result<Reloaded> {
        let outcome = self.try_reload(sites).await;
        // Closes the new listeners after a failed reload, and otherwise the removed ones.
        self.ports
            .close_all_but(&self.addresses, &self.workers)
            .await;
        self.sweep().await;
        self.fittings.metrics.tidy();
        outcome
    }

    async fn try_reload(&mut self, sites: Sites) -> Result<Reloaded> {
        let (source, old, has_engine) = (
            self.source.clone(),
            self.blueprint.clone(),
            self.services.doors.serves_gates(),
        );
        let (served, authority) = (
            self.fittings.certificates.sites.load_full(),
            self.fittings.authority.clone(),
        );
        let prepared = tokio::task::spawn_blocking(move || {
            let config = Arc::new(match &sites {
                Sites::Kept => managed_sites::in_force(source()?)?,
                Sites::New(text) => managed_sites::replace(source()?, text.as_deref())?,
            });
            super::Doors::check(&config)?;
            let mut fixed = old.config.fixed_differences(&config);
            fixed.extend(
                (config.serves_gates() && !has_engine)
                    .then_some("a first route with service = \"gates\""),
            );
            ensure!(
                fixed.is_empty(),
                "only a new process can take a change of {}; use `menshen upgrade`",
                fixed.join(", ")
            );
            Guards::of(&old.config).check(&config)?;
            let certificates = SiteCertificates::new(&config, &authority, Some(&served))?;
            let reloaded = Reloaded {
                changes: old.config.changes(&config),
                warnings: warnings(&config),
            };
            Ok((old.next(config)?, certificates, reloaded, sites))
        });
        let (mut blueprint, certificates, mut reloaded, sites) = prepared.await??;
        tracing::debug!("the config is valid; opening its listeners");
        let config = blueprint.config.clone();
        let addresses = self.ports.claim(&config.listeners)?;
        self.services.take_ownership(&config)?;
        self.ports
            .open(&config.listeners, &addresses, &self.fittings, &self.workers)
            .await?;

        if let Sites::New(text) = sites {
            managed_sites::keep(&config.data_dir, text.as_deref())?;
        }

        blueprint.tls_port = tls_port(&config, &addresses);
        let (blueprint, lookout) = (Arc::new(blueprint), self.lookout.clone());
        let watched = blueprint.clone();
        tokio::task::spawn_blocking(move || watched.atlas.keep_watch(&lookout)).await?;
        self.fittings.certificates.sites.store(certificates);
        let switched = self.workers.each(|| {
            let blueprint = blueprint.clone();
            move |worker: &mut Worker| worker.reload(&blueprint)
        });
        switched.await?;
        tracing::debug!("every worker has the new routes");
        self.kin.tell_keys(ValidKeys::of(&config)).await;
        tokio::task::spawn_blocking(move || Guards::save(&config)).await?;
        self.explainer.follow(blueprint.clone());
        self.renewal
            .iter()
            .for_each(|it| drop(it.send(blueprint.clone())));
        self.blueprint = blueprint;

        for (verb, these, those) in [
            ("added", &addresses, &self.addresses),
            ("removed", &self.addresses, &addresses),
        ] {
            let only = these.iter().filter(|address| !those.contains(address));
            reloaded
                .changes
                .extend(only.map(|address| format!("{verb} listener {address}")));
        }
        self.addresses = addresses;
        Ok(reloaded)
    }

    /// Releases what closed listeners and exited processes held. Returns the pids still draining.
    pub(super) async fn sweep(&mut self) -> Vec<u32> {
        let elders = Vec::from_iter(self.kin.elders().iter().map(|elder| elder.process));
        self.ports.sweep(&elders, &self.workers).await;
        self.elders.set(elders.len() as i64);
        elders
    }
}
