//! The visitors' log: who came to see whom, and when. An entry outlasts the visitor's own record,
//! and holds no face, card or code.

use std::collections::BTreeSet;
use std::ops::Range;

use jiff::Timestamp;
use menshen_access::{PersonId, PersonKey, Profile, ZoneId};
use serde::{Deserialize, Serialize};

use crate::error::default_if_damaged;
use crate::sql_types::Millis;
use crate::{Db, Identity, Key, StoreError};

#[derive(Serialize, Deserialize)]
struct Sealed {
    id: PersonId,
    name: String,
    host: PersonKey,
    zones: BTreeSet<ZoneId>,
}

pub struct LoggedVisit {
    pub number: i64,
    pub id: PersonId,
    pub name: String,
    /// `None` once the host is erased.
    pub host: Option<Identity>,
    pub zones: BTreeSet<ZoneId>,
    pub validity: Range<Timestamp>,
    pub arrived_at: Option<Timestamp>,
    /// Set if their last passage was outwards.
    pub left_at: Option<Timestamp>,
}

impl Db {
    fn visits_key(&self) -> Result<Key, StoreError> {
        Key::new(&self.secret_for("visits"))
    }

    /// Does nothing for staff, or on an edge.
    pub(super) fn log_visit(&self, key: PersonKey, profile: &Profile) -> Result<(), StoreError> {
        let Some(visit) = profile.visit.clone().filter(|_| !self.settings.is_edge) else {
            return Ok(());
        };
        let sealed = Sealed {
            id: profile.id.clone(),
            name: profile.name.clone(),
            host: visit.host,
            zones: visit.zones,
        };
        let json = serde_json::to_vec(&sealed).map_err(|_| StoreError::Damaged("visit"))?;
        let zone = self.campus_time_zone(&menshen_access::home_campus(&profile.campuses))?;
        let start = profile
            .valid_from
            .map_or_else(Timestamp::now, |it| it.start(&zone));
        let end = self.validity_end(profile)?.unwrap_or(start);
        let sql = "
            INSERT INTO visits (person, lookup, starts_at, ends_at, sealed) VALUES (?1, ?2, ?3, ?4, ?5)
            ON CONFLICT (person) DO UPDATE SET starts_at = ?3, ends_at = ?4, sealed = ?5";
        let sealed = self.visits_key()?.seal("visit", &key.0, &json)?;
        self.execute(
            sql,
            (
                key,
                self.id_lookup(&profile.id),
                Millis(start),
                Millis(end),
                sealed,
            ),
        )
        .map(drop)
    }

    /// Runs at startup, for the visitors of format 1, which had no log.
    pub(super) fn log_unlogged_visits(&self) -> Result<(), StoreError> {
        let sql = "SELECT key FROM people WHERE visitor = 1 AND ends_at IS NOT NULL AND key NOT IN (SELECT person FROM visits)";
        for key in self.query_all(sql, [], |row| row.get(0))? {
            if let Some(person) = default_if_damaged(self.person(key))? {
                self.log_visit(key, &person.profile)?;
            }
        }
        Ok(())
    }

    /// The visits that overlap this time, in the order of their registration.
    pub fn visits(
        &self,
        time: &Range<Timestamp>,
        after: i64,
        limit: usize,
    ) -> Result<Vec<LoggedVisit>, StoreError> {
        let sql = "
            SELECT number, person, sealed, starts_at, ends_at, arrived_at, iif(has_left, seen_at, NULL) FROM visits
            WHERE number > ? AND max(ends_at, coalesce(seen_at, 0)) > ? AND starts_at < ? ORDER BY number LIMIT ?";
        type Columns = (
            i64,
            PersonKey,
            Vec<u8>,
            Millis,
            Millis,
            Option<Millis>,
            Option<Millis>,
        );
        let values = (after, Millis(time.start), Millis(time.end), limit as i64);
        let (rows, key): (Vec<Columns>, _) = (
            self.query_all(sql, values, |row| row.try_into())?,
            self.visits_key()?,
        );
        let open = |(number, person, sealed, start, end, arrived, left): Columns| {
            let json = key.open("visit", &person.0, &sealed)?;
            let Sealed {
                id,
                name,
                host,
                zones,
            } = serde_json::from_slice(&json).map_err(|_| StoreError::Damaged("visit"))?;
            Ok(LoggedVisit {
                host: self.identity(Some(host))?,
                validity: start.0..end.0,
                arrived_at: arrived.map(|it| it.0),
                left_at: left.map(|it| it.0),
                number,
                id,
                name,
                zones,
            })
        };
        rows.into_iter().map(open).collect()
    }
}
