//! Deletes data past its retention, in small batches so that gate requests never wait long.

use std::time::Duration;

use jiff::Timestamp;
use menshen_access::{EXIT_GRACE, ErasureCause, PersonKey, TokenId};
use rusqlite::{Transaction, TransactionBehavior};
use serde::Serialize;
use serde_json::json;

use crate::changes::Subject;
use crate::error::default_if_damaged;
use crate::sql_types::Millis;
use crate::{AuditAction, Db, StoreError};

const ERASE_BATCH: u32 = 8;
const LAPSE_BATCH: u32 = 256;
/// How soon an expired visitor who is still inside is checked again.
const VISITOR_RECHECK: Duration = Duration::from_secs(10);
const DAY: u64 = 86_400;
/// The key-value entry with the retentions in force, in the order of `RETENTION_SETTINGS`.
const RETENTIONS_KEY: &str = "retentions";
/// Each setting, and how to count what it deletes before a time.
const RETENTION_SETTINGS: [(&str, &str); 4] = [
    (
        "expired_people_retention",
        "SELECT count(*) FROM people WHERE visitor = 0 AND ends_at <= ?",
    ),
    (
        "event_retention",
        "SELECT count(*) FROM events WHERE recorded_at < ?",
    ),
    ("audit_retention", "SELECT count(*) FROM audit WHERE at < ?"),
    (
        "visitor_log_retention",
        "SELECT count(*) FROM visits WHERE ends_at <= ?",
    ),
];

/// A retention that the config has made shorter, and that nobody has confirmed.
#[derive(Debug, PartialEq, Serialize, utoipa::ToSchema)]
pub struct Shortening {
    pub setting: &'static str,
    pub days_in_force: u64,
    pub days_wanted: u64,
    /// How many people, events, audit entries or visits it would delete now.
    pub deletes: i64,
}

impl std::fmt::Display for Shortening {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            setting,
            days_in_force,
            days_wanted,
            deletes,
        } = self;
        write!(
            f,
            "{setting} stays {days_in_force} days; the config's {days_wanted} would delete {deletes} records now"
        )
    }
}

fn before(now: Timestamp, time: Duration) -> Millis {
    Millis(now.checked_sub(time).unwrap_or(Timestamp::MIN))
}

impl Db {
    fn configured_retentions(&self) -> [Duration; 4] {
        let settings = &self.settings;
        [
            settings.expired_people_retention,
            settings.event_retention,
            settings.audit_retention,
            settings.visitor_log_retention,
        ]
    }

    fn retentions(&self) -> Result<[Duration; 4], StoreError> {
        Ok(self
            .kv_get(RETENTIONS_KEY)?
            .unwrap_or(self.configured_retentions()))
    }

    /// Runs at startup. Format 1 did not store its retentions, so they are inferred from its oldest
    /// records.
    pub(super) fn adopt_longer_retentions(&self) -> Result<(), StoreError> {
        let stored: Option<[Duration; 4]> = self.kv_get(RETENTIONS_KEY)?;
        let sql = "
            SELECT latest - (SELECT min(ends_at) FROM people WHERE visitor = 0),
                   latest - (SELECT recorded_at FROM events ORDER BY number LIMIT 1),
                   latest - (SELECT at FROM audit ORDER BY number LIMIT 1)
            FROM clock";
        let ages: [Option<i64>; 4] = self.query_one(sql, [], |row| {
            Ok([row.get(0)?, row.get(1)?, row.get(2)?, None])
        })?;
        let days = ages.map(|age| age.unwrap_or(0).max(0) as u64 / 1000 / DAY);
        let wanted = self.configured_retentions();
        let longest = std::array::from_fn(|at| match stored {
            Some(stored) => stored[at].max(wanted[at]),
            None if Duration::from_secs(days[at] * DAY) > wanted[at] => {
                Duration::from_secs((days[at] + 1) * DAY)
            }
            None => wanted[at],
        });
        if stored != Some(longest) {
            self.kv_put(RETENTIONS_KEY, &longest)?;
        }
        Ok(())
    }

    pub fn unconfirmed_shortenings(&self) -> Result<Vec<Shortening>, StoreError> {
        let mut all = Vec::new();
        let pairs = self
            .retentions()?
            .into_iter()
            .zip(self.configured_retentions());
        for ((setting, count), (in_force, wanted)) in RETENTION_SETTINGS.into_iter().zip(pairs) {
            if wanted < in_force {
                all.push(Shortening {
                    setting,
                    days_in_force: in_force.as_secs() / DAY,
                    days_wanted: wanted.as_secs() / DAY,
                    deletes: self
                        .query_one(count, [before(Timestamp::now(), wanted)], |row| row.get(0))?,
                });
            }
        }
        Ok(all)
    }

    pub fn confirm_retentions(&self) -> Result<(), StoreError> {
        self.kv_put(RETENTIONS_KEY, &self.configured_retentions())
    }

    pub(super) fn expire(&self, now: Timestamp) -> Result<(), StoreError> {
        let retentions @ [_, events, ..] = self.retentions()?;
        self.expire_events(now, events)
            .and(self.expire_retained(now))
            .and(self.allowing_edge_writes(|| self.expire_records(now, retentions)))
    }

