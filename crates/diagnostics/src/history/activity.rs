//! Stores and reads each site's and gate's percentiles by the minute.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use jiff::Timestamp;
use menshen_metrics::{Kind, Subject};
use prost::Message;
use rusqlite::{Connection, OptionalExtension, params};
use serde::Serialize;

use crate::Period;
use crate::activity::Activity;
use crate::histogram::Percentiles;
use crate::period::start_of;

/// A page ends with the minute in which it reaches this many rows.
const PAGE_ROWS: usize = 2000;

#[derive(Serialize, utoipa::ToSchema)]
pub struct Minutes {
    minutes: Vec<Minute>,
    /// The `since` value for the next page.
    next: Option<Timestamp>,
}

#[derive(Serialize, utoipa::ToSchema)]
struct Minute {
    minute: Timestamp,
    /// `site` or `gate`, and its name.
    #[serde(flatten)]
    #[schema(value_type = Object)]
    subject: BTreeMap<&'static str, String>,
    failed: u64,
    latency: Percentiles,
    #[schema(value_type = BTreeMap<String, Percentiles>)]
    stages: BTreeMap<&'static str, Percentiles>,
    round_trip: Percentiles,
    jitter: Percentiles,
    packets_sent: u64,
    packets_lost: u64,
}

/// Goes through `merge`, which does not trust the order or lengths of the stored buckets.
fn decode(encoded: &[u8]) -> Activity {
    let mut activity = Activity::default();
    activity.merge(&Activity::decode(encoded).unwrap_or_default());
    activity
}

pub(super) fn add(
    sql: &Connection,
    minute: i64,
    subject: &Subject,
    activity: &Activity,
) -> rusqlite::Result<()> {
    let (kind, name) = (subject.kind.name(), &subject.name);
    let earlier: Option<Vec<u8>> = sql
        .prepare_cached("SELECT figures FROM activity WHERE (minute, kind, name) = (?, ?, ?)")?
        .query_row(params![minute, kind, name], |row| row.get(0))
        .optional()?;
    let mut merged = decode(&earlier.unwrap_or_default());
    merged.merge(activity);
    sql.prepare_cached("INSERT OR REPLACE INTO activity VALUES (?, ?, ?, ?)")?
        .execute(params![minute, kind, name, merged.encode_to_vec()])
        .map(drop)
}

/// Visits the rows in time order.
pub(crate) fn for_each_minute(
    sql: &Connection,
    period: Period,
    filter: Option<(Kind, &str)>,
    mut visit: impl FnMut(i64, Kind, String, Activity) -> ControlFlow<()>,
) -> rusqlite::Result<()> {
    let mut select = sql.prepare(
        "SELECT minute, kind = 'gate', name, figures FROM activity
         WHERE minute >= ?1 AND minute < ?2 AND (?3 IS NULL OR (kind, name) = (?3, ?4))
         ORDER BY minute, kind, name",
    )?;
    let (kind, name) = filter.map(|(kind, name)| (kind.name(), name)).unzip();
    let mut rows = select.query(params![period.first, period.end, kind, name])?;
    while let Some(row) = rows.next()? {
        let kind = if row.get(1)? { Kind::Gate } else { Kind::Site };
        let activity = decode(&row.get::<_, Vec<u8>>(3)?);
        if visit(row.get(0)?, kind, row.get(2)?, activity).is_break() {
            break;
        }
    }
    Ok(())
}

pub fn minutes(
    sql: &Connection,
    period: Period,
    filter: Option<(Kind, &str)>,
) -> rusqlite::Result<Minutes> {
    let (mut minutes, mut next) = (Vec::<Minute>::new(), None);
    for_each_minute(sql, period, filter, |minute, kind, name, activity| {
        let minute = start_of(minute);
        if minutes.len() >= PAGE_ROWS && minutes.last().is_some_and(|last| last.minute != minute) {
            next = Some(minute);
            return ControlFlow::Break(());
        }
        let stages = activity.stages();
        minutes.push(Minute {
            minute,
            subject: [(kind.name(), name)].into(),
            failed: activity.failed,
            latency: activity.latency.percentiles(),
            stages: (stages.map(|(stage, times)| (stage.name(), times.percentiles()))).collect(),
            round_trip: activity.round_trip.percentiles(),
            jitter: activity.jitter.percentiles(),
            packets_sent: activity.packets_sent,
            packets_lost: activity.packets_lost,
        });
        ControlFlow::Continue(())
    })?;
    Ok(Minutes { minutes, next })
}
