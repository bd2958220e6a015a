//! The doctor: reports where request time goes, and what to change.

mod advice;
mod evidence;
mod model_health;
mod models;
mod rules;

use jiff::Timestamp;
use menshen_metrics::{Kind, Metrics};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use self::evidence::Evidence;
pub use self::model_health::ModelHealth;
use crate::Period;
use crate::activity::Activity;
use crate::histogram::Percentiles;

/// Only the sites with the highest total latency are shown.
const SITES_SHOWN: usize = 10;
const MODELS_SHOWN: usize = 20;

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct Checkup {
    pub since: Timestamp,
    pub until: Timestamp,
    pub time: Vec<Breakdown>,
    #[serde(default)]
    pub models: Vec<ModelHealth>,
    pub findings: Vec<Finding>,
}

/// Time per stage for one site, or for all gates together.
#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct Breakdown {
    pub subject: String,
    pub failed: u64,
    pub latency: Percentiles,
    /// Sorted by share, largest first.
    pub stages: Vec<StageShare>,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct StageShare {
    pub name: String,
    pub share: f64,
    #[serde(flatten)]
    pub times: Percentiles,
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Finding {
    /// A stable identifier that programs may rely on.
    pub rule: String,
    pub subject: String,
    pub detail: String,
    pub advice: String,
}

pub(super) fn diagnose(
    sql: &Connection,
    metrics: &Metrics,
    period: Period,
    now: Timestamp,
) -> rusqlite::Result<Checkup> {
    let evidence = Evidence::gather(sql, metrics, period, now)?;
    let mut gates = Activity::default();
    (evidence.subjects_of_kind(Kind::Gate)).for_each(|(_, activity)| gates.merge(activity));
    let mut sites: Vec<_> = evidence.subjects_of_kind(Kind::Site).collect();
    sites.sort_by_key(|(_, activity)| std::cmp::Reverse(activity.latency.sum));
    sites.truncate(SITES_SHOWN);

    let shown = [("gates".to_owned(), &gates)].into_iter().chain(sites);
    Ok(Checkup {
        since: period.since(),
        until: period.until(),
        time: shown.filter_map(breakdown).collect(),
        findings: rules::apply(&evidence),
        models: evidence.models.iter().take(MODELS_SHOWN).cloned().collect(),
    })
}

fn breakdown((subject, activity): (String, &Activity)) -> Option<Breakdown> {
    let stages = activity.stage_shares().into_iter();
    let stages = stages.map(|(stage, share, times)| StageShare {
        name: stage.name().into(),
        share: (share * 1e3).round() / 1e3,
        times: times.percentiles(),
    });
    (activity.latency.count() > 0).then(|| Breakdown {
        subject,
        failed: activity.failed,
        latency: activity.latency.percentiles(),
        stages: stages.collect(),
    })
}
