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
use super::route_guards::GuardedRoutes;
use super::start::NodeState;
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

/// With thousands of busy streams, each event costs dozens of TLB misses. Huge pages save a fifth of
/// the CPU for a fifth more memory, which a node of idle connections would pay for nothing.
pub(super) fn size_pages_for(config: &Config) {
    let is_busy = |it: &proxy_config::Upstream| it.llm.is_some() || it.resume.is_some();
    if config.routes().flat_map(Route::upstreams).any(is_busy)
        && let Err(error) = menshen_runtime::platform::use_huge_pages()
    {
        tracing::debug!("cannot use huge pages: {error}");
    }
}

pub fn tls_port(config: &Config, addresses: &[SocketAddr]) -> Option<u16> {
    let mut listeners = config.listeners.iter().zip(addresses);
    listeners.find_map(|(listener, address)| {
        listener
            .tls
            .then_some(listener.public_port.unwrap_or(address.port()))
    })
}

/// The sites that an edge gets from its centre.
pub(super) enum ManagedSites {
    Current,
    /// `None` restores the sites in the edge's own config.
    New(Option<String>),
}

impl NodeState {
    #[tracing::instrument(skip_all)]
    pub(super) async fn reload(&mut self, sites: ManagedSites) -> Result<Reloaded> {
        let outcome = self.try_reload(sites).await;
        // Closes the new listeners after a failed reload, and otherwise the removed ones.
        self.listeners
            .close_all_but(&self.addresses, &self.workers)
            .await;
        self.release_unused().await;
        self.resources.metrics.prune();
        outcome
    }

    async fn try_reload(&mut self, sites: ManagedSites) -> Result<Reloaded> {
        let source = self.source.clone();
        let old = self.builder.clone();
        let has_engine = self.services.doors.needs_engine();
        let served = self.resources.certificates.sites.load_full();
        let authority = self.resources.authority.clone();
        let prepared = tokio::task::spawn_blocking(move || {
            let config = Arc::new(match &sites {
                ManagedSites::Current => managed_sites::effective_config(source()?)?,
                ManagedSites::New(text) => managed_sites::replace(source()?, text.as_deref())?,
            });
            super::Doors::check(&config)?;
            let mut fixed = old.config.changes_needing_restart(&config);
            fixed.extend(
                (config.serves_gates() && !has_engine)
                    .then_some("a first route with service = \"gates\""),
            );
            ensure!(
                fixed.is_empty(),
                "only a new process can take a change of {}; use `menshen upgrade`",
                fixed.join(", ")
            );
            GuardedRoutes::from_config(&old.config).check(&config)?;
            size_pages_for(&config);
            let certificates = SiteCertificates::new(&config, &authority, Some(&served))?;
            let reloaded = Reloaded {
                changes: old.config.changes(&config),
                warnings: warnings(&config),
            };
            Ok((old.reload(config)?, certificates, reloaded, sites))
        });
        let (mut builder, certificates, mut reloaded, sites) = prepared.await??;
        tracing::debug!("the config is valid; opening its listeners");
        let config = builder.config.clone();
        let addresses = self.listeners.find_or_bind(&config.listeners)?;
        self.services.take_ownership(&config)?;
        self.listeners
            .open(
                &config.listeners,
                &addresses,
                &self.resources,
                &self.workers,
            )
            .await?;

        if let ManagedSites::New(text) = sites {
            managed_sites::save(&config.data_dir, text.as_deref())?;
        }

        builder.tls_port = tls_port(&config, &addresses);
        let (builder, monitor) = (Arc::new(builder), self.monitor.clone());
        let watched = builder.clone();
        tokio::task::spawn_blocking(move || watched.registry.start_monitoring(&monitor)).await?;
        self.resources.certificates.sites.store(certificates);
        let switched = self.workers.run_on_each(|| {
            let builder = builder.clone();
            move |worker: &mut Worker| worker.reload(&builder)
        });
        switched.await?;
        tracing::debug!("every worker has the new routes");
        self.peers
            .broadcast_keys(ValidKeys::from_config(&config))
            .await;
        tokio::task::spawn_blocking(move || GuardedRoutes::save(&config)).await?;
        self.explainer.reload(builder.clone());
        self.renewal
            .iter()
            .for_each(|it| drop(it.send(builder.clone())));
        self.builder = builder;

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
    pub(super) async fn release_unused(&mut self) -> Vec<u32> {
        let draining_pids = Vec::from_iter(
            self.peers
                .draining()
                .iter()
                .map(|old_process| old_process.process),
        );
        self.listeners
            .release_unused(&draining_pids, &self.workers)
            .await;
        self.builder
            .relay
            .set_older_processes(draining_pids.clone());
        self.draining_gauge.set(draining_pids.len() as i64);
        draining_pids
    }
}
