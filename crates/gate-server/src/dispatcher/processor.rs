//! Takes one attempt through lookup, recognition and recording to its answer.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use menshen_access::{InputKind, MatchResult, PersonKey, Purpose, Reason};
use menshen_people::GatePhoto;
use menshen_recognition::{
    Job, JobResult, LiveSnapshot, ModelHandle, PeakProfile, Probe, Settings, may_learn_from,
};
use menshen_runtime::timings::{Stage, Timings};
use menshen_store::{Attempt, Capture, Idempotency, Photo, Recorded, Store, StoreError};
use proxy_config::{QueueOrder, Recognition};
use tokio::sync::{Notify, mpsc};

use super::nonces::Nonces;
use super::post_decision::FollowUp;
use super::queue::Queue;
use super::{Offloader, Submission};
use crate::request::ValidatedAttempt;
use crate::scheduler::Class;
use crate::{Answer, GateError, request};

/// How long after its capture an answer may open a door. Later, someone else may be there.
const VALIDITY: Duration = Duration::from_secs(5);
/// The engine's work is scheduled to end within this fraction of the deadline. The rest is for the
/// journal write and the response.
const PLANNED_FRACTION: f64 = 0.85;
/// Past this fraction, the gate is answered even if the engine has not finished.
const TIMEOUT_FRACTION: f64 = 0.92;
const LOG_INTERVAL: Duration = Duration::from_secs(60);
/// The photos per person embedded while they wait. The rest follow in the background.
const URGENT_PHOTOS: usize = 3;
/// Used for a claimed id that nobody has, so that the answer does not reveal who is enrolled.
const UNKNOWN_PERSON: PersonKey = PersonKey([0; 16]);

pub struct Processor {
    pub config: Recognition,
    pub store: Store,
    pub snapshot: LiveSnapshot,
    pub recognizer: ModelHandle,
    pub peak: RefCell<PeakProfile>,
    pub remote_search: super::RemoteSearchClient,
    pub gate_photos: mpsc::Sender<GatePhoto>,
    pub nonces: RefCell<Nonces>,
    pub(super) offloader: Offloader,
    /// Signals a new pending capture.
    pub capture_stored: Notify,
    pub storage_full_logged_at: Cell<Option<Instant>>,
}

/// What the store knows of an attempt before the engine sees it.
#[derive(Clone, Copy)]
struct Lookup {
    idempotency: Option<Idempotency>,
    /// The person named by the gate's claim or by the credential.
    claim: Option<PersonKey>,
}

impl Processor {
    pub(super) async fn process(self: Rc<Self>, queue: Rc<Queue>, call: Submission) {
        let Submission {
            attempt,
            memory,
            mut timings,
            mut reply,
        } = call;
        let outcome = self
            .decide(&queue, &attempt, &mut timings, reply.closed())
            .await;
        let (answer, follow_up) = match outcome {
            Ok((Recorded::Event(event), follow_up)) => (
                Ok(Answer::for_gate(&event, &attempt.context.gate)),
                follow_up,
            ),
            Ok((Recorded::KeyReused, _)) => (Err(GateError::KeyReused), None),
            Err(error) => (Err(error), None),
        };
        let _ = reply.send((answer, timings));
        if let Some(follow_up) = follow_up {
            self.follow_up(&queue, attempt, follow_up, memory).await;
        }
    }

    async fn decide(
        &self,
        queue: &Rc<Queue>,
        attempt: &ValidatedAttempt,
        timings: &mut Timings,
        caller_left: impl Future,
    ) -> Result<(Recorded, Option<FollowUp>), GateError> {
        // A retry costs no inference, and is answered however busy the engine is. Two that race
        // both get past this, and the store records the first.
        let (lookup, first) = self.look_up(attempt, timings).await?;
        if let Some(first) = first {
            return Ok((first, None));
        }
        if attempt.credential.is_some() && (attempt.parts.is_empty() || lookup.claim.is_none()) {
            return self.record(attempt, lookup, None, timings).await;
        }
        self.check_vector(attempt)?;

        let result = tokio::select! {
            biased;
            _ = caller_left => Err(GateError::Deadline),
            result = self.recognize(queue, attempt, lookup.claim, timings) => result,
        };
        let result = result.and_then(
            |JobResult {
                 finding,
                 timings: laps,
                 probe,
                 ..
             }| {
                *timings = laps;
                Ok((finding?, probe))
            },
        );
        let (finding, probe) = match result {
            Ok(result) => result,
            Err(error) => {
                timings.lap(Stage::Queue);
                let can_defer = attempt.context.purpose == Purpose::Attendance
                    && self.config.schedule.order == QueueOrder::Priority
                    && error.is_fallback();
                return match can_defer {
                    true => Ok((self.defer(attempt, lookup, timings).await?, None)),
                    false => Err(error),
                };
            }
        };

        self.record(attempt, lookup, Some((finding, probe)), timings)
            .await
    }

