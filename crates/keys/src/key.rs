//! A key as it is stored and sent to edges. Only its hash is kept.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use proxy_config::{ApiKey, ModelPattern};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::KeyError;

const MAX_MODELS: usize = 64;
/// Keeps every sum of tokens far from overflow.
const MAX_TOKENS: u64 = 1_000_000_000_000_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredKey {
    pub name: String,
    #[serde(with = "hex")]
    pub sha256: [u8; 32],
    pub created_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
    pub limits: KeyLimits,
}

/// What a key may do on routes with `llm`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KeyLimits {
    /// Names, in which `*` matches any text. Empty allows every model.
    pub models: Vec<String>,
    pub tokens_per_minute: Option<u64>,
    pub budget: Option<Budget>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// Input and output together.
    pub tokens: u64,
    pub per: BudgetPeriod,
}

/// A calendar day or month in UTC, so that a fleet agrees on it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum BudgetPeriod {
    Day,
    Month,
}

impl KeyLimits {
    pub fn counts_tokens(&self) -> bool {
        self.tokens_per_minute.is_some() || self.budget.is_some()
    }

    pub fn is_unlimited(&self) -> bool {
        !self.counts_tokens() && self.models.is_empty()
    }

    /// Whether a key may have this name and these limits.
    pub fn check(&self, name: &str) -> Result<(), KeyError> {
        ApiKey::check_name(name).map_err(|it| KeyError::Invalid(it.to_string()))?;
        self.patterns().map(drop).map_err(KeyError::Invalid)
    }

    /// Checks the limits, and returns their models.
    pub(crate) fn patterns(&self) -> Result<Vec<ModelPattern>, String> {
        let amounts = [self.tokens_per_minute, self.budget.map(|it| it.tokens)];
        if (amounts.iter().flatten()).any(|it| !(1..=MAX_TOKENS).contains(it)) {
            return Err(format!("a number of tokens must be from 1 to {MAX_TOKENS}"));
        }
        if self.models.len() > MAX_MODELS {
            return Err(format!(
                "a key can list {MAX_MODELS} models; `*` matches many"
            ));
        }
        let patterns = self.models.iter().map(|it| ModelPattern::new(it));
        patterns
            .collect::<Result<_, _>>()
            .map_err(|it| it.to_string())
    }
}

impl BudgetPeriod {
    pub fn name(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Month => "month",
        }
    }

    pub fn first_day(self, now: Timestamp) -> Date {
        let today = TimeZone::UTC.to_datetime(now).date();
        match self {
            Self::Day => today,
            Self::Month => today.first_of_month(),
        }
    }

    /// When the period that holds `now` ends.
    pub fn end(self, now: Timestamp) -> Timestamp {
        let next = self.first_day(now).saturating_add(match self {
            Self::Day => 1.day(),
            Self::Month => 1.month(),
        });
        TimeZone::UTC
            .to_timestamp(next.into())
            .unwrap_or(Timestamp::MAX)
    }
}
