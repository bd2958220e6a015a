//! One worker's token counters, by site, key, model and origin.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use menshen_exchange::Tokens;
use menshen_metrics::{
    Histogram, Kind, LLM_FIRST_TOKEN, Metrics, OTHER_MODELS, RecordSink, TokenCount, TokenLabels,
    TokenShard, UsageCounters,
};

use crate::auth::Principal;

const NO_MODEL: &str = "(none)";

pub struct TokenMeter {
    usage: UsageCounters,
    metrics: Metrics,
    series: RefCell<HashMap<TokenLabels, Rc<Series>>>,
    /// By the same labels, without the key.
    first_token: RefCell<HashMap<TokenLabels, Histogram>>,
}

pub struct Series {
    pub counts: TokenShard,
    pub first_token: Histogram,
}

impl Series {
    pub fn add_tokens(&self, tokens: Tokens) {
        for (count, amount) in [
            (TokenCount::Input, tokens.input),
            (TokenCount::Output, tokens.output),
            (TokenCount::Cached, tokens.cached),
            (TokenCount::CacheWrite, tokens.cache_write),
            (TokenCount::Estimated, tokens.estimated),
        ] {
            self.counts.add(count, amount);
        }
    }
}

impl TokenMeter {
    pub fn new(telemetry: &dyn RecordSink) -> Self {
        Self {
            usage: telemetry.usage_counters().clone(),
            metrics: telemetry.metrics().clone(),
            series: RefCell::default(),
            first_token: RefCell::default(),
        }
    }

    /// The origin is left empty.
    pub fn labels(
        &self,
        site: &str,
        principal: Option<&Principal>,
        model: Option<&str>,
    ) -> TokenLabels {
        TokenLabels {
            site: site.to_owned(),
            key: principal.map(|it| it.name.to_string()).unwrap_or_default(),
            model: model.unwrap_or(NO_MODEL).to_owned(),
            origin: String::new(),
        }
    }

    /// Only the first use of some labels takes a lock. `is_real` says that an origin has accepted
    /// the model, and `has_limits` that the key must be counted under its own name.
    pub fn series(&self, labels: &TokenLabels, is_real: bool, has_limits: bool) -> Rc<Series> {
        if let Some(series) = self.series.borrow().get(labels) {
            return series.clone();
        }
        let (mut labels, tokens) = (labels.clone(), self.usage.tokens());
        if !has_limits && !labels.key.is_empty() {
            labels.key = self.usage.account_name(Kind::Key, &labels.key).to_owned();
        }
        if !tokens.admits(&labels, is_real) {
            labels.model = OTHER_MODELS.into();
        }
        let mut all = self.series.borrow_mut();
        let series = all.entry(labels).or_insert_with_key(|labels| {
            Rc::new(Series {
                counts: tokens.shard(labels.clone()),
                first_token: self.first_token_histogram(labels),
            })
        });
        series.clone()
    }

    fn first_token_histogram(&self, labels: &TokenLabels) -> Histogram {
        let (key, mut all) = (String::new(), self.first_token.borrow_mut());
        let histogram = all
            .entry(TokenLabels {
                key,
                ..labels.clone()
            })
            .or_insert_with(|| {
                let labels = [
                    ("site", &*labels.site),
                    ("model", &labels.model),
                    ("origin", &labels.origin),
                ];
                self.metrics.histogram(LLM_FIRST_TOKEN, &labels)
            });
        histogram.clone()
    }
}
