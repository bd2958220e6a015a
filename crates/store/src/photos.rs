//! Enrolled faces: the crop of each photo, and the template that a model made of it.

use jiff::Timestamp;
use menshen_access::{Digest, Fingerprint, PersonKey, PhotoKey, Template, sql_newtype};
use zeroize::Zeroizing;

use crate::error::default_if_damaged;
use crate::keys::Key;
use crate::sql_types::{Json, Millis};
use crate::{Db, StoreError, random};

/// A position among all photos, which are in the order that they were added.
#[derive(Debug, Clone, Copy, Default)]
pub struct PhotoCursor(i64);
sql_newtype!(PhotoCursor);

/// A photo that lacks a template from some model.
pub struct Photo {
    pub cursor: PhotoCursor,
    /// Empty if it is damaged, or kept only at the centre.
    pub crop: Zeroizing<Vec<u8>>,
    pub missing_models: Vec<Fingerprint>,
    key: PhotoKey,
    person: PersonKey,
}

fn template_owner(photo: &PhotoKey, model: &Fingerprint) -> Vec<u8> {
    [photo, model.0.as_bytes()].concat()
}

type Jpeg = Zeroizing<Vec<u8>>;

impl Db {
    /// Whether they have a photo from the file with this hash, and a template of it from any of
    /// these models.
    pub fn has_photo(
        &self,
        person: PersonKey,
        source: Digest,
        models: &[&Fingerprint],
    ) -> Result<bool, StoreError> {
        let sql = "
            SELECT EXISTS (SELECT 1 FROM photos JOIN templates ON photo = key
                           WHERE person = ? AND source = ? AND model IN (SELECT value FROM json_each(?)))";
        let source = self.keys.lookup("photo", &source.0);
        self.query_one(sql, (person, source, Json(models)), |row| row.get(0))
    }

    pub fn has_erased_photo(&self, person: PersonKey, source: Digest) -> Result<bool, StoreError> {
        let sql = "SELECT EXISTS (SELECT 1 FROM erased_photos WHERE person = ? AND source = ?)";
        self.query_one(sql, (person, self.keys.lookup("photo", &source.0)), |row| {
            row.get(0)
        })
    }

    /// `crop` is kept so that a later model can make its own template.
    pub fn add_photo(
        &self,
        person: PersonKey,
        source: Digest,
        crop: &[u8],
        templates: &[Template],
        now: Timestamp,
    ) -> Result<PhotoKey, StoreError> {
        let secret = self.secret(person)?;
        let secret = secret.ok_or(StoreError::Damaged("person key"))?;
        let photo: PhotoKey = random()?;
        let change = self.log_face_change(person)?;

        let sql = "
            INSERT INTO photos (key, person, change, added_at, source, crop)
            VALUES (?, ?, ?, ?, ?, ?)";
        let source = self.keys.lookup("photo", &source.0);
        let crop = secret.seal("crop", &photo, crop)?;
        self.execute(sql, (photo, person, change, Millis(now), source, crop))?;
        for template in templates {
            self.insert_template(&secret, &photo, template)?;
        }
        Ok(photo)
    }

    /// The next few photos that lack a template from any of these models.
    pub fn photos_without(
        &self,
        models: &[Fingerprint],
        after: PhotoCursor,
    ) -> Result<Vec<Photo>, StoreError> {
        self.photos_lacking(models, "rowid > ?2 ORDER BY rowid LIMIT 16", &after)
    }

    pub fn person_photos_without(
        &self,
        models: &[Fingerprint],
        person: PersonKey,
    ) -> Result<Vec<Photo>, StoreError> {
        self.photos_lacking(models, "person = ?2", &person)
    }

