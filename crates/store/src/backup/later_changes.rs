//! During a restore, reapplies the erasures and revocations that the original store has made since
//! the backup.

use std::fs::DirEntry;
use std::path::Path;

use menshen_access::{
    Calendar, ErasureCause, Gate, PersonKey, Schedule, ShiftRecord, Status, TokenId,
};
use rusqlite::types::Value;

use crate::error::unless_damaged;
use crate::{Db, Rule, StoreError, StoreSettings, db};

#[derive(Debug, Clone, Copy)]
pub struct Later<'a> {
    /// The data folder as it was last used, if it still exists.
    pub folder: Option<&'a Path>,
    /// Restores even if that is unreadable, which may undo revocations made since the backup.
    pub accepts_stale: bool,
}

impl Db {
    /// Opens a copy in `scratch` of the store in `folder`, which is left untouched. It tries the
    /// folder's own key, then each of `keys`.
    pub(super) fn open_later(
        &self,
        folder: &Path,
        keys: &[&Path],
        scratch: &Path,
    ) -> Result<Db, String> {
        let copy = || -> Result<Db, StoreError> {
            let (file, into) = (folder.join(db::FILE), scratch.join(db::FILE));
            if !file.exists() {
                return Err(StoreError::NoStore(folder.to_owned()));
            }
            db::connect(&file)?.execute(
                "VACUUM INTO CAST(? AS TEXT)",
                [into.as_os_str().as_encoded_bytes()],
            )?;
            let open = |master_key: &Path| {
                Db::open(&StoreSettings {
                    folder: scratch.to_owned(),
                    master_key: master_key.to_owned(),
                    ..(*self.settings).clone()
                })
            };
            let own = open(&StoreSettings::in_folder(folder).master_key);
            (keys.iter()).fold(own, |opened, key| {
                opened.or_else(|first| open(key).map_err(|_| first))
            })
        };
        // As after `mv data old`, when there was an `old` already.
        let mut inner = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let is_data = |it: &DirEntry| {
            !it.file_name().as_encoded_bytes().starts_with(b".")
                && it.path().join(db::FILE).exists()
        };
        if let Some(inner) = inner.find(is_data) {
            let [folder, inner] = [folder, &inner.path()].map(|it| it.display().to_string());
            return Err(format!(
                "{folder} holds another data folder, {inner}, which may be later"
            ));
        }
        let later = copy().map_err(|error| error.to_string())?;
        let has_passed = || later.audit_has_passed(self.audit_head()?);
        match later.secret_for("identity") == self.secret_for("identity")
            && has_passed().unwrap_or(false)
        {
            true => Ok(later),
            false => Err(format!(
                "the store in {} is another, or older than the backup",
                folder.display()
            )),
        }
    }

    /// People, gates and tokens keep only the rights that both stores give them. Zones and
    /// schedules cannot be ranked by strictness, so the newer store's are used.
    pub(super) fn take_away_as(&self, later: &Db) -> Result<(), StoreError> {
        for key in self.all::<PersonKey>("SELECT key FROM people", [], |row| row.get(0))? {
            self.narrow_as(later, key)?;
        }
        for key in later.all::<PersonKey>("SELECT key FROM people", [], |row| row.get(0))? {
            self.remember_barred(later, key)?;
        }
        let sql = "SELECT id, lookup, erased_at, receipt FROM receipts";
        for row in later.all::<(String, Vec<u8>, i64, String)>(sql, [], |row| row.try_into())? {
            self.run("INSERT OR IGNORE INTO receipts VALUES (?, ?, ?, ?)", row)?;
        }
        let sql = "UPDATE events SET person = NULL WHERE person NOT IN (SELECT key FROM people)";
        self.run(sql, [])?;
        self.save_time(later.latest_time()?)?;
        self.take_rules::<Calendar>(later)?;
        self.take_rules::<Schedule>(later)?;
        for shift in later.rules::<ShiftRecord>()? {
            if self.rule(shift.id())?.as_ref() != Some(&shift) {
                self.put_rule(shift.id(), &shift)?;
            }
        }
        for zone in later.zones()? {
            if self.zone(&zone.id)?.as_ref() != Some(&zone) {
                self.put_zone(&zone)?;
            }
        }
        for settings in later.all_campus_settings()? {
            self.put_campus_settings(&settings)?;
        }
        self.add_groups(later.group_names()?.iter())?;
        for gate in self.gates()? {
            match later.gate(gate.key)? {
                None => drop(self.revoke_gate(&gate.id)?),
                Some(it) if it == gate => {}
                Some(it) => self.narrow_gate(
                    Gate {
                        rights: gate.rights,
                        ..it.clone()
                    },
                    &it,
                )?,
            }
        }
        for grant in self.grants()? {
            if later.grant(&grant.id)?.as_ref() != Some(&grant) {
                self.revoke_grant(&grant.id)?;
            }
        }
        for member in self.members()? {
            if !member.revoked && later.member(member.serial)?.is_none_or(|it| it.revoked) {
                self.revoke_member(member)?;
            }
        }
        self.take_attendance(later)
    }

