//! Erases a person, and keeps a receipt that does not hold their id.

use jiff::Timestamp;
use menshen_access::{ErasureCause, Moment, Month, Person, PersonId, PersonKey, Profile, TokenId};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use crate::changes::Subject;
use crate::sql_types::{Json, Millis};
use crate::{AuditAction, Db, StoreError, random};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Receipt {
    /// The receipt's id, which is also in the audit log.
    pub receipt: String,
    pub erased_at: Timestamp,
    pub cause: ErasureCause,
    pub by: TokenId,
    /// The number of photos erased. The next three fields count the same way.
    pub photos: usize,
    pub cards: usize,
    pub corrections: usize,
    pub kept_attempts: usize,
    /// The number of events that no longer identify the person.
    pub events: usize,
}

impl Receipt {
    fn blank(now: Timestamp, cause: ErasureCause, by: &TokenId) -> Result<Self, StoreError> {
        Ok(Self {
            receipt: hex::encode(random::<8>()?),
            erased_at: Timestamp::from_second(now.as_second()).unwrap_or(now),
            cause,
            by: by.clone(),
            photos: 0,
            cards: 0,
            corrections: 0,
            kept_attempts: 0,
            events: 0,
        })
    }
}

impl Db {
    /// It decrypts nothing, so it works on a damaged record too.
    pub fn erase_person(
        &self,
        key: PersonKey,
        cause: ErasureCause,
        by: &TokenId,
    ) -> Result<Receipt, StoreError> {
        if cause == ErasureCause::Request {
            self.anonymise_timesheets("person = ?", [key])?;
            self.execute(
                "DELETE FROM visits WHERE lookup = (SELECT lookup FROM people WHERE key = ?)",
                [key],
            )?;
        }
        self.erase_all_but_timesheets(key, cause, by)
    }

    /// Erases their face, cards, codes and phones, and ends their access. The rest is erased when
    /// that month is closed.
    pub fn erase_after_closing(&self, person: Person, month: Month) -> Result<(), StoreError> {
        let (key, old, now) = (person.key, person.profile, Timestamp::now());
        let has_ended = self.validity_end(&old)?.is_some_and(|end| end <= now);
        self.unlink_attempts(key)?;
        self.put_person(Profile {
            consented_at: None,
            learning_consented_at: None,
            withdrawn_at: Some(now),
            cards: Default::default(),
            lost_cards: Default::default(),
            former_cards: Vec::new(),
            listing: None,
            pin: None,
            code_serial: old.code_serial.wrapping_add(1),
            valid_until: old
                .valid_until
                .filter(|_| has_ended)
                .or(Some(Moment::Instant(now))),
            ..old
        })?;
        // A new key, so that no earlier copy of their cards can be read.
        self.erase_face(key)?;
        self.execute(
            "UPDATE people SET erase_after = ? WHERE key = ?",
            (month, key),
        )
        .map(drop)
    }

    /// Dequeues the people whose erasure waited for this month to close, and returns those who have
    /// not become valid again.
    pub fn take_due_erasures(&self, month: Month) -> Result<Vec<Person>, StoreError> {
        let sql = "UPDATE people SET erase_after = NULL WHERE erase_after <= ? RETURNING key";
        let mut all = Vec::new();
        for key in self.query_all::<PersonKey>(sql, [month], |row| row.get(0))? {
            if let Some(person) = crate::error::default_if_damaged(self.person(key))?
                && self
                    .validity_end(&person.profile)?
                    .is_some_and(|end| end <= Timestamp::now())
            {
                all.push(person);
            }
        }
        Ok(all)
    }

