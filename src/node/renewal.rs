//! The thread that keeps certificates current. It reloads changed files, renews through ACME, the
//! centre or the node's own CA, and updates the gauges.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use menshen_metrics::{CERTIFICATE_EXPIRY, Gauge, Metrics, RENEWAL_FAILING};
use menshen_net::tls::acme::ORDER_TIMEOUT;
use menshen_net::tls::{Authority, Certificates, SiteCertificate, acme};
use menshen_proxy::ProxyBuilder;
use menshen_runtime::panic_guard::AbortOnPanic;
use proxy_config::{Config, FleetRole, HostPattern};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::{Doors, Plugin};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const NODE_CA_RENEWAL_INTERVAL: Duration = Duration::from_secs(86_400);
/// The backoff doubles within this range, which respects Let's Encrypt's five failures an hour.
const RETRY_BACKOFF: [Duration; 2] = [Duration::from_secs(120), Duration::from_secs(4 * 3600)];

/// Edges may retry sooner, because the centre enforces that limit for all of them.
const EDGE_RETRY_BACKOFF: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(60)];

pub struct Renewal {
    pub doors: Doors,
    pub sites: Arc<Certificates>,
    pub admin: Arc<Certificates>,
    pub authority: Arc<Authority>,
    /// The thread ends when the sender is dropped.
    pub builder: watch::Receiver<Arc<ProxyBuilder>>,
    pub metrics: Metrics,
}

/// Per site: the certificate's expiry, and whether renewal is failing.
type Gauges = HashMap<String, [Gauge; 2]>;

impl Renewal {
    pub fn start(self) -> Result<()> {
        let gauges = self.update_gauges(Gauges::new());
        let thread = std::thread::Builder::new().name("certificates".into());
        thread.spawn(move || match menshen_runtime::local_runtime() {
            Ok(runtime) => runtime.block_on(async {
                let _abort_on_panic = AbortOnPanic;
                tokio::select! {
                    () = self.watch_files(gauges) => {}
                    () = self.renew_when_due() => {}
                }
            }),
            Err(error) => tracing::error!("no certificate will be renewed: {error:#}"),
        })?;
        Ok(())
    }

    async fn watch_files(&self, mut gauges: Gauges) {
        let (mut reloads, mut renewed) = (self.builder.clone(), Instant::now());
        while !matches!(timeout(POLL_INTERVAL, reloads.changed()).await, Ok(Err(_))) {
            let (sites, builder) = (self.sites.sites.load_full(), reloads.borrow().clone());
            let of_sites = sites.all.iter().map(|site| &site.identity);
            of_sites
                .chain(builder.registry.identities())
                .for_each(|it| it.reload_if_changed());
            if renewed.elapsed() >= NODE_CA_RENEWAL_INTERVAL {
                renewed = Instant::now();
                for certificates in [&self.sites, &self.admin] {
                    if let Err(error) = certificates.renew_self_issued(&self.authority) {
                        tracing::warn!("cannot renew the node's certificates: {error:#}");
                    }
                }
            }
            gauges = self.update_gauges(gauges);
        }
    }

    fn update_gauges(&self, mut before: Gauges) -> Gauges {
        let sites = self.sites.sites.load_full();
        let gauges = sites.all.iter().filter_map(|site| {
            let name = site.hosts.first()?.to_string();
            let new = || {
                [CERTIFICATE_EXPIRY, RENEWAL_FAILING]
                    .map(|it| self.metrics.gauge(it, &[("site", &name)]))
            };
            let [expiry, failing] = before.remove(&name).unwrap_or_else(new);
            expiry.set(site.identity.validity().until.as_microsecond());
            failing.set(site.identity.is_failing().into());
            Some((name, [expiry, failing]))
        });
        gauges.collect()
    }

    async fn renew_when_due(&self) {
        // Per file: the time of the last failure, and the backoff. A reload retries all at once.
        let mut failed: HashMap<PathBuf, (Instant, Duration)> = HashMap::new();
        let (mut reloads, mut renewed) = (self.builder.clone(), HashSet::new());
        let retry = if reloads.borrow().config.has_role(FleetRole::Edge) {
            EDGE_RETRY_BACKOFF
        } else {
            RETRY_BACKOFF
        };
        loop {
            let config = reloads.borrow_and_update().config.clone();
            for site in &self.sites.sites.load_full().all {
                let Some(file) = &site.stored_file else {
                    continue;
                };
                let before = failed.get(file).copied();
                // The machine's addresses may have changed since the last start.
                let is_in_doubt = site.hosts.contains(&HostPattern::Any) && !renewed.contains(file);
                let is_due = is_in_doubt
                    || site.is_self_issued.load(Ordering::Relaxed)
                    || site.identity.validity().is_due_for_renewal();
                if !is_due || before.is_some_and(|(at, wait)| at.elapsed() < wait) {
                    continue;
                }
                let name = site
                    .hosts
                    .first()
                    .map(ToString::to_string)
                    .unwrap_or_default();
                let renewing = self.renew(site, &config);
                let late = Err(anyhow!("it took over {ORDER_TIMEOUT:?}"));
                match timeout(ORDER_TIMEOUT, renewing).await.unwrap_or(late) {
                    Ok(()) => {
                        failed.remove(file);
                        renewed.insert(file.clone());
                        tracing::info!(
                            "site {name} has a new certificate, until {}",
                            site.identity.validity().until
                        );
                    }
                    Err(error) => {
                        let wait = before.map_or(retry[0], |(_, wait)| retry[1].min(2 * wait));
                        let wait = wait
                            .min(site.identity.validity().lifetime() / 20)
                            .max(POLL_INTERVAL);
                        failed.insert(file.clone(), (Instant::now(), wait));
                        site.identity.mark_failing();
                        tracing::error!(
                            "site {name} keeps the certificate that it has, and tries again in {wait:?}: {error:#}"
                        );
                    }
                }
            }
            tokio::select! {
                () = sleep(POLL_INTERVAL) => {}
                Ok(()) = reloads.changed() => failed.clear(),
            }
        }
    }

    /// On failure the site keeps its current certificate.
    async fn renew(&self, site: &SiteCertificate, config: &Config) -> Result<()> {
        let pem = match self.doors.certificate_from_centre(site).await {
            Some(pem) => pem?,
            None => {
                let settings = config.acme.as_ref().context("there is no [acme]")?;
                acme::order(&site.names(), settings, &config.data_dir, async |it| {
                    self.sites.set_challenges(it)
                })
                .await?
            }
        };
        site.install(&pem)
    }
}
