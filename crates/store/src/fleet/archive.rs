//! Uploads from edge to centre: an edge reads its journals, and the centre stores each row once.

use bytes::Bytes;
use jiff::Timestamp;
use menshen_access::{
    ANONYMOUS_PHONE_ID, CredentialKind, Direction, Fingerprint, Gate, InputKind, MatchResult,
    PHONE_PREFIX, PersonKey, Purpose, Reason, RecordKind, ZoneId,
};
use rusqlite::params_from_iter;
use rusqlite::types::Value;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::EdgeNode;
use crate::sql_types::Millis;
use crate::{AttemptContext, Capture, CaptureNumber, Db, EventNumber, SpooledFrames, StoreError};

const PAGE: u32 = 500;
/// A later release may append columns.
const EVENT_COLUMNS: &str = "
    id, person, zone, gate, captured_at, recorded_at, expires_at, trace_id, purpose, direction, decision,
    reason, attendance, late, input, credential, as_of, model, liveness, live_score, quality, score,
    threshold, peak, detector_side, heavy_pass, search, cached, offline, remote";
const COLUMNS: usize = 30;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Journal {
    Events,
    Audit,
    Kept,
    /// Per-minute usage, whose rows are in the telemetry store.
    Usage,
}

impl Journal {
    pub const ALL: [Self; 4] = [Self::Events, Self::Audit, Self::Kept, Self::Usage];
}

