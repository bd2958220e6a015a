//! The audit log, an HMAC chain. Both ends of the chain are authenticated too, so nobody without
//! the master key can change, add or drop an entry undetected.

use jiff::Timestamp;
use menshen_access::{Digest, PersonKey, TokenId};
use rusqlite::Row;
use serde_json::Value;

use crate::sql_types::Millis;
use crate::{Db, Identity, StoreError};

const PAGE: u32 = 500;

/// A change or an export to be audited.
pub struct AuditAction {
    pub action: &'static str,
    pub person: Option<PersonKey>,
    /// Outlasts an erasure, so it must identify nobody.
    pub detail: Value,
}

#[derive(Debug)]
pub struct AuditEntry {
    pub number: i64,
    pub at: Timestamp,
    pub actor: String,
    pub action: String,
    /// `None` once they are erased.
    pub person: Option<Identity>,
    pub detail: Value,
}

/// A place in the chain.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ChainLink {
    pub number: i64,
    pub mac: Digest,
}

#[derive(Debug, PartialEq)]
pub enum Tampering {
    /// This entry is changed or missing.
    At(i64),
    Ends,
    /// The head from an earlier check is not in the log.
    RolledBack,
}

struct AuditRow {
    number: i64,
    at: i64,
    actor: String,
    action: String,
    person: Option<Vec<u8>>,
    detail: String,
}

fn read(row: &Row<'_>) -> rusqlite::Result<(AuditRow, Vec<u8>)> {
    let written = AuditRow {
        number: row.get("number")?,
        at: row.get("at")?,
        actor: row.get("actor")?,
        action: row.get("action")?,
        person: row.get("person")?,
        detail: row.get("detail")?,
    };
    Ok((written, row.get("mac")?))
}

impl Db {
    /// Call it in the transaction that it describes, so that both commit together.
    pub fn audit(&self, actor: &TokenId, action: AuditAction) -> Result<(), StoreError> {
        self.write_audit(
            (actor.as_str(), action.action),
            action.person,
            &action.detail,
            None,
        )
    }

    /// `origin` is the MAC of the original, for an entry uploaded by an edge.
    pub(super) fn write_audit(
        &self,
        (actor, action): (&str, &str),
        person: Option<PersonKey>,
        detail: &Value,
        origin: Option<&[u8]>,
    ) -> Result<(), StoreError> {
        let (expired, last, ends_are_intact) = self.audit_ends()?;
        // After tampering, entries are still added, but the ends are left as evidence.
        let sql = "SELECT coalesce(max(number), 0) FROM audit";
        let highest: i64 = self.query_one(sql, [], |row| row.get(0))?;
        let entry = AuditRow {
            number: last.number.max(highest) + 1,
            at: Timestamp::now().as_millisecond(),
            actor: actor.to_owned(),
            action: action.to_owned(),
            person: person.map(|key| key.0.to_vec()),
            detail: detail.to_string(),
        };
        let link = self.chain_link(last, &entry);
        let sql = "
            INSERT INTO audit (number, at, actor, action, person, detail, mac, origin)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
        let AuditRow {
            number,
            at,
            actor,
            action,
            person,
            detail,
        } = entry;
        self.execute(
            sql,
            (number, at, actor, action, person, detail, link.mac, origin),
        )?;
        match ends_are_intact {
            true => self.set_audit_ends(expired, link),
            false => Ok(()),
        }
    }

    /// One page, and where the next one starts if there may be one.
    pub fn audit_entries(
        &self,
        after: i64,
        since: Timestamp,
        person: Option<PersonKey>,
        newest_first: bool,
    ) -> Result<(Vec<AuditEntry>, Option<i64>), StoreError> {
        let (beyond, order) = if newest_first {
            ("<", "DESC")
        } else {
            (">", "")
        };
        let sql = format!(
            "SELECT * FROM audit WHERE number {beyond} ?1 AND at >= ?2 AND (?3 IS NULL OR person = ?3)
             ORDER BY number {order} LIMIT ?4"
        );
        let rows = self.query_all(&sql, (after, Millis(since), person, PAGE), read)?;
        let next = rows.get(PAGE as usize - 1).map(|(entry, _)| entry.number);
        let show = |(entry, _): (AuditRow, _)| {
            let key = entry.person.and_then(|key| key.try_into().ok());
            Ok(AuditEntry {
                number: entry.number,
                at: Timestamp::from_millisecond(entry.at).unwrap_or_default(),
                actor: entry.actor,
                action: entry.action,
                person: self.identity(key.map(PersonKey))?,
                detail: serde_json::from_str(&entry.detail).unwrap_or_default(),
            })
        };
        let entries: Result<_, StoreError> = rows.into_iter().map(show).collect();
        Ok((entries?, next))
    }

