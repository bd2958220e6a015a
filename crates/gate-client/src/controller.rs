//! Takes one attempt to a decision: chooses the payload, and asks a node or decides offline.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use jiff::{SignedDuration, Timestamp};
use menshen_access::{Decision, Liveness, Purpose, Reason, Region, Right, Zone};
use menshen_gate_protocol::hint;
use menshen_recognition::{FrameScorer, MOVEMENT_FRAMES, Recognizer};
use proxy_config::Recognition;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use crate::net::{AttemptError, Nodes, Outcome};
use crate::offline::{LocalDecider, LocalDecision, Outbox, State};
use crate::settings::Settings;
use crate::{Attempt, Burst, Camera, Format, Framing, Intent, Payload};

/// The most payloads sent from one burst after a `retry`. A third would fare no better, and each
/// uses up one of the person's tries.
pub const MAX_PAYLOADS: usize = 2;
/// The same limit while liveness asks for more frames, which are sent several at a time.
const MAX_LIVENESS_PAYLOADS: usize = 5;
/// An attempt that answers a challenge gets this many times the deadline.
const MOVEMENT_DEADLINE_FACTOR: u32 = 3;
const DEFAULT_DEADLINE: Duration = Duration::from_millis(800);
/// For a single attempt that has nothing to fall back on.
const ONE_OFF_DEADLINE: Duration = Duration::from_secs(10);
/// Fractions of the deadline: when a gate with a replica stops waiting for nodes, and when the
/// whole attempt times out.
const NODE_FRACTION: f64 = 0.6;
const TOTAL_FRACTION: f64 = 0.95;
/// However long the deadline, a gate with a replica must still decide within `VALIDITY`.
const MAX_NODE_WAIT: Duration = Duration::from_secs(3);
/// The same as for a node's answers.
const VALIDITY: SignedDuration = SignedDuration::from_secs(5);
const RECENT_ATTEMPTS: usize = 50;

pub struct Controller {
    pub nodes: Nodes,
    pub state: State,
    pub outbox: Outbox,
    pub engine: Option<Arc<Recognizer>>,
    pub scorer: Option<Arc<FrameScorer>>,
    format: Format,
    deadline: Duration,
    /// As last received from a node.
    pub region: Cell<Option<Region>>,
    /// For each recent face attempt: whether it got `retry`, and its frame's quality.
    pub recent: RefCell<VecDeque<(bool, Option<f32>)>>,
    pub device_status: RefCell<crate::device_status::DeviceStatus>,
}

/// When an attempt began, and by when it must end.
#[derive(Clone, Copy)]
struct TimeBudget {
    began: Instant,
    time: Duration,
}

impl TimeBudget {
    fn at(self, part: f64) -> Instant {
        self.began + self.time.mul_f64(part)
    }
}

