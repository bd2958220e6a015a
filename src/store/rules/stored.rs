//! Keeps schedules, calendars and shifts, and gathers what a verdict needs.

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Calendar, Hours, Passage, Schedule, Shift, Timetable, verdict};
use crate::store::changes::Subject;
use crate::store::ids::{Json, Millis};
use crate::store::{Db, Direction, Person, PersonKey, Reason, RuleId, StoreError, Zone};

pub trait Rule: Serialize + DeserializeOwned + Default + PartialEq + Send + 'static {
    const KIND: &str;
}

impl Rule for Schedule {
    const KIND: &str = "schedule";
}

impl Rule for Calendar {
    const KIND: &str = "calendar";
}

impl Rule for Shift {
    const KIND: &str = "shift";
}

impl Db {
    pub fn rule<R: Rule>(&self, id: &RuleId) -> Result<Option<R>, StoreError> {
        let sql = "SELECT settings FROM rules WHERE kind = ? AND id = ?";
        self.find(sql, (R::KIND, id), |row| Ok(row.get::<_, Json<R>>(0)?.0))
    }

    pub fn rules<R: Rule>(&self) -> Result<Vec<R>, StoreError> {
        let sql = "SELECT settings FROM rules WHERE kind = ? ORDER BY id";
        self.all(sql, [R::KIND], |row| Ok(row.get::<_, Json<R>>(0)?.0))
    }

    pub fn put_rule<R: Rule>(&self, id: &RuleId, rule: &R) -> Result<(), StoreError> {
        let sql = "INSERT OR REPLACE INTO rules (kind, id, settings) VALUES (?, ?, ?)";
        self.run(sql, (R::KIND, id, Json(rule)))?;
        self.log_change(Subject::Rule(R::KIND, id)).map(drop)
    }

    pub fn delete_rule<R: Rule>(&self, id: &RuleId) -> Result<(), StoreError> {
        self.run("DELETE FROM rules WHERE kind = ? AND id = ?", (R::KIND, id))?;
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

    pub fn verdict(
        &self,
        person: &Person,
        zone: &Zone,
        passage: &Passage,
    ) -> Result<Reason, StoreError> {
        let mut hours = Vec::new();
        for id in zone.schedules_of(&person.profile) {
            if let Some(schedule) = self.rule::<Schedule>(id)? {
                hours.push(self.timetable(schedule.hours, schedule.calendar.as_ref())?);
            }
        }
        Ok(verdict(&person.profile, zone, &hours, passage))
    }

    pub fn inside_until(
        &self,
        person: PersonKey,
        zone: &Zone,
    ) -> Result<Option<Timestamp>, StoreError> {
        let sql = "SELECT until FROM presence WHERE person = ? AND zone = ?";
        self.find(sql, (person, &zone.id), |row| {
            Ok(row.get::<_, Millis>(0)?.0)
        })
    }

    /// For anti-passback, after an `allow`.
    pub(in crate::store) fn note_passage(
        &self,
        person: PersonKey,
        zone: &Zone,
        passage: &Passage,
    ) -> Result<(), StoreError> {
        match (passage.direction, zone.anti_passback_minutes.get()) {
            (Some(Direction::In), Some(hold)) => {
                let until = passage.at.timestamp().checked_add(hold);
                let sql = "INSERT OR REPLACE INTO presence (person, zone, until) VALUES (?, ?, ?)";
                let until = Millis(until.unwrap_or(Timestamp::MAX));
                self.run(sql, (person, &zone.id, until)).map(drop)
            }
            (Some(Direction::Out), _) if passage.inside_until.is_some() => {
                self.mark_outside(person, zone)
            }
            _ => Ok(()),
        }
    }

    pub fn mark_outside(&self, person: PersonKey, zone: &Zone) -> Result<(), StoreError> {
        let sql = "DELETE FROM presence WHERE person = ? AND zone = ?";
        self.run(sql, (person, &zone.id)).map(drop)
    }
}
