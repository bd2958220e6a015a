//! People, each with a key of their own that seals all that is known of them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::changes::Subject;
use super::error::unless_damaged;
use super::ids::sql_newtype;
use super::keys::Key;
use super::{Db, PersonId, PersonKey, StoreError, random};

const PAGE: u32 = 500;

/// Stored as JSON, so a field that is added later needs a default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub id: PersonId,
    pub name: String,
    /// Since when they consent to a face being enrolled, if they do.
    pub consented_at: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Person {
    pub key: PersonKey,
    pub profile: Profile,
    pub photos: u32,
}

/// A place in the list of people, which is in the order that they were added.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct PeopleCursor(i64);
sql_newtype!(PeopleCursor);

impl Db {
    pub fn person_key(&self, id: &PersonId) -> Result<Option<PersonKey>, StoreError> {
        let sql = "SELECT key FROM people WHERE lookup = ?";
        self.find(sql, [self.keys.lookup(id)], |row| row.get(0))
    }

    pub fn person_by_id(&self, id: &PersonId) -> Result<Option<Person>, StoreError> {
        self.person_key(id)?
            .map_or(Ok(None), |key| self.person(key))
    }

    pub fn person(&self, key: PersonKey) -> Result<Option<Person>, StoreError> {
        let Some(secret) = self.secret(key)? else {
            return Ok(None);
        };
        let sql = "
            SELECT profile, (SELECT count(*) FROM photos WHERE person = people.key)
            FROM people WHERE key = ?";
        let (sealed, photos): (Vec<u8>, u32) = self.one(sql, [key], |row| row.try_into())?;
        let profile = serde_json::from_slice(&secret.open("profile", &key.0, &sealed)?)
            .map_err(|_| StoreError::Damaged("profile"))?;
        Ok(Some(Person {
            key,
            profile,
            photos,
        }))
    }

    /// One page, and where the next one starts if there may be one.
    pub fn people(
        &self,
        after: PeopleCursor,
    ) -> Result<(Vec<Person>, Option<PeopleCursor>), StoreError> {
        let sql = "SELECT number, key FROM people WHERE number > ? ORDER BY number LIMIT ?";
        let rows: Vec<(PeopleCursor, PersonKey)> =
            self.all(sql, (after, PAGE), |row| row.try_into())?;
        let next = rows.get(PAGE as usize - 1).map(|(cursor, _)| *cursor);
        let mut people = Vec::with_capacity(rows.len());
        for (_, key) in rows {
            people.extend(unless_damaged(self.person(key))?);
        }
        Ok((people, next))
    }

    /// Adds the person, or replaces their profile. Withdrawing consent erases their face.
    pub fn put_person(&self, profile: Profile) -> Result<Person, StoreError> {
        let (key, mut photos) = match self.person_by_id(&profile.id)? {
            Some(person) => (person.key, person.photos),
            None => (PersonKey(random()?), 0),
        };
        let (slot, secret) = match self.slot(key)? {
            Some(_) if photos > 0 && profile.consented_at.is_none() => {
                self.run("DELETE FROM photos WHERE person = ?", [key])?;
                photos = 0;
                self.destroy_secret(key)?;
                self.new_secret(key)?
            }
            Some((slot, sealed)) => (slot, self.open_secret(key, &sealed)?),
            None => self.new_secret(key)?,
        };
        let json = serde_json::to_vec(&profile).map_err(|_| StoreError::Damaged("profile"))?;
        let sql = "
            INSERT INTO people (key, lookup, slot, profile) VALUES (?, ?, ?, ?)
            ON CONFLICT (key) DO UPDATE SET slot = excluded.slot, profile = excluded.profile";
        let sealed = secret.seal("profile", &key.0, &json)?;
        self.run(sql, (key, self.keys.lookup(&profile.id), slot, sealed))?;
        self.log_change(Subject::Person(key))?;
        Ok(Person {
            key,
            profile,
            photos,
        })
    }

    /// Whether there was such a person. It decrypts nothing, so it works on a damaged record too.
    pub fn erase_person(&self, id: &PersonId) -> Result<bool, StoreError> {
        let Some(key) = self.person_key(id)? else {
            return Ok(false);
        };
        self.destroy_secret(key)?;
        self.run("DELETE FROM people WHERE key = ?", [key])?;
        self.log_tombstone(Subject::Person(key))?;
        Ok(true)
    }

    pub(super) fn secret(&self, person: PersonKey) -> Result<Option<Key>, StoreError> {
        self.slot(person)?
            .map(|(_, sealed)| self.open_secret(person, &sealed))
            .transpose()
    }

    fn slot(&self, person: PersonKey) -> Result<Option<(i64, Vec<u8>)>, StoreError> {
        let sql = "SELECT slot, sealed FROM people JOIN person_keys USING (slot) WHERE key = ?";
        self.find(sql, [person], |row| row.try_into())
    }

    fn open_secret(&self, person: PersonKey, sealed: &[u8]) -> Result<Key, StoreError> {
        Key::new(&self.keys.master.open("person key", &person.0, sealed)?)
    }

    fn new_secret(&self, person: PersonKey) -> Result<(i64, Key), StoreError> {
        let bytes = Zeroizing::new(random::<32>()?);
        let sealed = self.keys.master.seal("person key", &person.0, &*bytes)?;
        self.run("INSERT INTO person_keys (sealed) VALUES (?)", [sealed])?;
        Ok((self.sql.last_insert_rowid(), Key::new(&*bytes)?))
    }

    /// SQLite zeroes a deleted row, but not the copies left where it once moved that row. Without
    /// the key, those cannot be read.
    fn destroy_secret(&self, person: PersonKey) -> Result<(), StoreError> {
        let sql = "
            UPDATE person_keys SET sealed = zeroblob(length(sealed))
            WHERE slot = (SELECT slot FROM people WHERE key = ?)";
        self.run(sql, [person])?;
        self.needs_scrub.set(true);
        Ok(())
    }
}
