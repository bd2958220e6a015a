//! Closed months, and each person's timesheet for them, which outlasts their events.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{Moment, Month, Person, PersonId, PersonKey, TokenId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

use crate::sql_types::{Json, Millis};
use crate::{Db, Key, StoreError, random};

/// How far outside a month in UTC one of its punches can be.
const MARGIN: SignedDuration = SignedDuration::from_hours(72);
/// The longest that payroll records must commonly be kept.
const RETENTION: SignedDuration = SignedDuration::from_hours(24 * 3660);

#[derive(Debug, Clone, Serialize, utoipa::ToSchema)]
pub struct ClosedMonth {
    pub month: Month,
    pub closed_at: Timestamp,
    pub closed_by: TokenId,
    /// The gaps in the data when the month was closed.
    pub unknown: Vec<String>,
}

/// The timesheet of someone who is no longer in the store.
pub enum Leaver<T, Totals> {
    Named(T),
    Erased(Totals),
}

impl Db {
    pub fn closed_months(&self) -> Result<Vec<ClosedMonth>, StoreError> {
        let sql = "SELECT month, closed_at, closed_by, notices FROM months WHERE closed_at IS NOT NULL ORDER BY month";
        self.query_all(sql, [], |row| {
            let (month, Millis(closed_at), closed_by, Json(unknown)) = row.try_into()?;
            Ok(ClosedMonth {
                month,
                closed_at,
                closed_by,
                unknown,
            })
        })
    }

    /// From now on, changes to the month are marked as revisions. Returns the last mark's number.
    pub fn begin_closing(&self, month: Month) -> Result<i64, StoreError> {
        self.check_writable()?;
        self.reopen_month(month)?;
        let starts = Moment::Day(month.first()).start(&TimeZone::UTC) - MARGIN;
        let ends = Moment::Day(month.last()).end(&TimeZone::UTC) + MARGIN;
        let sql = "INSERT INTO months (month, starts_at, ends_at) VALUES (?, ?, ?)";
        self.execute(sql, (month, Millis(starts), Millis(ends)))?;
        self.query_one(
            "SELECT coalesce(max(number), 0) FROM revised_months",
            [],
            |row| row.get(0),
        )
    }

    /// Clears the marks of the `settled` months up to `last_mark`, which its adjustments cover.
    pub fn end_closing(
        &self,
        closed: &ClosedMonth,
        settled: &[Month],
        last_mark: i64,
    ) -> Result<(), StoreError> {
        let sql = "UPDATE months SET closed_at = ?, closed_by = ?, notices = ? WHERE month = ?";
        self.execute(
            sql,
            (
                Millis(closed.closed_at),
                &closed.closed_by,
                Json(&closed.unknown),
                closed.month,
            ),
        )?;
        let sql = "DELETE FROM revised_months WHERE number <= ? AND month IN (SELECT value FROM json_each(?))";
        self.execute(sql, (last_mark, Json(settled))).map(drop)
    }

    /// Leavers' timesheets are kept, since they cannot be computed again.
    pub fn reopen_month(&self, month: Month) -> Result<(), StoreError> {
        self.drop_timesheets("month = ? AND person IN (SELECT key FROM people)", [month])?;
        self.execute("DELETE FROM revised_months WHERE month = ?", [month])?;
        self.execute("DELETE FROM months WHERE month = ?", [month])
            .map(drop)
    }

    /// Marks closed months as possibly changed on these days, for one person or for everyone.
    pub fn mark_revised(
        &self,
        person: Option<PersonKey>,
        dates: RangeInclusive<Date>,
    ) -> Result<(), StoreError> {
        let first = Month::containing(Date::ZERO.max(*dates.start()));
        let last = Month::containing(*dates.end());
        let sql = match person {
            Some(_) => "SELECT ?1, month FROM months WHERE month BETWEEN ?2 AND ?3",
            None => {
                "SELECT key, month FROM months, people WHERE ?1 IS NULL AND month BETWEEN ?2 AND ?3 AND NOT visitor"
            }
        };
        self.execute(
            &format!("INSERT OR REPLACE INTO revised_months (person, month) {sql}"),
            (person, first, last),
        )
        .map(drop)
    }

    pub fn revised_months(&self, person: PersonKey) -> Result<Vec<Month>, StoreError> {
        self.query_all(
            "SELECT month FROM revised_months WHERE person = ? ORDER BY month",
            [person],
            |row| row.get(0),
        )
    }

    /// Does nothing if they have been erased since it was computed.
    pub fn put_timesheet(
        &self,
        month: Month,
        person: &Person,
        totals: &impl Serialize,
        packed: &[u8],
    ) -> Result<(), StoreError> {
        if self.person_key(&person.profile.id)? != Some(person.key) {
            return Ok(());
        }
        let secret = Zeroizing::new(random::<32>()?);
        let sealed_key = self
            .timesheets_key()?
            .seal("timesheet key", &person.key.0, &*secret)?;
        self.execute(
            "INSERT INTO timesheet_keys (sealed) VALUES (?)",
            [sealed_key],
        )?;
        let sealed = Key::new(&*secret)?.seal("timesheet", month.to_string().as_bytes(), packed)?;
        let sql = "INSERT INTO timesheets VALUES (?, ?, ?, last_insert_rowid(), ?, ?)";
        self.execute(
            sql,
            (
                month,
                person.key,
                self.id_lookup(&person.profile.id),
                Json(totals),
                sealed,
            ),
        )
        .map(drop)
    }

