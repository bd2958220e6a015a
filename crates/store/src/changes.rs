//! The numbered log of changes to people, zones, rules, gates and tokens. It is compacted to the
//! latest entry for each, so reading from the start gives the whole state.

use menshen_access::{
    Change, ChangeNumber, Changes, GateKey, Person, PersonKey, RuleId, TokenId, ZoneId,
};
use rusqlite::ToSql;
use rusqlite::types::{FromSql, Value};

use crate::error::default_if_damaged;
use crate::{Db, StoreError};

const PAGE: u32 = 1024;

pub(super) enum Subject<'a> {
    Person(PersonKey),
    Zone(&'a ZoneId),
    Gate(GateKey),
    Token(&'a TokenId),
    /// The rule's kind and id.
    Rule(&'static str, &'a RuleId),
}

impl Db {
    pub(super) fn log_change(&self, subject: Subject<'_>) -> Result<ChangeNumber, StoreError> {
        self.log(subject, false)
    }

    pub(super) fn log_tombstone(&self, subject: Subject<'_>) -> Result<ChangeNumber, StoreError> {
        self.log(subject, true)
    }

    fn log(&self, subject: Subject<'_>, gone: bool) -> Result<ChangeNumber, StoreError> {
        self.check_writable()?;
        let (kind, subject): (_, &dyn ToSql) = match &subject {
            Subject::Person(key) => ("person", key),
            Subject::Zone(id) => ("zone", id),
            Subject::Gate(key) => ("gate", key),
            Subject::Token(id) => ("token", id),
            Subject::Rule(kind, id) => (*kind, id),
        };
        let sql = "INSERT OR REPLACE INTO changes (kind, subject, gone) VALUES (?, ?, ?)";
        self.execute(sql, (kind, subject, gone))?;
        Ok(ChangeNumber(self.sql.last_insert_rowid()))
    }

    pub fn last_change(&self) -> Result<ChangeNumber, StoreError> {
        self.query_one("SELECT max(number) FROM changes", [], |row| row.get(0))
    }

    /// The next page of the log, with the present state of what each entry names.
    pub fn changes_after(&self, after: ChangeNumber) -> Result<Option<Changes>, StoreError> {
        let sql = "
            SELECT number, kind, subject, gone FROM changes
            WHERE number > ? ORDER BY number LIMIT ?";
        let rows: Vec<(ChangeNumber, String, Value, bool)> =
            self.query_all(sql, (after, PAGE), |row| row.try_into())?;
        let Some(&(through, ..)) = rows.last() else {
            return Ok(None);
        };
        let mut list = Vec::with_capacity(rows.len());
        for (_, kind, subject, gone) in rows {
            list.extend(match (kind.as_str(), gone) {
                ("person", true) => Some(Change::PersonErased(parse_subject(&subject)?)),
                ("person", false) => Some(self.person_change(parse_subject(&subject)?)?),
                ("token", true) => Some(Change::TokenRevoked(parse_subject(&subject)?)),
                ("token", false) => self.grant(&parse_subject(&subject)?)?.map(Change::Token),
                ("zone", true) => Some(Change::ZoneDeleted(parse_subject(&subject)?)),
                ("zone", false) => self.zone(&parse_subject(&subject)?)?.map(Change::Zone),
                ("gate", true) => Some(Change::GateRevoked(parse_subject(&subject)?)),
                ("gate", false) => self.gate(parse_subject(&subject)?)?.map(Change::Gate),
                // A rule, which is read where it is applied, or something from the newer release
                // that is taking over from this process.
                _ => None,
            });
        }
        Ok(Some(Changes { list, through }))
    }

    fn person_change(&self, key: PersonKey) -> Result<Change, StoreError> {
        let Some(Person { profile, .. }) = default_if_damaged(self.person(key))? else {
            return Ok(Change::PersonErased(key));
        };
        Ok(Change::Person {
            key,
            templates: default_if_damaged(self.templates(key))?,
            is_barred: profile.status != menshen_access::Status::Active,
            campuses: profile.campuses,
            groups: profile.groups,
        })
    }
}

fn parse_subject<T: FromSql>(subject: &Value) -> Result<T, StoreError> {
    T::column_result(subject.into()).map_err(|_| StoreError::Damaged("change"))
}
