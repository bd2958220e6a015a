//! Reads and expires events. Their numbers are consecutive, except for a gap at each restore, and
//! only the oldest are ever removed.

use std::time::Duration;

use jiff::Timestamp;
use menshen_access::{
    CredentialKind, Decision, Direction, GateId, NodeId, PersonId, PersonKey, Purpose, Ran, Reason,
    ZoneId, sql_newtype,
};
use rusqlite::Row;
use serde::Serialize;
use serde_json::json;

use crate::error::default_if_damaged;
use crate::fleet::Journal;
use crate::sql_types::Millis;
use crate::{Db, StoreError};

/// Rows removed at a time, so that gate requests never wait long.
const EXPIRY_BATCH: u32 = 500;
/// Long past any retry, and short enough that the keys stay a small table.
const IDEMPOTENCY_WINDOW: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventNumber(pub i64);
sql_newtype!(EventNumber);

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub number: EventNumber,
    /// A UUID, which is the same on every node.
    pub id: [u8; 16],
    pub gate: GateId,
    pub zone: ZoneId,
    pub purpose: Purpose,
    pub direction: Option<Direction>,
    pub credential: Option<CredentialKind>,
    pub reason: Reason,
    /// Looked up when the event is read, so it is `None` once they are erased.
    pub person: Option<Identity>,
    pub trace_id: String,
    pub captured_at: Timestamp,
    pub expires_at: Timestamp,
    /// It counts as an attendance record.
    pub attendance: bool,
    /// It was decided after the gate had its response.
    pub late: bool,
    /// `None` where the engine did not run.
    pub ran: Option<Ran>,
    /// On a centre, the edge that decided.
    pub node: Option<NodeId>,
    /// The gate decided it offline.
    pub offline: bool,
    /// From a phone whose location was not checked.
    pub remote: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, utoipa::ToSchema)]
pub struct Identity {
    pub id: PersonId,
    pub name: String,
    /// Their first card, which only a gate with the right `cards` is told.
    #[serde(skip)]
    pub card: Option<menshen_access::Card>,
}

/// The journal holds the events after `expired`, up to `last`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct EventRange {
    pub expired: EventNumber,
    pub last: EventNumber,
}

/// An event must match every list that is not empty.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct EventFilter {
    pub gates: Vec<GateId>,
    pub zones: Vec<ZoneId>,
    pub decisions: Vec<Decision>,
    /// For a phone, which must not learn whose face it was shown.
    pub hides_mismatches: bool,
}

impl EventFilter {
    pub fn matches(&self, event: &Event) -> bool {
        fn has<T: PartialEq>(list: &[T], item: &T) -> bool {
            list.is_empty() || list.contains(item)
        }
        has(&self.gates, &event.gate)
            && has(&self.zones, &event.zone)
            && has(&self.decisions, &event.reason.decision())
            && !(self.hides_mismatches && event.reason == Reason::ClaimMismatch)
    }
}

fn read(row: &Row<'_>) -> rusqlite::Result<(Event, Option<PersonKey>)> {
    let ran = match row.get("liveness")? {
        None => None,
        Some(liveness) => Some(Ran {
            input: row.get("input")?,
            liveness,
            detector_side: row.get("detector_side")?,
            threshold: row.get("threshold")?,
            peak: row.get("peak")?,
            heavy_pass: row.get("heavy_pass")?,
            search: row.get("search")?,
            cached: row.get("cached")?,
        }),
    };
    let event = Event {
        number: row.get("number")?,
        id: row.get("id")?,
        gate: row.get("gate")?,
        zone: row.get("zone")?,
        purpose: row.get("purpose")?,
        direction: row.get("direction")?,
        credential: row.get("credential")?,
        reason: row.get("reason")?,
        person: None,
        trace_id: row.get("trace_id")?,
        captured_at: row.get::<_, Millis>("captured_at")?.0,
        expires_at: row.get::<_, Millis>("expires_at")?.0,
        attendance: row.get("attendance")?,
        late: row.get("late")?,
        ran,
        node: row.get("node")?,
        offline: row.get("offline")?,
        remote: row.get::<_, Option<_>>("remote")?.unwrap_or(false),
    };
    Ok((event, row.get("person")?))
}

impl Db {
    pub fn event_range(&self) -> Result<EventRange, StoreError> {
        let sql = "
            SELECT coalesce((SELECT min(number) - 1 FROM events), last), last
            FROM (SELECT coalesce(max(seq), 0) AS last FROM sqlite_sequence WHERE name = 'events')";
        let (expired, last) = self.query_one(sql, [], |row| row.try_into())?;
        Ok(EventRange { expired, last })
    }

    /// The first gap that ends after `place`: the last number before it, and the last in it.
    pub fn next_gap(
        &self,
        place: EventNumber,
    ) -> Result<Option<(EventNumber, EventNumber)>, StoreError> {
        let sql = "SELECT after, until FROM event_gaps WHERE until > ? ORDER BY after LIMIT 1";
        self.query_optional(sql, [place], |row| row.try_into())
    }

    /// From here on the numbers have no gap.
    pub fn end_of_gaps(&self) -> Result<EventNumber, StoreError> {
        self.query_one(
            "SELECT coalesce(max(until), 0) FROM event_gaps",
            [],
            |row| row.get(0),
        )
    }

