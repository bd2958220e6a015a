//! Stores schedules, calendars and shifts, and loads what an access decision needs.

use menshen_access::authorize::AccessFacts;
use menshen_access::{
    Calendar, Direction, Hours, Passage, Person, Reason, RuleId, Schedule, ShiftRecord, Timetable,
    Zone,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::changes::Subject;
use crate::error::default_if_damaged;
use crate::sql_types::Json;
use crate::{Db, StoreError};

pub trait Rule: Serialize + DeserializeOwned + Default + PartialEq + Send + 'static {
    const KIND: &str;
}

impl Rule for Schedule {
    const KIND: &str = "schedule";
}

impl Rule for Calendar {
    const KIND: &str = "calendar";
}

impl Rule for ShiftRecord {
    const KIND: &str = "shift";
}

impl Db {
    pub fn rule<R: Rule>(&self, id: &RuleId) -> Result<Option<R>, StoreError> {
        let sql = "SELECT settings FROM rules WHERE kind = ? AND id = ?";
        self.query_optional(sql, (R::KIND, id), |row| Ok(row.get::<_, Json<R>>(0)?.0))
    }

    pub fn rules<R: Rule>(&self) -> Result<Vec<R>, StoreError> {
        let sql = "SELECT settings FROM rules WHERE kind = ? ORDER BY id";
        self.query_all(sql, [R::KIND], |row| Ok(row.get::<_, Json<R>>(0)?.0))
    }

    pub fn put_rule<R: Rule>(&self, id: &RuleId, rule: &R) -> Result<(), StoreError> {
        let sql = "INSERT OR REPLACE INTO rules (kind, id, settings) VALUES (?, ?, ?)";
        self.execute(sql, (R::KIND, id, Json(rule)))?;
        self.log_change(Subject::Rule(R::KIND, id)).map(drop)
    }

    pub fn delete_rule<R: Rule>(&self, id: &RuleId) -> Result<(), StoreError> {
        self.execute("DELETE FROM rules WHERE kind = ? AND id = ?", (R::KIND, id))?;
        self.log_tombstone(Subject::Rule(R::KIND, id)).map(drop)
    }

    pub fn timetable(
        &self,
        hours: Vec<Hours>,
        calendar: Option<&RuleId>,
    ) -> Result<Timetable, StoreError> {
        let calendar = match calendar {
            Some(id) => self.rule(id)?.ok_or(StoreError::Damaged("calendar"))?,
            None => Calendar::default(),
        };
        Ok(Timetable { hours, calendar })
    }

    pub fn access_facts(
        &self,
        person: &Person,
        zone: &Zone,
        passages: &[&Passage],
    ) -> Result<AccessFacts, StoreError> {
        let mut hours = Vec::new();
        for id in zone.schedules_of(&person.profile) {
            if let Some(schedule) = self.rule::<Schedule>(id)? {
                hours.push(self.timetable(schedule.hours, schedule.calendar.as_ref())?);
            }
        }
        let mut inside_at = Vec::new();
        for exit in passages
            .iter()
            .filter(|it| it.direction == Some(Direction::Out))
        {
            if self.is_inside(person.key, Some(zone), exit.at.timestamp())? {
                inside_at.push(exit.at.timestamp());
            }
        }
        let host = person.profile.visit.as_ref().map(|visit| visit.host);
        let host = host.map_or(Ok(None), |key| default_if_damaged(self.person(key)))?;
        Ok(AccessFacts {
            person: person.profile.clone(),
            host: host.map(|host| host.profile),
            zone: zone.clone(),
            timetables: hours,
            inside_at,
        })
    }

    pub fn evaluate_access(
        &self,
        person: &Person,
        zone: &Zone,
        passage: &Passage,
    ) -> Result<Reason, StoreError> {
        Ok(self
            .access_facts(person, zone, &[passage])?
            .evaluate(passage))
    }
}
