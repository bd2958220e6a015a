//! The durable queue: attendance that waits for its match. A capture is added with its `pending`
//! event and removed with its final one, each in one transaction, so it is decided exactly once.

use jiff::Timestamp;
use menshen_access::{Digest, Finding, Gate, PersonKey, Reason, sql_newtype};
use rusqlite::{Params, Row, named_params};
use serde::{Deserialize, Serialize};

use crate::attempts::Entry;
use crate::spool::FileName;
use crate::sql_types::{Json, Millis};
use crate::{Db, Idempotency, Occasion, Recorded, Spooled, StoreError};

const PAGE: u32 = 64;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct CaptureNumber(pub i64);
sql_newtype!(CaptureNumber);

#[derive(Debug, Clone, PartialEq)]
pub struct Capture {
    /// The gate as it was at the time, without its token and rights.
    pub occasion: Occasion,
    pub claim: Option<PersonKey>,
    pub frames: Spooled,
}

/// Why a capture is stored.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shelf {
    Pending,
    /// A doubtful or failed attempt, in a zone that keeps those.
    Kept,
}

/// The extra columns of a `Retained` capture.
pub(super) struct Keeping {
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
            occasion: Occasion {
                gate,
                purpose: row.get("purpose")?,
                direction: row.get("direction")?,
                input: row.get("input")?,
                credential: row.get("credential")?,
                trace_id: u128::from_be_bytes(row.get("trace_id")?).into(),
                captured_at,
            },
            claim: row.get("claim")?,
            frames: Spooled {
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
    pub fn defer(
        &self,
        capture: &Capture,
        idempotency: Option<Idempotency>,
        storage: usize,
        now: Timestamp,
    ) -> Result<Option<Recorded>, StoreError> {
        self.maybe_spent.borrow_mut().push(capture.frames.file);
        if let Some(first) = self.replay(capture.occasion.gate.key, idempotency)? {
            return Ok(Some(first));
        }
        let used = self.shelf(Shelf::Pending)?.1 + self.shelf(Shelf::Kept)?.1;
        if used + capture.frames.bytes > storage as i64 {
            return Ok(None);
        }
        self.insert_capture(capture, None)?;
        let entry = Entry {
            idempotency,
            late: false,
            ..Entry::late(&capture.occasion, Reason::Queued, None)
        };
        Ok(Some(Recorded::Event(self.append(&entry, now)?)))
    }

    /// Records a pending capture's final event, with no match result if its frames were unreadable.
    /// Returns false and records nothing if it is already resolved.
    ///
    /// Revoking the gate meanwhile has no effect: it was valid when the capture was accepted, and a
    /// late decision opens no door.
    pub fn settle(
        &self,
        number: CaptureNumber,
        occasion: &Occasion,
        finding: Option<&Finding>,
        now: Timestamp,
    ) -> Result<bool, StoreError> {
        if self.delete_captures("number = ? AND NOT kept", [number])? == 0 {
            return Ok(false);
        }
        let mut entry = Entry::late(occasion, Reason::BadImage, finding);
        if let Some(finding) = finding {
            let ruling = self.rule_late(occasion, finding)?;
            (entry.reason, entry.person) = (ruling.reason, ruling.person);
            entry.attendance = ruling.attendance;
        }
        self.append(&entry, now).map(|_| true)
    }

    /// A page of the captures that the engine has yet to examine, oldest first.
    pub fn waiting_captures(
        &self,
        shelf: Shelf,
        after: CaptureNumber,
    ) -> Result<Vec<(CaptureNumber, Capture)>, StoreError> {
        let sql = "
            SELECT * FROM captures WHERE NOT looked AND kept = ? AND number > ?
            ORDER BY number LIMIT ?";
        self.all(sql, (shelf == Shelf::Kept, after, PAGE), Capture::read)
    }

    /// The number of captures of this kind, and their size in bytes.
    pub fn shelf(&self, shelf: Shelf) -> Result<(i64, i64), StoreError> {
        let sql = "SELECT count, bytes FROM capture_totals WHERE kept = ?";
        self.one(sql, [shelf == Shelf::Kept], |row| row.try_into())
    }

    pub(super) fn insert_capture(
        &self,
        capture: &Capture,
        keeping: Option<&Keeping>,
    ) -> Result<(), StoreError> {
        let Capture {
            occasion,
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
            ":captured_at": Millis(occasion.captured_at),
            ":trace_id": occasion.trace_id.to_bytes(),
            ":gate_key": occasion.gate.key,
            ":gate": occasion.gate.id,
            ":zone": occasion.gate.zone,
            ":region": Json(occasion.gate.region),
            ":purpose": occasion.purpose,
            ":direction": occasion.direction,
            ":input": occasion.input,
            ":credential": occasion.credential,
            ":claim": claim,
            ":kept": keeping.is_some(),
            ":kept_until": keeping.map(|keeping| Millis(keeping.until)),
            ":reason": keeping.map(|keeping| keeping.reason),
            ":nearest": keeping.and_then(|keeping| keeping.nearest),
        };
        self.run(sql, values).map(drop)
    }

    /// Returns how many were deleted. Their files are removed after the commit.
    pub(super) fn delete_captures(
        &self,
        condition: &'static str,
        params: impl Params,
    ) -> Result<usize, StoreError> {
        let sql = format!("DELETE FROM captures WHERE {condition} RETURNING file");
        let files: Vec<FileName> = self.all(&sql, params, |row| row.get(0))?;
        self.maybe_spent.borrow_mut().extend(&files);
        self.spent_keys
            .set(self.spent_keys.get() || !files.is_empty());
        Ok(files.len())
    }
}