    pub fn count_events_after(&self, place: EventNumber) -> Result<i64, StoreError> {
        let kept = self.event_range()?;
        let place = place.max(kept.expired);
        let sql =
            "SELECT coalesce(sum(until - max(after, ?1)), 0) FROM event_gaps WHERE until > ?1";
        Ok(kept.last.0 - place.0 - self.query_one::<i64>(sql, [place], |row| row.get(0))?)
    }

    /// The next event's number will be greater than `until`.
    pub(super) fn skip_events(&self, until: EventNumber) -> Result<(), StoreError> {
        let after = self.event_range()?.last;
        self.execute("INSERT INTO event_gaps VALUES (?, ?)", (after, until))?;
        self.execute("DELETE FROM sqlite_sequence WHERE name = 'events'", [])?;
        self.execute("INSERT INTO sqlite_sequence VALUES ('events', ?)", [until])
            .map(drop)
    }

    /// `None` if it has expired, or never was.
    pub fn find_event(&self, number: EventNumber) -> Result<Option<Event>, StoreError> {
        let row = self.query_optional("SELECT * FROM events WHERE number = ?", [number], read)?;
        row.map(|it| self.with_identity(it)).transpose()
    }

    pub(super) fn event(&self, number: EventNumber) -> Result<Event, StoreError> {
        self.with_identity(self.query_one(
            "SELECT * FROM events WHERE number = ?",
            [number],
            read,
        )?)
    }

    pub fn events(
        &self,
        after: EventNumber,
        through: EventNumber,
        filter: &EventFilter,
    ) -> Result<Vec<Event>, StoreError> {
        let sql = "
            SELECT * FROM events
            WHERE number > ?1 AND number <= ?2
              AND (?3 = '[]' OR gate IN (SELECT value FROM json_each(?3)))
              AND (?4 = '[]' OR zone IN (SELECT value FROM json_each(?4)))
              AND (?5 = '[]' OR decision IN (SELECT value FROM json_each(?5)))
            ORDER BY number";
        let [gates, zones, decisions] = [
            json!(filter.gates),
            json!(filter.zones),
            json!(filter.decisions),
        ]
        .map(|list| list.to_string());
        let rows = self.query_all(sql, (after, through, gates, zones, decisions), read)?;
        let rows = rows.into_iter().filter(|(event, _)| filter.matches(event));
        rows.map(|row| self.with_identity(row)).collect()
    }

    /// The next events, across any gap.
    pub fn events_after(&self, after: EventNumber, limit: u32) -> Result<Vec<Event>, StoreError> {
        let sql = "SELECT * FROM events WHERE number > ? ORDER BY number LIMIT ?";
        let rows = self.query_all(sql, (after, limit), read)?;
        rows.into_iter()
            .map(|row| self.with_identity(row))
            .collect()
    }

    /// When the next event was recorded.
    pub fn next_recorded_at(&self, after: EventNumber) -> Result<Option<Timestamp>, StoreError> {
        let sql = "SELECT recorded_at FROM events WHERE number > ? ORDER BY number LIMIT 1";
        self.query_optional(sql, [after], |row| Ok(row.get::<_, Millis>(0)?.0))
    }

    fn with_identity(&self, (event, key): (Event, Option<PersonKey>)) -> Result<Event, StoreError> {
        let person = self.identity(key)?;
        Ok(Event { person, ..event })
    }

    pub fn identity(&self, key: Option<PersonKey>) -> Result<Option<Identity>, StoreError> {
        let person = key.map_or(Ok(None), |key| default_if_damaged(self.person(key)))?;
        Ok(person.map(|person| Identity {
            id: person.profile.id,
            name: person.profile.name,
            card: person.profile.cards.into_iter().next(),
        }))
    }

    /// Removes one batch each of expired events and idempotency keys.
    pub(super) fn expire_events(
        &self,
        now: Timestamp,
        retention: Duration,
    ) -> Result<(), StoreError> {
        let oldest = "SELECT number, recorded_at FROM events ORDER BY number LIMIT ?";
        if let Some(last) = self.last_expired(oldest, now, retention)? {
            let last = last.min(EventNumber(self.archived_through(Journal::Events)?));
            if last > self.event_range()?.expired {
                self.record_expiry(now.checked_sub(retention).unwrap_or(Timestamp::UNIX_EPOCH))?;
                self.execute("DELETE FROM events WHERE number <= ?", [last])?;
            }
        }
        let oldest = "
            SELECT event, (SELECT recorded_at FROM events WHERE number = event)
            FROM idempotency_keys ORDER BY event LIMIT ?";
        if let Some(last) = self.last_expired(oldest, now, IDEMPOTENCY_WINDOW)? {
            self.execute("DELETE FROM idempotency_keys WHERE event <= ?", [last])?;
        }
        Ok(())
    }

    /// Stops at the first unexpired row, so that a clock that was set back leaves no hole.
    fn last_expired(
        &self,
        oldest: &str,
        now: Timestamp,
        lifetime: Duration,
    ) -> Result<Option<EventNumber>, StoreError> {
        let cutoff = now.checked_sub(lifetime).unwrap_or(Timestamp::MIN);
        let mut statement = self.sql.prepare_cached(oldest)?;
        let mut rows = statement.query([EXPIRY_BATCH])?;
        let mut last = None;
        while let Some(row) = rows.next()?
            && row.get::<_, Millis>(1)?.0 < cutoff
        {
            last = Some(row.get(0)?);
        }
        Ok(last)
    }
}
