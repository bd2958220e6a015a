//! People, each with their own key, which encrypts all of their data.

use std::collections::BTreeSet;

use jiff::Timestamp;
use menshen_access::{
    DatedFields, Fingerprint, Person, PersonId, PersonKey, Profile, Status, sql_newtype,
};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::changes::Subject;
use crate::error::default_if_damaged;
use crate::keys::Key;
use crate::sql_types::{Json, Millis};
use crate::{Db, StoreError, random};

/// Bounds the work for one page, however few people match, so that no listing blocks another.
const MAX_SCANNED_PER_PAGE: u32 = 20_000;

/// A position in the list of people, which is in the order that they were added.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct PeopleCursor(pub i64);
sql_newtype!(PeopleCursor);

impl Db {
    pub(super) fn id_lookup(&self, id: &PersonId) -> Vec<u8> {
        self.keys.lookup("id", id.as_str().as_bytes())
    }

    pub fn person_key(&self, id: &PersonId) -> Result<Option<PersonKey>, StoreError> {
        let sql = "SELECT key FROM people WHERE lookup = ?";
        self.query_optional(sql, [self.id_lookup(id)], |row| row.get(0))
    }

    pub fn person_by_id(&self, id: &PersonId) -> Result<Option<Person>, StoreError> {
        self.person_key(id)?
            .map_or(Ok(None), |key| self.person(key))
    }

    pub fn person(&self, key: PersonKey) -> Result<Option<Person>, StoreError> {
        let sql = "SELECT sealed, profile FROM people JOIN person_keys USING (slot) WHERE key = ?";
        let found: Option<(Vec<u8>, Vec<u8>)> =
            self.query_optional(sql, [key], |row| row.try_into())?;
        let profile = found.map(|(secret, sealed)| self.open_profile(key, &secret, &sealed));
        profile
            .map(|profile| self.with_photos(key, profile?))
            .transpose()
    }

    /// Up to `limit` matching people, and the next cursor if there may be more.
    pub fn people(
        &self,
        after: PeopleCursor,
        limit: usize,
        is_wanted: impl Fn(&Profile) -> bool,
    ) -> Result<(Vec<Person>, Option<PeopleCursor>), StoreError> {
        let sql = "
            SELECT number, key, sealed, profile FROM people JOIN person_keys USING (slot)
            WHERE number > ? ORDER BY number";
        self.scan_people(sql, [after], limit, is_wanted)
    }

    /// As [`Self::people`], of those who have no template from any of these models, or no photo if
    /// no model is given.
    pub fn people_without_face(
        &self,
        models: &[&Fingerprint],
        after: PeopleCursor,
        limit: usize,
        is_wanted: impl Fn(&Profile) -> bool,
    ) -> Result<(Vec<Person>, Option<PeopleCursor>), StoreError> {
        let sql = "
            SELECT number, key, sealed, profile FROM people JOIN person_keys USING (slot)
            WHERE number > ?1 AND NOT EXISTS (
                SELECT 1 FROM photos WHERE person = people.key AND (?2 = '[]' OR EXISTS (
                    SELECT 1 FROM templates WHERE photo = photos.key AND model IN (SELECT value FROM json_each(?2))
                ))
            ) ORDER BY number";
        self.scan_people(sql, (after, Json(models)), limit, is_wanted)
    }

    pub fn has_people(&self) -> Result<bool, StoreError> {
        self.query_one("SELECT EXISTS (SELECT 1 FROM people)", [], |row| row.get(0))
    }

    fn scan_people(
        &self,
        sql: &str,
        values: impl rusqlite::Params,
        limit: usize,
        is_wanted: impl Fn(&Profile) -> bool,
    ) -> Result<(Vec<Person>, Option<PeopleCursor>), StoreError> {
        let (mut statement, mut people) = (self.sql.prepare_cached(sql)?, Vec::new());
        for (row, count) in statement.query_map(values, |row| row.try_into())?.zip(1..) {
            let (cursor, key, secret, sealed): (_, _, Vec<u8>, Vec<u8>) = row?;
            let profile = default_if_damaged(self.open_profile(key, &secret, &sealed).map(Some))?;
            if let Some(profile) = profile.filter(&is_wanted) {
                people.push(self.with_photos(key, profile)?);
            }
            if people.len() >= limit || count == MAX_SCANNED_PER_PAGE {
                return Ok((people, Some(cursor)));
            }
        }
        Ok((people, None))
    }

