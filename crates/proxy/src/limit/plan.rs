//! Works out which limits apply to each site and route, and holds the state that workers share.

use std::collections::HashMap;
use std::hash::RandomState;
use std::sync::Arc;

use proxy_config::{Amount, By, Config, Quota};
use tokio::time::Instant;

use super::buckets::Buckets;
use super::concurrency::Seats;

/// The limits of a whole config.
pub struct Plan {
    /// For requests that match no site.
    pub node: Vec<Arc<Rule>>,
    pub sites: Vec<SitePlan>,
    pub(super) started: Instant,
    /// The node's are under the empty name, and each site's and route's under its own.
    made: HashMap<String, Vec<Arc<Rule>>>,
}

/// Each list includes the inherited limits, the node's first.
pub struct SitePlan {
    /// For requests that match no route.
    pub site: Vec<Arc<Rule>>,
    pub routes: Vec<Vec<Arc<Rule>>>,
}

pub struct Rule {
    pub quota: Quota,
    /// `node`, `site` or a route's path.
    pub scope: String,
    /// Randomly seeded, so that an attacker cannot choose a key that collides with another's.
    pub(super) secret: RandomState,
    pub(super) counts: Counts,
}

pub(super) enum Counts {
    Requests(Arc<Buckets>),
    Streams(Seats),
    Bytes(Arc<Buckets>),
}

impl Plan {
    pub fn new(config: &Config, workers: usize) -> Self {
        Self::after(None, config, workers)
    }

    /// An unchanged limit keeps its state.
    pub fn after(before: Option<&Self>, config: &Config, workers: usize) -> Self {
        let mut made = HashMap::new();
        // Each level adds its own limits, and gets separate state for inherited ones `by` it.
        let mut descend =
            |level: String, wider: &[Arc<Rule>], split: &[By], own: &[Quota], scope: &str| {
                let earlier = before.and_then(|before| before.made.get(&level));
                let (mut earlier, mut here) = (earlier.cloned().unwrap_or_default(), Vec::new());
                let mut rule = |quota: &Quota, scope: &str| {
                    let same = earlier
                        .iter()
                        .position(|it| (&it.quota, &*it.scope) == (quota, scope));
                    let rule = match same {
                        Some(index) => earlier.remove(index),
                        None => {
                            Arc::new(Rule::new(quota, scope, config.limits.tracked_keys, workers))
                        }
                    };
                    here.push(rule.clone());
                    rule
                };
                let mut rules = Vec::from_iter(wider.iter().map(|wider| match &wider.quota.by {
                    Some(by) if split.contains(by) => rule(&wider.quota, &wider.scope),
                    _ => wider.clone(),
                }));
                rules.extend(own.iter().map(|quota| rule(quota, scope)));
                made.extend((!here.is_empty()).then_some((level, here)));
                rules
            };
        let node = descend(String::new(), &[], &[], &config.quotas, "node");
        let sites = config.sites.iter().map(|site| {
            let rules = descend(
                site.name(),
                &node,
                &[By::Site, By::Route],
                &site.quotas,
                "site",
            );
            let routes = site.routes.iter().map(|route| {
                let name = route.name();
                descend(
                    site.name() + &name,
                    &rules,
                    &[By::Route],
                    &route.quotas,
                    &name,
                )
            });
            SitePlan {
                routes: routes.collect(),
                site: rules,
            }
        });
        Self {
            sites: sites.collect(),
            node,
            started: before.map_or_else(Instant::now, |before| before.started),
            made,
        }
    }
}

impl Rule {
    fn new(quota: &Quota, scope: &str, tracked_keys: usize, workers: usize) -> Self {
        let is_keyed = matches!(
            quota.by,
            Some(By::Client | By::Gate | By::Key | By::Header(_))
        );
        let keys = if is_keyed { tracked_keys } else { 1 };
        let buckets = |rate, keys| Arc::new(Buckets::new(rate, keys, workers));
        Self {
            counts: match quota.amount {
                Amount::Requests(rate) => Counts::Requests(buckets(rate, keys)),
                Amount::Streams(max) if is_keyed => Counts::Streams(Seats::by_key(max, keys)),
                Amount::Streams(max) => Counts::Streams(Seats::shared(max, workers)),
                // One for each direction.
                Amount::Bytes(rate) => Counts::Bytes(buckets(rate, 2 * keys)),
            },
            quota: quota.clone(),
            scope: scope.to_owned(),
            secret: RandomState::new(),
        }
    }

    /// The name in metrics and `explain`, such as `/api/ rate_limit by client`.
    pub fn name(&self) -> String {
        let by = self.quota.by.as_ref().map(|by| format!(" by {by}"));
        let setting = self.quota.amount.setting();
        format!("{} {setting}{}", self.scope, by.unwrap_or_default())
    }
}
