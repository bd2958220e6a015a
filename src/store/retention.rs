//! Removes what has had its time, a batch at a time, so that no door waits long behind it.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Transaction, TransactionBehavior};
use serde_json::json;

use super::ids::Millis;
use super::{Db, Deed, ErasureCause, PersonKey, StoreError, TokenId};

const PEOPLE_AT_ONCE: u32 = 8;

impl Db {
    pub(super) fn expire(&self, now: Timestamp) -> Result<(), StoreError> {
        let events = self.expire_events(now, self.settings.event_retention);
        events
            .and(self.expire_kept(now))
            .and(self.licensed(|| self.expire_records(now)))
    }

    fn expire_records(&self, now: Timestamp) -> Result<(), StoreError> {
        let before = |time: Duration| Millis(now.checked_sub(time).unwrap_or(Timestamp::MIN));
        let settings = &self.settings;
        let [people, events, audit] = [
            settings.expired_people_retention,
            settings.event_retention,
            settings.audit_retention,
        ]
        .map(before);
        let now = Millis(now);
        // Asked first, since even a delete that finds nothing waits for the write lock.
        let due = "
            SELECT EXISTS (SELECT 1 FROM people WHERE visitor = 1 AND ends_at <= ?1)
                OR EXISTS (SELECT 1 FROM people WHERE visitor = 0 AND ends_at <= ?2)
                OR EXISTS (SELECT 1 FROM tokens WHERE expires_at <= ?1)
                OR EXISTS (SELECT 1 FROM presence WHERE until <= ?1)
                OR EXISTS (SELECT 1 FROM corrections WHERE made_at <= ?3)
                OR EXISTS (SELECT 1 FROM receipts WHERE erased_at <= ?4)
                OR coalesce((SELECT at FROM audit ORDER BY number LIMIT 1) < ?4, 0)";
        if !self.one(due, (&now, &people, &events, &audit), |row| {
            row.get::<_, bool>(0)
        })? {
            return Ok(());
        }
        let transaction = Transaction::new_unchecked(&self.sql, TransactionBehavior::Immediate)?;
        self.erase_ended(ErasureCause::VisitEnded, &now)?;
        self.erase_ended(ErasureCause::Retention, &people)?;
        let sql = "SELECT id FROM tokens WHERE expires_at <= ?";
        for id in self.all(sql, [&now], |row| row.get::<_, TokenId>(0))? {
            self.revoke_grant(&id)?;
            let deed = Deed {
                action: "token.expire",
                person: None,
                detail: json!({ "id": id }),
            };
            self.audit(&TokenId::node(), deed)?;
        }
        self.run("DELETE FROM presence WHERE until <= ?", [&now])?;
        self.run("DELETE FROM corrections WHERE made_at <= ?", [&events])?;
        self.run("DELETE FROM receipts WHERE erased_at <= ?", [&audit])?;
        self.expire_audit(audit.0)?;
        Ok(transaction.commit()?)
    }

    fn erase_ended(&self, cause: ErasureCause, before: &Millis) -> Result<(), StoreError> {
        let sql = "SELECT key FROM people WHERE visitor = ? AND ends_at <= ? LIMIT ?";
        let visitors = cause == ErasureCause::VisitEnded;
        let ended: Vec<PersonKey> =
            self.all(sql, (visitors, before, PEOPLE_AT_ONCE), |row| row.get(0))?;
        (ended.into_iter())
            .try_for_each(|key| self.erase_person(key, cause, &TokenId::node()).map(drop))
    }
}