    /// Adds the person, or replaces their profile. Withdrawing a consent erases what it covered. A
    /// newly assigned card is taken from its previous holder.
    pub fn put_person(&self, profile: Profile) -> Result<Person, StoreError> {
        self.put_person_as(PersonKey(random()?), profile)
    }

    /// `key` is used only for a new person. An undated change applies from today.
    pub(super) fn put_person_as(
        &self,
        key: PersonKey,
        mut profile: Profile,
    ) -> Result<Person, StoreError> {
        let known = self.person_by_id(&profile.id)?;
        let key = known.as_ref().map_or(key, |known| known.key);
        if let Some(Person { profile: old, .. }) = &known
            && old.history == profile.history
            && !self.settings.is_edge
        {
            let fields = DatedFields::differing(old, &profile);
            if let Some(from) =
                self.record_dated_changes(Some(key), (old, &mut profile), fields, None)?
            {
                self.mark_revised(Some(key), from..=jiff::civil::Date::MAX)?;
            }
        }
        self.write_person(key, known, profile)
    }

    pub(super) fn write_person(
        &self,
        key: PersonKey,
        known: Option<Person>,
        profile: Profile,
    ) -> Result<Person, StoreError> {
        if let Some(known) = &known
            && known.photos > 0
            && profile.consented_at.is_none()
        {
            self.erase_face(key)?;
            // Erased photos may be enrolled again once they consent again.
            self.execute("DELETE FROM erased_photos WHERE person = ?", [key])?;
        } else if (known
            .as_ref()
            .and_then(|it| it.profile.learning_consented_at))
        .is_some_and(|since| Some(since) != profile.learning_consented_at)
        {
            self.erase_learned(key)?;
        }
        let (slot, secret) = match self.slot(key)? {
            Some((slot, sealed)) => (slot, self.open_secret(key, &sealed)?),
            None => self.new_secret(key)?,
        };
        let json = serde_json::to_vec(&profile).map_err(|_| StoreError::Damaged("profile"))?;
        let sql = "
            INSERT INTO people (key, lookup, slot, profile, ends_at, visitor, appearance, changes_at, added_at)
            VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
            ON CONFLICT (key) DO UPDATE SET profile = ?4, ends_at = ?5, visitor = ?6, has_lapsed = 0, changes_at = ?8";
        let lookup = self.id_lookup(&profile.id);
        let sealed = secret.seal("profile", &key.0, &json)?;
        let (ends_at, visitor) = (self.ends_at(&profile)?, profile.visit.is_some());
        let appearance = self.appearance_lookup(&profile.id);
        let (changes_at, now) = (self.next_change_at(&profile)?, Millis(Timestamp::now()));
        self.execute(
            sql,
            (
                key, lookup, slot, sealed, ends_at, visitor, appearance, changes_at, now,
            ),
        )?;
        let change = self.log_change(Subject::Person(key))?;

        let old = known.map_or_else(
            || Profile::new(profile.id.clone(), String::new()),
            |it| it.profile,
        );
        self.add_groups(profile.groups.difference(&old.groups))?;
        self.update_card_index(key, &old, &profile)?;
        self.log_visit(key, &profile)?;
        let is_recalled = old.cards.iter().any(|card| !card.is_among(&profile.cards));
        if is_recalled || old.code_serial != profile.code_serial {
            self.execute(
                "UPDATE people SET recalled = ? WHERE key = ?",
                (change, key),
            )?;
        }
        self.with_photos(key, profile)
    }

    pub fn added_at(&self, person: PersonKey) -> Result<Timestamp, StoreError> {
        let sql = "SELECT added_at FROM people WHERE key = ?";
        self.query_one(sql, [person], |row| Ok(row.get::<_, Millis>(0)?.0))
    }

    /// Whether any of their cards or codes has ever been revoked.
    pub fn has_revoked_credentials(&self, person: PersonKey) -> Result<bool, StoreError> {
        self.query_one(
            "SELECT recalled > 0 FROM people WHERE key = ?",
            [person],
            |row| row.get(0),
        )
    }

