//! The API for embedding a gate in your own program.
//!
//! Every call blocks, and may come from any thread that is not running async code. The gate logs
//! through `tracing`.

use std::rc::Rc;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc as blocking};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, anyhow};
use futures_util::future::{LocalBoxFuture, join_all};
use menshen_access::{CODE_PREFIX, Card, Credential, CredentialKind, Direction, Purpose, Reason};
use menshen_gate_protocol::wire::GateConfig;
use menshen_store::OfflineEvent;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::controller::{Controller, fallback, is_challenge, reason_of};
pub use crate::error::Error;
use crate::presence::Presence;
use crate::recording::{Progress, Recording};
pub use crate::settings::Settings;
use crate::sight::{self, Sight};
use crate::{Camera, Frame, Intent};

const QUEUE_CAPACITY: usize = 64;
/// The time allowed for flushing the outbox when a gate is dropped.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(500);

/// An operator's command for the door.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Open it once, as for an `allow`.
    Open,
    /// Keep it unlocked until [`Order::Release`].
    Hold,
    /// Lock it. Nobody is admitted inwards until [`Order::Release`].
    Lockdown,
    /// Back to normal.
    Release,
}

/// One person's attempt. Its deadline runs from when it is made.
pub struct Request {
    pub(crate) camera: Option<Box<dyn Camera>>,
    pub(crate) intent: Intent,
    pub(crate) began: Instant,
}

pub(crate) struct Frames(pub Vec<Frame>);

impl Camera for Frames {
    fn frames(&self) -> usize {
        self.0.len()
    }

    fn frame(&mut self, index: usize) -> anyhow::Result<Frame> {
        Ok(self.0[index].clone())
    }

    fn name(&self, index: usize) -> String {
        format!("frame {}", index + 1)
    }
}

impl Request {
    #[doc(hidden)]
    pub fn new(camera: Option<Box<dyn Camera>>, intent: Intent) -> Self {
        Self {
            camera,
            intent,
            began: Instant::now(),
        }
    }

    /// Image files' bytes, oldest first.
    pub fn frames(frames: impl IntoIterator<Item = Vec<u8>>) -> Self {
        Self::new(None, Intent::default()).with_frames(frames)
    }

    /// A card number from a card reader.
    pub fn card(number: &str) -> Self {
        Self::with_credential(CredentialKind::Card, number)
    }

    /// Text from a QR scanner. Anyone can print a card's number as a QR code, so it is never
    /// treated as a card.
    pub fn qr(text: &str) -> Self {
        Self::with_credential(CredentialKind::Qr, text)
    }

    /// Text from a device that reads both cards and QR codes, and forwards only Menshen's QR codes.
    pub fn credential(text: &str) -> Self {
        match text.trim().starts_with(CODE_PREFIX) {
            true => Self::qr(text),
            false => Self::card(text),
        }
    }

    fn with_credential(kind: CredentialKind, text: &str) -> Self {
        let credential = Some(Credential {
            kind,
            text: text.trim().to_owned(),
            pin: None,
        });
        Self::new(
            None,
            Intent {
                credential,
                ..Intent::default()
            },
        )
    }

    /// With a credential, the face must be its holder's.
    pub fn with_frames(self, frames: impl IntoIterator<Item = Vec<u8>>) -> Self {
        Self {
            camera: Some(Box::new(Frames(
                frames.into_iter().map(Frame::from_file).collect(),
            ))),
            ..self
        }
    }

    /// The frames show the movement that [a challenge](Answer::is_challenge) has asked for. Give
    /// five or more, from the moment of the hint, within ten seconds of it.
    pub fn answering_challenge(mut self) -> Self {
        self.intent.is_movement = true;
        self
    }

    /// Overrides the gate's configured direction.
    pub fn entering(mut self, is_entering: bool) -> Self {
        self.intent.direction = Some(if is_entering {
            Direction::In
        } else {
            Direction::Out
        });
        self
    }

    /// Overrides the gate's configured purpose.
    pub fn for_attendance(mut self) -> Self {
        self.intent.purpose = Some(Purpose::Attendance);
        self
    }
}

/// A decision. It displays as one line of JSON.
#[derive(Debug, Clone)]
pub struct Answer {
    json: Value,
    expiry: Option<Instant>,
}

impl Answer {
    fn new(mut json: Value, expiry: Option<Instant>, began: Instant) -> Self {
        json["offline"] = (json["offline"] == true).into();
        json["elapsed_ms"] = (began.elapsed().as_millis() as u64).into();
        Self { json, expiry }
    }

    pub(crate) fn from_error(error: &Error, began: Instant) -> Self {
        Self::new(
            fallback(Reason::Unavailable, &format!("Ask a guard: {error}")),
            None,
            began,
        )
    }

    /// For a refusal that the gate makes without asking anyone.
    pub(crate) fn fallback(reason: Reason, hint: &str) -> Self {
        Self::new(fallback(reason, hint), None, Instant::now())
    }

    pub(crate) fn without_person(mut self) -> Self {
        self.json["person"] = Value::Null;
        self.json.as_object_mut().map(|it| it.remove("card"));
        self
    }

