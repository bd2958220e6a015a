//! Stores the inputs to attendance: punches, corrections, leave and one-day assignments.

use std::ops::{Range, RangeInclusive};

use jiff::Timestamp;
use jiff::civil::Date;
use menshen_access::{Correction, DayRecord, DayRecords, PersonKey, Punch, Purpose, ZoneId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::keys::Key;
use crate::sql_types::Millis;
use crate::{Db, StoreError};

/// The tables sealed under a person's key: the table's name, and its rows' associated data.
const CORRECTIONS: (&str, &str) = ("corrections", "correction");
const DAYS: (&str, &str) = ("person_days", "day");

impl Db {
    /// In the order of their capture.
    pub fn punches(
        &self,
        person: PersonKey,
        time: Range<Timestamp>,
    ) -> Result<Vec<Punch>, StoreError> {
        let sql = "
            SELECT captured_at, direction, purpose, coalesce(remote, 0), zone FROM events INDEXED BY punches
            WHERE person = ? AND captured_at >= ? AND captured_at < ? AND attendance
            ORDER BY captured_at";
        self.query_all(sql, (person, Millis(time.start), Millis(time.end)), |row| {
            let (Millis(at), direction, purpose, is_remote, zone): (_, _, Purpose, _, _) =
                row.try_into()?;
            Ok(Punch {
                at,
                direction,
                is_clocked: purpose == Purpose::Attendance,
                is_remote,
                zone,
            })
        })
    }

    /// The times of their first and last punch.
    pub fn punch_span(
        &self,
        person: PersonKey,
    ) -> Result<Option<(Timestamp, Timestamp)>, StoreError> {
        let sql = "
            SELECT (SELECT min(captured_at) FROM events INDEXED BY punches WHERE person = ?1 AND attendance),
                   (SELECT max(captured_at) FROM events INDEXED BY punches WHERE person = ?1 AND attendance)";
        let (first, last): (Option<Millis>, Option<Millis>) =
            self.query_one(sql, [person], |row| row.try_into())?;
        Ok(first.zip(last).map(|(first, last)| (first.0, last.0)))
    }

    pub fn zone_of_last_punch(
        &self,
        person: PersonKey,
        before: Timestamp,
    ) -> Result<Option<ZoneId>, StoreError> {
        let sql = "
            SELECT zone FROM events INDEXED BY punches WHERE person = ? AND captured_at < ? AND attendance
            ORDER BY captured_at DESC LIMIT 1";
        self.query_optional(sql, (person, Millis(before)), |row| row.get(0))
    }

    /// Whether a punch captured before `before` was recorded after `event`.
    pub fn has_punched_since(
        &self,
        person: PersonKey,
        event: i64,
        before: Timestamp,
    ) -> Result<bool, StoreError> {
        let sql = "
            SELECT EXISTS (
                SELECT 1 FROM events INDEXED BY punches WHERE person = ? AND captured_at < ? AND attendance AND number > ?
            )";
        self.query_one(sql, (person, Millis(before), event), |row| row.get(0))
    }

    pub fn add_correction(
        &self,
        person: PersonKey,
        correction: &Correction,
    ) -> Result<(), StoreError> {
        let sealed = self.row_sealer(CORRECTIONS, person)?(correction)?;
        let sql = "INSERT INTO corrections (person, date, made_at, sealed) VALUES (?, ?, ?, ?)";
        let date = correction.date;
        let made_at = Millis(self.latest_plausible(correction.made_at));
        self.execute(sql, (person, date.to_string(), made_at, sealed))?;
        self.mark_revised(Some(person), date..=date)
    }

    /// In the order that they were made.
    pub fn corrections(
        &self,
        person: PersonKey,
        dates: &RangeInclusive<Date>,
    ) -> Result<Vec<Correction>, StoreError> {
        let rows = self.open_rows(CORRECTIONS, person, dates)?;
        Ok(rows.into_iter().map(|(_, it)| it).collect())
    }

    pub fn day_records(
        &self,
        person: PersonKey,
        dates: &RangeInclusive<Date>,
    ) -> Result<DayRecords, StoreError> {
        Ok(self.open_rows(DAYS, person, dates)?.into_iter().collect())
    }

    pub fn put_day_records(
        &self,
        person: PersonKey,
        records: &DayRecords,
    ) -> Result<(), StoreError> {
        let seal = self.row_sealer(DAYS, person)?;
        for (date, record) in records {
            let date = date.to_string();
            if *record == DayRecord::default() {
                self.execute(
                    "DELETE FROM person_days WHERE person = ? AND date = ?",
                    (person, date),
                )?;
            } else {
                self.execute(
                    "INSERT OR REPLACE INTO person_days VALUES (?, ?, ?)",
                    (person, date, seal(record)?),
                )?;
            }
        }
        match records.keys().next().zip(records.keys().next_back()) {
            Some((first, last)) => self.mark_revised(Some(person), *first..=*last),
            None => Ok(()),
        }
    }

    fn row_sealer<T: Serialize>(
        &self,
        (_, what): (&str, &'static str),
        person: PersonKey,
    ) -> Result<impl Fn(&T) -> Result<Vec<u8>, StoreError> + use<T>, StoreError> {
        self.check_writable()?;
        let secret = self
            .secret(person)?
            .ok_or(StoreError::Damaged("person key"))?;
        Ok(move |row: &T| {
            let json = serde_json::to_vec(row).map_err(|_| StoreError::Damaged(what))?;
            secret.seal(what, &person.0, &json)
        })
    }

    fn open_rows<T: DeserializeOwned>(
        &self,
        (table, what): (&str, &'static str),
        person: PersonKey,
        dates: &RangeInclusive<Date>,
    ) -> Result<Vec<(Date, T)>, StoreError> {
        let sql = format!(
            "SELECT date, sealed FROM {table} WHERE person = ? AND date BETWEEN ? AND ? ORDER BY rowid"
        );
        let (first, last) = (dates.start().to_string(), dates.end().to_string());
        let rows: Vec<(String, Vec<u8>)> =
            self.query_all(&sql, (person, first, last), |row| row.try_into())?;
        let Some(secret) = rows.first().map_or(Ok(None), |_| self.secret(person))? else {
            return Ok(Vec::new());
        };
        let open = |(date, sealed): &(String, Vec<u8>)| {
            let row = serde_json::from_slice(&secret.open(what, &person.0, sealed)?);
            date.parse()
                .ok()
                .zip(row.ok())
                .ok_or(StoreError::Damaged(what))
        };
        rows.iter().map(open).collect()
    }

    pub(super) fn reseal_days(
        &self,
        person: PersonKey,
        old: &Key,
        new: &Key,
    ) -> Result<(), StoreError> {
        for (table, what) in [CORRECTIONS, DAYS] {
            let sql = format!("SELECT rowid, sealed FROM {table} WHERE person = ?");
            for (number, sealed) in
                self.query_all(&sql, [person], |row| <(i64, Vec<u8>)>::try_from(row))?
            {
                // A damaged row must not block an erasure.
                if let Ok(json) = old.open(what, &person.0, &sealed) {
                    let sql = format!("UPDATE {table} SET sealed = ? WHERE rowid = ?");
                    self.execute(&sql, (new.seal(what, &person.0, &json)?, number))?;
                }
            }
        }
        Ok(())
    }

    /// For a restore: replaces their corrections and planned days with the newer store's.
    pub(super) fn copy_days_from(&self, later: &Db, person: PersonKey) -> Result<(), StoreError> {
        let always = Date::ZERO..=Date::MAX;
        let (Ok(corrections), Ok(days)) = (
            later.corrections(person, &always),
            later.day_records(person, &always),
        ) else {
            return Ok(());
        };
        self.execute("DELETE FROM corrections WHERE person = ?", [person])?;
        self.execute("DELETE FROM person_days WHERE person = ?", [person])?;
        corrections
            .iter()
            .try_for_each(|it| self.add_correction(person, it))?;
        self.put_day_records(person, &days)
    }
}
