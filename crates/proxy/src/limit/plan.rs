//! Works out which limits apply to each site and route, and holds the state that workers share.

use std::collections::HashMap;
use std::hash::RandomState;
use std::sync::Arc;

use proxy_config::{Config, LimitKey, LimitKind, Quota};
use tokio::time::Instant;

use super::buckets::TokenBuckets;
use super::concurrency::ConcurrencyLimit;

/// The limits of a whole config.
pub struct LimitPlan {
    /// For requests that match no site.
    pub node: Vec<Arc<Rule>>,
    pub sites: Vec<SitePlan>,
    pub(super) started: Instant,
    /// The node's are under the empty name, and each site's and route's under its own.
    rules_by_level: HashMap<String, Vec<Arc<Rule>>>,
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
    pub(super) hasher: RandomState,
    pub(super) state: RuleState,
}

pub(super) enum RuleState {
    Requests(Arc<TokenBuckets>),
    Streams(ConcurrencyLimit),
    Bytes(Arc<TokenBuckets>),
}

impl LimitPlan {
    pub fn new(config: &Config, workers: usize) -> Self {
        Self::with_previous(None, config, workers)
    }

    /// An unchanged limit keeps its state.
    pub fn with_previous(before: Option<&Self>, config: &Config, workers: usize) -> Self {
        let mut rules_by_level = HashMap::new();
        // Each level adds its own limits, and gets separate state for inherited ones `by` it.
        let mut descend =
            |level: String, wider: &[Arc<Rule>], split: &[LimitKey], own: &[Quota], scope: &str| {
                let earlier = before.and_then(|before| before.rules_by_level.get(&level));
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
                rules_by_level.extend((!here.is_empty()).then_some((level, here)));
                rules
            };
        let node = descend(String::new(), &[], &[], &config.quotas, "node");
        let sites = config.sites.iter().map(|site| {
            let rules = descend(
                site.name(),
                &node,
                &[LimitKey::Site, LimitKey::Route],
                &site.quotas,
                "site",
            );
            let routes = site.routes.iter().map(|route| {
                let name = route.name();
                descend(
                    site.name() + &name,
                    &rules,
                    &[LimitKey::Route],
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
            rules_by_level,
        }
    }
}

impl Rule {
    fn new(quota: &Quota, scope: &str, tracked_keys: usize, workers: usize) -> Self {
        let is_keyed = matches!(
            quota.by,
            Some(LimitKey::Client | LimitKey::Gate | LimitKey::Key | LimitKey::Header(_))
        );
        let keys = if is_keyed { tracked_keys } else { 1 };
        let buckets = |rate, keys| Arc::new(TokenBuckets::new(rate, keys, workers));
        Self {
            state: match quota.amount {
                LimitKind::Requests(rate) => RuleState::Requests(buckets(rate, keys)),
                LimitKind::Streams(max) if is_keyed => {
                    RuleState::Streams(ConcurrencyLimit::by_key(max, keys))
                }
                LimitKind::Streams(max) => {
                    RuleState::Streams(ConcurrencyLimit::shared(max, workers))
                }
                // One for each direction.
                LimitKind::Bytes(rate) => RuleState::Bytes(buckets(rate, 2 * keys)),
            },
            quota: quota.clone(),
            scope: scope.to_owned(),
            hasher: RandomState::new(),
        }
    }

    /// The name in metrics and `explain`, such as `/api/ rate_limit by client`.
    pub fn name(&self) -> String {
        let by = self.quota.by.as_ref().map(|by| format!(" by {by}"));
        let setting = self.quota.amount.config_key();
        format!("{} {setting}{}", self.scope, by.unwrap_or_default())
    }
}
