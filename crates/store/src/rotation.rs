//! Changes the master key of a store that no node has open.

use std::fs;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use menshen_access::TokenId;
use serde_json::json;

use crate::key_file::give_to_owner_of;
use crate::keys::{Key, STORE_KEYS, next_key_file};
use crate::lock::FolderLock;
use crate::{AuditAction, Db, StoreError, StoreSettings, db, read_secret, write_secret};

pub struct Rotated {
    pub new_key: PathBuf,
    /// Earlier backups still need it.
    pub old_key: PathBuf,
}

/// Uses the key in `new_key`, which is created if missing. By default a fresh key replaces the old
/// file. If interrupted at any point, it leaves a store that opens.
pub fn rotate(settings: &StoreSettings, new_key: Option<&Path>) -> Result<Rotated, StoreError> {
    if !settings.folder.join(db::FILE).exists() {
        return Err(StoreError::NoStore(settings.folder.clone()));
    }
    let _lock = FolderLock::exclusive(&settings.folder)?;
    let (db, file) = (Db::open(settings)?, &settings.master_key);
    let Some(new_key) = new_key else {
        let until = Timestamp::now()
            .strftime("until-%Y%m%dT%H%M%S%3f")
            .to_string();
        let (next, old_key) = (next_key_file(file), file.with_added_extension(until));
        write_secret(&old_key, &read_secret(file)?.unwrap_or_default())?;
        db.reseal(&Key::read_or_create(&next)?)?;
        [&old_key, &next]
            .iter()
            .for_each(|it| give_to_owner_of(&settings.folder, it));
        fs::rename(&next, file).map_err(|cause| StoreError::file(file, cause))?;
        let new_key = file.clone();
        return Ok(Rotated { new_key, old_key });
    };
    db.reseal(&Key::read_or_create(new_key)?)?;
    give_to_owner_of(&settings.folder, new_key);
    Ok(Rotated {
        new_key: new_key.to_owned(),
        old_key: file.clone(),
    })
}

impl Db {
    /// Each key is overwritten in place. One that is damaged stays as it is.
    fn reseal(&self, new: &Key) -> Result<(), StoreError> {
        let transaction = self.sql.unchecked_transaction()?;
        let again = |what, owner: &[u8], sealed: Vec<u8>| {
            let opened = self.keys.master.open(what, owner, &sealed);
            opened.map_or(Ok(sealed), |key| new.seal(what, owner, &key))
        };
        for name in STORE_KEYS {
            let sql = "SELECT sealed FROM store_keys WHERE name = ?";
            let sealed = again(name, &[], self.query_one(sql, [name], |row| row.get(0))?)?;
            self.execute(
                "UPDATE store_keys SET sealed = ? WHERE name = ?",
                (sealed, name),
            )?;
        }
        for (what, read, write) in [
            (
                "person key",
                "SELECT slot, key, sealed FROM people JOIN person_keys USING (slot)",
                "UPDATE person_keys SET sealed = ? WHERE slot = ?",
            ),
            (
                "capture key",
                "SELECT number, file, sealed_key FROM captures",
                "UPDATE captures SET sealed_key = ? WHERE number = ?",
            ),
        ] {
            let rows: Vec<(i64, Vec<u8>, Vec<u8>)> =
                self.query_all(read, [], |row| row.try_into())?;
            for (row, owner, sealed) in rows {
                self.execute(write, (again(what, &owner, sealed)?, row))?;
            }
        }
        let action = AuditAction {
            action: "key.rotate",
            person: None,
            detail: json!({}),
        };
        self.audit(&TokenId::node(), action)?;
        transaction.commit()?;
        self.scrub()
    }
}
