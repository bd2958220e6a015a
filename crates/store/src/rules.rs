//! Stores schedules, calendars, shifts and presence, and loads what an access decision needs.

use jiff::Timestamp;
use menshen_access::authorize::AccessFacts;
use menshen_access::{
    Calendar, Direction, EXIT_GRACE, Hours, Passage, Person, PersonKey, Reason, RuleId, Schedule,
    ShiftRecord, Timetable, Zone,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::changes::Subject;
use crate::error::default_if_damaged;
use crate::sql_types::{Json, Millis};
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

    /// Whether their last passage in the day before `now` was inwards. A gate with no direction
    /// counts as an entrance where there are exits.
    pub(crate) fn is_inside(
        &self,
        person: PersonKey,
        zone: Option<&Zone>,
        now: Timestamp,
    ) -> Result<bool, StoreError> {
        let sql = "
            SELECT coalesce(direction = 'in', EXISTS (SELECT 1 FROM gates WHERE direction = 'out'))
            FROM events INDEXED BY events_by_person
            WHERE person = ?1 AND captured_at >= ?2 AND captured_at < ?3 AND zone = coalesce(?4, zone)
              AND decision = 'allow' AND NOT late AND gate NOT GLOB 'phone-*'
            ORDER BY captured_at DESC LIMIT 1";
        let since = Millis(now.saturating_sub(EXIT_GRACE).unwrap_or(now));
        let values = (person, since, Millis(now), zone.map(|it| &it.id));
        Ok(self
            .query_optional(sql, values, |row| row.get(0))?
            .unwrap_or(false))
    }

    pub fn inside_until(
        &self,
        person: PersonKey,
        zone: &Zone,
    ) -> Result<Option<Timestamp>, StoreError> {
        let sql = "SELECT until FROM presence WHERE person = ? AND zone = ?";
        self.query_optional(sql, (person, &zone.id), |row| {
            Ok(row.get::<_, Millis>(0)?.0)
        })
    }

    /// Updates the anti-passback state after an `allow`.
    pub(crate) fn update_presence(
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
                self.execute(sql, (person, &zone.id, until)).map(drop)
            }
            (Some(Direction::Out), _) if passage.inside_until.is_some() => {
                self.mark_outside(person, zone)
            }
            _ => Ok(()),
        }
    }

    pub fn mark_outside(&self, person: PersonKey, zone: &Zone) -> Result<(), StoreError> {
        let sql = "DELETE FROM presence WHERE person = ? AND zone = ?";
        self.execute(sql, (person, &zone.id)).map(drop)
    }
}
