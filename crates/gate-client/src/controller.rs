//! Takes one attempt to a decision: chooses the payload, and asks a node or decides offline.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use jiff::{SignedDuration, Timestamp};
use menshen_access::{Decision, Liveness, Purpose, Reason, Region, Right, Zone};
use menshen_gate_protocol::hint;
use menshen_recognition::{MOVEMENT_FRAMES, Recognizer, Scout};
use proxy_config::Recognition;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use crate::net::{Nodes, Outcome, Unanswered};
use crate::offline::{Judge, Local, Outbox, State};
use crate::settings::Settings;
use crate::{Attempt, Burst, Camera, Format, Framing, Intent, Shot};

/// The most payloads sent from one burst after a `retry`. A third would fare no better, and each
/// uses up one of the person's tries.
pub const SHOTS: usize = 2;
/// The same limit while liveness asks for more frames, which are sent several at a time.
const SHOTS_FOR_LIVENESS: usize = 5;
/// An attempt that answers a challenge gets this many times the deadline.
const FOR_MOVEMENT: u32 = 3;
const DEADLINE: Duration = Duration::from_millis(800);
/// For a single attempt that has nothing to fall back on.
const PATIENT: Duration = Duration::from_secs(10);
/// Fractions of the deadline: when a gate with a replica stops waiting for nodes, and when the
/// whole attempt times out.
const FOR_NODES: f64 = 0.6;
const FOR_ALL: f64 = 0.95;
/// However long the deadline, a gate with a replica must still decide within `VALIDITY`.
const MOST_FOR_NODES: Duration = Duration::from_secs(3);
/// The same as for a node's answers.
const VALIDITY: SignedDuration = SignedDuration::from_secs(5);
const REMEMBERED: usize = 50;

pub struct Post {
    pub nodes: Nodes,
    pub state: State,
    pub outbox: Outbox,
    pub engine: Option<Arc<Recognizer>>,
    scout: Option<Arc<Scout>>,
    format: Format,
    deadline: Duration,
    /// As last received from a node.
    pub region: Cell<Option<Region>>,
    /// For each recent face attempt: whether it got `retry`, and its frame's quality.
    pub recent: RefCell<VecDeque<(bool, Option<f32>)>>,
    pub condition: RefCell<crate::device_status::Condition>,
}

/// When an attempt began, and by when it must end.
#[derive(Clone, Copy)]
struct Span {
    began: Instant,
    time: Duration,
}

impl Span {
    fn at(self, part: f64) -> Instant {
        self.began + self.time.mul_f64(part)
    }
}

impl Post {
    /// Starts the handshakes, and then blocks. `is_long_running` is false for a single attempt.
    pub async fn open(settings: &Settings, stays: bool) -> Result<Self> {
        let link = settings.link()?;
        link.uplinks
            .iter()
            .flat_map(|it| menshen_net::uplink::check(it).err())
            .for_each(|why| tracing::warn!("{why:#}"));
        let (nodes, deadline) = (Nodes::new(link), settings.deadline()?);
        let urls = settings.urls()?;
        let state = State::open(settings.state_dir.as_deref(), settings.key_file.clone())?;
        for url in urls
            .into_iter()
            .chain(state.nodes().iter().flat_map(|it| it.parse()))
        {
            nodes.add(url);
        }
        let (terms, models) = (state.terms(), settings.models.clone());
        let needs_engine = stays
            || terms.as_ref().is_some_and(|it| {
                [Right::Offline, Right::Vectors]
                    .iter()
                    .any(|right| it.gate.rights.contains(right))
            });
        let loading = tokio::task::spawn_blocking(move || {
            let config = Recognition {
                hot_set: 0,
                ..Recognition::default()
            };
            let scout = Scout::load(models.as_ref()?, &config)
                .inspect_err(|error| tracing::warn!("sending whole frames: {error}"))
                .ok()?;
            let engine = models
                .filter(|_| needs_engine)
                .map(|dir| Recognizer::load(&dir, &config));
            Some((
                scout,
                engine.and_then(|it| {
                    it.inspect_err(|error| {
                        tracing::warn!("this gate cannot recognise faces itself: {error}")
                    })
                    .ok()
                }),
            ))
        });
        let (scout, engine) = loading.await?.unzip();
        if let Some(why) = engine.iter().flatten().find_map(Recognizer::lacks_sface) {
            tracing::warn!(
                "{why}, so offline this gate admits fewer faces; get it with `menshen models pull`"
            );
        }
        Ok(Self {
            outbox: Outbox::open(settings.state_dir.as_deref(), settings.key_file.clone())?,
            deadline: deadline.unwrap_or(if stays || state.copy().is_some() {
                DEADLINE
            } else {
                PATIENT
            }),
            region: terms.and_then(|it| it.gate.region).into(),
            scout: scout.map(Arc::new),
            engine: engine.flatten().map(Arc::new),
            format: settings.format,
            recent: RefCell::default(),
            condition: RefCell::default(),
            nodes,
            state,
        })
    }

