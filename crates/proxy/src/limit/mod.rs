//! Limits on request rate, streams and bandwidth. All workers share one count for each, since a
//! connection lives on one worker and must be able to use the whole limit.

mod buckets;
mod concurrency;
mod key;
mod leases;
mod permit;
mod plan;
mod table;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use menshen_exchange::Failure;
use menshen_metrics::{Counter, LIMITED, Metrics};
use proxy_config::By;
use tokio::time::Instant;

pub use self::buckets::Buckets;
use self::buckets::Micros;
pub use self::concurrency::Seats;
pub use self::key::{Sender, client_address};
pub use self::leases::Leases;
pub use self::permit::Pass;
use self::plan::Counts;
pub use self::plan::{Plan, Rule};
pub use self::table::Key;

/// Nobody knows when a stream will end, so this is only a hint.
const SEAT_WAIT: Micros = 1_000_000;
/// A request is rejected if the queue for bandwidth is longer than this.
const MAX_BACKLOG: Micros = 10_000_000;

/// Builds one worker's limiters, at startup and on each reload.
pub struct Limiters {
    worker: usize,
    metrics: Metrics,
    /// Routes that share a rule share the worker's leases on it.
    holds: HashMap<*const Rule, Weak<Hold>>,
}

impl Limiters {
    pub fn new(worker: usize, metrics: &Metrics) -> Self {
        Self {
            worker,
            metrics: metrics.clone(),
            holds: HashMap::new(),
        }
    }

    /// `None` where there are no limits.
    pub fn of(&mut self, plan: &Plan, rules: &[Arc<Rule>], site: &str) -> Option<Limiter> {
        let limit = |rule: &Arc<Rule>| {
            let new = || Rc::new(Hold::new(rule.clone(), self.worker, plan.started));
            let known = self.holds.entry(Arc::as_ptr(rule)).or_default();
            let hold = known.upgrade().unwrap_or_else(new);
            *known = Rc::downgrade(&hold);
            let labels = [("site", site), ("limit", &rule.name())];
            (hold, self.metrics.counter(LIMITED, &labels))
        };
        (!rules.is_empty()).then(|| Limiter(rules.iter().map(limit).collect()))
    }

    pub fn forget_unused(&mut self) {
        self.holds.retain(|_, hold| hold.strong_count() > 0);
    }
}

/// All the limits of one route on one worker, each with its rejection counter.
pub struct Limiter(Vec<(Rc<Hold>, Counter)>);

impl Limiter {
    pub fn counts_gates(&self) -> bool {
        (self.0.iter()).any(|(hold, _)| hold.rule.quota.by == Some(By::Gate))
    }

    pub fn admit(&self, sender: Sender<'_>, now: Instant) -> Result<Pass, Failure> {
        self.extend(Pass::default(), sender, now)
    }

    /// Every limit is checked before any is charged. So a rejection writes nothing shared, and a
    /// client that is over its own limit does not use up the others.
    pub fn extend(
        &self,
        mut pass: Pass,
        sender: Sender<'_>,
        now: Instant,
    ) -> Result<Pass, Failure> {
        let keys: Vec<Key> = self.0.iter().map(|(hold, _)| hold.key(sender)).collect();
        let limits = || self.0.iter().zip(keys.iter().copied());
        let refuse = |(hold, refusals): &(Rc<Hold>, Counter), wait| {
            refusals.increment();
            Failure::Limited {
                setting: hold.rule.quota.amount.setting(),
                retry_after: Duration::from_micros(wait),
            }
        };
        let waits = limits().map(|(limit, key)| (limit, limit.0.wait(key, now)));
        if let Some((limit, wait @ 1..)) = waits.max_by_key(|(_, wait)| *wait) {
            return Err(refuse(limit, wait));
        }
        for (limit, key) in limits() {
            // It fails only if another worker has just taken what was left.
            let taken = limit.0.take(key, now, &mut pass);
            taken.map_err(|wait| refuse(limit, wait))?;
        }
        Ok(pass)
    }
}

/// One worker's state for a rule.
struct Hold {
    rule: Arc<Rule>,
    leases: Option<Leases>,
    worker: usize,
    started: Instant,
}

impl Hold {
    fn new(rule: Arc<Rule>, worker: usize, started: Instant) -> Self {
        let leases = match &rule.counts {
            Counts::Requests(buckets) | Counts::Bytes(buckets) => {
                Some(Leases::new(buckets.clone()))
            }
            Counts::Streams(_) => None,
        };
        Self {
            rule,
            leases,
            worker,
            started,
        }
    }

    fn key(&self, sender: Sender<'_>) -> Key {
        let who = self
            .rule
            .quota
            .by
            .as_ref()
            .and_then(|by| sender.counted(by));
        who.map_or(Key::default(), |who| Key(self.rule.secret.hash_one(who)))
    }

    fn clock(&self, now: Instant) -> Micros {
        now.duration_since(self.started).as_micros() as Micros
    }

    /// 0 if the request may be admitted now.
    fn wait(&self, key: Key, now: Instant) -> Micros {
        match (&self.rule.counts, &self.leases) {
            (Counts::Requests(_), Some(leases)) => leases.wait(key, self.clock(now)),
            (Counts::Bytes(_), Some(leases)) => {
                let backlog = |key| leases.backlog(key, self.clock(now));
                (backlog(key).max(backlog(key.twin()))).saturating_sub(MAX_BACKLOG)
            }
            (Counts::Streams(seats), _) if !seats.has_room(key, self.worker) => SEAT_WAIT,
            _ => 0,
        }
    }

    fn take(self: &Rc<Self>, key: Key, now: Instant, pass: &mut Pass) -> Result<(), Micros> {
        match (&self.rule.counts, &self.leases) {
            (Counts::Requests(_), Some(leases)) => leases.take(key, 1, self.clock(now))?,
            (Counts::Streams(seats), _) => {
                pass.seat(self, seats.take(key, self.worker).ok_or(SEAT_WAIT)?);
            }
            _ => pass.throttle(self, key),
        }
        Ok(())
    }
}
