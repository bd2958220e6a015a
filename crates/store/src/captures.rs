//! The durable queue: attendance that waits for its match. A capture is added with its `pending`
//! event and removed with its final one, each in one transaction, so it is decided exactly once.

use jiff::Timestamp;
use menshen_access::{Digest, Gate, MatchResult, PersonKey, Reason, sql_newtype};
use rusqlite::{Params, Row, named_params};
use serde::{Deserialize, Serialize};

use crate::attempts::NewEvent;
use crate::spool::FileName;
use crate::sql_types::{Json, Millis};
use crate::{AttemptContext, Db, Idempotency, Recorded, SpooledFrames, StoreError};

const PAGE: u32 = 64;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct CaptureNumber(pub i64);
sql_newtype!(CaptureNumber);

#[derive(Debug, Clone, PartialEq)]
pub struct Capture {
    /// The gate as it was at the time, without its token and rights.
    pub context: AttemptContext,
    pub claim: Option<PersonKey>,
    pub frames: SpooledFrames,
}

/// Why a capture is stored.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CaptureKind {
    Pending,
    /// A doubtful or failed attempt, in a zone that keeps those.
    Retained,
}

/// The extra columns of a `Retained` capture.
pub(super) struct RetentionInfo {
    pub reason: Reason,
    pub nearest: Option<PersonKey>,
    pub until: Timestamp,
}

impl Capture {
    pub(super) fn read(row: &Row<'_>) -> rusqlite::Result<(CaptureNumber, Self)> {
        let captured_at = row.get::<_, Millis>("captured_at")?.0;
        let gate = Gate {
            zone: row.get("zone")?,
            region: row.get::<_, Json<_>>("region")?.0,
            ..Gate::new(
                row.get("gate_key")?,
                row.get("gate")?,
                Digest::of([]),
                captured_at,
            )
        };
        let capture = Self {
            context: AttemptContext {
                gate,
                purpose: row.get("purpose")?,
                direction: row.get("direction")?,
                input: row.get("input")?,
                credential: row.get("credential")?,
                trace_id: u128::from_be_bytes(row.get("trace_id")?).into(),
                captured_at,
            },
            claim: row.get("claim")?,
            frames: SpooledFrames {
                file: row.get("file")?,
                sealed_key: row.get("sealed_key")?,
                bytes: row.get("bytes")?,
            },
        };
        Ok((row.get("number")?, capture))
    }
}

impl Db {
    /// Queues the capture and records a `pending` event, or replays the event recorded under its
    /// idempotency key. `None` if the captures would exceed `storage` bytes.
    pub fn defer_capture(
        &self,
        capture: &Capture,
        idempotency: Option<Idempotency>,
        storage: usize,
        now: Timestamp,
    ) -> Result<Option<Recorded>, StoreError> {
        self.files_to_check.borrow_mut().push(capture.frames.file);
        if let Some(first) = self.replay(capture.context.gate.key, idempotency)? {
            return Ok(Some(first));
        }
        let used = self.capture_totals(CaptureKind::Pending)?.1
            + self.capture_totals(CaptureKind::Retained)?.1;
        if used + capture.frames.bytes > storage as i64 {
            return Ok(None);
        }
        self.insert_capture(capture, None)?;
        let entry = NewEvent {
            idempotency,
            late: false,
            ..NewEvent::late(&capture.context, Reason::Queued, None)
        };
        Ok(Some(Recorded::Event(self.append_event(&entry, now)?)))
    }

    /// Records a pending capture's final event, with no match result if its frames were unreadable.
    /// Returns false and records nothing if it is already resolved.
    ///
    /// Revoking the gate meanwhile has no effect: it was valid when the capture was accepted, and a
    /// late decision opens no door.
    pub fn resolve_capture(
        &self,
        number: CaptureNumber,
        context: &AttemptContext,
        match_result: Option<&MatchResult>,
        now: Timestamp,
    ) -> Result<bool, StoreError> {
        if self.delete_captures("number = ? AND NOT kept", [number])? == 0 {
            return Ok(false);
        }
        let mut entry = NewEvent::late(context, Reason::BadImage, match_result);
        if let Some(match_result) = match_result {
            let decision = self.decide_late(context, match_result)?;
            (entry.reason, entry.person) = (decision.reason, decision.person);
            entry.attendance = decision.attendance;
        }
        self.append_event(&entry, now).map(|_| true)
    }

    /// A page of the captures that the engine has yet to examine, oldest first.
    pub fn waiting_captures(
        &self,
        capture_kind: CaptureKind,
        after: CaptureNumber,
    ) -> Result<Vec<(CaptureNumber, Capture)>, StoreError> {
        let sql = "
            SELECT * FROM captures WHERE NOT looked AND kept = ? AND number > ?
            ORDER BY number LIMIT ?";
        self.query_all(
            sql,
            (capture_kind == CaptureKind::Retained, after, PAGE),
            Capture::read,
        )
    }

    /// The number of captures of this kind, and their size in bytes.
    pub fn capture_totals(&self, capture_kind: CaptureKind) -> Result<(i64, i64), StoreError> {
        let sql = "SELECT count, bytes FROM capture_totals WHERE kept = ?";
        self.query_one(sql, [capture_kind == CaptureKind::Retained], |row| {
            row.try_into()
        })
    }

    pub(super) fn insert_capture(
        &self,
        capture: &Capture,
        retention: Option<&RetentionInfo>,
    ) -> Result<(), StoreError> {
        let Capture {
            context,
            claim,
            frames,
        } = capture;
        let sql = "
            INSERT INTO captures (
                file, sealed_key, bytes, captured_at, trace_id, gate_key, gate, zone, region,
                purpose, direction, input, credential, claim, kept, kept_until, reason, nearest
            ) VALUES (
                :file, :sealed_key, :bytes, :captured_at, :trace_id, :gate_key, :gate, :zone,
                :region, :purpose, :direction, :input, :credential, :claim, :kept, :kept_until, :reason, :nearest
            )";
        let values = named_params! {
            ":file": frames.file,
            ":sealed_key": frames.sealed_key,
            ":bytes": frames.bytes,
            ":captured_at": Millis(context.captured_at),
            ":trace_id": context.trace_id.to_bytes(),
            ":gate_key": context.gate.key,
            ":gate": context.gate.id,
            ":zone": context.gate.zone,
            ":region": Json(context.gate.region),
            ":purpose": context.purpose,
            ":direction": context.direction,
            ":input": context.input,
            ":credential": context.credential,
            ":claim": claim,
            ":kept": retention.is_some(),
            ":kept_until": retention.map(|retention| Millis(retention.until)),
            ":reason": retention.map(|retention| retention.reason),
            ":nearest": retention.and_then(|retention| retention.nearest),
        };
        self.execute(sql, values).map(drop)
    }

    /// Returns how many were deleted. Their files are removed after the commit.
    pub(super) fn delete_captures(
        &self,
        condition: &'static str,
        params: impl Params,
    ) -> Result<usize, StoreError> {
        let sql = format!("DELETE FROM captures WHERE {condition} RETURNING file");
        let files: Vec<FileName> = self.query_all(&sql, params, |row| row.get(0))?;
        self.files_to_check.borrow_mut().extend(&files);
        self.has_deleted_capture_keys
            .set(self.has_deleted_capture_keys.get() || !files.is_empty());
        Ok(files.len())
    }
}