    /// A lost card stays theirs, so that its use is an event with their name.
    fn update_card_index(
        &self,
        person: PersonKey,
        old: &Profile,
        new: &Profile,
    ) -> Result<(), StoreError> {
        let [old, new] = [old, new].map(|it| {
            BTreeSet::from_iter(
                it.cards
                    .union(&it.lost_cards)
                    .map(|card| self.card_lookup(card)),
            )
        });
        for card in old.difference(&new) {
            self.execute(
                "DELETE FROM cards WHERE lookup = ? AND person = ?",
                (card, person),
            )?;
        }
        for card in new.difference(&old) {
            self.execute("INSERT OR REPLACE INTO cards VALUES (?, ?)", (card, person))?;
        }
        Ok(())
    }

    /// When their retention period starts. A blocked person never expires. A past end counts from
    /// now, or importing a former employee would erase them at once.
    fn ends_at(&self, profile: &Profile) -> Result<Option<Millis>, StoreError> {
        let stays = profile.status == Status::Blocked && profile.visit.is_none();
        let end = self.validity_end(profile)?.filter(|_| !stays);
        Ok(end.map(|end| Millis(end.max(self.latest_plausible(Timestamp::now())))))
    }

    /// Erases their photos for good, by moving the rest of their data under a new key.
    pub fn erase_face(&self, key: PersonKey) -> Result<(), StoreError> {
        let old = self.secret(key)?.ok_or(StoreError::Damaged("person key"))?;
        let sql = "INSERT OR IGNORE INTO erased_photos SELECT person, source FROM photos WHERE person = ?";
        self.execute(sql, [key])?;
        self.execute("DELETE FROM photos WHERE person = ?", [key])?;
        self.destroy_secret(key)?;
        let (slot, new) = self.new_secret(key)?;
        let sql = "SELECT profile FROM people WHERE key = ?";
        let sealed: Vec<u8> = self.query_one(sql, [key], |row| row.get(0))?;
        let sealed = new.seal("profile", &key.0, &old.open("profile", &key.0, &sealed)?)?;
        let sql = "UPDATE people SET slot = ?, profile = ? WHERE key = ?";
        self.execute(sql, (slot, sealed, key))?;
        self.reseal_days(key, &old, &new)?;
        self.log_face_change(key).map(drop)
    }

    fn with_photos(&self, key: PersonKey, profile: Profile) -> Result<Person, StoreError> {
        let sql = "SELECT count(*) FROM photos WHERE person = ?";
        Ok(Person {
            photos: self.query_one(sql, [key], |row| row.get(0))?,
            key,
            profile,
        })
    }

    fn open_profile(
        &self,
        key: PersonKey,
        secret: &[u8],
        sealed: &[u8],
    ) -> Result<Profile, StoreError> {
        let json = (self.open_secret(key, secret)?).open("profile", &key.0, sealed)?;
        serde_json::from_slice(&json).map_err(|_| StoreError::Damaged("profile"))
    }

    pub(super) fn secret(&self, person: PersonKey) -> Result<Option<Key>, StoreError> {
        self.slot(person)?
            .map(|(_, sealed)| self.open_secret(person, &sealed))
            .transpose()
    }

    fn slot(&self, person: PersonKey) -> Result<Option<(i64, Vec<u8>)>, StoreError> {
        let sql = "SELECT slot, sealed FROM people JOIN person_keys USING (slot) WHERE key = ?";
        self.query_optional(sql, [person], |row| row.try_into())
    }

    fn open_secret(&self, person: PersonKey, sealed: &[u8]) -> Result<Key, StoreError> {
        Key::new(&self.keys.master.open("person key", &person.0, sealed)?)
    }

    fn new_secret(&self, person: PersonKey) -> Result<(i64, Key), StoreError> {
        let bytes = Zeroizing::new(random::<32>()?);
        let sealed = self.keys.master.seal("person key", &person.0, &*bytes)?;
        self.execute("INSERT INTO person_keys (sealed) VALUES (?)", [sealed])?;
        Ok((self.sql.last_insert_rowid(), Key::new(&*bytes)?))
    }

    /// Crypto-shredding: SQLite zeroes a deleted row, but not the copies left where it once moved
    /// that row. Without the key, those are unreadable. Returns how many retained attempts it
    /// erased.
    pub(super) fn destroy_secret(&self, person: PersonKey) -> Result<usize, StoreError> {
        let sql = "
            UPDATE person_keys SET sealed = zeroblob(length(sealed))
            WHERE slot = (SELECT slot FROM people WHERE key = ?)";
        self.execute(sql, [person])?;
        self.needs_scrub.set(true);
        self.erase_retained(person)
    }
}
