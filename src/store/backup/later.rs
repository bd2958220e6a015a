//! The store that a backup was made from, as it was last. What it had taken away stays away.

use std::path::Path;

use crate::store::error::unless_damaged;
use crate::store::{
    Calendar, Db, ErasureCause, Gate, PersonKey, Rule, Schedule, StoreError, StoreSettings,
    TokenId, db,
};

/// What a restore knows of the time since the backup.
#[derive(Debug, Clone, Copy)]
pub struct Later<'a> {
    /// The data folder from that time, if it is still there.
    pub folder: Option<&'a Path>,
    /// If that cannot be read, the backup may undo what was taken away since.
    pub accepts_stale: bool,
}

impl Db {
    /// A copy in `scratch` of the store in `folder`, which is left as it is. It opens with any of `keys`.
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
        let later = copy().map_err(|error| error.to_string())?;
        let is_later =
            || Ok::<_, StoreError>(later.audit_head()?.number >= self.audit_head()?.number);
        match later.secret_for("identity") == self.secret_for("identity")
            && is_later().unwrap_or(false)
        {
            true => Ok(later),
            false => Err(format!(
                "the store in {} is another, or older than the backup",
                folder.display()
            )),
        }
    }

    /// People, gates and tokens keep only what both stores give them. Zones and hours, which no order
    /// ranks from wide to narrow, are the later store's.
    pub(super) fn take_away_as(&self, later: &Db) -> Result<(), StoreError> {
        for key in self.all::<PersonKey>("SELECT key FROM people", [], |row| row.get(0))? {
            self.narrow_as(later, key)?;
        }
        let sql = "SELECT id, lookup, erased_at, receipt FROM receipts";
        for row in later.all::<(String, Vec<u8>, i64, String)>(sql, [], |row| row.try_into())? {
            self.run("INSERT OR IGNORE INTO receipts VALUES (?, ?, ?, ?)", row)?;
        }
        self.save_time(later.latest_time()?)?;
        self.take_rules::<Calendar>(later)?;
        self.take_rules::<Schedule>(later)?;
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
        Ok(())
    }

    fn narrow_as(&self, later: &Db, key: PersonKey) -> Result<(), StoreError> {
        let last = match later.person(key) {
            // Damage may be why the backup is needed.
            Err(StoreError::Damaged(_)) => return Ok(()),
            other => other?,
        };
        let Some(last) = last else {
            return self
                .erase_person(key, ErasureCause::Request, &TokenId::node())
                .map(drop);
        };
        let photos = later.photo_keys(key)?;
        match unless_damaged(self.person(key))? {
            Some(mut person)
                if person.profile != last.profile || self.photo_keys(key)? != photos =>
            {
                // A group can narrow someone's hours, so leaving one out could widen them.
                person.profile.groups = last.profile.groups.clone();
                person.profile.campuses = last.profile.campuses.clone();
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
