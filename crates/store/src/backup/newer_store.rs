//! During a restore, reapplies the erasures and revocations that the original store has made since
//! the backup, and copies its records.

use std::fs::DirEntry;
use std::path::Path;

use menshen_access::{
    Calendar, ErasureCause, Gate, PersonId, PersonKey, Schedule, ShiftRecord, Status, TokenId,
};
use rusqlite::types::Value;

use crate::error::default_if_damaged;
use crate::sql_types::Millis;
use crate::{Db, Rule, StoreError, StoreSettings, db};

#[derive(Debug, Clone, Copy)]
pub struct NewerStore<'a> {
    /// The data folder as it was last used, if it still exists.
    pub folder: Option<&'a Path>,
    /// Restores even if that is unreadable, which may undo revocations made since the backup.
    pub accepts_stale: bool,
}

impl Db {
    /// Opens a copy in `scratch` of the store in `folder`, which is left untouched. It tries the
    /// folder's own key, then each of `keys`.
    pub(super) fn open_newer_store(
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
        let newer = copy().map_err(|error| error.to_string())?;
        let has_passed = || newer.audit_contains(self.audit_head()?);
        match newer.secret_for("identity") == self.secret_for("identity")
            && has_passed().unwrap_or(false)
        {
            true => Ok(newer),
            false => Err(format!(
                "the store in {} is another, or older than the backup",
                folder.display()
            )),
        }
    }

    /// People, gates and tokens keep only the rights that both stores give them. Zones and
    /// schedules cannot be ranked by strictness, so the newer store's are used.
    pub(super) fn reapply_revocations(&self, newer: &Db) -> Result<(), StoreError> {
        for key in self.query_all::<PersonKey>("SELECT key FROM people", [], |row| row.get(0))? {
            self.restrict_to_newer(newer, key)?;
        }
        for key in newer.query_all::<PersonKey>("SELECT key FROM people", [], |row| row.get(0))? {
            self.copy_newcomer(newer, key)?;
        }
        let sql = "SELECT id, lookup, erased_at, receipt FROM receipts";
        for row in
            newer.query_all::<(String, Vec<u8>, i64, String)>(sql, [], |row| row.try_into())?
        {
            self.execute("INSERT OR IGNORE INTO receipts VALUES (?, ?, ?, ?)", row)?;
        }
        let sql = "UPDATE events SET person = NULL WHERE person NOT IN (SELECT key FROM people)";
        self.execute(sql, [])?;
        self.save_time(newer.latest_time()?)?;
        self.copy_rules::<Calendar>(newer)?;
        self.copy_rules::<Schedule>(newer)?;
        for shift in newer.rules::<ShiftRecord>()? {
            if self.rule(shift.id())?.as_ref() != Some(&shift) {
                self.put_rule(shift.id(), &shift)?;
            }
        }
        for zone in newer.zones()? {
            if self.zone(&zone.id)?.as_ref() != Some(&zone) {
                self.put_zone(&zone)?;
            }
        }
        for settings in newer.all_campus_settings()? {
            self.put_campus_settings(&settings)?;
        }
        self.add_groups(newer.group_names()?.iter())?;
        for gate in self.gates()? {
            match newer.gate(gate.key)? {
                None => drop(self.revoke_gate(&gate.id)?),
                Some(it) if it == gate => {}
                Some(it) => self.restrict_gate(
                    Gate {
                        rights: gate.rights,
                        ..it.clone()
                    },
                    &it,
                )?,
            }
        }
        for grant in self.grants()? {
            if newer.grant(&grant.id)?.as_ref() != Some(&grant) {
                self.revoke_grant(&grant.id)?;
            }
        }
        for member in self.edge_nodes()? {
            if !member.revoked && newer.edge_node(member.serial)?.is_none_or(|it| it.revoked) {
                self.revoke_edge_node(member)?;
            }
        }
        self.copy_attendance(newer)
    }

    /// Months closed since the backup stay closed, and anonymised timesheets stay anonymous.
    fn copy_attendance(&self, newer: &Db) -> Result<(), StoreError> {
        let tables = [
            "timesheet_keys",
            "timesheets",
            "months",
            "revised_months",
            "counting_periods",
        ];
        let sql = "SELECT key, erase_after FROM people";
        for (key, erase_after) in
            newer.query_all::<(PersonKey, Value)>(sql, [], |row| row.try_into())?
        {
            let is_here = self.execute(
                "UPDATE people SET erase_after = ? WHERE key = ?",
                (erase_after, key),
            )? > 0;
            if is_here && default_if_damaged(self.person(key))?.is_some() {
                self.copy_days_from(newer, key)?;
            }
        }
        for table in tables.iter().rev() {
            self.execute(&format!("DELETE FROM {table}"), [])?;
        }
        tables
            .iter()
            .try_for_each(|table| self.append_from(newer, table, 0))?;
        self.update_counting_periods()
    }