    fn photos_lacking(
        &self,
        models: &[Fingerprint],
        condition: &str,
        value: &dyn rusqlite::ToSql,
    ) -> Result<Vec<Photo>, StoreError> {
        let sql = format!(
            "SELECT rowid, key, person, crop, (
                SELECT json_group_array(wanted.value) FROM json_each(?1) AS wanted
                WHERE photos.key IN unchecked_photos OR NOT EXISTS (
                    SELECT 1 FROM templates WHERE photo = photos.key AND model = wanted.value
                )
            ) AS lacks
            FROM photos WHERE lacks != '[]' AND {condition}"
        );
        let rows: Vec<(_, PhotoKey, _, Vec<u8>, Json<_>)> =
            self.query_all(&sql, (Json(models), value), |row| row.try_into())?;
        let open =
            |(cursor, key, person, sealed, Json(missing_models)): (_, PhotoKey, _, Vec<u8>, _)| {
                let secret = default_if_damaged(self.secret(person))?;
                let crop = secret.and_then(|secret| secret.open("crop", &key, &sealed).ok());
                Ok(Photo {
                    crop: crop.unwrap_or_default(),
                    cursor,
                    missing_models,
                    key,
                    person,
                })
            };
        rows.into_iter().map(open).collect()
    }

    /// Counts the people with a photo, and those of them who have a template from this model.
    pub fn template_coverage(&self, model: &Fingerprint) -> Result<(i64, i64), StoreError> {
        let sql = "
            SELECT count(DISTINCT person), count(DISTINCT iif(photo IS NULL, NULL, person))
            FROM photos LEFT JOIN templates ON photo = key AND model = ?";
        self.query_one(sql, [model], |row| row.try_into())
    }

    /// Nothing happens if the photo has been erased meanwhile.
    pub fn add_templates(&self, photo: &Photo, templates: &[Template]) -> Result<(), StoreError> {
        let sql = "SELECT EXISTS (SELECT 1 FROM photos WHERE key = ?)";
        if self.query_one(sql, [photo.key], |row| row.get(0))?
            && let Some(secret) = self.secret(photo.person)?
        {
            for template in templates {
                self.insert_template(&secret, &photo.key, template)?;
            }
            self.execute("DELETE FROM unchecked_photos WHERE photo = ?", [photo.key])?;
            self.log_face_change(photo.person)?;
        }
        Ok(())
    }

    pub(super) fn insert_template(
        &self,
        secret: &Key,
        photo: &PhotoKey,
        template: &Template,
    ) -> Result<(), StoreError> {
        let bytes = template.vector.iter().flat_map(|value| value.to_le_bytes());
        let bytes = Zeroizing::new(bytes.collect::<Vec<_>>());
        let vector = secret.seal("template", &template_owner(photo, &template.model), &bytes)?;
        let sql = "INSERT OR REPLACE INTO templates (photo, model, vector) VALUES (?, ?, ?)";
        self.execute(sql, (photo, &template.model, vector))?;
        Ok(())
    }

    /// Each photo that this node has of them, with when it was added.
    pub fn crops(&self, person: PersonKey) -> Result<Vec<(Timestamp, Jpeg)>, StoreError> {
        let secret = self
            .secret(person)?
            .ok_or(StoreError::Damaged("person key"))?;
        let sql = "SELECT key, added_at, crop FROM photos WHERE person = ? AND crop != x'' ORDER BY change";
        let rows: Vec<(PhotoKey, Millis, Vec<u8>)> =
            self.query_all(sql, [person], |row| row.try_into())?;
        let open = |(key, Millis(at), sealed): (PhotoKey, _, Vec<u8>)| {
            Ok((at, secret.open("crop", &key, &sealed)?))
        };
        rows.into_iter().map(open).collect()
    }

    /// Their first photo.
    pub fn portrait(&self, person: PersonKey) -> Result<Option<Jpeg>, StoreError> {
        let sql =
            "SELECT key, crop FROM photos WHERE person = ? AND crop != x'' ORDER BY change LIMIT 1";
        let found: Option<(PhotoKey, Vec<u8>)> =
            self.query_optional(sql, [person], |row| row.try_into())?;
        let open = |(secret, (key, sealed)): (Key, (PhotoKey, Vec<u8>))| {
            secret.open("crop", &key, &sealed)
        };
        self.secret(person)?.zip(found).map(open).transpose()
    }

    pub fn templates(&self, person: PersonKey) -> Result<Vec<Template>, StoreError> {
        let all = self.templates_by_photo(person)?.into_iter();
        Ok(all.map(|(_, template)| template).collect())
    }

    pub(super) fn templates_by_photo(
        &self,
        person: PersonKey,
    ) -> Result<Vec<(PhotoKey, Template)>, StoreError> {
        let Some(secret) = self.secret(person)? else {
            return Ok(Vec::new());
        };
        let sql = "
            SELECT photo, model, vector FROM photos JOIN templates ON photo = photos.key
            WHERE person = ? ORDER BY change";
        let rows: Vec<(PhotoKey, Fingerprint, Vec<u8>)> =
            self.query_all(sql, [person], |row| row.try_into())?;
        rows.into_iter()
            .map(|(photo, model, sealed)| {
                let bytes = secret.open("template", &template_owner(&photo, &model), &sealed)?;
                let values = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes);
                let vector = Zeroizing::new(values.collect());
                Ok((photo, Template { model, vector }))
            })
            .collect()
    }
}
