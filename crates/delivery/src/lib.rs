//! Sends the journal's events to webhooks and to an MQTT broker, in order and at least once. Each
//! destination holds only its position in the journal, so none can delay a door or another.

mod destination;
mod home_assistant;
mod message;
mod mqtt;
mod positions;
mod status;
mod topics;
mod webhook;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use menshen_gate_server::GateMonitor;
use menshen_metrics::{DELIVERY_LAG, DELIVERY_WAITING, Metrics};
use menshen_recognition::LiveSnapshot;
use menshen_store::{EventNumber, Store, StoreError};
use proxy_config::{Delivery, DeliveryFilter, Mqtt};
use tokio::time::sleep;

use self::destination::Destination;
pub use self::status::DeliveryStatus;

/// After a crash, the events of this long are sent again.
const SAVE_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Deliveries {
    store: Store,
    snapshot: LiveSnapshot,
    monitor: GateMonitor,
    /// Workers never take this lock.
    destinations: Arc<Mutex<Vec<Arc<Destination>>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The webhooks, and then the broker.
fn names_and_filters(config: &Delivery) -> impl Iterator<Item = (&str, &DeliveryFilter)> {
    let webhooks = config.webhooks.iter().map(|it| (&*it.name, &it.filter));
    webhooks.chain(config.mqtt.iter().map(|it| (Mqtt::NAME, &it.filter)))
}

impl Deliveries {
    /// Call it before any gate is served, so that a new destination misses no event.
    pub async fn open(
        config: &Delivery,
        store: Store,
        snapshot: LiveSnapshot,
        monitor: GateMonitor,
    ) -> Self {
        let deliveries = Self {
            store,
            snapshot,
            monitor,
            destinations: Arc::default(),
        };
        // `run` tries again, and logs a failure.
        let _ = deliveries.load(config).await;
        deliveries
    }

    async fn load(&self, config: &Delivery) -> Result<Vec<Arc<Destination>>, StoreError> {
        self.save().await?;
        let names = Vec::from_iter(names_and_filters(config).map(|(name, _)| name.to_owned()));
        let positions = self
            .store
            .write(move |db| positions::activate(db, names))
            .await?;
        let all = (names_and_filters(config).zip(positions))
            .map(|((name, filter), at)| Arc::new(Destination::new(name, filter, at, &self.store)));
        let all = Vec::from_iter(all);
        lock(&self.destinations).clone_from(&all);
        Ok(all)
    }

    /// Never returns. Drop it and call it again for a new config.
    pub async fn run(&self, config: &Delivery, metrics: &Metrics) {
        let all = loop {
            match self.load(config).await {
                Ok(all) => break all,
                Err(error) => {
                    tracing::error!("events cannot be sent to other systems yet: {error}")
                }
            }
            sleep(Duration::from_secs(10)).await;
        };
        if all.is_empty() {
            return std::future::pending().await;
        }
        let webhooks = (config.webhooks.iter().zip(&all))
            .map(|(settings, to)| to.keep_trying(async || webhook::deliver(settings, to).await));
        let broker = (config.mqtt.iter().zip(all.last()))
            .map(|(settings, to)| to.keep_trying(async || mqtt::deliver(settings, to, self).await));
        tokio::join!(
            join_all(webhooks),
            join_all(broker),
            self.keep_saving(),
            self.update_gauges(&all, metrics)
        );
    }

    async fn keep_saving(&self) {
        loop {
            sleep(SAVE_INTERVAL).await;
            // On a full disk no event is added, and a position that is not saved only repeats some.
            let _ = self.save().await;
        }
    }

    async fn save(&self) -> Result<(), StoreError> {
        let all = lock(&self.destinations).clone();
        for destination in all {
            destination.save().await?;
        }
        Ok(())
    }

    async fn update_gauges(&self, all: &[Arc<Destination>], metrics: &Metrics) {
        let gauges = all.iter().map(|it| {
            [DELIVERY_WAITING, DELIVERY_LAG]
                .map(|family| metrics.gauge(family, &[("destination", &it.name)]))
        });
        let gauges = Vec::from_iter(gauges);
        loop {
            for (status, [waiting, lag]) in self.statuses().await.iter().flatten().zip(&gauges) {
                waiting.set(status.waiting);
                lag.set(status.lag_seconds.saturating_mul(1_000_000));
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// The destination's next event is the one after `after`. False if there is no such destination.
    pub async fn seek(&self, name: &str, after: EventNumber) -> Result<bool, StoreError> {
        let Some(destination) = lock(&self.destinations)
            .iter()
            .find(|it| it.name == name)
            .cloned()
        else {
            return Ok(false);
        };
        destination.seek(after);
        destination.save().await.map(|()| true)
    }
}