    /// Returns the answer in a node's JSON format. Without a camera, only the card or code is sent.
    pub async fn decide(
        &self,
        intent: &Intent,
        camera: Option<Box<dyn Camera>>,
        began: Instant,
    ) -> Result<Value> {
        let span = Span {
            began,
            time: match intent.is_movement {
                true => (self.deadline * FOR_MOVEMENT).min(self.deadline.max(MOST_FOR_NODES)),
                false => self.deadline,
            },
        };
        let deciding = async {
            match camera {
                Some(camera) => {
                    self.decide_face(
                        intent,
                        Burst::new(camera, self.scout.clone(), self.format),
                        span,
                    )
                    .await
                }
                None => match self
                    .attempt(
                        intent,
                        &Shot {
                            frames: Vec::new(),
                            framing: Framing::Whole,
                            stages: Vec::new(),
                        },
                        span,
                    )
                    .await?
                {
                    Outcome::Decided(answer) => Ok(answer),
                    _ => bail!("the node asked for a face"),
                },
            }
        };
        timeout_at(span.at(FOR_ALL), deciding)
            .await
            .unwrap_or_else(|_| {
                Ok(fallback(
                    Reason::Deadline,
                    "Try again: the gate cannot decide in time",
                ))
            })
    }

    /// After a `retry` it sends the next best frame, or more frames if liveness is in doubt, while
    /// frames and time remain.
    async fn decide_face(&self, intent: &Intent, mut burst: Burst, span: Span) -> Result<Value> {
        for _ in 0..2 {
            let mut retry: Option<Value> = None;
            burst = burst.within(self.region.get());
            for sent in 1..=SHOTS_FOR_LIVENESS {
                let next = match &retry {
                    _ if intent.is_movement => Burst::movement,
                    Some(answer) if doubts_liveness(answer) => Burst::more_frames,
                    _ => Burst::next_shot,
                };
                let shot;
                (burst, shot) = tokio::task::spawn_blocking(move || (next(&mut burst), burst))
                    .await
                    .map(|(shot, burst)| (burst, shot))?;
                let outcome = match shot.and_then(|it| it.context("the burst has no frames")) {
                    Ok(shot) => self.attempt(intent, &shot, span).await,
                    Err(error) => Err(error),
                };
                let answer = match outcome {
                    Ok(Outcome::Decided(answer)) => answer,
                    Ok(Outcome::WrongRegion(region)) => {
                        self.region.set(region);
                        break;
                    }
                    Ok(Outcome::NoVectors) => bail!("the node refused the frames"),
                    Err(error) => return retry.ok_or(error),
                };
                let (is_retry, mut recent) =
                    (answer["decision"] == "retry", self.recent.borrow_mut());
                recent.truncate(REMEMBERED - 1);
                let is_unsettled = reason_of(&answer) == Some(Reason::MoreFrames);
                let is_unusable = is_retry && !is_unsettled && !is_challenge(&answer);
                recent.push_front((is_unusable, burst.quality()));
                let wants_more = match is_unsettled {
                    true => true,
                    false => sent < SHOTS && (is_unusable || doubts_liveness(&answer)),
                };
                if intent.is_movement || !wants_more || Instant::now() > span.at(FOR_NODES / 2.0) {
                    return Ok(answer);
                }
                retry = Some(answer);
            }
            if let Some(answer) = retry {
                return Ok(answer);
            }
        }
        Err(anyhow!("the nodes disagree on this gate's region"))
    }

