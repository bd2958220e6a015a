//! Enrolled faces: the crop of each photo, and the template that a model made of it.

use std::fmt;

use jiff::Timestamp;
use zeroize::Zeroizing;

use super::changes::Subject;
use super::ids::Millis;
use super::{Db, Fingerprint, PersonKey, StoreError, random};

#[derive(Clone, PartialEq)]
pub struct Template {
    pub model: Fingerprint,
    /// Of unit length.
    pub vector: Zeroizing<Vec<f32>>,
}

/// Leaves the vector out, so that it cannot reach a log.
impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Template of {:?}", self.model)
    }
}

type PhotoKey = [u8; 16];

fn template_owner(photo: &PhotoKey, model: &Fingerprint) -> Vec<u8> {
    [photo, model.0.as_bytes()].concat()
}

impl Db {
    /// `crop` is kept so that a later model can make its own template.
    pub fn add_photo(
        &self,
        person: PersonKey,
        crop: &[u8],
        template: &Template,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        let secret = self.secret(person)?;
        let secret = secret.ok_or(StoreError::Damaged("person key"))?;
        let photo: PhotoKey = random()?;
        let change = self.log_change(Subject::Person(person))?;

        let sql = "INSERT INTO photos (key, person, change, added_at, crop) VALUES (?, ?, ?, ?, ?)";
        let crop = secret.seal("crop", &photo, crop)?;
        self.run(sql, (photo, person, change, Millis(now), crop))?;

        let bytes = template.vector.iter().flat_map(|value| value.to_le_bytes());
        let bytes = Zeroizing::new(bytes.collect::<Vec<_>>());
        let vector = secret.seal("template", &template_owner(&photo, &template.model), &bytes)?;
        let sql = "INSERT INTO templates (photo, model, vector) VALUES (?, ?, ?)";
        self.run(sql, (photo, &template.model, vector))?;
        Ok(())
    }

    pub fn templates(&self, person: PersonKey) -> Result<Vec<Template>, StoreError> {
        let Some(secret) = self.secret(person)? else {
            return Ok(Vec::new());
        };
        let sql = "
            SELECT photo, model, vector FROM photos JOIN templates ON photo = photos.key
            WHERE person = ? ORDER BY change";
        let rows: Vec<(PhotoKey, Fingerprint, Vec<u8>)> =
            self.all(sql, [person], |row| row.try_into())?;
        rows.into_iter()
            .map(|(photo, model, sealed)| {
                let bytes = secret.open("template", &template_owner(&photo, &model), &sealed)?;
                let values = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes);
                let vector = Zeroizing::new(values.collect());
                Ok(Template { model, vector })
            })
            .collect()
    }
}