    async fn record(
        &self,
        attempt: &ValidatedAttempt,
        lookup: Lookup,
        result: Option<(MatchResult, Option<Probe>)>,
        timings: &mut Timings,
    ) -> Result<(Recorded, Option<FollowUp>), GateError> {
        let (captured_at, (finding, probe)) = (attempt.context.captured_at, result.unzip());
        let record = Attempt {
            context: attempt.context.clone(),
            expires_at: captured_at.checked_add(VALIDITY).unwrap_or(captured_at),
            idempotency: lookup.idempotency,
            credential: attempt.credential.clone(),
            match_result: finding,
        };
        let recorded = self.store.write(move |db| {
            if let Some(first) = db.replay(record.context.gate.key, record.idempotency)? {
                return Ok((first, None));
            }
            let recorded = db.record_attempt(&record, Timestamp::now())?;
            let is_admitted =
                matches!(&recorded, Recorded::Event(it) if it.reason == Reason::Matched);
            let learner = (record.match_result.as_ref())
                .filter(|it| is_admitted && may_learn_from(it, record.credential.is_some()))
                .and_then(|it| it.person);
            let may_learn = learner.map_or(Ok(false), |it| db.may_learn(it, Timestamp::now()))?;
            let follow_up = record.match_result.map(|finding| FollowUp {
                may_learn,
                finding,
                claim: lookup.claim,
                probe: probe.flatten(),
            });
            Ok::<_, StoreError>((recorded, follow_up))
        });
        let recorded = recorded.await;
        timings.lap(Stage::Journal);
        Ok(recorded?)
    }

    /// Also returns the original answer if this is a retry.
    async fn look_up(
        &self,
        attempt: &ValidatedAttempt,
        timings: &mut Timings,
    ) -> Result<(Lookup, Option<Recorded>), GateError> {
        let mut lookup = Lookup {
            idempotency: None,
            claim: attempt
                .context
                .gate
                .phone
                .as_ref()
                .map(|it| PersonKey(it.holder)),
        };
        if let Some(key) = attempt.key {
            let request = self
                .offloader
                .run(attempt.bytes(), attempt.digest())
                .await?;
            lookup.idempotency = Some(Idempotency { key, request });
        } else if attempt.claim.is_none() && attempt.credential.is_none() {
            return Ok((lookup, None));
        }
        let (gate, claim) = (attempt.context.gate.key, attempt.claim.clone());
        let credential = attempt.credential.clone();
        let found = self.store.read(move |db| {
            if let Some(credential) = credential {
                lookup.claim = db.credential_holder(&credential, Timestamp::now())?.ok();
            }
            if let Some(id) = claim {
                lookup.claim = Some(
                    db.person_key(&menshen_store::StoredName::as_stored(&id, db)?)?
                        .unwrap_or(UNKNOWN_PERSON),
                );
            }
            Ok((lookup, db.replay(gate, lookup.idempotency)?))
        });
        let found = found.await;
        timings.lap(Stage::Queue);
        Ok(found?)
    }

    fn check_vector(&self, attempt: &ValidatedAttempt) -> Result<(), GateError> {
        let (InputKind::Vector, Some(nonce), [_, model, ..]) =
            (attempt.context.input, attempt.nonce, &attempt.parts[..])
        else {
            return Ok(());
        };
        if let Ok(recognizer) = self.recognizer.get()
            && recognizer.model().0 != *model
        {
            return Err(GateError::WrongModel(recognizer.model().clone()));
        }
        self.nonces.borrow_mut().check_and_insert(
            nonce,
            attempt.context.captured_at,
            Timestamp::now(),
        )
    }

