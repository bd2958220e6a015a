//! Enrols photos, one at a time.

use bytes::Bytes;
use jiff::Timestamp;
use menshen_access::{Digest, Faces, Grant, Person, PersonId, Reason};
use menshen_recognition::{Likeness, LiveSnapshot, RecognizerSlot};
use menshen_runtime::thread_pool::PoolError;
use menshen_store::{Db, Deed, Store, StoreError};
use proxy_config::ImageLimit;
use serde_json::json;
use tokio::sync::{Mutex, watch};

use crate::enrolment_worker::Workshop;
use crate::look_alikes::LookAlikeSearch;
use crate::{MAX_PHOTOS, PeopleError, Reach};

pub struct Enroller {
    pub(super) store: Store,
    pub(super) snapshot: LiveSnapshot,
    pub(super) look_alikes: LookAlikeSearch,
    pub(super) recognizer: RecognizerSlot,
    limit: ImageLimit,
    pub(super) workshop: Workshop,
    /// Held from the duplicate search to the commit, so that two ids cannot enrol the same face.
    turn: Mutex<()>,
}

impl Enroller {
    pub fn start(
        store: Store,
        snapshot: LiveSnapshot,
        recognizer: RecognizerSlot,
        limit: ImageLimit,
        lull: watch::Receiver<bool>,
    ) -> Result<Self, PoolError> {
        Ok(Self {
            store,
            snapshot,
            recognizer,
            limit,
            workshop: Workshop::start(lull)?,
            turn: Mutex::new(()),
            look_alikes: LookAlikeSearch::default(),
        })
    }

    pub fn limit(&self) -> ImageLimit {
        self.limit
    }

    pub fn lacks_sface(&self) -> Option<String> {
        Some(self.recognizer.get().ok()?.lacks_sface()?.to_owned())
    }

    pub async fn flaw(&self, photo: Bytes) -> Result<Option<Reason>, PeopleError> {
        let (recognizer, limit) = (self.recognizer.get()?, self.limit);
        let looked = self.workshop.run(move || recognizer.flaw(&photo, limit));
        Ok(looked.await.map_err(StoreError::from)??)
    }

    /// Adding a photo that the person already has changes nothing, so a failed run can be retried.
    pub async fn add_photo(
        &self,
        by: Grant,
        id: PersonId,
        photo: Bytes,
        Placing {
            twin,
            replace,
            unless_erased,
        }: Placing,
    ) -> Result<Person, PeopleError> {
        let file = photo.clone();
        let source = tokio::task::spawn_blocking(move || Digest::of([&file[..]])).await;
        let source = source.map_err(|_| StoreError::from(PoolError::Failed))?;
        let _turn = self.turn.lock().await;
        let (wanted, grant, slot) = (id.clone(), by.clone(), self.recognizer.clone());
        // Read on the writer, so that this sees a pending commit from a cancelled request.
        let found = self.store.write(move |db| {
            let person = consenting(db, &grant, &wanted)?;
            let recognizer = slot.get()?;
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

        let (key, snapshot, limit) = (person.key, self.snapshot.now(), self.limit);
        let looked = self.workshop.run(move || {
            let portrait = recognizer.portrait(&photo, limit)?;
            let likeness = recognizer.likeness(&portrait.templates, key, &own, twin, &snapshot);
            Ok::<_, PeopleError>((portrait, likeness))
        });
        let (portrait, likeness) = looked.await.map_err(StoreError::from)??;

        let commit = self.store.write(move |db| {
            // The person may have been erased, or have withdrawn consent, during inference.
            let mut person = consenting(db, &by, &id)?;
            match likeness {
                _ if person.key != key => return Err(PeopleError::NotFound(id)),
                Likeness::Repeat => return Ok(person),
                Likeness::Different => return Err(PeopleError::DifferentFace(id)),
                Likeness::Duplicate(other) if db.person(other)?.is_some() => {
                    let other = Reach::of(db, &by)?.id_of(db, other)?;
                    return Err(PeopleError::DuplicateFace(other));
                }
                Likeness::Barred(other) if db.person(other)?.is_some() => {
                    let other = Reach::of(db, &by)?.id_of(db, other)?;
                    return Err(PeopleError::BarredFace(other));
                }
                Likeness::Duplicate(_) | Likeness::Barred(_) | Likeness::Fits => {}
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
            let deed = Deed {
                action: if replace {
                    "photos.replace"
                } else {
                    "photos.add"
                },
                person: Some(key),
                detail: json!({ "twin": twin }),
            };
            db.audit(&by.id, deed)?;
            person.photos += 1;
            Ok(person)
        });
        commit.await
    }
}

#[derive(Clone, Copy)]
pub struct Placing {
    /// Allow a face that resembles someone else's.
    pub twin: bool,
    /// Replace all existing photos. They are kept if this one is rejected.
    pub replace: bool,
    /// Skip a photo that the person had before.
    pub unless_erased: bool,
}

fn consenting(db: &Db, by: &Grant, id: &PersonId) -> Result<Person, PeopleError> {
    let person = Reach::of(db, by)?.to_change(db, id)?;
    if !db.enrols()? {
        return Err(StoreError::Managed.into());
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