    async fn attempt(&self, intent: &Intent, shot: &Shot, span: Span) -> Result<Outcome> {
        let (terms, mut attempt, copy) = (
            self.state.terms(),
            Attempt::new(intent, shot),
            self.state.copy(),
        );
        let captured_at = self.state.now().map(|now| now - span.began.elapsed());
        // Leaves a little time to report why there was no answer.
        let until = match copy {
            Some(_) => span.at(FOR_NODES).min(span.began + MOST_FOR_NODES),
            None => span.at(FOR_ALL - 0.02),
        };
        attempt.captured_at = captured_at.filter(|_| self.state.is_in_step());
        attempt.until = (span.time < PATIENT).then_some(until.into());
        let judge = terms.as_ref().map(|terms| Judge {
            terms,
            intent,
            shot,
            attempt: &attempt,
            captured_at: captured_at.unwrap_or_else(Timestamp::now),
        });
        let by_copy = async || {
            // It may have been wiped while the nodes were asked.
            let (copy, judge, now) = (self.state.copy()?, judge.as_ref()?, self.state.times()?);
            Some(judge.rule(&copy, self.engine.clone(), now).await)
        };

        let (mut ruled, is_alone) = (None, copy.is_some() && self.nodes.are_all_down());
        // Otherwise the gate and the node would each set a challenge, and either could be met.
        let passes_first = |zone: &Zone| {
            zone.pass_first && zone.liveness != Liveness::Challenge && !intent.is_movement
        };
        if is_alone || terms.as_ref().is_some_and(|it| passes_first(&it.zone)) {
            ruled = by_copy().await;
            if let Some(Ok(local)) = ruled.take_if(|it| {
                it.as_ref()
                    .is_ok_and(|it| is_alone || it.event.reason.decision() == Decision::Allow)
            }) {
                return self.commit(local).await;
            }
        }
        let mut outcome = Ok(Outcome::NoVectors);
        if let Some(judge) = judge.as_ref().filter(|it| {
            it.terms.gate.rights.contains(&Right::Vectors)
                && (1..MOVEMENT_FRAMES).contains(&shot.frames.len())
        }) && let Some(engine) = self
            .engine
            .clone()
            .filter(|it| Some(it.model()) == judge.terms.model.as_ref())
        {
            let region = if let Framing::Crop(region) = shot.framing {
                region
            } else {
                judge.terms.gate.region
            };
            outcome = match judge.embed(engine).await? {
                Ok(face) => {
                    self.nodes
                        .ask(&attempt.with_vector(&face, intent, region), until)
                        .await
                }
                Err(refusal) => return self.commit(refusal).await,
            };
        }
        if matches!(outcome, Ok(Outcome::NoVectors)) {
            outcome = self.nodes.ask(&attempt, until).await;
        }
        let (why, shed) = match outcome {
            Ok(outcome) => return Ok(outcome),
            Err(Unanswered::Away(why, shed)) => (why, shed),
            Err(Unanswered::Refused(why)) => bail!(why),
            Err(Unanswered::Unauthorized(why)) => {
                return self.state.wipe().await.and(Err(anyhow!(why)));
            }
        };
        // A rate limit is not an outage, so the gate does not decide offline.
        let is_limited = shed
            .as_ref()
            .is_some_and(|it| it["reason"] == "rate_limited");
        let ruled = if ruled.is_some() || is_limited {
            ruled
        } else {
            by_copy().await
        };
        let purpose = intent.purpose.or(terms.as_ref().map(|it| it.gate.purpose));
        let can_wait =
            purpose == Some(Purpose::Attendance) && !is_limited && self.outbox.takes_attempts();
        match (ruled, shed) {
            (Some(Ok(local)), _) => self.commit(local).await,
            _ if can_wait => {
                self.defer(&attempt, captured_at.unwrap_or_else(Timestamp::now))
                    .await
            }
            (_, Some(answer)) => Ok(Outcome::Decided(answer)),
            (Some(Err(error)), _) => Ok(Outcome::Decided(fallback(
                Reason::Unavailable,
                &format!("Use a card or QR code: no node answers, and {error:#}"),
            ))),
            // The gate had a replica, which has expired.
            _ if terms.is_some_and(|it| it.gate.rights.contains(&Right::Offline)) => {
                Ok(Outcome::Decided(fallback(
                    Reason::Unavailable,
                    "Ask a guard: no node answers, and the gate has no current offline copy",
                )))
            }
            _ => Err(anyhow!(why)),
        }
    }