    fn expire_records(&self, now: Timestamp, retentions: [Duration; 4]) -> Result<(), StoreError> {
        let [people, events, audit, visits] = retentions.map(|time| before(now, time));
        let passages = before(now, crate::PASSAGE_RETENTION);
        let (lapsed, now) = (before(now, EXIT_GRACE), Millis(now));
        // Checked first, since even a delete that finds nothing waits for the write lock.
        let due = "
            SELECT EXISTS (SELECT 1 FROM people WHERE visitor = 1 AND ends_at <= ?1)
                OR EXISTS (SELECT 1 FROM people WHERE visitor = 0 AND ends_at <= ?2)
                OR EXISTS (SELECT 1 FROM tokens WHERE expires_at <= ?1)
                OR EXISTS (SELECT 1 FROM passages WHERE at <= ?6)
                OR EXISTS (SELECT 1 FROM visits WHERE ends_at <= ?7)
                OR EXISTS (SELECT 1 FROM corrections WHERE made_at <= ?3)
                OR EXISTS (SELECT 1 FROM receipts WHERE erased_at <= ?4)
                OR EXISTS (SELECT 1 FROM people WHERE ends_at <= ?5 AND NOT has_lapsed AND NOT visitor)
                OR EXISTS (SELECT 1 FROM people WHERE changes_at <= ?1)
                OR EXISTS (SELECT 1 FROM person_days WHERE date < date(?3 / 1000, 'unixepoch'))
                OR coalesce((SELECT at FROM audit ORDER BY number LIMIT 1) < ?4, 0)";
        if !self.query_one(
            due,
            (&now, &people, &events, &audit, &lapsed, &passages, &visits),
            |row| row.get::<_, bool>(0),
        )? && !self.has_expired_months(now.0)?
        {
            return Ok(());
        }
        let transaction = Transaction::new_unchecked(&self.sql, TransactionBehavior::Immediate)?;
        self.erase_ended(ErasureCause::VisitEnded, &now)?;
        self.erase_ended(ErasureCause::Retention, &people)?;
        self.mark_lapsed(&lapsed)?;
        self.apply_planned_changes(&now)?;
        self.expire_months(now.0)?;
        let sql = "SELECT id FROM tokens WHERE expires_at <= ?";
        for id in self.query_all(sql, [&now], |row| row.get::<_, TokenId>(0))? {
            self.revoke_grant(&id)?;
            let action = AuditAction {
                action: "token.expire",
                person: None,
                detail: json!({ "id": id }),
            };
            self.audit(&TokenId::node(), action)?;
        }
        self.execute("DELETE FROM passages WHERE at <= ?", [&passages])?;
        self.execute("DELETE FROM visits WHERE ends_at <= ?", [&visits])?;
        if self.execute("DELETE FROM corrections WHERE made_at <= ?", [&events])? > 0 {
            self.record_expiry(events.0)?;
        }
        if self.execute(
            "DELETE FROM person_days WHERE date < date(? / 1000, 'unixepoch')",
            [&events],
        )? > 0
        {
            self.record_expiry(events.0)?;
        }
        self.execute("DELETE FROM receipts WHERE erased_at <= ?", [&audit])?;
        self.expire_audit(audit.0)?;
        Ok(transaction.commit()?)
    }

    /// So that no report mistakes expired data for an absence.
    pub(super) fn record_expiry(&self, before: Timestamp) -> Result<(), StoreError> {
        self.execute(
            "UPDATE clock SET expired_before = max(expired_before, ?)",
            [Millis(before)],
        )
        .map(drop)
    }

    fn erase_ended(&self, cause: ErasureCause, before: &Millis) -> Result<(), StoreError> {
        let sql = "SELECT key FROM people WHERE visitor = ? AND ends_at <= ? LIMIT ?";
        let visitors = cause == ErasureCause::VisitEnded;
        let ended: Vec<PersonKey> =
            self.query_all(sql, (visitors, before, ERASE_BATCH), |row| row.get(0))?;
        for key in ended {
            if visitors && self.may_be_leaving(key, before.0)? {
                let later = Millis(before.0.saturating_add(VISITOR_RECHECK).unwrap_or(before.0));
                self.execute("UPDATE people SET ends_at = ? WHERE key = ?", (later, key))?;
            } else {
                self.erase_person(key, cause, &TokenId::node())?;
            }
        }
        Ok(())
    }

    /// An edge cannot tell whether they entered at another edge, so it waits for its centre.
    fn may_be_leaving(&self, visitor: PersonKey, now: Timestamp) -> Result<bool, StoreError> {
        let person = default_if_damaged(self.person(visitor))?;
        let Some(end) = person.map_or(Ok(None), |it| self.validity_end(&it.profile))? else {
            return Ok(false);
        };
        Ok(now < end
            || before(now, EXIT_GRACE).0 < end
                && (self.settings.is_edge || self.is_inside(visitor, None, now)?))
    }

    fn mark_lapsed(&self, before: &Millis) -> Result<(), StoreError> {
        let sql =
            "SELECT key FROM people WHERE ends_at <= ? AND NOT has_lapsed AND NOT visitor LIMIT ?";
        for key in self.query_all(sql, (before, LAPSE_BATCH), |row| row.get(0))? {
            self.execute("UPDATE people SET has_lapsed = 1 WHERE key = ?", [key])?;
            self.log_change(Subject::Person(key))?;
        }
        Ok(())
    }
}
