//! Finds events by person, gate and the time of their capture.

use std::ops::Range;

use jiff::Timestamp;
use menshen_access::{Decision, GateId, PersonKey, ZoneId};
use rusqlite::types::Value;

use crate::{Db, Event, EventNumber, StoreError};

/// Bounds the work for one page, however few events match.
const MAX_SCANNED_PER_PAGE: u32 = 20_000;

pub struct EventQuery {
    pub time: Range<Timestamp>,
    pub person: Option<PersonKey>,
    pub gate: Option<GateId>,
    /// Empty: any.
    pub zones: Vec<ZoneId>,
    pub decision: Option<Decision>,
    /// As `Reason::event_type` gives it.
    pub event_type: Option<&'static str>,
    pub newest_first: bool,
    pub limit: usize,
}

/// The capture time in milliseconds and the number of the last event that was read.
pub type EventCursor = (i64, i64);

impl Db {
    /// The zone and person of each admission in that period, newest first.
    pub fn admitted_between(
        &self,
        since: Timestamp,
        until: Timestamp,
        most: usize,
    ) -> Result<Vec<(menshen_access::ZoneId, PersonKey)>, StoreError> {
        let sql = "
            SELECT zone, person FROM events
            WHERE captured_at BETWEEN ? AND ? AND decision = 'allow' AND person IS NOT NULL AND node IS NULL
            ORDER BY captured_at DESC LIMIT ?";
        self.query_all(
            sql,
            (since.as_millisecond(), until.as_millisecond(), most as i64),
            |row| row.try_into(),
        )
    }

    /// One page in order of capture, and the next cursor if there may be more.
    pub fn find_events(
        &self,
        query: &EventQuery,
        after: Option<EventCursor>,
    ) -> Result<(Vec<Event>, Option<EventCursor>), StoreError> {
        let (index, condition, value) = match (query.person, &query.gate) {
            (Some(key), _) => ("person", "person = ?1", Value::Blob(key.0.to_vec())),
            (_, Some(gate)) => ("gate", "gate = ?1", Value::Text(gate.as_str().to_owned())),
            _ => ("time", "?1 IS NULL", Value::Null),
        };
        let [start, end] = [query.time.start, query.time.end].map(Timestamp::as_millisecond);
        let ((time, number), bound, range) = match query.newest_first {
            false => (
                after.unwrap_or((start, 0)).max((start, 0)),
                end,
                "captured_at >= ?2 AND captured_at < ?4 AND (captured_at > ?2 OR number > ?3)
                 ORDER BY captured_at, number",
            ),
            true => (
                after.unwrap_or((end, 0)).min((end, 0)),
                start,
                "captured_at <= ?2 AND captured_at >= ?4 AND (captured_at < ?2 OR number < ?3)
                 ORDER BY captured_at DESC, number DESC",
            ),
        };
        let sql = format!(
            "SELECT captured_at, number, gate, zone, decision
             FROM events INDEXED BY events_by_{index} WHERE {condition} AND {range}"
        );
        let (mut statement, mut events) = (self.sql.prepare_cached(&sql)?, Vec::new());
        let values = (value, time, number, bound);
        // The index has the decision, which spares reading most events of other types.
        let type_decision = (query.event_type)
            .and_then(|it| it.parse().ok())
            .map(menshen_access::Reason::decision);
        for (row, count) in statement.query_map(values, |row| row.try_into())?.zip(1..) {
            let (time, number, gate, zone, decision): (_, _, GateId, ZoneId, Decision) = row?;
            if query.gate.as_ref().is_none_or(|wanted| *wanted == gate)
                && (query.zones.is_empty() || query.zones.contains(&zone))
                && query.decision.is_none_or(|wanted| wanted == decision)
                && type_decision.is_none_or(|wanted| wanted == decision)
            {
                let event = self.event(EventNumber(number))?;
                if (query.event_type).is_none_or(|it| it == event.reason.event_type()) {
                    events.push(event);
                }
            }
            if events.len() >= query.limit || count == MAX_SCANNED_PER_PAGE {
                return Ok((events, Some((time, number))));
            }
        }
        Ok((events, None))
    }
}
