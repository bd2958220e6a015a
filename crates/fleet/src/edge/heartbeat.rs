//! The heartbeat: an edge reports its state in a ping, and gets its desired state in the pong.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use jiff::Timestamp;
use menshen_access::Faces;
use menshen_metrics::{FLEET_STALENESS, FLEET_UNARCHIVED, Vitals};
use menshen_people::migration::Plan;
use menshen_store::fleet::{Footing, Journal};
use menshen_store::{Db, Shelf, StoreError};

use super::Work;
use super::joining::Identity;
use crate::keep_trying;
use crate::wire::{Answer, Ask, PING_EVERY, Ping, Pong, Trial};

/// New sites are compared with the last one to two windows of traffic on the old sites.
const LOOK_BACK: Duration = Duration::from_secs(300);

/// The most gates whose health fits in one ping.
const MAX_GATES: usize = 2000;

/// Snapshots of the node's health counters, which only increase.
pub struct History {
    adopted: (Instant, Vitals),
    before: Vitals,
    older: Vitals,
    newer: (Instant, Vitals),
}

impl Default for History {
    fn default() -> Self {
        let start = (Instant::now(), Vitals::default());
        Self {
            adopted: start.clone(),
            before: Vitals::default(),
            older: Vitals::default(),
            newer: start,
        }
    }
}

impl History {
    pub fn adopt(&mut self, now: Vitals) {
        self.before = now.since(&self.older);
        self.adopted = (Instant::now(), now.clone());
        (self.older, self.newer) = (now, self.adopted.clone());
    }

    fn trial(&mut self, now: Vitals) -> Trial {
        let since = now.since(&self.adopted.1);
        if self.newer.0.elapsed() >= LOOK_BACK {
            self.older = std::mem::replace(&mut self.newer, (Instant::now(), now)).1;
        }
        Trial {
            age: self.adopted.0.elapsed(),
            before: self.before.clone(),
            since,
        }
    }
}

/// Reads from the store, so that the gauges stay correct while NATS is unreachable.
pub async fn keep_gauges(parts: &crate::Parts) {
    let [staleness, backlog] =
        [FLEET_STALENESS, FLEET_UNARCHIVED].map(|it| parts.telemetry.metrics().gauge(it, &[]));
    let started = Timestamp::now();
    loop {
        if let Ok((footing, unarchived)) = parts
            .store
            .read(|db| Ok((db.footing()?, unarchived(db)?)))
            .await
        {
            let fresh_at = footing.and_then(|it| it.fresh_at).unwrap_or(started);
            staleness.set(Timestamp::now().as_microsecond() - fresh_at.as_microsecond());
            backlog.set(unarchived);
        }
        tokio::time::sleep(PING_EVERY / 2).await;
    }
}

fn unarchived(db: &Db) -> Result<i64, StoreError> {
    let archived = db
        .footing()?
        .map_or(0, |it| it.archived[Journal::Events as usize]);
    db.count_events_after(menshen_store::EventNumber(archived))
}

impl Work<'_> {
    /// Returns only when the edge has been revoked.
    pub(super) async fn keep_in_touch(&self) {
        keep_trying("reach the centre", async || {
            while self.ping().await? {
                let _ = tokio::time::timeout(PING_EVERY, self.ping_now.notified()).await;
            }
            Ok(())
        })
        .await;
    }

    async fn ping(&self) -> Result<bool> {
        let (parts, campus, asked_at) = (
            &self.edge.parts,
            self.identity.campus.clone(),
            Timestamp::now(),
        );
        let read = parts.store.read(move |db| {
            Ok((
                db.tally(&campus)?,
                unarchived(db)?,
                db.shelf(Shelf::Pending)?.0,
                Plan::of(db)?.active,
            ))
        });
        let (tally, unarchived, pending, embedder) = read.await?;
        let report = self.report.borrow().clone();
        let ping = Ping {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            trial: self.history.borrow_mut().trial(parts.telemetry.vitals()),
            obstacle: report
                .obstacle
                .clone()
                .or(parts.store.clock_step().map(menshen_store::describe_step))
                .or(parts.migration.progress().obstacle)
                .or(self.edge.uncertified.load().as_deref().cloned())
                .or(parts
                    .enroller
                    .lacks_sface()
                    .map(|why| format!("it decides without SFace: {why}"))),
            gates: parts.monitor.local(MAX_GATES),
            tally,
            unarchived,
            pending,
            time_zone: Some(parts.store.own_time_zone_name()),
            embedder,
            ..report
        };
        let pong: Arc<Pong> = match self.line.ask(Ask::Ping(ping.into())).await? {
            Answer::Pong(pong) => pong.into(),
            Answer::Revoked => return Ok(false),
            Answer::Refused(why) => bail!("it says: {why}"),
            _ => bail!("it did not answer the ping"),
        };

        let (heard, is_new_key) = (pong.clone(), *self.key.borrow() != Some(pong.key));
        let fresh_at = pong
            .behind
            .and_then(|behind| asked_at.checked_sub(behind).ok());
        let noted = parts.store.write(move |db| {
            let mut archived = [0; 4];
            for (journal, mark) in Journal::ALL.into_iter().zip(&heard.archived) {
                archived[journal as usize] = if db.has_passed(journal, mark)? {
                    mark.number
                } else {
                    0
                };
            }
            if is_new_key {
                Identity::update(db, |it| it.key = Some(heard.key))?;
            }
            let fresh_at = fresh_at.or(db.footing()?.and_then(|it| it.fresh_at));
            db.put_footing(&Footing {
                fresh_at,
                faces: heard.faces,
                code_key: heard.code_key.clone(),
                time_zone: heard.time_zone.clone(),
                archived,
            })
        });
        noted.await?;
        self.edge.referrer.turn(pong.faces == Faces::Centre);
        if fresh_at.is_some() && !self.edge.has_synced.swap(true, Ordering::Relaxed) {
            tracing::info!("this edge has its campus's people and rules");
        }
        if is_new_key {
            self.key.send_replace(Some(pong.key));
        }
        self.heard.send_replace(Some(pong));
        Ok(true)
    }
}
