//! The numbered log of changes to people, zones and gates. It keeps only the latest entry for each,
//! so reading it from the start gives the whole state, and from any number all that is new.

use rusqlite::ToSql;
use rusqlite::types::{FromSql, Value};

use super::error::unless_damaged;
use super::ids::sql_newtype;
use super::{Db, Gate, GateKey, PersonKey, StoreError, Template, Zone, ZoneId};

const PAGE: u32 = 1024;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChangeNumber(i64);
sql_newtype!(ChangeNumber);

#[derive(Debug, PartialEq)]
pub enum Change {
    Person {
        key: PersonKey,
        templates: Vec<Template>,
    },
    PersonErased(PersonKey),
    Zone(Zone),
    Gate(Gate),
    GateRevoked(GateKey),
}

#[derive(Debug)]
pub struct Changes {
    pub list: Vec<Change>,
    /// The number of the last of them.
    pub through: ChangeNumber,
}

pub(super) enum Subject<'a> {
    Person(PersonKey),
    Zone(&'a ZoneId),
    Gate(GateKey),
}

impl Db {
    pub(super) fn log_change(&self, subject: Subject<'_>) -> Result<ChangeNumber, StoreError> {
        self.log(subject, false)
    }

    pub(super) fn log_tombstone(&self, subject: Subject<'_>) -> Result<ChangeNumber, StoreError> {
        self.log(subject, true)
    }

    fn log(&self, subject: Subject<'_>, gone: bool) -> Result<ChangeNumber, StoreError> {
        let (kind, subject): (_, &dyn ToSql) = match &subject {
            Subject::Person(key) => ("person", key),
            Subject::Zone(id) => ("zone", id),
            Subject::Gate(key) => ("gate", key),
        };
        let sql = "INSERT OR REPLACE INTO changes (kind, subject, gone) VALUES (?, ?, ?)";
        self.run(sql, (kind, subject, gone))?;
        Ok(ChangeNumber(self.sql.last_insert_rowid()))
    }

    /// The next page of the log, with the present state of what each entry names.
    pub fn changes_after(&self, after: ChangeNumber) -> Result<Option<Changes>, StoreError> {
        let sql = "
            SELECT number, kind, subject, gone FROM changes
            WHERE number > ? ORDER BY number LIMIT ?";
        let rows: Vec<(ChangeNumber, String, Value, bool)> =
            self.all(sql, (after, PAGE), |row| row.try_into())?;
        let Some(&(through, ..)) = rows.last() else {
            return Ok(None);
        };
        let mut list = Vec::with_capacity(rows.len());
        for (_, kind, subject, gone) in rows {
            list.extend(match (kind.as_str(), gone) {
                ("person", true) => Some(Change::PersonErased(named(&subject)?)),
                ("person", false) => {
                    let key = named(&subject)?;
                    let templates = unless_damaged(self.templates(key))?;
                    Some(Change::Person { key, templates })
                }
                ("zone", _) => self.zone(&named(&subject)?)?.map(Change::Zone),
                ("gate", true) => Some(Change::GateRevoked(named(&subject)?)),
                ("gate", false) => self.gate(named(&subject)?)?.map(Change::Gate),
                // Written by the newer release that is taking over from this process.
                _ => None,
            });
        }
        Ok(Some(Changes { list, through }))
    }
}

fn named<T: FromSql>(subject: &Value) -> Result<T, StoreError> {
    T::column_result(subject.into()).map_err(|_| StoreError::Damaged("change"))
}
