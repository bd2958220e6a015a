//! A centre: it publishes what is changed at it, archives what its edges record, and steers them.

mod answers;
mod archiver;
mod certificates;
mod judging;
mod publisher;
mod purges;
mod roll;
mod rollout;

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use tokio::sync::{Notify, watch};

pub use self::roll::{NodeState, Sighting};
pub use self::rollout::{Rollout, RolloutState, Stage, Terms};
use super::seal::Secrets;
use super::wire::Invitation;
use super::{Parts, Running, bus, keep_trying};
use crate::store::fleet::Member;
use crate::telemetry::log::Throttle;
use crate::telemetry::{Counter, FLEET_REJECTED};

pub use super::bus::word as nats_name;

pub struct Centre {
    settings: proxy_config::Fleet,
    parts: Parts,
    secrets: Secrets,
    authority: String,
    roll: Mutex<roll::Roll>,
    purges: tokio::sync::Mutex<purges::Purges>,
    orders: Mutex<certificates::Orders>,
    /// There may be records to publish.
    routed: watch::Sender<()>,
    ordered: Notify,
    rejected: Counter,
}

/// What a centre's jobs share, once it has reached NATS.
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
