//! Erases a person, and keeps a receipt that does not hold their id.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::changes::Subject;
use super::ids::{Json, Millis};
use super::{Db, Deed, ErasureCause, PersonId, PersonKey, StoreError, TokenId, random};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Receipt {
    /// The audit log has it too.
    pub receipt: String,
    pub erased_at: Timestamp,
    pub cause: ErasureCause,
    pub by: TokenId,
    /// How many of each were erased.
    pub photos: usize,
    pub cards: usize,
    pub corrections: usize,
    pub kept_attempts: usize,
    /// How many events no longer say whose they are.
    pub events: usize,
}

impl Db {
    /// It decrypts nothing, so it works on a damaged record too.
    pub fn erase_person(
        &self,
        key: PersonKey,
        cause: ErasureCause,
        by: &TokenId,
    ) -> Result<Receipt, StoreError> {
        let now = Timestamp::now();
        self.forget_attempts(key)?;
        let receipt = Receipt {
            receipt: hex::encode(random::<8>()?),
            erased_at: Timestamp::from_second(now.as_second()).unwrap_or(now),
            cause,
            by: by.clone(),
            kept_attempts: self.destroy_secret(key)?,
            photos: self.run("DELETE FROM photos WHERE person = ?", [key])?,
            cards: self.run("DELETE FROM cards WHERE person = ?", [key])?,
            corrections: self.run("DELETE FROM corrections WHERE person = ?", [key])?,
            // Even under an opaque key, one person's comings and goings could tell who it was.
            events: self.run("UPDATE events SET person = NULL WHERE person = ?", [key])?,
        };
        let sql = "INSERT INTO receipts SELECT ?, lookup, ?, ? FROM people WHERE key = ?";
        self.run(
            sql,
            (
                &receipt.receipt,
                Millis(self.at_the_latest(now)),
                Json(&receipt),
                key,
            ),
        )?;
        self.run("DELETE FROM people WHERE key = ?", [key])?;
        self.log_tombstone(Subject::Person(key))?;
        let deed = Deed {
            action: "person.erase",
            person: None,
            detail: json!({ "receipt": receipt.receipt, "cause": cause }),
        };
        self.audit(by, deed).map(|()| receipt)
    }

    /// What would tie attempts to someone who is being erased, besides their events.
    pub(super) fn forget_attempts(&self, key: PersonKey) -> Result<(), StoreError> {
        self.delete_captures("kept = 0 AND claim = ?", [key])?;
        self.forget_phones(key)
    }

    /// Takes back an addition that came to nothing, and leaves no receipt. False, and nothing
    /// changes, if anything else has happened to them.
    pub fn discard_person(&self, key: PersonKey, by: &TokenId) -> Result<bool, StoreError> {
        let sql = "
            SELECT NOT EXISTS (SELECT 1 FROM events WHERE person = ?1)
               AND (SELECT json_group_array(json_array(actor, action)) FROM (SELECT * FROM audit ORDER BY number DESC LIMIT 10000) WHERE person = ?1)
                   = json_array(json_array(?2, 'person.add'))";
        if !self.one::<bool>(sql, (key, by), |row| row.get(0))? {
            return Ok(false);
        }
        self.destroy_secret(key)?;
        self.run("DELETE FROM people WHERE key = ?", [key])?;
        self.log_tombstone(Subject::Person(key))?;
        let deed = Deed {
            action: "person.discard",
            person: None,
            detail: json!({}),
        };
        self.audit(by, deed).map(|()| true)
    }

    /// Of everyone who has had this id, oldest first.
    pub fn receipts(&self, id: &PersonId) -> Result<Vec<Receipt>, StoreError> {
        let sql = "SELECT receipt FROM receipts WHERE lookup IN (?, ?) ORDER BY erased_at";
        self.all(
            sql,
            [self.id_lookup(id), self.id_lookup(&id.tidied())],
            |row| Ok(row.get::<_, Json<_>>(0)?.0),
        )
    }
}
