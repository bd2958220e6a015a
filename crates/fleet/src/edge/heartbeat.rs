//! The heartbeat: an edge reports its state in a ping, and gets its desired state in the pong.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use jiff::Timestamp;
use menshen_access::Faces;
use menshen_metrics::{FLEET_STALENESS, FLEET_UNARCHIVED, HealthSummary};
use menshen_people::migration::MigrationPlan;
use menshen_store::fleet::{Journal, ReplicaState};
use menshen_store::{CaptureKind, Db, StoreError};

use super::EdgeTasks;
use super::joining::Identity;
use crate::retry_forever;
use crate::wire::{CanaryStats, PING_INTERVAL, Ping, Pong, RpcRequest, RpcResponse};

/// New sites are compared with the last one to two windows of traffic on the old sites.
const BASELINE_WINDOW: Duration = Duration::from_secs(300);

/// The most gates whose health fits in one ping.
const MAX_GATES: usize = 2000;

/// Snapshots of the node's health counters, which only increase.
pub struct HealthHistory {
    at_sites_change: (Instant, HealthSummary),
    baseline: HealthSummary,
    older: HealthSummary,
    newer: (Instant, HealthSummary),
}

impl Default for HealthHistory {
    fn default() -> Self {
        let start = (Instant::now(), HealthSummary::default());
        Self {
            at_sites_change: start.clone(),
            baseline: HealthSummary::default(),
            older: HealthSummary::default(),
            newer: start,
        }
    }
}

impl HealthHistory {
    pub fn record_sites_change(&mut self, now: HealthSummary) {
        self.baseline = now.since(&self.older);
        self.at_sites_change = (Instant::now(), now.clone());
        (self.older, self.newer) = (now, self.at_sites_change.clone());
    }

    fn canary_stats(&mut self, now: HealthSummary) -> CanaryStats {
        let since = now.since(&self.at_sites_change.1);
        if self.newer.0.elapsed() >= BASELINE_WINDOW {
            self.older = std::mem::replace(&mut self.newer, (Instant::now(), now)).1;
        }
        CanaryStats {
            age: self.at_sites_change.0.elapsed(),
            before: self.baseline.clone(),
            since,
        }
    }
}

/// Reads from the store, so that the gauges stay correct while NATS is unreachable.
pub async fn update_gauges(services: &crate::FleetServices) {
    let [staleness, backlog] =
        [FLEET_STALENESS, FLEET_UNARCHIVED].map(|it| services.telemetry.metrics().gauge(it, &[]));
    let started = Timestamp::now();
    loop {
        if let Ok((replica_state, unarchived)) = services
            .store
            .read(|db| Ok((db.replica_state()?, unarchived(db)?)))
            .await
        {
            let fresh_at = replica_state.and_then(|it| it.fresh_at).unwrap_or(started);
            staleness.set(Timestamp::now().as_microsecond() - fresh_at.as_microsecond());
            backlog.set(unarchived);
        }
        tokio::time::sleep(PING_INTERVAL / 2).await;
    }
}

fn unarchived(db: &Db) -> Result<i64, StoreError> {
    let archived = db
        .replica_state()?
        .map_or(0, |it| it.archived[Journal::Events as usize]);
    db.count_events_after(menshen_store::EventNumber(archived))
}

impl EdgeTasks<'_> {
    /// Returns only when the edge has been revoked.
    pub(super) async fn run_heartbeat(&self) {
        retry_forever("reach the centre", async || {
            while self.ping().await? {
                let _ = tokio::time::timeout(PING_INTERVAL, self.ping_now.notified()).await;
            }
            Ok(())
        })
        .await;
    }

    async fn ping(&self) -> Result<bool> {
        let services = &self.edge.services;
        let campus = self.identity.campus.clone();
        let sent_at = Timestamp::now();
        let read = services.store.read(move |db| {
            Ok((
                db.checksum(&campus)?,
                unarchived(db)?,
                db.capture_totals(CaptureKind::Pending)?.0,
                MigrationPlan::load(db)?.active,
            ))
        });
        let (tally, unarchived, pending, embedder) = read.await?;
        let report = self.next_ping.borrow().clone();
        let ping = Ping {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            trial: self
                .health_history
                .borrow_mut()
                .canary_stats(services.telemetry.health_summary()),
            obstacle: report
                .obstacle
                .clone()
                .or(services
                    .store
                    .clock_jump()
                    .map(menshen_store::describe_clock_jump))
                .or(services.migration.progress().obstacle)
                .or(self.edge.certificate_problem())
                .or(services
                    .enroller
                    .lacks_sface()
                    .map(|why| format!("it decides without SFace: {why}"))),
            gates: services.monitor.local_health(MAX_GATES),
            tally,
            unarchived,
            pending,
            time_zone: Some(services.store.own_time_zone_name()),
            embedder,
            ..report
        };
        let pong: Arc<Pong> = match self.rpc.request(RpcRequest::Ping(ping.into())).await? {
            RpcResponse::Pong(pong) => pong.into(),
            RpcResponse::Revoked => return Ok(false),
            RpcResponse::Refused(why) => bail!("it says: {why}"),
            _ => bail!("it did not answer the ping"),
        };

        let (pongs, is_new_key) = (pong.clone(), *self.campus_key.borrow() != Some(pong.key));
        let fresh_at = pong
            .behind
            .and_then(|behind| sent_at.checked_sub(behind).ok());
        let noted = services.store.write(move |db| {
            let mut archived = [0; 4];
            for (journal, mark) in Journal::ALL.into_iter().zip(&pongs.archived) {
                archived[journal as usize] = if db.contains_position(journal, mark)? {
                    mark.number
                } else {
                    0
                };
            }
            if is_new_key {
                Identity::update(db, |it| it.key = Some(pongs.key))?;
            }
            let fresh_at = fresh_at.or(db.replica_state()?.and_then(|it| it.fresh_at));
            db.put_replica_state(&ReplicaState {
                fresh_at,
                faces: pongs.faces,
                code_key: pongs.code_key.clone(),
                time_zone: pongs.time_zone.clone(),
                archived,
            })
        });
        if let Err(error) = noted.await {
            // A full disk must not keep a revoked key or a purged object alive.
            self.pongs.send_replace(Some(pong));
            return Err(error.into());
        }
        self.edge
            .search_sender
            .set_enabled(pong.faces == Faces::Centre);
        if fresh_at.is_some() && !self.edge.services.has_synced.swap(true, Ordering::Relaxed) {
            tracing::info!("this edge has its campus's people and rules");
        }
        if is_new_key {
            self.campus_key.send_replace(Some(pong.key));
        }
        self.pongs.send_replace(Some(pong));
        Ok(true)
    }
}