    pub fn timesheet<T: DeserializeOwned>(
        &self,
        month: Month,
        person: PersonKey,
    ) -> Result<Option<T>, StoreError> {
        let sql = "
            SELECT timesheet_keys.sealed, timesheets.sealed FROM timesheets JOIN timesheet_keys USING (slot)
            WHERE person = ? AND month = ?";
        let Some::<(Vec<u8>, Vec<u8>)>((key, sealed)) =
            self.query_optional(sql, (person, month), |row| row.try_into())?
        else {
            return Ok(None);
        };
        let key = Key::new(
            &self
                .timesheets_key()?
                .open("timesheet key", &person.0, &key)?,
        )?;
        let packed = key.open("timesheet", month.to_string().as_bytes(), &sealed)?;
        let json = zstd::decode_all(&packed[..]).map_err(|_| StoreError::Damaged("timesheet"))?;
        serde_json::from_slice(&json).map_err(|_| StoreError::Damaged("timesheet"))
    }

    /// Keyed by a number that identifies each leaver within that month.
    pub fn leavers<T: DeserializeOwned, Totals: DeserializeOwned>(
        &self,
        month: Month,
    ) -> Result<BTreeMap<i64, Leaver<T, Totals>>, StoreError> {
        let sql = "
            SELECT slot, person, totals FROM timesheets
            WHERE month = ? AND NOT EXISTS (SELECT 1 FROM people WHERE key = person)";
        let rows: Vec<(i64, Option<PersonKey>, Json<Totals>)> =
            self.query_all(sql, [month], |row| row.try_into())?;
        let open = |(slot, person, Json(totals)): (_, Option<_>, _)| {
            let named = person.map_or(Ok(None), |key| self.timesheet(month, key))?;
            Ok((slot, named.map_or(Leaver::Erased(totals), Leaver::Named)))
        };
        rows.into_iter().map(open).collect()
    }

    pub fn months_of(&self, person: PersonKey) -> Result<Vec<Month>, StoreError> {
        let sql = "SELECT month FROM timesheets WHERE person = ? ORDER BY month";
        self.query_all(sql, [person], |row| row.get(0))
    }

    /// The closed months that name whoever has or had this id.
    pub fn months_naming(&self, id: &PersonId) -> Result<Vec<Month>, StoreError> {
        let sql = "SELECT month FROM timesheets WHERE lookup = ? ORDER BY month";
        self.query_all(sql, [self.id_lookup(id)], |row| row.get(0))
    }

    /// Leaves only the totals of each, so that the month still adds up.
    pub(super) fn anonymise_timesheets(
        &self,
        condition: &str,
        params: impl rusqlite::Params + Copy,
    ) -> Result<(), StoreError> {
        self.destroy_timesheet_keys(condition, params)?;
        let sql = format!(
            "UPDATE timesheets SET person = NULL, lookup = NULL, sealed = NULL WHERE {condition}"
        );
        self.execute(&sql, params).map(drop)
    }

    pub(super) fn has_expired_months(&self, now: Timestamp) -> Result<bool, StoreError> {
        let sql = "SELECT EXISTS (SELECT 1 FROM months WHERE ends_at < ?)";
        self.query_one(sql, [Millis(now - RETENTION)], |row| row.get(0))
    }

    pub(super) fn expire_months(&self, now: Timestamp) -> Result<(), StoreError> {
        let sql = "DELETE FROM months WHERE ends_at < ? RETURNING month";
        for month in self.query_all::<Month>(sql, [Millis(now - RETENTION)], |row| row.get(0))? {
            self.drop_timesheets("month <= ?", [month])?;
            self.execute("DELETE FROM revised_months WHERE month <= ?", [month])?;
        }
        Ok(())
    }

    fn drop_timesheets(
        &self,
        condition: &str,
        params: impl rusqlite::Params + Copy,
    ) -> Result<(), StoreError> {
        self.destroy_timesheet_keys(condition, params)?;
        self.execute(&format!("DELETE FROM timesheets WHERE {condition}"), params)
            .map(drop)
    }

    fn destroy_timesheet_keys(
        &self,
        condition: &str,
        params: impl rusqlite::Params,
    ) -> Result<(), StoreError> {
        let sql = format!(
            "UPDATE timesheet_keys SET sealed = zeroblob(length(sealed)) WHERE slot IN (SELECT slot FROM timesheets WHERE {condition})"
        );
        if self.execute(&sql, params)? > 0 {
            self.needs_scrub.set(true);
        }
        Ok(())
    }

    fn timesheets_key(&self) -> Result<Key, StoreError> {
        Key::new(&self.secret_for("timesheets"))
    }
}

/// Serializes and compresses a timesheet for storage.
pub fn pack_timesheet(timesheet: &impl Serialize) -> Result<Vec<u8>, StoreError> {
    let json = serde_json::to_vec(timesheet).map_err(|_| StoreError::Damaged("timesheet"))?;
    zstd::bulk::compress(&json, 3).map_err(|_| StoreError::Damaged("timesheet"))
}
