//! Photos learned from attempts at gates, which need a separate consent.

use jiff::{SignedDuration, Timestamp};
use menshen_access::{ChangeNumber, Digest, Faces, GateId, PersonKey, PhotoKey, Template, TokenId};
use serde::Serialize;
use serde_json::json;

use crate::error::default_if_damaged;
use crate::sql_types::Millis;
use crate::{AuditAction, Db, StoreError};

/// Learning stops at this many photos in all, since more hardly improve matching.
const MAX_PHOTOS: u32 = 3;
/// So that the photos are not all from one moment.
const MIN_INTERVAL: SignedDuration = SignedDuration::from_hours(1);

#[derive(Debug, Clone, PartialEq, Serialize, utoipa::ToSchema)]
pub struct LearnedPhoto {
    pub gate: GateId,
    pub added_at: Timestamp,
    #[serde(skip)]
    key: PhotoKey,
}

impl Db {
    /// Oldest first.
    pub fn learned_photos(&self, person: PersonKey) -> Result<Vec<LearnedPhoto>, StoreError> {
        let sql = "
            SELECT gate, added_at, key FROM photos JOIN learned_photos ON photo = key
            WHERE person = ? ORDER BY change";
        self.query_all(sql, [person], |row| {
            let (gate, Millis(added_at), key) = row.try_into()?;
            Ok(LearnedPhoto {
                gate,
                added_at,
                key,
            })
        })
    }

    /// Whether they consent to another photo, and have room for one now.
    pub fn may_learn(&self, person: PersonKey, now: Timestamp) -> Result<bool, StoreError> {
        let is_willing = default_if_damaged(self.person(person))?.is_some_and(|it| {
            it.profile.learning_consented_at.is_some() && (1..MAX_PHOTOS).contains(&it.photos)
        });
        Ok(is_willing
            && self
                .replica_state()?
                .is_none_or(|it| it.faces != Faces::Centre)
            && (self.learned_photos(person)?.last())
                .is_none_or(|last| now.duration_since(last.added_at) >= MIN_INTERVAL))
    }

    /// The templates of their enrolled photos, and those of their learned ones.
    pub fn templates_by_origin(&self, person: PersonKey) -> Result<[Vec<Template>; 2], StoreError> {
        let (learned, mut both) = (self.learned_photos(person)?, [Vec::new(), Vec::new()]);
        for (photo, template) in self.templates_by_photo(person)? {
            both[usize::from(learned.iter().any(|it| it.key == photo))].push(template);
        }
        Ok(both)
    }

    /// Does nothing if they may no longer learn one, or if the face matched at `as_of` is erased.
    pub fn add_learned_photo(
        &self,
        (person, gate, as_of): (PersonKey, &GateId, ChangeNumber),
        crop: &[u8],
        templates: &[Template],
        now: Timestamp,
    ) -> Result<(), StoreError> {
        if !(self.may_learn(person, now)? && self.is_still_enrolled(Some(person), as_of)?) {
            return Ok(());
        }
        let photo = self.add_photo(person, Digest::of([crop]), crop, templates, now)?;
        self.execute("INSERT INTO learned_photos VALUES (?, ?)", (photo, gate))?;
        let action = AuditAction {
            action: "photos.learn",
            person: Some(person),
            detail: json!({ "gate": gate }),
        };
        self.audit(&TokenId::node(), action).map(drop)
    }

    /// Erases the learned photos for good, by moving the enrolled ones under a new key for the
    /// person. Returns how many were erased.
    pub fn erase_learned(&self, person: PersonKey) -> Result<usize, StoreError> {
        let learned = self.learned_photos(person)?.len();
        if learned == 0 {
            return Ok(0);
        }
        let secret = || {
            self.secret(person)?
                .ok_or(StoreError::Damaged("person key"))
        };
        let sql = "
            SELECT key, change, added_at, source, crop FROM photos
            WHERE person = ? AND key NOT IN (SELECT photo FROM learned_photos)";
        let enrolled = self.query_all(sql, [person], |row| {
            <(PhotoKey, i64, i64, Vec<u8>, Vec<u8>)>::try_from(row)
        })?;
        let (old, templates) = (secret()?, self.templates_by_photo(person)?);
        self.erase_face(person)?;
        let new = secret()?;
        for (photo, change, added_at, source, crop) in enrolled {
            let crop = new.seal("crop", &photo, &old.open("crop", &photo, &crop)?)?;
            let sql = "
                INSERT INTO photos (key, person, change, added_at, source, crop)
                VALUES (?, ?, ?, ?, ?, ?)";
            self.execute(sql, (photo, person, change, added_at, source, crop))?;
            for (_, template) in templates.iter().filter(|(of, _)| *of == photo) {
                self.insert_template(&new, &photo, template)?;
            }
        }
        Ok(learned)
    }
}
