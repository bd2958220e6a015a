//! Doubtful and failed attempts, retained with their frames in the zones that ask for that.

use jiff::Timestamp;
use menshen_access::{MatchResult, PersonKey, Reason};
use rusqlite::Row;

use crate::captures::RetentionInfo;
use crate::sql_types::Millis;
use crate::{Capture, CaptureKind, CaptureNumber, Db, Identity, StoreError};

const PAGE: u32 = 500;
/// Retained attempts may use a quarter of the capture storage. The rest is for attendance.
const STORAGE_DIVISOR: usize = 4;

#[derive(Debug, Clone, PartialEq)]
pub struct RetainedAttempt {
    pub number: CaptureNumber,
    pub capture: Capture,
    pub reason: Reason,
    pub until: Timestamp,
    /// The engine has examined it again.
    pub is_reviewed: bool,
    /// The person whom the review matched.
    pub resembles: Option<Identity>,
}

fn read(row: &Row<'_>) -> rusqlite::Result<(RetainedAttempt, Option<PersonKey>)> {
    let (number, capture) = Capture::read(row)?;
    let retained = RetainedAttempt {
        number,
        capture,
        reason: row.get("reason")?,
        until: row.get::<_, Millis>("kept_until")?.0,
        is_reviewed: row.get("looked")?,
        resembles: None,
    };
    Ok((retained, row.get("resembles")?))
}

impl Db {
    /// Retains the attempt if its zone asks for that, and evicts the oldest to make room.
    pub fn retain_attempt(
        &self,
        capture: &Capture,
        match_result: &MatchResult,
        storage: usize,
    ) -> Result<(), StoreError> {
        self.files_to_check.borrow_mut().push(capture.frames.file);
        let zone = self.zone(&capture.context.gate.zone)?;
        let days = zone.and_then(|zone| zone.keep_attempts_days.get());
        let until = days.and_then(|days| capture.context.captured_at.checked_add(days).ok());
        let room = (storage / STORAGE_DIVISOR) as i64 - capture.frames.bytes;
        let (Some(until), true) = (
            until,
            room >= 0 && !self.is_of_someone_erased(match_result)?,
        ) else {
            return Ok(());
        };
        let oldest = "number = (SELECT min(number) FROM captures WHERE kept = 1)";
        while self.capture_totals(CaptureKind::Retained)?.1 > room
            && self.delete_captures(oldest, [])? > 0
        {}
        let retention = RetentionInfo {
            reason: match_result.reason,
            nearest: match_result.nearest,
            until,
        };
        self.insert_capture(capture, Some(&retention))
    }

    /// Records the review's result, which is `None` if the frames were unreadable.
    pub fn record_review(
        &self,
        number: CaptureNumber,
        match_result: Option<&MatchResult>,
    ) -> Result<(), StoreError> {
        if match_result.map_or(Ok(false), |match_result| {
            self.is_of_someone_erased(match_result)
        })? {
            return self.delete_retained(number).map(drop);
        }
        let sql = "
            UPDATE captures SET looked = 1, resembles = ?, nearest = coalesce(nearest, ?)
            WHERE number = ? AND kept";
        let (person, nearest) = match_result.map_or((None, None), |it| (it.person, it.nearest));
        self.execute(sql, (person, nearest, number)).map(drop)
    }

    /// Whether the person was erased during recognition, so that the erasure missed these frames.
    fn is_of_someone_erased(&self, match_result: &MatchResult) -> Result<bool, StoreError> {
        Ok(match_result.nearest.is_some()
            && !self.is_still_enrolled(match_result.nearest, match_result.as_of)?)
    }

    /// One page, oldest first, and where the next one starts if there may be one.
    pub fn retained_attempts(
        &self,
        after: CaptureNumber,
    ) -> Result<(Vec<RetainedAttempt>, Option<CaptureNumber>), StoreError> {
        let sql = "SELECT * FROM captures WHERE kept = 1 AND number > ? ORDER BY number LIMIT ?";
        let rows = self.query_all(sql, (after, PAGE), read)?;
        let next = rows
            .get(PAGE as usize - 1)
            .map(|(retained, _)| retained.number);
        let page: Result<_, _> = rows
            .into_iter()
            .map(|row| self.with_resemblance(row))
            .collect();
        Ok((page?, next))
    }

    pub fn retained_attempt(
        &self,
        number: CaptureNumber,
    ) -> Result<Option<RetainedAttempt>, StoreError> {
        let sql = "SELECT * FROM captures WHERE kept AND number = ?";
        self.query_optional(sql, [number], read)?
            .map(|row| self.with_resemblance(row))
            .transpose()
    }

    fn with_resemblance(
        &self,
        (retained, key): (RetainedAttempt, Option<PersonKey>),
    ) -> Result<RetainedAttempt, StoreError> {
        let resembles = self.identity(key)?;
        Ok(RetainedAttempt {
            resembles,
            ..retained
        })
    }

    /// Whether there was such an attempt.
    pub fn delete_retained(&self, number: CaptureNumber) -> Result<bool, StoreError> {
        self.needs_scrub.set(true);
        Ok(self.delete_captures("kept AND number = ?", [number])? > 0)
    }

    /// The attempts that claimed to be them, or that the review matched to them. The others that an
    /// erasure deletes may show someone else.
    pub fn retained_attempts_of(
        &self,
        person: PersonKey,
    ) -> Result<Vec<RetainedAttempt>, StoreError> {
        let sql =
            "SELECT * FROM captures WHERE kept = 1 AND ? IN (resembles, claim) ORDER BY number";
        let rows = self.query_all(sql, [person], read)?;
        rows.into_iter()
            .map(|row| self.with_resemblance(row))
            .collect()
    }

    /// Erases all that may show this person, including some of strangers who look most like them.
    pub(super) fn erase_retained(&self, person: PersonKey) -> Result<usize, StoreError> {
        let shows = "kept = 1 AND ? IN (nearest, resembles, claim)";
        self.delete_captures(shows, [person])
    }

    /// Removes one batch.
    pub(super) fn expire_retained(&self, now: Timestamp) -> Result<(), StoreError> {
        // Checked first, since even a delete that finds nothing waits for the write lock.
        let due = "SELECT EXISTS (SELECT 1 FROM captures WHERE kept_until <= ?)";
        if self.query_one(due, [Millis(now)], |row| row.get(0))? {
            let expired = "number IN (SELECT number FROM captures WHERE kept_until <= ? LIMIT 100)";
            self.delete_captures(expired, [Millis(now)])?;
        }
        Ok(())
    }
}
