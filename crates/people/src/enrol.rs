//! Enrols photos, one at a time.

use bytes::Bytes;
use jiff::Timestamp;
use menshen_access::{Digest, Faces, Grant, Person, PersonId, Reason};
use menshen_recognition::{DuplicateCheck, LiveSnapshot, ModelHandle};
use menshen_runtime::thread_pool::PoolError;
use menshen_store::{AuditAction, Db, Store, StoreError};
use proxy_config::ImageLimit;
use serde_json::json;
use tokio::sync::{Mutex, watch};

use crate::enrolment_worker::EnrolmentWorker;
use crate::look_alikes::LookAlikeSearch;
use crate::{MAX_PHOTOS, PeopleError, TokenScope};

pub struct Enroller {
    pub(super) store: Store,
    pub(super) snapshot: LiveSnapshot,
    pub(super) look_alikes: LookAlikeSearch,
    pub(super) recognizer: ModelHandle,
    limit: ImageLimit,
    pub(super) worker: EnrolmentWorker,
    /// Held from the duplicate search to the commit, so that two ids cannot enrol the same face.
    enrol_lock: Mutex<()>,
}

impl Enroller {
    pub fn start(
        store: Store,
        snapshot: LiveSnapshot,
        recognizer: ModelHandle,
        limit: ImageLimit,
        engine_idle: watch::Receiver<bool>,
    ) -> Result<Self, PoolError> {
        Ok(Self {
            store,
            snapshot,
            recognizer,
            limit,
            worker: EnrolmentWorker::start(engine_idle)?,
            enrol_lock: Mutex::new(()),
            look_alikes: LookAlikeSearch::default(),
        })
    }

    pub fn limit(&self) -> ImageLimit {
        self.limit
    }

    pub fn lacks_sface(&self) -> Option<String> {
        Some(self.recognizer.get().ok()?.sface_error()?.to_owned())
    }

    pub async fn check_quality(&self, photo: Bytes) -> Result<Option<Reason>, PeopleError> {
        let (recognizer, limit) = (self.recognizer.get()?, self.limit);
        let result = self
            .worker
            .run(move || recognizer.photo_flaw(&photo, limit));
        Ok(result.await.map_err(StoreError::from)??)
    }

    /// Adding a photo that the person already has changes nothing, so a failed run can be retried.
    pub async fn add_photo(
        &self,
        by: Grant,
        id: PersonId,
        photo: Bytes,
        EnrolOptions {
            twin,
            replace,
            unless_erased,
        }: EnrolOptions,
    ) -> Result<Person, PeopleError> {
        let file = photo.clone();
        let source = tokio::task::spawn_blocking(move || Digest::of([&file[..]])).await;
        let source = source.map_err(|_| StoreError::from(PoolError::Failed))?;
        let _guard = self.enrol_lock.lock().await;
        let (wanted, grant, model_handle) = (id.clone(), by.clone(), self.recognizer.clone());
        // Read on the writer, so that this sees a pending commit from a cancelled request.
        let found = self.store.write(move |db| {
            let person = enrollable_person(db, &grant, &wanted)?;
            let recognizer = model_handle.get()?;
            let is_known = db.has_photo(person.key, source, &recognizer.deciding_models())?
                || unless_erased && db.has_erased_photo(person.key, source)?;
            let own = db.templates(person.key)?;
            Ok::<_, PeopleError>((person, is_known, own, recognizer))
        });
        let (person, is_known, mut own, recognizer) = found.await?;
        if replace {
            own.clear();
        } else if is_known {
            return Ok(person);
        }

        let (key, snapshot, limit) = (person.key, self.snapshot.load(), self.limit);
        let result = self.worker.run(move || {
            let portrait = recognizer.prepare_enrolment(&photo, limit)?;
            let likeness =
                recognizer.check_duplicates(&portrait.templates, key, &own, twin, &snapshot);
            Ok::<_, PeopleError>((portrait, likeness))
        });
        let (portrait, likeness) = result.await.map_err(StoreError::from)??;

        let commit = self.store.write(move |db| {
            // The person may have been erased, or have withdrawn consent, during inference.
            let mut person = enrollable_person(db, &by, &id)?;
            match likeness {
                _ if person.key != key => return Err(PeopleError::NotFound(id)),
                DuplicateCheck::SamePhoto => return Ok(person),
                DuplicateCheck::DifferentPerson => return Err(PeopleError::DifferentFace(id)),
                DuplicateCheck::Duplicate(other) if db.person(other)?.is_some() => {
                    let other = TokenScope::load(db, &by)?.visible_id(db, other)?;
                    return Err(PeopleError::DuplicateFace(other));
                }
                DuplicateCheck::Barred(other) if db.person(other)?.is_some() => {
                    let other = TokenScope::load(db, &by)?.visible_id(db, other)?;
                    return Err(PeopleError::BarredFace(other));
                }
                DuplicateCheck::Duplicate(_)
                | DuplicateCheck::Barred(_)
                | DuplicateCheck::Accepted => {}
            }
            if replace {
                db.erase_face(key)?;
                person.photos = 0;
            } else if person.photos >= MAX_PHOTOS {
                return Err(PeopleError::TooManyPhotos(id));
            }
            db.add_photo(
                key,
                source,
                &portrait.crop,
                &portrait.templates,
                Timestamp::now(),
            )?;
            let action = AuditAction {
                action: if replace {
                    "photos.replace"
                } else {
                    "photos.add"
                },
                person: Some(key),
                detail: json!({ "twin": twin }),
            };
            db.audit(&by.id, action)?;
            person.photos += 1;
            Ok(person)
        });
        commit.await
    }
}

#[derive(Clone, Copy)]
pub struct EnrolOptions {
    /// Allow a face that resembles someone else's.
    pub twin: bool,
    /// Replace all existing photos. They are kept if this one is rejected.
    pub replace: bool,
    /// Skip a photo that the person had before.
    pub unless_erased: bool,
}

fn enrollable_person(db: &Db, by: &Grant, id: &PersonId) -> Result<Person, PeopleError> {
    let person = TokenScope::load(db, by)?.get_for_update(db, id)?;
    if !db.enrols_locally()? {
        return Err(StoreError::ManagedByCentre.into());
    }
    let mut pinned = 0;
    for campus in &person.profile.campuses {
        pinned += usize::from(
            db.campus(campus)?
                .is_some_and(|it| it.faces == Faces::Pinned),
        );
    }
    if pinned == person.profile.campuses.len().max(1) {
        return Err(PeopleError::Pinned(id.clone()));
    }
    match person.profile.consented_at {
        Some(_) => Ok(person),
        None => Err(PeopleError::NoConsent(id.clone())),
    }
}