    /// Months closed since the backup stay closed, and anonymised timesheets stay anonymous.
    fn take_attendance(&self, later: &Db) -> Result<(), StoreError> {
        let tables = [
            "timesheet_keys",
            "timesheets",
            "months",
            "revised_months",
            "counting_periods",
        ];
        let sql = "SELECT key, erase_after FROM people";
        for (key, erase_after) in later.all::<(PersonKey, Value)>(sql, [], |row| row.try_into())? {
            let is_here = self.run(
                "UPDATE people SET erase_after = ? WHERE key = ?",
                (erase_after, key),
            )? > 0;
            if is_here && unless_damaged(self.person(key))?.is_some() {
                self.take_days_from(later, key)?;
            }
        }
        for table in tables.iter().rev() {
            self.run(&format!("DELETE FROM {table}"), [])?;
        }
        tables
            .iter()
            .try_for_each(|table| self.append_from(later, table, 0))?;
        self.note_counting()
    }

    /// Appends the newer audit entries and events. Call it before writing to either table.
    pub(super) fn take_history(&self, later: &Db) -> Result<(), StoreError> {
        self.append_from(later, "audit", self.audit_head()?.number)?;
        self.end_audit_as(later)?;
        let last = self.kept_events()?.last.0;
        if let Err(error) = self.append_from(later, "events", last) {
            tracing::warn!("not all the events since the backup could be read: {error}");
        }
        Ok(())
    }

    fn append_from(&self, later: &Db, table: &str, after: i64) -> Result<(), StoreError> {
        let sql = format!("SELECT * FROM {table} WHERE rowid > ? ORDER BY rowid");
        let mut reading = later.sql.prepare(&sql)?;
        let columns = reading.column_count();
        let insert = format!(
            "INSERT INTO {table} VALUES ({})",
            vec!["?"; columns].join(",")
        );
        let mut rows = reading.query([after])?;
        while let Some(row) = rows.next()? {
            let values = (0..columns).map(|column| row.get::<_, Value>(column));
            let values = values.collect::<Result<Vec<_>, _>>()?;
            self.run(&insert, rusqlite::params_from_iter(values))?;
        }
        Ok(())
    }

    /// Copies someone who was added and then restricted since the backup, with nothing that opens a
    /// door. Otherwise the next roster import would add them unrestricted.
    fn remember_barred(&self, later: &Db, key: PersonKey) -> Result<(), StoreError> {
        let Some(mut profile) = unless_damaged(later.person(key))?.map(|it| it.profile) else {
            return Ok(());
        };
        let listed_end = profile.listing.as_ref().and_then(|it| it.valid_until?.0);
        let has_lost = profile.status != Status::Active
            || !(profile.lost_cards.is_empty() && profile.former_cards.is_empty())
            || profile.withdrawn_at.is_some()
            || profile.valid_until != listed_end;
        if !has_lost || profile.visit.is_some() || self.person_key(&profile.id)?.is_some() {
            return Ok(());
        }
        if profile.status == Status::Active {
            profile.cards.clear();
            profile.listing.iter_mut().for_each(|it| it.cards = None);
        }
        profile.code_serial = profile.code_serial.wrapping_add(1);
        self.put_person_as(key, profile).map(drop)
    }

    fn narrow_as(&self, later: &Db, key: PersonKey) -> Result<(), StoreError> {
        let last = match later.person(key) {
            // Damage may be why the backup is needed.
            Err(StoreError::Damaged(_)) => return Ok(()),
            other => other?,
        };
        let Some(last) = last else {
            // The receipt is copied from the newer store instead.
            let receipt = self.erase_person(key, ErasureCause::Request, &TokenId::node())?;
            return self
                .run("DELETE FROM receipts WHERE id = ?", [receipt.receipt])
                .map(drop);
        };
        let photos = later.photo_keys(key)?;
        match unless_damaged(self.person(key))? {
            Some(mut person)
                if person.profile != last.profile || self.photo_keys(key)? != photos =>
            {
                // A group can restrict someone's hours, so dropping one could extend them.
                person.profile.groups = last.profile.groups.clone();
                person.profile.campuses = last.profile.campuses.clone();
                person.profile.shift = last.profile.shift.clone();
                person.profile.history = last.profile.history.clone();
                self.narrow_person(person, last.profile, Some(&photos))
            }
            _ => Ok(()),
        }
    }

    fn take_rules<R: Rule>(&self, later: &Db) -> Result<(), StoreError> {
        for id in later.rule_names::<R>()?.iter() {
            let last = later.rule::<R>(id)?;
            if let Some(rule) = last
                .as_ref()
                .filter(|_| self.rule(id).ok().flatten() != last)
            {
                self.put_rule(id, rule)?;
            }
        }
        Ok(())
    }
}