/// The id distinguishes it from the same number on an edge that has since been restored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JournalPosition {
    pub number: i64,
    pub id: ByteBuf,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Cell {
    Null,
    Integer(i64),
    Real(f64),
    Text(String),
    Blob([ByteBuf; 1]),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct JournalRows(Vec<Vec<Cell>>);

/// A retained attempt with its frames, as uploaded.
#[derive(Debug, Serialize, Deserialize)]
pub struct RetainedFrames {
    gate: Gate,
    kinds: (
        Purpose,
        Option<Direction>,
        InputKind,
        Option<CredentialKind>,
    ),
    trace_id: [u8; 16],
    captured_at: Timestamp,
    claim: Option<PersonKey>,
    nearest: Option<PersonKey>,
    reason: Reason,
    frames: Vec<ByteBuf>,
}

impl RetainedFrames {
    pub fn take_frames(&mut self) -> Vec<Bytes> {
        self.frames
            .drain(..)
            .map(|frame| frame.into_vec().into())
            .collect()
    }
}

impl JournalRows {
    pub const MAX_ROWS: u32 = PAGE;

    pub fn count(&self) -> usize {
        self.0.len()
    }

    fn values(self) -> impl Iterator<Item = Vec<Value>> {
        let value = |cell| match cell {
            Cell::Null => Value::Null,
            Cell::Integer(number) => Value::Integer(number),
            Cell::Real(number) => Value::Real(number),
            Cell::Text(text) => Value::Text(text),
            Cell::Blob([bytes]) => Value::Blob(bytes.into_vec()),
        };
        self.0
            .into_iter()
            .map(move |row| row.into_iter().map(value).collect())
    }
}

impl Db {
    /// The next page of events or of the audit log, and where it ends.
    pub fn rows_after(
        &self,
        journal: Journal,
        after: i64,
    ) -> Result<Option<(JournalRows, JournalPosition)>, StoreError> {
        let (columns, table) = match journal {
            Journal::Events => (EVENT_COLUMNS, "events"),
            _ => ("mac, person, at, actor, action, detail", "audit"),
        };
        let sql = format!(
            "SELECT number, {columns} FROM {table} WHERE number > ? ORDER BY number LIMIT ?"
        );
        let mut last = None;
        let rows = self.query_all(&sql, (after, PAGE), |row| {
            last = Some(JournalPosition {
                number: row.get(0)?,
                id: row.get::<_, Vec<u8>>(1)?.into(),
            });
            let cell = |index| {
                Ok(match row.get(index)? {
                    Value::Null => Cell::Null,
                    Value::Integer(number) => Cell::Integer(number),
                    Value::Real(number) => Cell::Real(number),
                    Value::Text(text) => Cell::Text(text),
                    Value::Blob(bytes) => Cell::Blob([bytes.into()]),
                })
            };
            (1..row.as_ref().column_count()).map(cell).collect()
        })?;
        Ok(last.map(|last| (JournalRows(rows), last)))
    }

    /// The next retained attempt, with those of its frames that are readable and fit in `room`.
    pub fn retained_after(
        &self,
        after: i64,
        mut room: usize,
    ) -> Result<Option<(RetainedFrames, JournalPosition)>, StoreError> {
        let sql = "SELECT * FROM captures WHERE kept = 1 AND number > ? ORDER BY number LIMIT 1";
        let found = self.query_optional(sql, [after], |row| {
            Ok((Capture::read(row)?, row.get("reason")?, row.get("nearest")?))
        })?;
        Ok(found.map(
            |(
                (
                    CaptureNumber(number),
                    Capture {
                        context,
                        claim,
                        frames,
                    },
                ),
                reason,
                nearest,
            )| {
                let mut frames = self.spool.read(&frames).unwrap_or_default();
                frames.retain(|frame| {
                    room.checked_sub(frame.len())
                        .map(|left| room = left)
                        .is_some()
                });
                let retained = RetainedFrames {
                    kinds: (
                        context.purpose,
                        context.direction,
                        context.input,
                        context.credential,
                    ),
                    trace_id: context.trace_id.to_bytes(),
                    captured_at: context.captured_at,
                    gate: context.gate,
                    frames: frames
                        .into_iter()
                        .map(|frame| Vec::from(frame).into())
                        .collect(),
                    claim,
                    nearest,
                    reason,
                };
                (
                    retained,
                    JournalPosition {
                        number,
                        ..JournalPosition::default()
                    },
                )
            },
        ))
    }

    /// Whether the centre's position in this journal is part of this store's history.
    pub fn contains_position(
        &self,
        journal: Journal,
        mark: &JournalPosition,
    ) -> Result<bool, StoreError> {
        let sql = match journal {
            Journal::Events => {
                "SELECT coalesce((SELECT id = ?2 FROM events WHERE number = ?1), ?1 <= (SELECT seq FROM sqlite_sequence WHERE name = 'events'))"
            }
            Journal::Audit => {
                "SELECT coalesce((SELECT mac = ?2 FROM audit WHERE number = ?1), ?1 <= (SELECT last FROM audit_ends))"
            }
            Journal::Kept => {
                "SELECT ?2 IS NOT NULL AND ?1 <= (SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'captures')"
            }
            Journal::Usage => return Ok(true),
        };
        self.query_one(sql, (mark.number, &mark.id[..]), |row| row.get(0))
    }

    /// Indexed by [`Journal`].
    pub fn archived_positions(&self, serial: u32) -> Result<[JournalPosition; 4], StoreError> {
        Ok(self
            .kv_get(&format!("archived/{serial}"))?
            .unwrap_or_default())
    }

    /// Only a contiguous batch advances the position, so a lost batch is requested again.
    pub fn advance_archived(
        &self,
        serial: u32,
        journal: Journal,
        after: i64,
        through: JournalPosition,
    ) -> Result<(), StoreError> {
        let mut marks = self.archived_positions(serial)?;
        if after > marks[journal as usize].number {
            return Ok(());
        }
        marks[journal as usize] = through;
        self.kv_put(&format!("archived/{serial}"), &marks)
    }

    /// Returns how many events were rejected for naming another campus's gate or zone.
    pub fn archive_events(&self, from: &EdgeNode, rows: JournalRows) -> Result<usize, StoreError> {
        let sql = format!(
            "INSERT INTO events ({EVENT_COLUMNS}, node) VALUES ({}?)",
            "?, ".repeat(COLUMNS)
        );
        let mut forged = 0;
        for mut row in rows.values() {
            row.resize(COLUMNS, Value::Null);
            let [id, person, Value::Text(zone), Value::Text(gate), ..] = &mut row[..] else {
                return Err(StoreError::Damaged("event"));
            };
            // An insert that is ignored would still use up a number.
            if self.query_one(
                "SELECT EXISTS (SELECT 1 FROM events WHERE id = ?)",
                [&*id],
                |row| row.get(0),
            )? {
                continue;
            }
            let gates_zone = gate.parse().map_or(Ok(None), |id| self.gate_by_id(&id))?;
            let is_own_gate = match &gates_zone {
                Some(it) => {
                    self.record_version(&from.campus, (RecordKind::Gate, &it.key.0))?
                        .is_some()
                        || self.query_one("SELECT ? IN former_gates", [&it.id], |row| row.get(0))?
                }
                None => true,
            };
            if !(is_own_gate && self.may_be_zone_of(from, zone)?) {
                forged += 1;
                continue;
            }
            // The phone's holder was erased while this event was in transit.
            let is_orphan = gate.starts_with(PHONE_PREFIX)
                && gates_zone.is_none()
                && self.person_of(from, person)?.is_none();
            if is_orphan {
                *gate = ANONYMOUS_PHONE_ID.to_owned();
            }
            *person = self
                .person_of(from, person)?
                .map_or(Value::Null, |key| Value::Blob(key.0.into()));
            // A gate that lost one node's response may have retried at another. The limit guards
            // against a gate that never changes its trace id.
            let duplicate = "
                SELECT EXISTS (
                    SELECT 1 FROM (
                        SELECT * FROM events INDEXED BY events_by_trace
                        WHERE trace_id = ?4 AND captured_at BETWEEN ?3 - 60000 AND ?3 + 60000 LIMIT 64
                    )
                    WHERE (gate, decision, attendance, late) = (?2, ?5, ?6, ?7) AND person IS ?1 AND node IS NOT ?8
                )";
            if self.query_one(
                duplicate,
                (
                    &row[1],
                    &row[3],
                    &row[4],
                    &row[7],
                    &row[10],
                    &row[12],
                    &row[13],
                    from.id.as_str(),
                ),
                |row| row.get(0),
            )? {
                continue;
            }
            row.push(Value::Text(from.id.as_str().to_owned()));
            self.execute(&sql, params_from_iter(&row))?;
            // A row that cannot be read back would stall the event feed.
            self.event(EventNumber(self.sql.last_insert_rowid()))?;
        }
        Ok(forged)
    }

    /// An unknown zone is accepted: it may have been deleted, or created after the centre's backup.
    fn may_be_zone_of(&self, from: &EdgeNode, zone: &str) -> Result<bool, StoreError> {
        let is_known = zone
            .parse::<ZoneId>()
            .map_or(Ok(None), |id| self.zone(&id))?
            .is_some();
        Ok(!is_known
            || self
                .record_version(&from.campus, (RecordKind::Zone, zone.as_bytes()))?
                .is_some())
    }

    /// `None` for someone who has been erased, or whom that campus has never had.
    fn person_of(&self, from: &EdgeNode, key: &Value) -> Result<Option<PersonKey>, StoreError> {
        let sql = "SELECT key FROM people JOIN replicas ON kind = 'person' AND subject = key WHERE key = ? AND campus = ?";
        self.query_optional(sql, (key, &from.campus), |row| row.get(0))
    }

    pub fn archive_audit(&self, from: &EdgeNode, rows: JournalRows) -> Result<(), StoreError> {
        for row in rows.values() {
            let [
                Value::Blob(mac),
                person,
                Value::Integer(at),
                Value::Text(actor),
                Value::Text(action),
                Value::Text(detail),
                ..,
            ] = &row[..]
            else {
                return Err(StoreError::Damaged("audit entry"));
            };
            if !self.query_one::<bool>(
                "SELECT EXISTS (SELECT 1 FROM audit WHERE origin = ?)",
                [mac],
                |row| row.get(0),
            )? {
                let detail = serde_json::json!({
                    "at": Timestamp::from_millisecond(*at).ok(),
                    "detail": serde_json::from_str::<serde_json::Value>(detail).ok(),
                });
                let actor = format!("{actor} at {}", from.id.as_str());
                self.write_audit(
                    (&actor, action),
                    self.person_of(from, person)?,
                    &detail,
                    Some(mac),
                )?;
            }
        }
        Ok(())
    }

    /// The centre's engine reviews it afterwards.
    pub fn archive_retained(
        &self,
        from: &EdgeNode,
        retained: RetainedFrames,
        frames: SpooledFrames,
        storage: usize,
    ) -> Result<(), StoreError> {
        let sql = "SELECT EXISTS (SELECT 1 FROM captures INDEXED BY captures_by_trace WHERE kept = 1 AND trace_id = ? AND captured_at = ?)";
        let is_known = self.query_one(
            sql,
            (retained.trace_id, Millis(retained.captured_at)),
            |row| row.get(0),
        )?;
        if is_known || !self.may_be_zone_of(from, retained.gate.zone.as_str())? {
            self.files_to_check.borrow_mut().push(frames.file);
            return Ok(());
        }
        let (purpose, direction, input, credential) = retained.kinds;
        let context = AttemptContext {
            gate: retained.gate,
            trace_id: u128::from_be_bytes(retained.trace_id).into(),
            captured_at: retained.captured_at,
            purpose,
            direction,
            input,
            credential,
        };
        let match_result = MatchResult {
            nearest: retained.nearest.or(retained.claim),
            ..MatchResult::new(
                retained.reason,
                self.last_change()?,
                Fingerprint(String::new()),
            )
        };
        self.retain_attempt(
            &Capture {
                context,
                claim: retained.claim,
                frames,
            },
            &match_result,
            storage,
        )
    }
}
