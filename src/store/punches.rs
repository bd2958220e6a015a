//! What attendance is made of: the events that count, and corrections, which are only ever added.

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use std::ops::{Range, RangeInclusive};

use super::ids::Millis;
use super::keys::Key;
use super::{Db, Direction, PersonKey, StoreError, TokenId};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Punch {
    pub at: Timestamp,
    pub direction: Option<Direction>,
}

/// Stored as JSON. The latest of a day is the one that holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Correction {
    pub date: Date,
    pub first_in: Option<Timestamp>,
    pub last_out: Option<Timestamp>,
    pub excused: bool,
    pub note: String,
    pub by: TokenId,
    pub made_at: Timestamp,
}

impl Db {
    /// In the order of their capture.
    pub fn punches(
        &self,
        person: PersonKey,
        time: Range<Timestamp>,
    ) -> Result<Vec<Punch>, StoreError> {
        let sql = "
            SELECT captured_at, direction FROM events INDEXED BY events_by_person
            WHERE person = ? AND captured_at >= ? AND captured_at < ? AND attendance
            ORDER BY captured_at";
        self.all(sql, (person, Millis(time.start), Millis(time.end)), |row| {
            let (Millis(at), direction) = row.try_into()?;
            Ok(Punch { at, direction })
        })
    }

    pub fn add_correction(
        &self,
        person: PersonKey,
        correction: &Correction,
    ) -> Result<(), StoreError> {
        self.check_licence()?;
        let secret = self
            .secret(person)?
            .ok_or(StoreError::Damaged("person key"))?;
        let json = serde_json::to_vec(correction).map_err(|_| StoreError::Damaged("correction"))?;
        let sealed = secret.seal("correction", &person.0, &json)?;
        let sql = "INSERT INTO corrections (person, date, made_at, sealed) VALUES (?, ?, ?, ?)";
        let (date, made_at) = (
            correction.date.to_string(),
            Millis(self.at_the_latest(correction.made_at)),
        );
        self.run(sql, (person, date, made_at, sealed)).map(drop)
    }

    /// In the order that they were made.
    pub fn corrections(
        &self,
        person: PersonKey,
        dates: &RangeInclusive<Date>,
    ) -> Result<Vec<Correction>, StoreError> {
        let sql = "
            SELECT sealed FROM corrections WHERE person = ? AND date BETWEEN ? AND ?
            ORDER BY number";
        let (first, last) = (dates.start().to_string(), dates.end().to_string());
        let rows: Vec<Vec<u8>> = self.all(sql, (person, first, last), |row| row.get(0))?;
        let Some(secret) = rows.first().map_or(Ok(None), |_| self.secret(person))? else {
            return Ok(Vec::new());
        };
        let open = |sealed: &Vec<u8>| {
            serde_json::from_slice(&secret.open("correction", &person.0, sealed)?)
                .map_err(|_| StoreError::Damaged("correction"))
        };
        rows.iter().map(open).collect()
    }

    pub(super) fn reseal_corrections(
        &self,
        person: PersonKey,
        old: &Key,
        new: &Key,
    ) -> Result<(), StoreError> {
        let sql = "SELECT number, sealed FROM corrections WHERE person = ?";
        for (number, sealed) in self.all(sql, [person], |row| <(i64, Vec<u8>)>::try_from(row))? {
            // A damaged one must not stand in the way of an erasure.
            if let Ok(json) = old.open("correction", &person.0, &sealed) {
                let sealed = new.seal("correction", &person.0, &json)?;
                self.run(
                    "UPDATE corrections SET sealed = ? WHERE number = ?",
                    (sealed, number),
                )?;
            }
        }
        Ok(())
    }
}
