//! The centre role: publishes changes, archives the edges' records and runs rollouts.

mod archiver;
mod canary;
mod certificates;
mod edge_registry;
mod publisher;
mod purges;
mod rollout;
mod rpc;

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use menshen_metrics::{Counter, FLEET_REJECTED};
use menshen_runtime::log::Throttle;
use menshen_store::fleet::Member;
use tokio::sync::{Notify, watch};

pub use self::edge_registry::{NodeState, Sighting};
pub use self::rollout::{Rollout, RolloutState, Stage, Terms};
pub use crate::bus::word as nats_name;
use crate::crypto::Secrets;
use crate::wire::Invitation;
use crate::{Parts, Running, bus, keep_trying};

pub struct Centre {
    settings: proxy_config::Fleet,
    parts: Parts,
    secrets: Secrets,
    authority: String,
    roll: Mutex<edge_registry::Roll>,
    purges: tokio::sync::Mutex<purges::Purges>,
    orders: Mutex<certificates::Orders>,
    /// Signals that there may be records to publish.
    routed: watch::Sender<()>,
    ordered: Notify,
    rejected: Counter,
}

/// State shared by the centre's tasks once it has connected to NATS.
struct Work<'a> {
    centre: &'a Centre,
    client: async_nats::Client,
    jetstream: async_nats::jetstream::Context,
    running: &'a Running,
    log: Throttle,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Centre {
    pub(super) async fn open(settings: proxy_config::Fleet, parts: Parts) -> Result<Self> {
        Ok(Self {
            secrets: Secrets::of(&parts.store).await?,
            authority: std::fs::read_to_string(&parts.authority.certificate_file)?,
            purges: parts.store.read(purges::Purges::of).await?.into(),
            rejected: parts.telemetry.metrics().counter(FLEET_REJECTED, &[]),
            roll: Default::default(),
            orders: Default::default(),
            routed: watch::Sender::new(()),
            ordered: Notify::new(),
            settings,
            parts,
        })
    }

    pub fn join_token(&self, member: &Member) -> Result<String> {
        let (serial, campus, secret) = (member.serial, member.campus.clone(), member.invitation.0);
        Invitation {
            serial,
            campus,
            secret,
            centre: self.secrets.public,
        }
        .token()
    }

    pub(super) async fn run(&self, running: Running) {
        let connected = async {
            let client = keep_trying("reach NATS", async || {
                bus::connect(&self.settings, "_INBOX").await
            })
            .await;
            let work = Work {
                centre: self,
                jetstream: bus::jetstream(&client),
                running: &running,
                log: Throttle::default(),
                client,
            };
            tokio::join!(
                keep_trying("answer the edges", async || work.answer().await),
                keep_trying("publish changes", async || work.publish().await),
                keep_trying("publish the embedder", async || work.publish_models().await),
                keep_trying("archive the edges' records", async || work.archive().await),
            )
        };
        tokio::join!(
            connected,
            keep_trying("sort changes by campus", async || self.route().await),
            keep_trying("count the edges", async || self.call_the_roll().await),
            keep_trying("go on with the rollout", async || self
                .steer_rollout()
                .await),
            self.order_certificates(&running),
        );
    }
}

impl Work<'_> {
    fn reject(&self, subject: &str, error: anyhow::Error) {
        self.centre.rejected.increment();
        if self.log.allows() {
            tracing::warn!("rejected a message on {subject:.100?}: {error:#}");
        }
    }
}