    pub(crate) fn known_reason(&self) -> Option<Reason> {
        reason_of(&self.json)
    }

    pub(crate) fn card(&self) -> Option<Card> {
        self.json["card"].as_str()?.parse().ok()
    }

    /// Calls the relay if [`Self::opens_door`].
    #[doc(hidden)]
    pub fn admit_through(&self, relay: &menshen_devices::relay::Relay) -> anyhow::Result<()> {
        if self.opens_door() {
            relay.call("open", &self.to_string())?;
        } else if self.decision() == "allow" && relay.exists() {
            tracing::warn!("an allow had expired, so the door stays shut");
        }
        Ok(())
    }

    /// Whether it is an `allow` that has not expired. Check it right before pulsing the relay.
    pub fn opens_door(&self) -> bool {
        self.decision() == "allow" && self.expiry.is_some_and(|expiry| Instant::now() < expiry)
    }

    /// `allow`, `deny`, `retry`, `fallback` or `pending`.
    pub fn decision(&self) -> &str {
        self.json["decision"].as_str().unwrap_or_default()
    }

    /// Such as `matched` or `outside_schedule`. Expect new ones.
    pub fn reason(&self) -> &str {
        self.json["reason"].as_str().unwrap_or_default()
    }

    /// The person's id, if they were identified.
    pub fn person(&self) -> Option<&str> {
        self.json["person"]["id"].as_str()
    }

    /// The person's name, if they were identified.
    pub fn name(&self) -> Option<&str> {
        self.json["person"]["name"].as_str()
    }

    /// What to tell the person, in English.
    pub fn hint(&self) -> Option<&str> {
        self.json["hint"].as_str()
    }

    /// Whether the hint asks for a head movement. [`Gate::observe`] then records it and sends it.
    pub fn is_challenge(&self) -> bool {
        is_challenge(&self.json)
    }

    /// Whether the gate decided, and not a node.
    pub fn is_offline(&self) -> bool {
        self.json["offline"] == true
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.json.fmt(f)
    }
}

type Task = Box<dyn FnOnce(Rc<Controller>) -> LocalBoxFuture<'static, ()> + Send>;