    /// For someone who is only in closed months or the visitors' log.
    pub fn erase_from_archives(
        &self,
        id: &PersonId,
        by: &TokenId,
    ) -> Result<Option<Receipt>, StoreError> {
        let lookup = self.id_lookup(id);
        let visits = self.execute("DELETE FROM visits WHERE lookup = ?", [&lookup])?;
        if visits == 0 && self.months_naming(id)?.is_empty() {
            return Ok(None);
        }
        let now = Timestamp::now();
        let receipt = Receipt::blank(now, ErasureCause::Request, by)?;
        self.anonymise_timesheets("lookup = ?", [&lookup])?;
        self.execute(
            "INSERT INTO receipts VALUES (?, ?, ?, ?)",
            (&receipt.receipt, &lookup, Millis(now), Json(&receipt)),
        )?;
        self.audit_erasure(receipt).map(Some)
    }

    pub fn erase_all_but_timesheets(
        &self,
        key: PersonKey,
        cause: ErasureCause,
        by: &TokenId,
    ) -> Result<Receipt, StoreError> {
        let now = Timestamp::now();
        self.unlink_attempts(key)?;
        self.execute("DELETE FROM revised_months WHERE person = ?", [key])?;
        let receipt = Receipt {
            kept_attempts: self.destroy_secret(key)?,
            photos: self.execute("DELETE FROM photos WHERE person = ?", [key])?,
            cards: self.execute("DELETE FROM cards WHERE person = ?", [key])?,
            corrections: self.execute("DELETE FROM corrections WHERE person = ?", [key])?,
            // Even under an opaque key, one person's comings and goings could tell who it was.
            events: self.execute("UPDATE events SET person = NULL WHERE person = ?", [key])?,
            ..Receipt::blank(now, cause, by)?
        };
        let sql = "INSERT INTO receipts SELECT ?, lookup, ?, ? FROM people WHERE key = ?";
        self.execute(
            sql,
            (
                &receipt.receipt,
                Millis(self.latest_plausible(now)),
                Json(&receipt),
                key,
            ),
        )?;
        self.execute("DELETE FROM people WHERE key = ?", [key])?;
        self.log_tombstone(Subject::Person(key))?;
        self.audit_erasure(receipt)
    }

    fn audit_erasure(&self, receipt: Receipt) -> Result<Receipt, StoreError> {
        let action = AuditAction {
            action: "person.erase",
            person: None,
            detail: json!({ "receipt": receipt.receipt, "cause": receipt.cause }),
        };
        self.audit(&receipt.by, action).map(|()| receipt)
    }

    /// Removes what links attempts to someone being erased, other than their events.
    pub(super) fn unlink_attempts(&self, key: PersonKey) -> Result<(), StoreError> {
        self.delete_captures("kept = 0 AND claim = ?", [key])?;
        self.anonymise_phones(key)
    }

    /// Undoes adding a person, without a receipt. Returns false and changes nothing if they have
    /// any event or other audit entry.
    pub fn discard_person(&self, key: PersonKey, by: &TokenId) -> Result<bool, StoreError> {
        let sql = "
            SELECT NOT EXISTS (SELECT 1 FROM events WHERE person = ?1)
               AND (SELECT json_group_array(json_array(actor, action)) FROM (SELECT * FROM audit ORDER BY number DESC LIMIT 10000) WHERE person = ?1)
                   = json_array(json_array(?2, 'person.add'))";
        if !self.query_one::<bool>(sql, (key, by), |row| row.get(0))? {
            return Ok(false);
        }
        self.destroy_secret(key)?;
        self.execute("DELETE FROM visits WHERE person = ?", [key])?;
        self.execute("DELETE FROM people WHERE key = ?", [key])?;
        self.log_tombstone(Subject::Person(key))?;
        let action = AuditAction {
            action: "person.discard",
            person: None,
            detail: json!({}),
        };
        self.audit(by, action).map(|()| true)
    }

    /// The receipts of everyone who has had this id, oldest first.
    pub fn receipts(&self, id: &PersonId) -> Result<Vec<Receipt>, StoreError> {
        let sql = "SELECT receipt FROM receipts WHERE lookup IN (?, ?) ORDER BY erased_at";
        self.query_all(
            sql,
            [self.id_lookup(id), self.id_lookup(&id.normalized())],
            |row| Ok(row.get::<_, Json<_>>(0)?.0),
        )
    }
}
