//! Enrols photos, on a thread of its own so that a large one never queues ahead of a door.

use bytes::Bytes;
use jiff::Timestamp;
use proxy_config::ImageLimit;
use tokio::sync::Mutex;

use super::{MAX_PHOTOS, PeopleError};
use crate::decide::{Likeness, LiveSnapshot, RecognizerSlot, likeness};
use crate::store::{Db, Person, PersonId, PersonKey, Pool, PoolError, Store, StoreError};

pub struct Enroller {
    store: Store,
    snapshot: LiveSnapshot,
    recognizer: RecognizerSlot,
    limit: ImageLimit,
    thread: Pool,
    /// Held from the search for duplicates to the commit, or two ids could take one face at once.
    turn: Mutex<()>,
}

impl Enroller {
    pub fn start(
        store: Store,
        snapshot: LiveSnapshot,
        recognizer: RecognizerSlot,
        limit: ImageLimit,
    ) -> Result<Self, PoolError> {
        Ok(Self {
            store,
            snapshot,
            recognizer,
            limit,
            thread: Pool::start("enrol", 1, [()])?,
            turn: Mutex::new(()),
        })
    }

    pub fn limit(&self) -> ImageLimit {
        self.limit
    }

    /// `twin` lets the face resemble someone else's. A photo that the person has already changes
    /// nothing, so an interrupted run can be repeated.
    pub async fn add_photo(
        &self,
        id: PersonId,
        photo: Bytes,
        twin: bool,
    ) -> Result<Person, PeopleError> {
        let _turn = self.turn.lock().await;
        let wanted = id.clone();
        // Read by the writer, so that it comes after a photo whose caller left before the commit.
        let found = self.store.write(move |db| {
            let key = consenting(db, db.person_key(&wanted)?, wanted)?.key;
            Ok::<_, PeopleError>((key, db.templates(key)?))
        });
        let (key, own) = found.await?;

        let (recognizer, snapshot) = (self.recognizer.get()?, self.snapshot.now());
        let limit = self.limit;
        let looked = self.thread.run(move |()| {
            let portrait = recognizer.portrait(&photo, limit)?;
            let likeness = likeness(&portrait.template, key, &own, twin, &snapshot);
            Ok::<_, PeopleError>((portrait, likeness))
        });
        let (portrait, likeness) = looked.await.map_err(StoreError::from)??;

        let commit = self.store.write(move |db| {
            // They may have been erased, or have withdrawn consent, while the engine worked.
            let mut person = consenting(db, Some(key), id.clone())?;
            match likeness {
                Likeness::Repeat => return Ok(person),
                Likeness::Different => return Err(PeopleError::DifferentFace(id)),
                Likeness::Duplicate(other) => {
                    if let Some(other) = db.person(other)? {
                        return Err(PeopleError::DuplicateFace(other.profile.id));
                    }
                }
                Likeness::Fits => {}
            }
            if person.photos >= MAX_PHOTOS {
                return Err(PeopleError::TooManyPhotos(id));
            }
            db.add_photo(key, &portrait.crop, &portrait.template, Timestamp::now())?;
            person.photos += 1;
            Ok(person)
        });
        commit.await
    }
}

fn consenting(db: &Db, key: Option<PersonKey>, id: PersonId) -> Result<Person, PeopleError> {
    match key.map_or(Ok(None), |key| db.person(key))? {
        None => Err(PeopleError::NotFound(id)),
        Some(person) if person.profile.consented_at.is_none() => Err(PeopleError::NoConsent(id)),
        Some(person) => Ok(person),
    }
}