/// A running gate. It maintains its connections, its offline copy and its outbox on its own
/// threads, until it is dropped.
pub struct Gate {
    tasks: Option<mpsc::Sender<Task>>,
    orders: Mutex<blocking::Receiver<Order>>,
    presence: Mutex<Presence>,
    recording: Mutex<Option<Recording>>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Gate {
    /// Loads the models and the offline copy. It needs no node to be up.
    pub fn start(settings: &Settings) -> Result<Self, Error> {
        Self::open(settings, true)
    }

    #[doc(hidden)]
    pub fn open(settings: &Settings, is_long_running: bool) -> Result<Self, Error> {
        let (settings, (tasks, mut queue)) =
            (settings.clone(), mpsc::channel::<Task>(QUEUE_CAPACITY));
        let ((order, orders), (started, outcome)) =
            (blocking::sync_channel(QUEUE_CAPACITY), oneshot::channel());
        let runs = async move || {
            let controller = match Controller::open(&settings, is_long_running).await {
                Ok(controller) => Rc::new(controller),
                Err(error) => return drop(started.send(Err(error))),
            };
            if is_long_running {
                controller.start_background_tasks(move |it| _ = order.try_send(it));
            }
            let _ = started.send(Ok(()));
            while let Some(task) = queue.recv().await {
                tokio::task::spawn_local(task(controller.clone()));
            }
            let nearest = controller.nodes.ranked().remove(0);
            if nearest.link.current().is_some() {
                let _ =
                    tokio::time::timeout(SHUTDOWN_TIMEOUT, controller.flush_outbox(&nearest)).await;
            }
            let _ = controller.state.maintain(true).await;
            join_all(controller.nodes.ranked().iter().map(|it| it.link.close())).await;
        };
        let start = || -> anyhow::Result<_> {
            let thread = thread::Builder::new().name("gate".into()).spawn(move || {
                if let Ok(runtime) = tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build_local(Default::default())
                {
                    runtime.block_on(runs());
                    runtime.shutdown_background();
                }
            })?;
            outcome
                .blocking_recv()
                .context("the gate's thread did not start")?
                .map(|()| thread)
        };
        Ok(Self {
            thread: Some(start().map_err(Error)?),
            tasks: Some(tasks),
            orders: orders.into(),
            presence: Mutex::default(),
            recording: Mutex::default(),
        })
    }

    /// Returns how many events it delivered, and how many people the replica then has.
    #[doc(hidden)]
    pub fn sync(&self) -> Result<(u64, Option<i64>), Error> {
        self.run(async |controller| {
            let delivered = controller.sync().await?;
            let people = match controller.state.replica() {
                Some(replica) => Some(replica.store.read(menshen_store::Db::people_count).await?),
                None => None,
            };
            Ok((delivered, people))
        })
    }

    pub(crate) fn run<T: Send + 'static>(
        &self,
        task: impl AsyncFnOnce(Rc<Controller>) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, replied) = oneshot::channel();
        let task: Task =
            Box::new(|controller| Box::pin(async { drop(reply.send(task(controller).await)) }));
        let _ = self.tasks.as_ref().map(|tasks| tasks.blocking_send(task));
        replied
            .blocking_recv()
            .unwrap_or_else(|_| Err(anyhow!("the gate has stopped")))
            .map_err(Error)
    }

    /// Tries the nearest node, then the others, then the offline copy, all within the deadline.
    pub fn decide(
        &self,
        Request {
            camera,
            intent,
            began,
        }: Request,
    ) -> Result<Answer, Error> {
        let asked = intent.clone();
        let answer = self.run(async move |controller| {
            let json = controller.decide(&intent, camera, began.into()).await?;
            let expiry = controller.expiry_of(&json, began.into()).map(Into::into);
            Ok(Answer::new(json, expiry, began))
        })?;
        // Any other answer, such as to a card shown instead, ends the recording.
        *self.recording() = answer
            .is_challenge()
            .then(|| Recording::begin(asked, Instant::now()));
        Ok(answer)
    }

    pub(crate) fn recording(&self) -> MutexGuard<'_, Option<Recording>> {
        self.recording
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Call it with every frame of a continuous camera. It returns an answer only when someone new
    /// arrives, someone who was not admitted has waited a moment, or a challenge's time is up. It
    /// needs the models.
    pub fn observe(&self, frame: Vec<u8>) -> Result<Option<Answer>, Error> {
        self.prepare_attempt(Frame::from_file(frame), |_| {})?
            .map(|attempt| attempt(Intent::default()))
            .transpose()
    }

    /// Returns a closure that makes the attempt, if the frame calls for one.
    pub(crate) fn prepare_attempt(
        &self,
        frame: Frame,
        on_sight: impl FnOnce(&Sight),
    ) -> Result<Option<impl FnOnce(Intent) -> Result<Answer, Error>>, Error> {
        let mut presence = self.presence.lock().unwrap_or_else(PoisonError::into_inner);
        let (now, mut recording) = (Instant::now(), self.recording());
        let progress = recording.take().map(|it| it.push(&frame, now));
        let (movement, frames) = match progress {
            Some(Progress::Unfinished(going)) => {
                *recording = Some(going);
                presence.mark_present(now);
                return Ok(None);
            }
            Some(Progress::Done(intent, frames)) => (Some(intent), frames),
            Some(Progress::Abandoned) | None => (None, Vec::new()),
        };
        drop(recording);
        let mut request = Request::new(Some(Box::new(Frames(frames))), Intent::default());
        let is_due = movement.is_some() || {
            let sight = self.run(async |controller| sight::look(&controller, frame).await)?;
            on_sight(&sight);
            request.camera = Some(Box::new(Frames(vec![sight.frame])));
            presence.should_attempt(&sight.face, Instant::now())
        };
        Ok(is_due.then_some(move |intent| {
            let intent = movement.unwrap_or(intent);
            let answer = self.decide(Request { intent, ..request });
            let reason = answer.as_ref().ok().and_then(|it| reason_of(&it.json));
            presence.record_answer(reason.unwrap_or(Reason::Unavailable), Instant::now());
            answer
        }))
    }

    /// Whether the zone, as last synced, requires a credential and a face together.
    pub fn needs_both(&self) -> bool {
        self.read_config(|it| it.zone.card_and_face)
            .unwrap_or(false)
    }

    /// `None` until a node has sent the gate's settings.
    pub(crate) fn read_config<T: Send + 'static>(&self, read: fn(GateConfig) -> T) -> Option<T> {
        self.run(async move |controller| Ok(controller.state.gate_config().map(read)))
            .ok()?
    }

    /// One of [`Reason::DOOR_EVENTS`]. It is in the outbox when this returns.
    pub(crate) fn record_door_event(&self, reason: Reason) -> Result<(), Error> {
        self.run(async move |controller| {
            let now = controller.state.now().unwrap_or_else(jiff::Timestamp::now);
            controller
                .outbox
                .push(&OfflineEvent::of_door(reason, now))
                .await
        })
    }

    /// Waits up to `max_wait` for the next order.
    pub fn next_order(&self, max_wait: Duration) -> Option<Order> {
        self.orders.lock().ok()?.recv_timeout(max_wait).ok()
    }

    /// Reports that an order has been carried out, or why not. Until then operators see it as
    /// unconfirmed.
    pub fn confirm(&self, order: Order, outcome: Result<(), String>) {
        self.update_status(move |device_status| device_status.confirm(order, outcome));
    }

    /// Also reports the change to the node at once.
    pub(crate) fn update_status(
        &self,
        change: impl FnOnce(&mut crate::device_status::DeviceStatus) + Send + 'static,
    ) {
        let _ = self.run(async |controller| {
            change(&mut controller.device_status.borrow_mut());
            controller
                .nodes
                .ranked()
                .iter()
                .take(1)
                .for_each(|peer| peer.check_now.notify_one());
            Ok(())
        });
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.tasks = None;
        self.thread.take().map(thread::JoinHandle::join);
    }
}
