//! An encrypted key-value table, for small records that need no table of their own.

use serde::Serialize;
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

use crate::{Db, Key, StoreError};

impl Db {
    /// Derives a secret for this purpose. It survives a rotation of the master key.
    pub fn secret_for(&self, purpose: &str) -> Zeroizing<Vec<u8>> {
        self.keys.lookup("secret", purpose.as_bytes()).into()
    }

    pub fn kv_get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StoreError> {
        let sealed =
            self.query_optional("SELECT sealed FROM notes WHERE name = ?", [name], |row| {
                row.get(0)
            })?;
        sealed.map(|sealed| self.kv_open(name, sealed)).transpose()
    }

    /// The values whose names start with `folder/`.
    pub fn kv_list<T: DeserializeOwned>(&self, folder: &str) -> Result<Vec<T>, StoreError> {
        let sql = "SELECT name, sealed FROM notes WHERE name > ?1 || '/' AND name < ?1 || '0' ORDER BY name";
        let rows: Vec<(String, _)> = self.query_all(sql, [folder], |row| row.try_into())?;
        (rows
            .into_iter()
            .map(|(name, sealed)| self.kv_open(&name, sealed)))
        .collect()
    }

    pub fn kv_put(&self, name: &str, note: &impl Serialize) -> Result<(), StoreError> {
        let json = serde_json::to_vec(note).map_err(|_| StoreError::Damaged("note"))?;
        let sealed = Key::new(&self.secret_for("notes"))?.seal("note", name.as_bytes(), &json)?;
        (self.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (name, sealed))).map(drop)
    }

    pub fn kv_remove(&self, name: &str) -> Result<(), StoreError> {
        self.execute("DELETE FROM notes WHERE name = ?", [name])
            .map(drop)
    }

    /// Removes the values under `folder/`, except those named in `kept`.
    pub fn kv_prune(&self, folder: &str, kept: &[String]) -> Result<(), StoreError> {
        let sql = "DELETE FROM notes WHERE name > ?1 || '/' AND name < ?1 || '0' AND name NOT IN (SELECT value FROM json_each(?2))";
        self.execute(sql, (folder, crate::sql_types::Json(kept)))
            .map(drop)
    }

    fn kv_open<T: DeserializeOwned>(&self, name: &str, sealed: Vec<u8>) -> Result<T, StoreError> {
        let json = Key::new(&self.secret_for("notes"))?.open("note", name.as_bytes(), &sealed)?;
        serde_json::from_slice(&json).map_err(|_| StoreError::Damaged("note"))
    }
}
