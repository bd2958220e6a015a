//! How far behind each destination is, for the admin API and the doctor.

use jiff::Timestamp;
use menshen_diagnostics::Finding;
use menshen_store::{StoreError, local_time};
use serde::Serialize;

use crate::{Deliveries, lock};

const NOTABLE_LAG_SECONDS: i64 = 60;

#[derive(Serialize, utoipa::ToSchema)]
pub struct DeliveryStatus {
    /// A webhook's name, or `mqtt`.
    pub name: String,
    /// The id of the last event that it has taken, or that its filter left out.
    pub after: String,
    /// The events since then, before its filter.
    pub waiting: i64,
    /// The age of the oldest of them.
    pub lag_seconds: i64,
    /// When it last took an event, since the node started.
    #[schema(format = DateTime)]
    pub delivered_at: Option<String>,
    /// Why the last try failed.
    pub failure: Option<String>,
}

impl Deliveries {
    pub async fn statuses(&self) -> Result<Vec<DeliveryStatus>, StoreError> {
        let all = Vec::from_iter(
            (lock(&self.destinations).iter())
                .map(|it| (it.name.clone(), lock(&it.progress).clone())),
        );
        let read = self.store.read_bulk(move |db| {
            let each = all.into_iter().map(|(name, progress)| {
                let oldest = db.next_recorded_at(progress.position)?;
                Ok(DeliveryStatus {
                    after: progress.position.0.to_string(),
                    waiting: db.count_events_after(progress.position)?,
                    lag_seconds: oldest
                        .map_or(0, |at| Timestamp::now().duration_since(at).as_secs().max(0)),
                    delivered_at: progress.delivered_at.map(|it| local_time(it, 0)),
                    failure: progress.failure,
                    name,
                })
            });
            each.collect()
        });
        read.await
    }

    pub async fn findings(&self) -> Result<Vec<Finding>, StoreError> {
        let statuses = self.statuses().await?.into_iter();
        let behind =
            statuses.filter(|it| it.failure.is_some() || it.lag_seconds >= NOTABLE_LAG_SECONDS);
        let mut findings = Vec::from_iter(behind.map(|it| Finding {
            rule: "delivery_behind".into(),
            detail: format!(
                "{} events wait, the oldest for {} s: {}",
                it.waiting,
                it.lag_seconds,
                it.failure.as_deref().unwrap_or("it takes them too slowly")
            ),
            advice: "Mend the receiver. The events are kept, and are sent when it answers.".into(),
            subject: it.name,
        }));
        let snapshot = self.snapshot.load();
        for destination in lock(&self.destinations).iter() {
            let gates = (destination.filter.gates.iter())
                .filter(|id| snapshot.gates().all(|it| it.id.as_str() != *id));
            let zones = (destination.filter.zones.iter())
                .filter(|id| snapshot.zones().all(|it| it.id.as_str() != *id));
            findings.extend(gates.chain(zones).map(|id| Finding {
                rule: "delivery_filter_unknown".into(),
                subject: destination.name.clone(),
                detail: format!("its filter names {id:?}, which is no gate or zone of this node"),
                advice:
                    "Correct the name. `menshen deliveries resend` sends what it left out.".into(),
            }));
        }
        Ok(findings)
    }
}
