//! A centre and its edges, connected over NATS. SQLite at each end is the source of truth, so NATS
//! messages may be lost, duplicated or delayed. Gates never wait for the fleet, unless their campus
//! keeps its faces at the centre. See docs/fleet.md for the design.

mod bus;
pub mod centre;
mod crypto;
pub mod edge;
mod relay_link;
pub mod wire;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use menshen_diagnostics::Telemetry;
use menshen_gate_server::{RemoteSearchCall, RemoteSearchClient};
use menshen_keys::KeyStore;
use menshen_net::tls::{Authority, Certificates};
use menshen_people::Enroller;
use menshen_people::migration::Migration;
use menshen_proxy::ProxyBuilder;
use menshen_proxy::cache::Storage;
use menshen_proxy::resume::Relay;
use menshen_recognition::LiveSnapshot;
use menshen_store::Store;
use proxy_config::{Config, FleetRole};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

pub use self::centre::Centre;
pub use self::edge::Edge;

const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The node's services that both roles use.
pub struct FleetServices {
    pub store: Store,
    pub monitor: menshen_gate_server::GateMonitor,
    pub snapshot: LiveSnapshot,
    pub telemetry: Telemetry,
    pub cache: Arc<Storage>,
    pub keys: KeyStore,
    pub relay: Arc<Relay>,
    pub migration: Arc<Migration>,
    pub enroller: Arc<Enroller>,
    pub authority: Arc<Authority>,
    /// An edge clears it while it lacks its campus's records.
    pub has_synced: Arc<AtomicBool>,
}

/// Handles that exist only once the node is serving.
pub struct ProxyHandles {
    pub builder: watch::Receiver<Arc<ProxyBuilder>>,
    pub certificates: Arc<Certificates>,
    pub adoptions: mpsc::Sender<menshen_proxy::managed_sites::SitesUpdate>,
}

#[derive(Clone)]
pub enum Fleet {
    Standalone,
    Centre(Arc<Centre>),
    Edge(Arc<Edge>),
}

impl Fleet {
    /// Does no network I/O.
    pub async fn open(
        config: &Config,
        services: FleetServices,
        referrals: (RemoteSearchClient, mpsc::Receiver<RemoteSearchCall>),
    ) -> Result<Self> {
        let Some(settings) = config.fleet.clone() else {
            return Ok(Self::Standalone);
        };
        Ok(match settings.role {
            FleetRole::Centre => Self::Centre(Centre::open(settings, services).await?.into()),
            FleetRole::Edge => Self::Edge(Edge::open(settings, services, referrals).await?.into()),
        })
    }

    #[tracing::instrument(name = "fleet", skip_all)]
    pub async fn run(self, handles: ProxyHandles, stop: CancellationToken) {
        let work = async {
            match self {
                Self::Standalone => {}
                Self::Centre(centre) => centre.run(handles).await,
                Self::Edge(edge) => edge.run(handles).await,
            }
        };
        stop.run_until_cancelled(work).await;
    }
}

/// Retries until success. Each distinct error is logged at most once a minute.
async fn retry_forever<T>(job: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> T {
    let mut logged: Vec<(String, tokio::time::Instant)> = Vec::new();
    loop {
        let cause = match attempt().await {
            Ok(done) => return done,
            Err(error) => format!("{error:#}"),
        };
        tracing::debug!("cannot {job}: {cause}");
        logged.retain(|(_, at)| at.elapsed() < Duration::from_secs(60));
        if logged.len() < 4 && logged.iter().all(|(known, _)| *known != cause) {
            tracing::warn!("cannot {job}, and will keep trying: {cause}");
            logged.push((cause, tokio::time::Instant::now()));
        }
        tokio::time::sleep(RETRY_DELAY.mul_f32(0.5 + fastrand::f32())).await;
    }
}
