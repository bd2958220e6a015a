//! Each person's latest passage in each zone, from which come anti-passback and the muster. The
//! edges of a campus exchange these through their centre, and the later passage wins.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use menshen_access::{CampusId, Direction, EXIT_GRACE, GateId, PersonKey, Zone, ZoneId};
use rusqlite::Row;
use serde::{Deserialize, Serialize};

use crate::sql_types::Millis;
use crate::{Db, StoreError};

/// The longest anti-passback.
pub const PASSAGE_RETENTION: Duration = Duration::from_secs(7 * 86_400);
const PAGE: u32 = 1000;
/// An edge whose clock is further ahead cannot make a passage that no later one replaces.
const MAX_CLOCK_LEAD: SignedDuration = SignedDuration::from_secs(60);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LastPassage {
    pub person: PersonKey,
    pub zone: ZoneId,
    pub at: Timestamp,
    pub direction: Option<Direction>,
    /// `None` for an exit that no gate of the zone saw.
    pub gate: Option<GateId>,
    pub passback_until: Option<Timestamp>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PassagePage {
    pub passages: Vec<LastPassage>,
    /// Where the next page starts.
    pub through: i64,
    pub has_more: bool,
}

impl LastPassage {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        let time = |name| {
            row.get::<_, Option<Millis>>(name)
                .map(|it| it.map(|it| it.0))
        };
        Ok(Self {
            person: row.get("person")?,
            zone: row.get("zone")?,
            at: row.get::<_, Millis>("at")?.0,
            direction: row.get("direction")?,
            gate: row.get("gate")?,
            passback_until: time("passback_until")?,
        })
    }

    fn is_exit(&self) -> bool {
        self.direction == Some(Direction::Out)
    }
}

impl Db {
    fn last_passage(
        &self,
        person: PersonKey,
        zone: &ZoneId,
    ) -> Result<Option<LastPassage>, StoreError> {
        let sql = "SELECT * FROM passages WHERE person = ? AND zone = ?";
        self.query_optional(sql, (person, zone), LastPassage::read)
    }

    /// When anti-passback ends, if they have entered the zone and not left.
    pub fn inside_until(
        &self,
        person: PersonKey,
        zone: &Zone,
    ) -> Result<Option<Timestamp>, StoreError> {
        Ok(self
            .last_passage(person, &zone.id)?
            .and_then(|it| it.passback_until))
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
            FROM (
                SELECT direction, zone, captured_at AS at FROM events INDEXED BY events_by_person
                WHERE person = ?1 AND captured_at >= ?2 AND captured_at < ?3
                  AND decision = 'allow' AND NOT late AND gate NOT GLOB 'phone-*'
                UNION ALL
                SELECT direction, zone, at FROM passages
                WHERE person = ?1 AND at >= ?2 AND at < ?3 AND NOT is_local AND gate IS NOT NULL
            )
            WHERE zone = coalesce(?4, zone) ORDER BY at DESC LIMIT 1";
        let since = Millis(now.saturating_sub(EXIT_GRACE).unwrap_or(now));
        let values = (person, since, Millis(now), zone.map(|it| &it.id));
        Ok(self
            .query_optional(sql, values, |row| row.get(0))?
            .unwrap_or(false))
    }

    /// For a passage that is happening now. It replaces the last one, whatever that one's clock said.
    pub(crate) fn record_passage(
        &self,
        (person, zone): (PersonKey, &Zone),
        (gate, direction): (Option<&GateId>, Option<Direction>),
        now: Timestamp,
    ) -> Result<(), StoreError> {
        let last = self.last_passage(person, &zone.id)?;
        let after_last =
            (last.as_ref()).and_then(|it| it.at.checked_add(Duration::from_millis(1)).ok());
        let hold = zone
            .anti_passback_minutes
            .get()
            .filter(|_| direction == Some(Direction::In));
        let passback_until = match direction {
            None => last.as_ref().and_then(|it| it.passback_until),
            Some(_) => hold.and_then(|hold| now.checked_add(hold).ok()),
        };
        let passage = LastPassage {
            at: after_last
                .filter(|it| it.duration_since(now) < MAX_CLOCK_LEAD)
                .map_or(now, |it| it.max(now)),
            zone: zone.id.clone(),
            gate: gate.cloned(),
            person,
            direction,
            passback_until,
        };
        self.end_enclosed_entries(&passage, last)?;
        self.put_passage(&passage, true)
    }

    /// For one that a gate decided by itself. It starts no anti-passback.
    pub(crate) fn record_past_passage(&self, mut passage: LastPassage) -> Result<(), StoreError> {
        let last = self.last_passage(passage.person, &passage.zone)?;
        if last.as_ref().is_some_and(|it| it.at >= passage.at) {
            return Ok(());
        }
        passage.passback_until = last
            .as_ref()
            .and_then(|it| it.passback_until)
            .filter(|_| !passage.is_exit());
        self.end_enclosed_entries(&passage, last)?;
        self.put_passage(&passage, true)
    }