    /// Stores attendance that cannot be decided now, for a node to match later.
    async fn defer(&self, attempt: &Attempt, captured_at: Timestamp) -> Result<Outcome> {
        let mut late = attempt.clone();
        late.captured_at = Some(late.captured_at.unwrap_or(captured_at));
        self.outbox.push_attempt(late).await?;
        Ok(Outcome::Decided(json!({
            "decision": Decision::Pending,
            "reason": Reason::Queued,
            "person": null,
            "trace_id": attempt.trace_id,
            "expires_at": format!("{captured_at:.0}"),
            "offline": true,
        })))
    }

    /// Writes the event to disk before the answer is returned.
    async fn commit(
        &self,
        Local {
            event,
            person,
            alarm,
        }: Local,
    ) -> Result<Outcome> {
        for event in [&event].into_iter().chain(&alarm) {
            self.outbox.push(event).await?;
        }
        let mut answer = json!({
            "decision": event.reason.decision(),
            "reason": event.reason,
            "person": person,
            "trace_id": hex::encode(event.trace_id),
            "expires_at": format!("{:.0}", event.captured_at + VALIDITY),
            "offline": true,
        });
        if let Some(hint) = hint(event.reason) {
            answer["hint"] = hint.into();
        }
        Ok(Outcome::Decided(answer))
    }

    /// Uses the monotonic clock, so the gate's wall clock does not matter.
    pub fn expiry_of(&self, answer: &Value, began: Instant) -> Option<Instant> {
        let expires_at: Timestamp = answer["expires_at"].as_str()?.parse().ok()?;
        let left = expires_at.duration_since(self.state.now().unwrap_or_else(Timestamp::now));
        Some((Instant::now() + Duration::try_from(left).ok()?).min(began + VALIDITY.unsigned_abs()))
    }
}

pub fn reason_of(answer: &Value) -> Option<Reason> {
    answer["reason"].as_str()?.parse().ok()
}

pub fn is_challenge(answer: &Value) -> bool {
    reason_of(answer).is_some_and(Reason::is_challenge)
}

fn doubts_liveness(answer: &Value) -> bool {
    matches!(reason_of(answer), Some(Reason::Spoof | Reason::MoreFrames))
}

pub fn fallback(reason: Reason, hint: &str) -> Value {
    json!({
        "decision": Decision::Fallback,
        "reason": reason,
        "person": null,
        "trace_id": format!("{:032x}", fastrand::u128(1..)),
        "expires_at": format!("{:.0}", Timestamp::now()),
        "hint": format!("{hint}."),
    })
}
