//! Doubtful and failed attempts, retained with their frames in the zones that ask for that.

use jiff::Timestamp;
use menshen_access::{Finding, PersonKey, Reason};
use rusqlite::Row;

use crate::captures::Keeping;
use crate::sql_types::Millis;
use crate::{Capture, CaptureNumber, Db, Identity, Shelf, StoreError};

const PAGE: u32 = 500;
/// Retained attempts may use a quarter of the capture storage. The rest is for attendance.
const STORAGE_PARTS: usize = 4;

#[derive(Debug, Clone, PartialEq)]
pub struct KeptAttempt {
    pub number: CaptureNumber,
    pub capture: Capture,
    pub reason: Reason,
    pub until: Timestamp,
    /// The engine has examined it again.
    pub looked: bool,
    /// The person whom the review matched.
    pub resembles: Option<Identity>,
}

fn read(row: &Row<'_>) -> rusqlite::Result<(KeptAttempt, Option<PersonKey>)> {
    let (number, capture) = Capture::read(row)?;
    let kept = KeptAttempt {
        number,
        capture,
        reason: row.get("reason")?,
        until: row.get::<_, Millis>("kept_until")?.0,
        looked: row.get("looked")?,
        resembles: None,
    };
    Ok((kept, row.get("resembles")?))
}

impl Db {
    /// Retains the attempt if its zone asks for that, and evicts the oldest to make room.
    pub fn keep(
        &self,
        capture: &Capture,
        finding: &Finding,
        storage: usize,
    ) -> Result<(), StoreError> {
        self.maybe_spent.borrow_mut().push(capture.frames.file);
        let zone = self.zone(&capture.occasion.gate.zone)?;
        let days = zone.and_then(|zone| zone.keep_attempts_days.get());
        let until = days.and_then(|days| capture.occasion.captured_at.checked_add(days).ok());
        let room = (storage / STORAGE_PARTS) as i64 - capture.frames.bytes;
        let (Some(until), true) = (until, room >= 0 && !self.is_of_someone_erased(finding)?) else {
            return Ok(());
        };
        let oldest = "number = (SELECT min(number) FROM captures WHERE kept = 1)";
        while self.shelf(Shelf::Kept)?.1 > room && self.delete_captures(oldest, [])? > 0 {}
        let keeping = Keeping {
            reason: finding.reason,
            nearest: finding.nearest,
            until,
        };
        self.insert_capture(capture, Some(&keeping))
    }

    /// Records the review's result, which is `None` if the frames were unreadable.
    pub fn note_look(
        &self,
        number: CaptureNumber,
        finding: Option<&Finding>,
    ) -> Result<(), StoreError> {
        if finding.map_or(Ok(false), |finding| self.is_of_someone_erased(finding))? {
            return self.delete_kept(number).map(drop);
        }
        let sql = "
            UPDATE captures SET looked = 1, resembles = ?, nearest = coalesce(nearest, ?)
            WHERE number = ? AND kept";
        let (person, nearest) = finding.map_or((None, None), |it| (it.person, it.nearest));
        self.run(sql, (person, nearest, number)).map(drop)
    }

    /// Whether the person was erased during recognition, so that the erasure missed these frames.
    fn is_of_someone_erased(&self, finding: &Finding) -> Result<bool, StoreError> {
        Ok(finding.nearest.is_some() && !self.still_enrolled(finding.nearest, finding.as_of)?)
    }

    /// One page, oldest first, and where the next one starts if there may be one.
    pub fn kept_attempts(
        &self,
        after: CaptureNumber,
    ) -> Result<(Vec<KeptAttempt>, Option<CaptureNumber>), StoreError> {
        let sql = "SELECT * FROM captures WHERE kept = 1 AND number > ? ORDER BY number LIMIT ?";
        let rows = self.all(sql, (after, PAGE), read)?;
        let next = rows.get(PAGE as usize - 1).map(|(kept, _)| kept.number);
        let page: Result<_, _> = rows.into_iter().map(|row| self.name(row)).collect();
        Ok((page?, next))
    }

    pub fn kept_attempt(&self, number: CaptureNumber) -> Result<Option<KeptAttempt>, StoreError> {
        let sql = "SELECT * FROM captures WHERE kept AND number = ?";
        self.find(sql, [number], read)?
            .map(|row| self.name(row))
            .transpose()
    }

    fn name(
        &self,
        (kept, key): (KeptAttempt, Option<PersonKey>),
    ) -> Result<KeptAttempt, StoreError> {
        let resembles = self.identity(key)?;
        Ok(KeptAttempt { resembles, ..kept })
    }

    /// Whether there was such an attempt.
    pub fn delete_kept(&self, number: CaptureNumber) -> Result<bool, StoreError> {
        self.needs_scrub.set(true);
        Ok(self.delete_captures("kept AND number = ?", [number])? > 0)
    }

    /// The attempts that claimed to be them, or that the review matched to them. The others that an
    /// erasure deletes may show someone else.
    pub fn kept_attempts_of(&self, person: PersonKey) -> Result<Vec<KeptAttempt>, StoreError> {
        let sql =
            "SELECT * FROM captures WHERE kept = 1 AND ? IN (resembles, claim) ORDER BY number";
        let rows = self.all(sql, [person], read)?;
        rows.into_iter().map(|row| self.name(row)).collect()
    }

    /// Erases all that may show this person, including some of strangers who look most like them.
    pub(super) fn erase_kept(&self, person: PersonKey) -> Result<usize, StoreError> {
        let shows = "kept = 1 AND ? IN (nearest, resembles, claim)";
        self.delete_captures(shows, [person])
    }

    /// Removes one batch.
    pub(super) fn expire_kept(&self, now: Timestamp) -> Result<(), StoreError> {
        // Checked first, since even a delete that finds nothing waits for the write lock.
        let due = "SELECT EXISTS (SELECT 1 FROM captures WHERE kept_until <= ?)";
        if self.one(due, [Millis(now)], |row| row.get(0))? {
            let expired = "number IN (SELECT number FROM captures WHERE kept_until <= ? LIMIT 100)";
            self.delete_captures(expired, [Millis(now)])?;
        }
        Ok(())
    }
}
