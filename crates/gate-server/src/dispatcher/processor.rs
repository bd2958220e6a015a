//! Takes one attempt through lookup, recognition and recording to its answer.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use menshen_access::{Finding, InputKind, PersonKey, Purpose, Reason};
use menshen_people::GatePhoto;
use menshen_recognition::{
    Case, Examined, LiveSnapshot, PeakProfile, Probe, RecognizerSlot, Settings, may_learn_from,
};
use menshen_runtime::timings::{Stage, Timings};
use menshen_store::{Attempt, Capture, Idempotency, Photo, Recorded, Store, StoreError};
use proxy_config::{Order, Recognition};
use tokio::sync::{Notify, mpsc};

use super::nonces::Nonces;
use super::post_decision::Sequel;
use super::queue::Queue;
use super::{Call, Cruncher};
use crate::request::Checked;
use crate::scheduler::Class;
use crate::{Answer, Refusal, request};

/// How long after its capture an answer may open a door. Later, someone else may be there.
const VALIDITY: Duration = Duration::from_secs(5);
/// The engine's work is scheduled to end within this fraction of the deadline. The rest is for the
/// journal write and the response.
const PLANNED: f64 = 0.85;
/// Past this fraction, the gate is answered even if the engine has not finished.
const PATIENCE: f64 = 0.92;
const COMPLAIN_EVERY: Duration = Duration::from_secs(60);
/// The photos per person embedded while they wait. The rest follow in the background.
const URGENT_PHOTOS: usize = 3;
/// Used for a claimed id that nobody has, so that the answer does not reveal who is enrolled.
const NOBODY: PersonKey = PersonKey([0; 16]);

pub struct Clerk {
    pub config: Recognition,
    pub store: Store,
    pub snapshot: LiveSnapshot,
    pub recognizer: RecognizerSlot,
    pub peak: RefCell<PeakProfile>,
    pub referrer: super::Referrer,
    pub gate_photos: mpsc::Sender<GatePhoto>,
    pub nonces: RefCell<Nonces>,
    pub(super) cruncher: Cruncher,
    /// Signals a new pending capture.
    pub shelved: Notify,
    pub complained: Cell<Option<Instant>>,
}

/// What the store knows of an attempt before the engine sees it.
#[derive(Clone, Copy)]
struct Known {
    idempotency: Option<Idempotency>,
    /// The person named by the gate's claim or by the credential.
    claim: Option<PersonKey>,
}

impl Clerk {
    pub(super) async fn attend(self: Rc<Self>, queue: Rc<Queue>, call: Call) {
        let Call {
            attempt,
            memory,
            mut timings,
            mut reply,
        } = call;
        let outcome = self
            .decide(&queue, &attempt, &mut timings, reply.closed())
            .await;
        let (answer, sequel) = match outcome {
            Ok((Recorded::Event(event), sequel)) => (Ok(Answer::of(&event)), sequel),
            Ok((Recorded::KeyReused, _)) => (Err(Refusal::KeyReused), None),
            Err(refusal) => (Err(refusal), None),
        };
        let _ = reply.send((answer, timings));
        if let Some(sequel) = sequel {
            self.follow_up(&queue, attempt, sequel, memory).await;
        }
    }

