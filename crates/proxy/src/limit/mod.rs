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
use proxy_config::LimitKey;
use tokio::time::Instant;

use self::buckets::Micros;
pub use self::buckets::TokenBuckets;
pub use self::concurrency::ConcurrencyLimit;
pub use self::key::{RequestSource, client_address};
pub use self::leases::Leases;
pub use self::permit::Permit;
use self::plan::RuleState;
pub use self::plan::{LimitPlan, Rule};
pub use self::table::Key;

/// Nobody knows when a stream will end, so this is only a hint.
const CONCURRENCY_RETRY_AFTER: Micros = 1_000_000;
/// A request is rejected if the queue for bandwidth is longer than this.
const MAX_BACKLOG: Micros = 10_000_000;

/// Builds one worker's limiters, at startup and on each reload.
pub struct Limiters {
    worker: usize,
    metrics: Metrics,
    /// Routes that share a rule share the worker's leases on it.
    local_rules: HashMap<*const Rule, Weak<LocalRule>>,
}

impl Limiters {
    pub fn new(worker: usize, metrics: &Metrics) -> Self {
        Self {
            worker,
            metrics: metrics.clone(),
            local_rules: HashMap::new(),
        }
    }

    /// `None` where there are no limits.
    pub fn build(&mut self, plan: &LimitPlan, rules: &[Arc<Rule>], site: &str) -> Option<Limiter> {
        let limit = |rule: &Arc<Rule>| {
            let new = || Rc::new(LocalRule::new(rule.clone(), self.worker, plan.started));
            let known = self.local_rules.entry(Arc::as_ptr(rule)).or_default();
            let local_rule = known.upgrade().unwrap_or_else(new);
            *known = Rc::downgrade(&local_rule);
            let labels = [("site", site), ("limit", &rule.name())];
            (local_rule, self.metrics.counter(LIMITED, &labels))
        };
        (!rules.is_empty()).then(|| Limiter(rules.iter().map(limit).collect()))
    }

    pub fn prune(&mut self) {
        self.local_rules
            .retain(|_, local_rule| local_rule.strong_count() > 0);
    }
}

/// All the limits of one route on one worker, each with its rejection counter.
pub struct Limiter(Vec<(Rc<LocalRule>, Counter)>);

impl Limiter {
    pub fn is_keyed_by_gate(&self) -> bool {
        (self.0.iter()).any(|(local_rule, _)| local_rule.rule.quota.by == Some(LimitKey::Gate))
    }

    pub fn admit(&self, source: RequestSource<'_>, now: Instant) -> Result<Permit, Failure> {
        self.admit_with(Permit::default(), source, now)
    }

    /// Every limit is checked before any is charged. So a rejection writes nothing shared, and a
    /// client that is over its own limit does not use up the others.
    pub fn admit_with(
        &self,
        mut permit: Permit,
        source: RequestSource<'_>,
        now: Instant,
    ) -> Result<Permit, Failure> {
        let keys: Vec<Key> = self
            .0
            .iter()
            .map(|(local_rule, _)| local_rule.key(source))
            .collect();
        let limits = || self.0.iter().zip(keys.iter().copied());
        let reject = |(local_rule, rejections): &(Rc<LocalRule>, Counter), wait| {
            rejections.increment();
            Failure::RateLimited {
                setting: local_rule.rule.quota.amount.config_key(),
                retry_after: Duration::from_micros(wait),
            }
        };
        let waits = limits().map(|(limit, key)| (limit, limit.0.wait_time(key, now)));
        if let Some((limit, wait @ 1..)) = waits.max_by_key(|(_, wait)| *wait) {
            return Err(reject(limit, wait));
        }
        for (limit, key) in limits() {
            // It fails only if another worker has just taken what was left.
            let taken = limit.0.acquire(key, now, &mut permit);
            taken.map_err(|wait| reject(limit, wait))?;
        }
        Ok(permit)
    }
}

/// One worker's state for a rule.
struct LocalRule {
    rule: Arc<Rule>,
    leases: Option<Leases>,
    worker: usize,
    started: Instant,
}

impl LocalRule {
    fn new(rule: Arc<Rule>, worker: usize, started: Instant) -> Self {
        let leases = match &rule.state {
            RuleState::Requests(buckets) | RuleState::Bytes(buckets) => {
                Some(Leases::new(buckets.clone()))
            }
            RuleState::Streams(_) => None,
        };
        Self {
            rule,
            leases,
            worker,
            started,
        }
    }

    fn key(&self, source: RequestSource<'_>) -> Key {
        let client_key = self
            .rule
            .quota
            .by
            .as_ref()
            .and_then(|by| source.client_key(by));
        client_key.map_or(Key::default(), |client_key| {
            Key(self.rule.hasher.hash_one(client_key))
        })
    }

    fn micros_at(&self, now: Instant) -> Micros {
        now.duration_since(self.started).as_micros() as Micros
    }

    /// 0 if the request may be admitted now.
    fn wait_time(&self, key: Key, now: Instant) -> Micros {
        match (&self.rule.state, &self.leases) {
            (RuleState::Requests(_), Some(leases)) => leases.wait_time(key, self.micros_at(now)),
            (RuleState::Bytes(_), Some(leases)) => {
                let backlog = |key| leases.backlog(key, self.micros_at(now));
                (backlog(key).max(backlog(key.secondary()))).saturating_sub(MAX_BACKLOG)
            }
            (RuleState::Streams(concurrency), _) if !concurrency.has_capacity(key, self.worker) => {
                CONCURRENCY_RETRY_AFTER
            }
            _ => 0,
        }
    }

    fn acquire(self: &Rc<Self>, key: Key, now: Instant, permit: &mut Permit) -> Result<(), Micros> {
        match (&self.rule.state, &self.leases) {
            (RuleState::Requests(_), Some(leases)) => leases.take(key, 1, self.micros_at(now))?,
            (RuleState::Streams(concurrency), _) => {
                permit.add_slot(
                    self,
                    concurrency
                        .acquire(key, self.worker)
                        .ok_or(CONCURRENCY_RETRY_AFTER)?,
                );
            }
            _ => permit.add_throttle(self, key),
        }
        Ok(())
    }
}