    /// A room with no exit gate is taken to lie within the zone that its visitor was in at the time,
    /// so leaving that zone ends the entry too.
    fn end_enclosed_entries(
        &self,
        exit: &LastPassage,
        entry: Option<LastPassage>,
    ) -> Result<(), StoreError> {
        let is_same_stay = |it: &LastPassage| {
            !it.is_exit() && exit.at.duration_since(it.at).unsigned_abs() < EXIT_GRACE
        };
        let Some(entry) =
            entry.filter(|it| exit.is_exit() && exit.gate.is_some() && is_same_stay(it))
        else {
            return Ok(());
        };
        let sql = "SELECT * FROM passages WHERE person = ? AND zone != ? AND at >= ? AND at < ?";
        for inner in self.query_all(
            sql,
            (exit.person, &exit.zone, Millis(entry.at), Millis(exit.at)),
            LastPassage::read,
        )? {
            if !inner.is_exit() && !self.has_exit(&inner.zone)? {
                self.put_passage(
                    &LastPassage {
                        at: exit.at,
                        direction: exit.direction,
                        gate: None,
                        ..inner
                    },
                    true,
                )?;
            }
        }
        Ok(())
    }

    /// Whether the zone has a gate for leaving.
    pub fn has_exit(&self, zone: &ZoneId) -> Result<bool, StoreError> {
        let sql = "
            SELECT EXISTS (SELECT 1 FROM passages WHERE zone = ?1 AND direction = 'out' AND gate IS NOT NULL)
                OR EXISTS (SELECT 1 FROM gates WHERE zone = ?1 AND direction = 'out')";
        self.query_one(sql, [zone], |row| row.get(0))
    }

    /// The entries since that time which no exit has ended. One person's are together, newest first.
    pub fn open_entries(&self, since: Timestamp) -> Result<Vec<LastPassage>, StoreError> {
        let sql = "SELECT * FROM passages WHERE at >= ? AND direction IS NOT 'out' ORDER BY person, at DESC, number DESC";
        self.query_all(sql, [Millis(since)], LastPassage::read)
    }

    fn put_passage(&self, it: &LastPassage, is_local: bool) -> Result<(), StoreError> {
        let sql = "
            INSERT OR REPLACE INTO passages (person, zone, at, direction, gate, passback_until, is_local)
            VALUES (?, ?, ?, ?, ?, ?, ?)";
        self.execute(
            sql,
            (
                it.person,
                &it.zone,
                Millis(it.at),
                it.direction,
                &it.gate,
                it.passback_until.map(Millis),
                is_local,
            ),
        )
        .map(drop)
    }

    /// For someone who has left without passing a gate.
    pub fn mark_outside(&self, person: PersonKey, zone: &Zone) -> Result<(), StoreError> {
        match self.last_passage(person, &zone.id)? {
            Some(last) if !last.is_exit() || last.passback_until.is_some() => self.record_passage(
                (person, zone),
                (None, Some(Direction::Out)),
                Timestamp::now(),
            ),
            _ => Ok(()),
        }
    }

    /// At a centre, the passages of that campus. Without one, those recorded on this node.
    pub fn passages_after(
        &self,
        after: i64,
        campus: Option<&CampusId>,
    ) -> Result<PassagePage, StoreError> {
        let sql = "
            SELECT *, iif(?2 IS NULL, is_local, zone IN (
                SELECT id FROM zones WHERE coalesce(settings ->> 'campus', 'default') = ?2
            )) AS is_wanted
            FROM passages WHERE number > ?1 ORDER BY number LIMIT ?3";
        let rows: Vec<(i64, bool, _)> = self.query_all(sql, (after, campus, PAGE), |row| {
            Ok((
                row.get("number")?,
                row.get("is_wanted")?,
                LastPassage::read(row)?,
            ))
        })?;
        Ok(PassagePage {
            through: rows.last().map_or(after, |(number, ..)| *number),
            has_more: rows.len() == PAGE as usize,
            passages: (rows.into_iter())
                .filter_map(|(_, is_wanted, it)| is_wanted.then_some(it))
                .collect(),
        })
    }

    /// Keeps those that are later than this node's. A centre names the sender's campus, and takes
    /// only that campus's zones and people.
    pub fn merge_passages(
        &self,
        passages: Vec<LastPassage>,
        from: Option<&CampusId>,
    ) -> Result<(), StoreError> {
        let now = Timestamp::now();
        for mut passage in passages {
            if let Some(campus) = from {
                let sql = "SELECT EXISTS (SELECT 1 FROM people JOIN replicas ON kind = 'person' AND subject = key WHERE key = ? AND campus = ?)";
                if self
                    .zone(&passage.zone)?
                    .is_none_or(|zone| zone.campus != *campus)
                    || !self.query_one::<bool>(sql, (passage.person, campus), |row| row.get(0))?
                {
                    continue;
                } else if passage.at.duration_since(now) > MAX_CLOCK_LEAD {
                    passage.at = now;
                }
            }
            // On a tie an exit wins, so that every node keeps the same one.
            let order = |it: &LastPassage| (it.at.as_millisecond(), it.is_exit());
            if (self.last_passage(passage.person, &passage.zone)?)
                .is_none_or(|last| order(&last) < order(&passage))
            {
                self.put_passage(&passage, false)?;
            }
        }
        Ok(())
    }
}