    async fn decide(
        &self,
        queue: &Rc<Queue>,
        attempt: &Checked,
        timings: &mut Timings,
        caller_left: impl Future,
    ) -> Result<(Recorded, Option<Sequel>), Refusal> {
        // A retry costs no inference, and is answered however busy the engine is. Two that race
        // both get past this, and the store records the first.
        let (known, first) = self.look_up(attempt, timings).await?;
        if let Some(first) = first {
            return Ok((first, None));
        }
        if attempt.credential.is_some() && (attempt.parts.is_empty() || known.claim.is_none()) {
            return self.record(attempt, known, None, timings).await;
        }
        self.vet_vector(attempt)?;

        let examined = tokio::select! {
            biased;
            _ = caller_left => Err(Refusal::Deadline),
            examined = self.examine(queue, attempt, known.claim, timings) => examined,
        };
        let examined = examined.and_then(
            |Examined {
                 finding,
                 timings: laps,
                 probe,
                 ..
             }| {
                *timings = laps;
                Ok((finding?, probe))
            },
        );
        let (finding, probe) = match examined {
            Ok(examined) => examined,
            Err(refusal) => {
                timings.lap(Stage::Queue);
                let waits = attempt.occasion.purpose == Purpose::Attendance
                    && self.config.schedule.order == Order::Priority
                    && refusal.is_fallback();
                return match waits {
                    true => Ok((self.defer(attempt, known, timings).await?, None)),
                    false => Err(refusal),
                };
            }
        };

        self.record(attempt, known, Some((finding, probe)), timings)
            .await
    }

    async fn record(
        &self,
        attempt: &Checked,
        known: Known,
        examined: Option<(Finding, Option<Probe>)>,
        timings: &mut Timings,
    ) -> Result<(Recorded, Option<Sequel>), Refusal> {
        let (captured_at, (finding, probe)) = (attempt.occasion.captured_at, examined.unzip());
        let record = Attempt {
            occasion: attempt.occasion.clone(),
            expires_at: captured_at.checked_add(VALIDITY).unwrap_or(captured_at),
            idempotency: known.idempotency,
            credential: attempt.credential.clone(),
            finding,
        };
        let recorded = self.store.write(move |db| {
            if let Some(first) = db.replay(record.occasion.gate.key, record.idempotency)? {
                return Ok((first, None));
            }
            let recorded = db.record(&record, Timestamp::now())?;
            let is_admitted =
                matches!(&recorded, Recorded::Event(it) if it.reason == Reason::Matched);
            let learner = (record.finding.as_ref())
                .filter(|it| is_admitted && may_learn_from(it, record.credential.is_some()))
                .and_then(|it| it.person);
            let learns = learner.map_or(Ok(false), |it| db.may_learn(it, Timestamp::now()))?;
            let sequel = record.finding.map(|finding| Sequel {
                learns,
                finding,
                claim: known.claim,
                probe: probe.flatten(),
            });
            Ok::<_, StoreError>((recorded, sequel))
        });
        let recorded = recorded.await;
        timings.lap(Stage::Journal);
        Ok(recorded?)
    }

    /// Also returns the original answer if this is a retry.
    async fn look_up(
        &self,
        attempt: &Checked,
        timings: &mut Timings,
    ) -> Result<(Known, Option<Recorded>), Refusal> {
        let mut known = Known {
            idempotency: None,
            claim: attempt
                .occasion
                .gate
                .phone
                .as_ref()
                .map(|it| PersonKey(it.holder)),
        };
        if let Some(key) = attempt.key {
            let request = self.cruncher.run(attempt.bytes(), attempt.digest()).await?;
            known.idempotency = Some(Idempotency { key, request });
        } else if attempt.claim.is_none() && attempt.credential.is_none() {
            return Ok((known, None));
        }
        let (gate, claim) = (attempt.occasion.gate.key, attempt.claim.clone());
        let credential = attempt.credential.clone();
        let found = self.store.read(move |db| {
            if let Some(credential) = credential {
                known.claim = db.holder(&credential, Timestamp::now())?.ok();
            }
            if let Some(id) = claim {
                known.claim = Some(
                    db.person_key(&menshen_store::Name::as_stored(&id, db)?)?
                        .unwrap_or(NOBODY),
                );
            }
            Ok((known, db.replay(gate, known.idempotency)?))
        });
        let found = found.await;
        timings.lap(Stage::Queue);
        Ok(found?)
    }