    /// Appends the newer audit entries and events. Call it before writing to either table.
    pub(super) fn copy_history(&self, newer: &Db) -> Result<(), StoreError> {
        self.append_from(newer, "audit", self.audit_head()?.number)?;
        self.copy_audit_ends_from(newer)?;
        let last = self.event_range()?.last.0;
        if let Err(error) = self.append_from(newer, "events", last) {
            tracing::warn!("not all the events since the backup could be read: {error}");
        }
        Ok(())
    }

    fn append_from(&self, newer: &Db, table: &str, after: i64) -> Result<(), StoreError> {
        let sql = format!("SELECT * FROM {table} WHERE rowid > ? ORDER BY rowid");
        let mut reading = newer.sql.prepare(&sql)?;
        let columns = reading.column_count();
        let insert = format!(
            "INSERT INTO {table} VALUES ({})",
            vec!["?"; columns].join(",")
        );
        let mut rows = reading.query([after])?;
        while let Some(row) = rows.next()? {
            let values = (0..columns).map(|column| row.get::<_, Value>(column));
            let values = values.collect::<Result<Vec<_>, _>>()?;
            self.execute(&insert, rusqlite::params_from_iter(values))?;
        }
        Ok(())
    }

    /// Copies someone who was added since the backup, with nothing that opens a door, if they have
    /// records or were restricted. Otherwise those records would be lost, and the next roster import
    /// would add them unrestricted.
    fn copy_newcomer(&self, newer: &Db, key: PersonKey) -> Result<(), StoreError> {
        let Some(mut profile) = default_if_damaged(newer.person(key))?.map(|it| it.profile) else {
            return Ok(());
        };
        let listed_end = profile.listing.as_ref().and_then(|it| it.valid_until?.0);
        let has_lost = profile.status != Status::Active
            || !(profile.lost_cards.is_empty() && profile.former_cards.is_empty())
            || profile.withdrawn_at.is_some()
            || profile.valid_until != listed_end;
        if profile.visit.is_some() || self.person_key(&profile.id)?.is_some() {
            return Ok(());
        }
        let sql = "
            SELECT EXISTS (SELECT 1 FROM events WHERE person = ?1)
                OR EXISTS (SELECT 1 FROM person_days WHERE person = ?1)
                OR EXISTS (SELECT 1 FROM corrections WHERE person = ?1)";
        if !(has_lost || newer.query_one(sql, [key], |row| row.get(0))?) {
            return Ok(());
        }
        if profile.status == Status::Active {
            profile.cards.clear();
            profile.listing.iter_mut().for_each(|it| it.cards = None);
        }
        profile.code_serial = profile.code_serial.wrapping_add(1);
        self.put_person_as(key, profile)?;
        let sql = "UPDATE people SET added_at = ? WHERE key = ?";
        self.execute(sql, (Millis(newer.added_at(key)?), key))
            .map(drop)
    }

    /// The staff who are missing here, or lack a card or a face that the newer store has.
    pub(super) fn incomplete_people(&self, newer: &Db) -> Result<Vec<PersonId>, StoreError> {
        let (mut ids, sql) = (Vec::new(), "SELECT key FROM people WHERE NOT visitor");
        for key in newer.query_all::<PersonKey>(sql, [], |row| row.get(0))? {
            let Some(last) = default_if_damaged(newer.person(key))? else {
                continue;
            };
            let is_whole = default_if_damaged(self.person(key))?.is_some_and(|own| {
                own.profile.cards.is_superset(&last.profile.cards)
                    && (own.photos > 0 || last.photos == 0)
            });
            ids.extend((!is_whole).then_some(last.profile.id));
        }
        Ok(ids)
    }

    fn restrict_to_newer(&self, newer: &Db, key: PersonKey) -> Result<(), StoreError> {
        let last = match newer.person(key) {
            // Damage may be why the backup is needed.
            Err(StoreError::Damaged(_)) => return Ok(()),
            other => other?,
        };
        let Some(last) = last else {
            // The receipt is copied from the newer store instead.
            let receipt = self.erase_person(key, ErasureCause::Request, &TokenId::node())?;
            return self
                .execute("DELETE FROM receipts WHERE id = ?", [receipt.receipt])
                .map(drop);
        };
        let photos = newer.photo_keys(key)?;
        match default_if_damaged(self.person(key))? {
            Some(mut person)
                if person.profile != last.profile || self.photo_keys(key)? != photos =>
            {
                // A group can restrict someone's hours, so dropping one could extend them.
                person.profile.groups = last.profile.groups.clone();
                person.profile.campuses = last.profile.campuses.clone();
                person.profile.shift = last.profile.shift.clone();
                person.profile.history = last.profile.history.clone();
                self.restrict_person(person, last.profile, Some(&photos))
            }
            _ => Ok(()),
        }
    }

    fn copy_rules<R: Rule>(&self, newer: &Db) -> Result<(), StoreError> {
        for id in newer.rule_names::<R>()?.iter() {
            let last = newer.rule::<R>(id)?;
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
