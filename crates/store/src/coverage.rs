//! When punches could have been recorded on each campus, and which are known to be missing.

use std::ops::Range;

use jiff::Timestamp;
use menshen_access::{CampusId, ZoneId};

use crate::fleet::EdgeNode;
use crate::sql_types::Millis;
use crate::{Db, StoreError};

const FORMER_CAMPUSES: &str = "former-campuses";
/// The limit for one zone. Past it, the oldest move is forgotten.
const MAX_MOVES: usize = 400;

type Span = Range<Timestamp>;
/// The campuses that a zone has left, each with the time at which it left, in order.
type FormerCampuses = Vec<(Timestamp, CampusId)>;

impl Db {
    /// Call it after any change to a gate or a zone.
    pub(super) fn update_counting_periods(&self) -> Result<(), StoreError> {
        if self.settings.is_edge {
            return Ok(());
        }
        let now = Millis(Timestamp::now());
        let ended = "
            UPDATE counting_periods SET until = ?
            WHERE until IS NULL AND campus NOT IN (SELECT campus FROM counting_zones)";
        let begun = "
            INSERT INTO counting_periods SELECT DISTINCT campus, ?, NULL FROM counting_zones
            WHERE campus NOT IN (SELECT campus FROM counting_periods WHERE until IS NULL)";
        self.execute(ended, [&now])
            .and(self.execute(begun, [&now]))
            .map(drop)
    }

    /// Call it before a zone moves to another campus, or with `None` before it is deleted, so that
    /// its past punches stay on the old campus.
    pub(super) fn record_former_campus(
        &self,
        id: &ZoneId,
        to: Option<&CampusId>,
    ) -> Result<(), StoreError> {
        let Some(old) = self.zone(id)?.filter(|it| Some(&it.campus) != to) else {
            return Ok(());
        };
        let name = format!("{FORMER_CAMPUSES}/{}", id.as_str());
        let mut former = self
            .kv_get::<(ZoneId, FormerCampuses)>(&name)?
            .map_or(Vec::new(), |it| it.1);
        former.push((Timestamp::now(), old.campus));
        former.drain(..former.len().saturating_sub(MAX_MOVES));
        self.kv_put(&name, &(id, former))
    }

    pub fn former_campuses(&self) -> Result<Vec<(ZoneId, FormerCampuses)>, StoreError> {
        self.kv_list(FORMER_CAMPUSES)
    }

    /// When the campus had a gate that counts attendance, in order. An open period ends at
    /// `Timestamp::MAX`.
    pub fn counting_periods(&self, campus: &CampusId) -> Result<Vec<Span>, StoreError> {
        let sql = "SELECT since, until FROM counting_periods WHERE campus = ? ORDER BY since";
        self.query_all(sql, [campus], |row| {
            let (Millis(since), until): (_, Option<Millis>) = row.try_into()?;
            Ok(since..until.map_or(Timestamp::MAX, |it| it.0))
        })
    }

    /// From its first punch to its last, whether or not they have expired.
    pub fn punched_span(&self, campus: &CampusId) -> Result<Option<Span>, StoreError> {
        let sql = "
            SELECT min(first), max(last) FROM punch_spans JOIN zones ON zone = id
            WHERE coalesce(settings ->> 'campus', 'default') = ?";
        let (first, last): (Option<Millis>, Option<Millis>) =
            self.query_one(sql, [campus], |row| row.try_into())?;
        Ok(first.zip(last).map(|(first, last)| first.0..last.0))
    }

    /// The earliest time for which there is any attendance data.
    pub fn attendance_began(&self) -> Result<Option<Timestamp>, StoreError> {
        let sql = "
            SELECT min(time) FROM (
                SELECT min(first) AS time FROM punch_spans
                UNION ALL SELECT min(since) FROM counting_periods
                UNION ALL SELECT unixepoch(min(date)) * 1000 FROM corrections
                UNION ALL SELECT unixepoch(min(date)) * 1000 FROM person_days
            )";
        Ok(self
            .query_one(sql, [], |row| row.get::<_, Option<Millis>>(0))?
            .map(|it| it.0))
    }

    /// Events recorded before this time have been deleted.
    pub fn expired_before(&self) -> Result<Timestamp, StoreError> {
        self.query_one("SELECT expired_before FROM clock", [], |row| {
            Ok(row.get::<_, Millis>(0)?.0)
        })
    }

    /// For each zone, the number of pending captures and the span of their capture times.
    pub fn pending_spans(&self) -> Result<Vec<(ZoneId, i64, Span)>, StoreError> {
        let sql = "SELECT zone, count(*), min(captured_at), max(captured_at) FROM captures WHERE kept = 0 GROUP BY zone";
        self.query_all(sql, [], |row| {
            let (zone, count, Millis(first), Millis(last)) = row.try_into()?;
            Ok((zone, count, first..last))
        })
    }

    /// The time up to which the centre has all of this edge's punches.
    pub fn reported_through(&self, edge: &EdgeNode) -> Result<Option<Timestamp>, StoreError> {
        self.kv_get(&format!("reported/{}", edge.serial))
    }

    pub fn set_reported_through(
        &self,
        edge: &EdgeNode,
        through: Timestamp,
    ) -> Result<(), StoreError> {
        self.kv_put(&format!("reported/{}", edge.serial), &through)
    }

    pub fn zones_with_gates(&self) -> Result<Vec<ZoneId>, StoreError> {
        self.query_all("SELECT DISTINCT zone FROM gates", [], |row| row.get(0))
    }

    pub fn is_edge(&self) -> bool {
        self.settings.is_edge
    }
}