impl Controller {
    /// Starts the handshakes, and then blocks. `is_long_running` is false for a single attempt.
    pub async fn open(settings: &Settings, is_long_running: bool) -> Result<Self> {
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
        let (gate_config, models) = (state.gate_config(), settings.models.clone());
        let needs_engine = is_long_running
            || gate_config.as_ref().is_some_and(|it| {
                [Right::Offline, Right::Vectors]
                    .iter()
                    .any(|right| it.gate.rights.contains(right))
            });
        let loading = tokio::task::spawn_blocking(move || {
            let config = Recognition {
                hot_set: 0,
                ..Recognition::default()
            };
            let scorer = FrameScorer::load(models.as_ref()?, &config)
                .inspect_err(|error| tracing::warn!("sending whole frames: {error}"))
                .ok()?;
            let engine = models
                .filter(|_| needs_engine)
                .map(|dir| Recognizer::load(&dir, &config));
            Some((
                scorer,
                engine.and_then(|it| {
                    it.inspect_err(|error| {
                        tracing::warn!("this gate cannot recognise faces itself: {error}")
                    })
                    .ok()
                }),
            ))
        });
        let (scorer, engine) = loading.await?.unzip();
        if let Some(why) = engine.iter().flatten().find_map(Recognizer::sface_error) {
            tracing::warn!(
                "{why}, so offline this gate admits fewer faces; get it with `menshen models pull`"
            );
        }
        Ok(Self {
            outbox: Outbox::open(settings.state_dir.as_deref(), settings.key_file.clone())?,
            deadline: deadline.unwrap_or(if is_long_running || state.replica().is_some() {
                DEFAULT_DEADLINE
            } else {
                ONE_OFF_DEADLINE
            }),
            region: gate_config.and_then(|it| it.gate.region).into(),
            scorer: scorer.map(Arc::new),
            engine: engine.flatten().map(Arc::new),
            format: settings.format,
            recent: RefCell::default(),
            device_status: RefCell::default(),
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
        let budget = TimeBudget {
            began,
            time: match intent.is_movement {
                true => {
                    (self.deadline * MOVEMENT_DEADLINE_FACTOR).min(self.deadline.max(MAX_NODE_WAIT))
                }
                false => self.deadline,
            },
        };
        let deciding = async {
            match camera {
                Some(camera) => {
                    self.decide_face(
                        intent,
                        Burst::new(camera, self.scorer.clone(), self.format),
                        budget,
                    )
                    .await
                }
                None => match self
                    .attempt(
                        intent,
                        &Payload {
                            frames: Vec::new(),
                            framing: Framing::Whole,
                            stages: Vec::new(),
                        },
                        budget,
                    )
                    .await?
                {
                    Outcome::Decided(answer) => Ok(answer),
                    _ => bail!("the node asked for a face"),
                },
            }
        };
        // A slow gate or disk delays a punch, and must not drop it.
        let until = match self.can_defer(intent) {
            true => began + budget.time.max(ONE_OFF_DEADLINE) + MAX_NODE_WAIT,
            false => budget.at(TOTAL_FRACTION),
        };
        timeout_at(until, deciding).await.unwrap_or_else(|_| {
            Ok(fallback(
                Reason::Deadline,
                "Try again: the gate cannot decide in time",
            ))
        })
    }

    /// After a `retry` it sends the next best frame, or more frames if liveness is in doubt, while
    /// frames and time remain.
    async fn decide_face(
        &self,
        intent: &Intent,
        mut burst: Burst,
        budget: TimeBudget,
    ) -> Result<Value> {
        for _ in 0..2 {
            let mut retry: Option<Value> = None;
            burst = burst.with_region(self.region.get());
            for sent in 1..=MAX_LIVENESS_PAYLOADS {
                let next = match &retry {
                    _ if intent.is_movement => Burst::movement,
                    Some(answer) if doubts_liveness(answer) => Burst::more_frames,
                    _ => Burst::next_payload,
                };
                let payload;
                (burst, payload) = tokio::task::spawn_blocking(move || (next(&mut burst), burst))
                    .await
                    .map(|(payload, burst)| (burst, payload))?;
                let outcome = match payload.and_then(|it| it.context("the burst has no frames")) {
                    Ok(payload) => self.attempt(intent, &payload, budget).await,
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
                recent.truncate(RECENT_ATTEMPTS - 1);
                let is_unsettled = reason_of(&answer) == Some(Reason::MoreFrames);
                let is_unusable = is_retry && !is_unsettled && !is_challenge(&answer);
                recent.push_front((is_unusable, burst.quality()));
                let wants_more = match is_unsettled {
                    true => true,
                    false => sent < MAX_PAYLOADS && (is_unusable || doubts_liveness(&answer)),
                };
                if intent.is_movement
                    || !wants_more
                    || Instant::now() > budget.at(NODE_FRACTION / 2.0)
                {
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

    async fn attempt(
        &self,
        intent: &Intent,
        payload: &Payload,
        budget: TimeBudget,
    ) -> Result<Outcome> {
        let gate_config = self.state.gate_config();
        let mut attempt = Attempt::new(intent, payload);
        let replica = self.state.replica();
        let captured_at = self.state.now().map(|now| now - budget.began.elapsed());
        // Leaves a little time to report why there was no answer.
        let until = match replica {
            Some(_) => budget.at(NODE_FRACTION).min(budget.began + MAX_NODE_WAIT),
            None => budget.at(TOTAL_FRACTION - 0.02),
        };
        attempt.captured_at = captured_at.filter(|_| self.state.is_clock_synced());
        attempt.until = (budget.time < ONE_OFF_DEADLINE).then_some(until.into());
        let decider = gate_config.as_ref().map(|gate_config| LocalDecider {
            gate_config,
            intent,
            payload,
            attempt: &attempt,
            captured_at: captured_at.unwrap_or_else(Timestamp::now),
        });
        let decide_offline = async || {
            // It may have been wiped while the nodes were asked.
            let replica = self.state.replica()?;
            let decider = decider.as_ref()?;
            let now = self.state.times()?;
            Some(decider.decide(&replica, self.engine.clone(), now).await)
        };

        let (mut offline_result, is_offline) =
            (None, replica.is_some() && self.nodes.are_all_down());
        // Otherwise the gate and the node would each set a challenge, and either could be met.
        let passes_first = |zone: &Zone| {
            zone.pass_first && zone.liveness != Liveness::Challenge && !intent.is_movement
        };
        if is_offline
            || gate_config
                .as_ref()
                .is_some_and(|it| passes_first(&it.zone))
        {
            offline_result = decide_offline().await;
            if let Some(Ok(local)) = offline_result.take_if(|it| {
                it.as_ref()
                    .is_ok_and(|it| is_offline || it.event.reason.decision() == Decision::Allow)
            }) {
                return self.commit(local).await;
            }
        }
        let mut outcome = Ok(Outcome::NoVectors);
        if let Some(decider) = decider.as_ref().filter(|it| {
            it.gate_config.gate.rights.contains(&Right::Vectors)
                && (1..MOVEMENT_FRAMES).contains(&payload.frames.len())
        }) && let Some(engine) = self
            .engine
            .clone()
            .filter(|it| Some(it.model()) == decider.gate_config.model.as_ref())
        {
            let region = if let Framing::Crop(region) = payload.framing {
                region
            } else {
                decider.gate_config.gate.region
            };
            outcome = match decider.embed(engine).await? {
                Ok(face) => {
                    self.nodes
                        .send_attempt(&attempt.with_vector(&face, intent, region), until)
                        .await
                }
                Err(refusal) => return self.commit(refusal).await,
            };
        }
        if matches!(outcome, Ok(Outcome::NoVectors)) {
            outcome = self.nodes.send_attempt(&attempt, until).await;
        }
        let (why, shed) = match outcome {
            Ok(outcome) => return Ok(outcome),
            Err(AttemptError::Unavailable(why, shed)) => (why, shed),
            Err(AttemptError::Invalid(why)) => bail!(why),
            Err(AttemptError::Unauthorized(why)) => {
                return self.state.wipe().await.and(Err(anyhow!(why)));
            }
        };
        // A rate limit is not an outage, so the gate does not decide offline.
        let is_limited = shed
            .as_ref()
            .is_some_and(|it| it["reason"] == "rate_limited");
        let offline_result = if offline_result.is_some() || is_limited {
            offline_result
        } else {
            decide_offline().await
        };
        let can_wait = !is_limited && self.can_defer(intent);
        match (offline_result, shed) {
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
            _ if gate_config.is_some_and(|it| it.gate.rights.contains(&Right::Offline)) => {
                Ok(Outcome::Decided(fallback(
                    Reason::Unavailable,
                    "Ask a guard: no node answers, and the gate has no current offline copy",
                )))
            }
            _ => Err(anyhow!(why)),
        }
    }

    fn can_defer(&self, intent: &Intent) -> bool {
        let of_gate = || self.state.gate_config().map(|it| it.gate.purpose);
        intent.purpose.or_else(of_gate) == Some(Purpose::Attendance)
            && self.outbox.can_store_attempts()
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
        LocalDecision {
            event,
            person,
            alarm,
        }: LocalDecision,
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
        let is_told_cards =
            (self.state.gate_config()).is_some_and(|it| it.gate.rights.contains(&Right::Cards));
        if let Some(card) = person
            .and_then(|it| it.card)
            .filter(|_| is_told_cards && event.reason == Reason::Matched)
        {
            answer["card"] = json!(card);
        }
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
