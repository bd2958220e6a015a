//! The events that a guard must see, and who has acknowledged each. A trigger adds them.

use jiff::Timestamp;
use menshen_access::{Grant, TokenId};

use crate::sql_types::{Json, Millis};
use crate::{Db, Event, EventNumber, StoreError};

const IN_ZONES: &str = "(?1 = '[]' OR zone IN (SELECT value FROM json_each(?1)))";

pub struct Alarm {
    pub event: Event,
    pub acknowledged: Option<(Timestamp, TokenId)>,
}

impl Db {
    /// Those of the token's zones, the newest first.
    pub fn alarms(
        &self,
        by: &Grant,
        only_open: bool,
        before: i64,
        limit: usize,
    ) -> Result<Vec<Alarm>, StoreError> {
        let open = if only_open {
            "AND acknowledged_at IS NULL"
        } else {
            ""
        };
        let sql = format!(
            "SELECT event, acknowledged_at, acknowledged_by FROM alarms
             WHERE {IN_ZONES} AND event < ?2 {open} ORDER BY event DESC LIMIT ?3"
        );
        let rows: Vec<(_, Option<Millis>, _)> =
            self.query_all(&sql, (Json(&by.zones), before, limit as i64), |row| {
                row.try_into()
            })?;
        let alarm = |(number, at, who): (_, Option<Millis>, _)| {
            Ok(Alarm {
                event: self.event(number)?,
                acknowledged: at.map(|it| it.0).zip(who),
            })
        };
        rows.into_iter().map(alarm).collect()
    }

    pub fn open_alarm_count(&self, by: &Grant) -> Result<i64, StoreError> {
        let sql =
            format!("SELECT count(*) FROM alarms WHERE acknowledged_at IS NULL AND {IN_ZONES}");
        self.query_one(&sql, [Json(&by.zones)], |row| row.get(0))
    }

    /// Returns whether it was open, and in one of the token's zones.
    pub fn acknowledge_alarm(&self, by: &Grant, event: EventNumber) -> Result<bool, StoreError> {
        let sql = format!(
            "UPDATE alarms SET acknowledged_at = ?3, acknowledged_by = ?4
             WHERE {IN_ZONES} AND event = ?2 AND acknowledged_at IS NULL"
        );
        Ok(self.execute(
            &sql,
            (Json(&by.zones), event, Millis(Timestamp::now()), &by.id),
        )? > 0)
    }
}