    fn vet_vector(&self, attempt: &Checked) -> Result<(), Refusal> {
        let (InputKind::Vector, Some(nonce), [_, model, ..]) =
            (attempt.occasion.input, attempt.nonce, &attempt.parts[..])
        else {
            return Ok(());
        };
        if let Ok(recognizer) = self.recognizer.get()
            && recognizer.model().0 != *model
        {
            return Err(Refusal::WrongModel(recognizer.model().clone()));
        }
        self.nonces
            .borrow_mut()
            .spend(nonce, attempt.occasion.captured_at, Timestamp::now())
    }

    async fn examine(
        &self,
        queue: &Rc<Queue>,
        attempt: &Checked,
        claim: Option<PersonKey>,
        timings: &Timings,
    ) -> Result<Examined, Refusal> {
        self.recognizer.get()?;
        self.update_peak(queue);
        let (occasion, schedule) = (&attempt.occasion, &self.config.schedule);
        let settings = (self.snapshot.now().zone(&occasion.gate.zone))
            .map(|zone| Settings::new(zone, occasion.purpose, self.peak.borrow().active()));
        let settings = (settings.ok_or(Refusal::Unavailable("the gate's zone is missing"))?)
            .passing(occasion.direction, attempt.credential.is_some());
        let case = |timings, awaits_templates| Case {
            input: request::input(occasion.input, &attempt.parts),
            claim,
            gate: occasion.gate.clone(),
            settings: settings.clone().awaiting_templates(awaits_templates),
            late: false,
            timings,
        };
        let (class, time) = match occasion.purpose {
            // Someone waits at the gate for attendance too.
            Purpose::Attendance => (Class::Attendance, schedule.access_deadline),
            Purpose::Access => (Class::Access, schedule.access_deadline),
            Purpose::Visitor => (Class::Visitor, schedule.visitor_deadline),
        };
        let time = attempt.deadline.map_or(time, |asked| asked.min(time));
        let after = |part| -> Instant { timings.started() + time.mul_f64(part) };
        let examined = async {
            let mut examined = queue
                .examine(case(timings.clone(), true), class, after(PLANNED))
                .await?;
            if !examined.awaited.is_empty() {
                self.make_templates(queue, examined.awaited).await?;
                examined = queue
                    .examine(case(examined.timings, false), class, after(PLANNED))
                    .await?;
            }
            if let Ok(finding) = &mut examined.finding {
                let completing =
                    self.referrer
                        .complete(finding, &mut examined.probe, (occasion, claim), false);
                if !completing.await {
                    return Err(Refusal::Unavailable(
                        "the centre, which has the faces, does not answer",
                    ));
                }
            }
            Ok(examined)
        };
        match schedule.order {
            Order::Arrival => examined.await,
            Order::Priority => (tokio::time::timeout_at(after(PATIENCE).into(), examined).await)
                .unwrap_or(Err(Refusal::Deadline)),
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
                .map(|it| db.own_photos_without(&models, it));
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
        let made = queue.chore(Duration::ZERO, |recognizer, _| {
            let embed =
                |photo: Photo| Some((recognizer.templates(&photo.crop, &photo.lacks).ok()?, photo));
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
        attempt: &Checked,
        known: Known,
        timings: &mut Timings,
    ) -> Result<Recorded, Refusal> {
        let capture = Capture {
            occasion: attempt.occasion.clone(),
            claim: known.claim,
            frames: self.store.spool(attempt.parts.clone()).await?,
        };
        let storage = self.config.capture_storage;
        let deferred = (self.store)
            .write(move |db| db.defer(&capture, known.idempotency, storage, Timestamp::now()));
        let deferred = deferred.await;
        timings.lap(Stage::Journal);
        self.shelved.notify_one();
        deferred?.ok_or_else(|| {
            if self
                .complained
                .get()
                .is_none_or(|then| then.elapsed() > COMPLAIN_EVERY)
            {
                self.complained.set(Some(Instant::now()));
                tracing::error!("attendance is being refused: recognition.capture_storage is full");
            }
            Refusal::StorageFull
        })
    }
}
