//! The centre role: publishes changes, archives the edges' records and runs rollouts.

mod archiver;
mod canary;
mod certificates;
mod edge_registry;
mod publisher;
mod purges;
mod relay;
mod rollout;
mod rpc;

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use menshen_access::Digest;
use menshen_metrics::{Counter, FLEET_REJECTED};
use menshen_runtime::log::Throttle;
use menshen_store::fleet::EdgeNode;
use tokio::sync::{Notify, watch};

pub use self::edge_registry::{LastHeartbeat, NodeState};
pub use self::rollout::{Rollout, RolloutOptions, RolloutState, Stage};
pub use crate::bus::campus_token as nats_name;
use crate::crypto::NodeKeys;
use crate::wire::JoinToken;
use crate::{FleetServices, ProxyHandles, bus, retry_forever};

pub struct Centre {
    settings: proxy_config::Fleet,
    services: FleetServices,
    keys: NodeKeys,
    ca_pem: String,
    registry: Mutex<edge_registry::EdgeRegistry>,
    purges: tokio::sync::Mutex<purges::PurgeLog>,
    acme_orders: Mutex<certificates::AcmeOrders>,
    /// Signals that there may be records to publish.
    records_routed: watch::Sender<()>,
    order_queued: Notify,
    rejected: Counter,
    run: u64,
}

/// State shared by the centre's tasks once it has connected to NATS.
struct CentreTasks<'a> {
    centre: &'a Centre,
    client: async_nats::Client,
    jetstream: async_nats::jetstream::Context,
    handles: &'a ProxyHandles,
    relay: &'a relay::RelayHub<'a>,
    log_throttle: Throttle,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Centre {
    pub(super) async fn open(
        settings: proxy_config::Fleet,
        services: FleetServices,
    ) -> Result<Self> {
        Ok(Self {
            keys: NodeKeys::load(&services.store).await?,
            ca_pem: std::fs::read_to_string(&services.authority.certificate_file)?,
            purges: services.store.read(purges::PurgeLog::load).await?.into(),
            rejected: services.telemetry.metrics().counter(FLEET_REJECTED, &[]),
            registry: Default::default(),
            acme_orders: Default::default(),
            records_routed: watch::Sender::new(()),
            order_queued: Notify::new(),
            run: fastrand::u64(1..),
            settings,
            services,
        })
    }

    pub fn join_token(&self, node: &EdgeNode) -> Result<String> {
        let (serial, campus, secret) = (node.serial, node.campus.clone(), node.invitation.0);
        JoinToken {
            serial,
            campus,
            secret,
            centre: self.keys.public,
        }
        .encode()
    }

    pub(super) async fn run(&self, handles: ProxyHandles) {
        let relay = relay::RelayHub::new(&self.services.relay);
        let connected = async {
            let client = retry_forever("reach NATS", async || {
                bus::connect(&self.settings, "_INBOX").await
            })
            .await;
            let tasks = CentreTasks {
                centre: self,
                jetstream: bus::jetstream(&client),
                handles: &handles,
                relay: &relay,
                log_throttle: Throttle::default(),
                client,
            };
            tokio::join!(
                retry_forever("answer the edges", async || tasks.serve_rpc().await),
                retry_forever("relay streams", async || tasks.serve_relay().await),
                retry_forever("publish changes", async || tasks.publish().await),
                retry_forever("publish the embedder", async || tasks
                    .publish_models()
                    .await),
                retry_forever("archive the edges' records", async || tasks.archive().await),
            )
        };
        tokio::join!(
            connected,
            relay.serve_own(),
            retry_forever("sort changes by campus", async || self
                .route_changes()
                .await),
            retry_forever("count the edges", async || self.monitor_edges().await),
            retry_forever("go on with the rollout", async || self.run_rollouts().await),
            self.order_certificates(&handles),
        );
    }
}

/// What an edge's usage and spending are stored under. It is the same after the edge rejoins.
fn usage_source(node: &EdgeNode, first_serial: u32) -> u32 {
    let hash = Digest::of([node.campus.as_str().as_bytes(), &first_serial.to_be_bytes()]).0;
    u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3] | 1])
}

impl CentreTasks<'_> {
    fn reject(&self, subject: &str, error: anyhow::Error) {
        self.centre.rejected.increment();
        if self.log_throttle.allows() {
            tracing::warn!("rejected a message on {subject:.100?}: {error:#}");
        }
    }
}
