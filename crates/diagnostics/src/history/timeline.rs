//! Percentiles over time, merged across gates or sites. A client cannot merge percentiles itself.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use jiff::Timestamp;
use menshen_metrics::Kind;
use rusqlite::Connection;
use serde::Serialize;

use super::activity::for_each_minute;
use crate::Period;
use crate::activity::Activity;
use crate::histogram::Percentiles;
use crate::period::start_of;

/// A day in steps of five minutes.
const MAX_STEPS: u64 = 289;

#[derive(Serialize, utoipa::ToSchema)]
pub struct Timeline {
    since: Timestamp,
    until: Timestamp,
    step_minutes: i64,
    /// Only the steps that had requests.
    steps: Vec<Step>,
}

#[derive(Serialize, utoipa::ToSchema)]
struct Step {
    since: Timestamp,
    failed: u64,
    latency: Percentiles,
    /// Mean milliseconds per stage over all requests, so the values add up.
    #[schema(value_type = BTreeMap<String, f64>)]
    stages: BTreeMap<&'static str, f64>,
}

pub fn timeline(
    sql: &Connection,
    period: Period,
    kind: Kind,
    name: Option<&str>,
) -> rusqlite::Result<Timeline> {
    let step_minutes = period.end.abs_diff(period.first).div_ceil(MAX_STEPS) as i64;
    let mut merged = BTreeMap::<i64, Activity>::new();
    for_each_minute(
        sql,
        period,
        name.map(|name| (kind, name)),
        |minute, its_kind, _, activity| {
            if its_kind == kind {
                let start = minute - (minute - period.first) % step_minutes;
                merged.entry(start).or_default().merge(&activity);
            }
            ControlFlow::Continue(())
        },
    )?;
    let steps = merged.into_iter().filter_map(|(minute, activity)| {
        let count = Some(activity.latency.count()).filter(|count| *count > 0)?;
        let stages = (activity.stages())
            .map(|(stage, times)| (stage.name(), times.sum as f64 / 1000.0 / count as f64));
        Some(Step {
            since: start_of(minute),
            failed: activity.failed,
            latency: activity.latency.percentiles(),
            stages: stages.collect(),
        })
    });
    Ok(Timeline {
        since: period.since(),
        until: period.until(),
        step_minutes,
        steps: steps.collect(),
    })
}