    /// Returns the number of entries and the head. `noted` is the head from an earlier check,
    /// stored elsewhere: only it can reveal that the whole store was replaced by an older copy.
    pub fn verify_audit(
        &self,
        noted: Option<ChainLink>,
    ) -> Result<Result<(i64, ChainLink), Tampering>, StoreError> {
        let (expired, last, true) = self.audit_ends()? else {
            return Ok(Err(Tampering::Ends));
        };
        let mut link = expired;
        let mut is_seen = noted.is_none_or(|noted| noted.number < link.number || noted == link);
        let mut statement = self.sql.prepare("SELECT * FROM audit ORDER BY number")?;
        for row in statement.query_map([], read)? {
            let ((entry, mac), due) = (row?, link.number + 1);
            link = self.chain_link(link, &entry);
            if link.number != due || link.mac.0[..] != mac {
                return Ok(Err(Tampering::At(due)));
            }
            is_seen |= noted == Some(link);
        }
        Ok(match (link == last, is_seen) {
            (false, _) => Err(Tampering::At(link.number + 1)),
            (_, false) => Err(Tampering::RolledBack),
            _ => Ok((last.number - expired.number, last)),
        })
    }

    /// Removes one batch. It stops at an entry that fails verification, so that a forged date
    /// cannot make an entry expire.
    pub(super) fn expire_audit(&self, cutoff: Timestamp) -> Result<(), StoreError> {
        let (before, last, true) = self.audit_ends()? else {
            return Ok(());
        };
        let (mut expired, archived) =
            (before, self.archived_through(crate::fleet::Journal::Audit)?);
        for (entry, mac) in
            self.query_all("SELECT * FROM audit ORDER BY number LIMIT ?", [PAGE], read)?
        {
            let link = self.chain_link(expired, &entry);
            if entry.at >= cutoff.as_millisecond()
                || entry.number > archived
                || link.mac.0[..] != mac
            {
                break;
            }
            expired = link;
        }
        if expired != before {
            self.execute("DELETE FROM audit WHERE number <= ?", [expired.number])?;
            self.set_audit_ends(expired, last)?;
        }
        Ok(())
    }

    pub(super) fn audit_head(&self) -> Result<ChainLink, StoreError> {
        Ok(self.audit_ends()?.1)
    }

    /// Whether this log continues from that link.
    pub(super) fn audit_contains(&self, place: ChainLink) -> Result<bool, StoreError> {
        let (expired, ..) = self.audit_ends()?;
        let sql = "SELECT EXISTS (SELECT 1 FROM audit WHERE number = ? AND mac = ?)";
        Ok(expired.number >= place.number
            || self.query_one(sql, (place.number, place.mac), |row| row.get(0))?)
    }

    /// Call it after copying the newer log's entries. Ends that were tampered with are not copied,
    /// which leaves the evidence.
    pub(super) fn copy_audit_ends_from(&self, later: &Db) -> Result<(), StoreError> {
        let (expired, last, ends_are_intact) = later.audit_ends()?;
        if ends_are_intact {
            let own = self.audit_ends()?.0;
            let expired = if expired.number > own.number {
                expired
            } else {
                own
            };
            self.execute("DELETE FROM audit WHERE number <= ?", [expired.number])?;
            self.set_audit_ends(expired, last)?;
        }
        Ok(())
    }

    fn chain_link(&self, before: ChainLink, entry: &AuditRow) -> ChainLink {
        let mac = self.keys.audit_mac([
            &before.mac.0[..],
            &entry.number.to_le_bytes(),
            &entry.at.to_le_bytes(),
            entry.actor.as_bytes(),
            entry.action.as_bytes(),
            entry.person.as_deref().unwrap_or_default(),
            entry.detail.as_bytes(),
        ]);
        let number = entry.number;
        ChainLink { number, mac }
    }

    fn ends_mac(&self, expired: ChainLink, last: ChainLink) -> Digest {
        let [first, second] = [expired, last].map(|link| link.number.to_le_bytes());
        (self.keys).audit_mac([&first[..], &expired.mac.0, &second, &last.mac.0])
    }

    /// The last expired link, the head, and whether their MAC is valid.
    fn audit_ends(&self) -> Result<(ChainLink, ChainLink, bool), StoreError> {
        let sql = "SELECT expired, expired_mac, last, last_mac, mac FROM audit_ends";
        let link = |row: &Row<'_>, column| {
            let (number, mac) = (row.get(column)?, row.get(column + 1)?);
            Ok::<_, rusqlite::Error>(ChainLink { number, mac })
        };
        let read = |row: &Row<'_>| {
            Ok::<_, rusqlite::Error>((link(row, 0)?, link(row, 2)?, row.get::<_, Digest>(4)?))
        };
        Ok(
            match self
                .query_optional(sql, [], |row| Ok(read(row).ok()))?
                .flatten()
            {
                Some((expired, last, mac)) => (expired, last, self.ends_mac(expired, last) == mac),
                None => (ChainLink::START, ChainLink::START, false),
            },
        )
    }

    pub(super) fn set_audit_ends(
        &self,
        expired: ChainLink,
        last: ChainLink,
    ) -> Result<(), StoreError> {
        let sql = "INSERT OR REPLACE INTO audit_ends VALUES (1, ?, ?, ?, ?, ?)";
        let mac = self.ends_mac(expired, last);
        let values = (expired.number, expired.mac, last.number, last.mac, mac);
        self.execute(sql, values).map(drop)
    }
}

impl ChainLink {
    pub(super) const START: Self = Self {
        number: 0,
        mac: Digest([0; 32]),
    };
}