    async fn recognize(
        &self,
        queue: &Rc<Queue>,
        attempt: &ValidatedAttempt,
        claim: Option<PersonKey>,
        timings: &Timings,
    ) -> Result<JobResult, GateError> {
        self.recognizer.get()?;
        self.update_peak(queue);
        let (context, schedule) = (&attempt.context, &self.config.schedule);
        let settings = (self.snapshot.load().zone(&context.gate.zone))
            .map(|zone| Settings::new(zone, context.purpose, self.peak.borrow().active()));
        let settings = (settings.ok_or(GateError::Unavailable("the gate's zone is missing"))?)
            .with_passage(context.direction, attempt.credential.is_some());
        let job = |timings, awaits_templates| Job {
            input: request::input(context.input, &attempt.parts),
            claim,
            gate: context.gate.clone(),
            settings: settings.clone().awaiting_templates(awaits_templates),
            late: false,
            timings,
        };
        let (class, time) = match context.purpose {
            // Someone waits at the gate for attendance too.
            Purpose::Attendance => (Class::Attendance, schedule.access_deadline),
            Purpose::Access => (Class::Access, schedule.access_deadline),
            Purpose::Visitor => (Class::Visitor, schedule.visitor_deadline),
        };
        let time = attempt.deadline.map_or(time, |asked| asked.min(time));
        let after = |part| -> Instant { timings.started() + time.mul_f64(part) };
        let result = async {
            let mut result = queue
                .recognize(job(timings.clone(), true), class, after(PLANNED_FRACTION))
                .await?;
            if !result.missing_templates.is_empty() {
                self.make_templates(queue, result.missing_templates).await?;
                result = queue
                    .recognize(job(result.timings, false), class, after(PLANNED_FRACTION))
                    .await?;
            }
            if let Ok(finding) = &mut result.finding {
                let completing = self.remote_search.complete(
                    finding,
                    &mut result.probe,
                    (context, claim),
                    false,
                );
                if !completing.await {
                    return Err(GateError::Unavailable(
                        "the centre, which has the faces, does not answer",
                    ));
                }
            }
            Ok(result)
        };
        match schedule.order {
            QueueOrder::Arrival => result.await,
            QueueOrder::Priority => {
                (tokio::time::timeout_at(after(TIMEOUT_FRACTION).into(), result).await)
                    .unwrap_or(Err(GateError::Deadline))
            }
        }
    }

    /// Makes these people's templates with the primary embedder now, ahead of the backfill, since
    /// one of them may be at a gate. An edge has no crops to make them from.
    pub(super) async fn make_templates(
        &self,
        queue: &Rc<Queue>,
        people: Vec<PersonKey>,
    ) -> Result<(), StoreError> {
        let models = Vec::from_iter(self.recognizer.get().map(|it| it.model().clone()));
        let photos = self.store.read(move |db| {
            let each = people
                .into_iter()
                .map(|it| db.person_photos_without(&models, it));
            each.collect::<Result<Vec<_>, _>>()
        });
        let photos = photos
            .await?
            .into_iter()
            .flat_map(|own| own.into_iter().take(URGENT_PHOTOS));
        let photos = Vec::from_iter(photos.filter(|photo| !photo.crop.is_empty()));
        if photos.is_empty() {
            return Ok(());
        }
        let made = queue.run_in_background(Duration::ZERO, |recognizer, _| {
            let embed = |photo: Photo| {
                Some((
                    recognizer
                        .templates(&photo.crop, &photo.missing_models)
                        .ok()?,
                    photo,
                ))
            };
            Vec::from_iter(photos.into_iter().filter_map(embed))
        });
        let made = made.await.unwrap_or_default();
        (self.store)
            .write(move |db| {
                made.iter()
                    .try_for_each(|(new, photo)| db.add_templates(photo, new))
            })
            .await
    }

    /// Stores the capture for a later match.
    async fn defer(
        &self,
        attempt: &ValidatedAttempt,
        lookup: Lookup,
        timings: &mut Timings,
    ) -> Result<Recorded, GateError> {
        let capture = Capture {
            context: attempt.context.clone(),
            claim: lookup.claim,
            frames: self.store.spool(attempt.parts.clone()).await?,
        };
        let storage = self.config.capture_storage;
        let deferred = (self.store).write(move |db| {
            db.defer_capture(&capture, lookup.idempotency, storage, Timestamp::now())
        });
        let deferred = deferred.await;
        timings.lap(Stage::Journal);
        self.capture_stored.notify_one();
        deferred?.ok_or_else(|| {
            if self
                .storage_full_logged_at
                .get()
                .is_none_or(|then| then.elapsed() > LOG_INTERVAL)
            {
                self.storage_full_logged_at.set(Some(Instant::now()));
                tracing::error!("attendance is being refused: recognition.capture_storage is full");
            }
            GateError::StorageFull
        })
    }
}
