//! Takes attempts from every worker and answers them. Their shared state (the queue, the peak
//! profile, the nonces) lives on the dispatcher's one thread, so workers take no lock, and an
//! attempt can outlive its caller.

mod backlog;
mod engine;
mod maintenance;
mod nonces;
mod post_decision;
mod processor;
mod queue;
mod remote_search;

use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::thread;
use std::thread::JoinHandle;
use std::time::Duration;

use engine::Engine;
use jiff::Timestamp;
use menshen_access::{Gate, Purpose};
use menshen_metrics::Metrics;
use menshen_people::GatePhoto;
use menshen_recognition::{LiveSnapshot, PeakProfile, RecognizerSlot};
use menshen_runtime::memory_budget::{Allowance, Share};
use menshen_runtime::panic_guard::Vital;
use menshen_runtime::thread_pool::{Pool, PoolError};
use menshen_runtime::timings::{Stage, Timings};
use menshen_store::Store;
pub(super) use nonces::FRESH;
use processor::Clerk;
use proxy_config::{ImageLimit, Recognition};
use queue::Queue;
pub use remote_search::{Opinion, Referral, Referred, Referrer};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::request::Checked;
use crate::{Answer, Ask, Refusal};

/// The memory budget for attempts that are uploading or queued. Attendance has one and other
/// purposes have another, so that neither can crowd the other out.
const MEMORY: usize = 256 << 20;
/// A separate budget for card-only and code-only attempts, so that uploads cannot block them.
const CARD_MEMORY: usize = 4096 * LEAST_MEMORY;
/// Each attempt reserves at least this much, which bounds their number.
const LEAST_MEMORY: usize = 32 << 10;
/// Parsing or hashing more than this inline would delay the thread's other work.
const CRUNCH_INLINE: usize = 256 << 10;
/// How long shutdown waits for attempts in flight.
const LAST_ATTEMPTS: Duration = Duration::from_secs(10);

pub struct Desk {
    inbox: mpsc::UnboundedSender<Call>,
    limit: ImageLimit,
    attendance_memory: Allowance,
    door_memory: Allowance,
    card_memory: Allowance,
    snapshot: LiveSnapshot,
    cruncher: Cruncher,
    lull: watch::Receiver<bool>,
    has_backlog: watch::Sender<bool>,
    stop: CancellationToken,
    thread: Mutex<Option<JoinHandle<()>>>,
}

struct Call {
    attempt: Checked,
    /// Bounds the unbounded channel.
    memory: Share,
    timings: Timings,
    reply: oneshot::Sender<(Result<Answer, Refusal>, Timings)>,
}

#[derive(Clone)]
struct Cruncher(Arc<Pool>);

impl Cruncher {
    async fn run<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, PoolError> {
        match bytes <= CRUNCH_INLINE {
            true => Ok(work()),
            false => self.0.try_run(|()| work()).await,
        }
    }
}

impl Desk {
    pub fn start(
        config: &Recognition,
        store: Store,
        snapshot: LiveSnapshot,
        recognizer: RecognizerSlot,
        referrer: Referrer,
        gate_photos: mpsc::Sender<GatePhoto>,
        metrics: &Metrics,
    ) -> anyhow::Result<Self> {
        // One gate may have half.
        let memory = MEMORY.max(2 * config.gate_image.for_attempt().bytes);
        // Memory runs out before this queue does.
        let cruncher = Cruncher(Arc::new(Pool::start(
            "unpack",
            2 * memory / CRUNCH_INLINE,
            [()],
        )?));
        let engine = Engine::start(config.threads, recognizer.clone(), snapshot.clone())?;
        let (inbox, calls) = mpsc::unbounded_channel();
        let (quiet, lull) = watch::channel(true);
        let queue = Queue::new(config, engine, quiet, metrics);
        let clerk = Clerk {
            config: config.clone(),
            peak: PeakProfile::new(config)?.into(),
            nonces: nonces::Nonces::new(Timestamp::now()).into(),
            cruncher: cruncher.clone(),
            shelved: Default::default(),
            complained: None.into(),
            referrer,
            gate_photos,
            store,
            snapshot: snapshot.clone(),
            recognizer,
        };
        let (stop, metrics) = (CancellationToken::new(), metrics.clone());
        let (stopped, (has_backlog, owning)) = (stop.clone(), watch::channel(false));
        let (started, outcome) = std::sync::mpsc::sync_channel(1);
        let thread = thread::Builder::new()
            .name("dispatcher".to_owned())
            .spawn(move || {
                let mut runtime = tokio::runtime::Builder::new_current_thread();
                // With an I/O driver a worker wakes it through an eventfd, and not a lock.
                match runtime.enable_all().build_local(Default::default()) {
                    Ok(runtime) => {
                        let _ = started.send(Ok(()));
                        runtime.block_on(serve(clerk, queue, calls, metrics, owning, stopped));
                    }
                    Err(error) => drop(started.send(Err(error))),
                }
            })?;
        outcome.recv()??;
        Ok(Self {
            inbox,
            limit: config.gate_image,
            attendance_memory: Allowance::new(memory),
            door_memory: Allowance::new(memory),
            card_memory: Allowance::new(CARD_MEMORY),
            snapshot,
            cruncher,
            lull,
            has_backlog,
            stop,
            thread: Mutex::new(Some(thread)),
        })
    }

    pub fn limit(&self) -> ImageLimit {
        self.limit
    }

    /// An empty reservation, which the caller grows as the attempt's bytes arrive.
    pub fn memory(&self, gate: &Gate, purpose: Purpose) -> Share {
        self.snapshot.read(|now| match purpose {
            Purpose::Attendance => {
                (self.attendance_memory).share_of(now.holding(gate.key, |it| &it.attendance_memory))
            }
            Purpose::Access | Purpose::Visitor => {
                (self.door_memory).share_of(now.holding(gate.key, |it| &it.door_memory))
            }
        })
    }

    /// Runs `work` inline if `bytes` is small, and otherwise on another thread.
    pub async fn crunch<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, PoolError> {
        self.cruncher.run(bytes, work).await
    }

    /// Dropping the future tells the dispatcher that the caller has disconnected.
    pub(super) async fn decide(
        &self,
        gate: Gate,
        ask: Ask,
        mut memory: Share,
        timings: &mut Timings,
    ) -> Result<Answer, Refusal> {
        timings.lap(Stage::Upload);
        let attempt = ask.check(gate, self.limit, Timestamp::now())?;
        if attempt.parts.is_empty() {
            let gate = attempt.occasion.gate.key;
            memory = (self.card_memory).share_of(
                self.snapshot
                    .read(|now| now.holding(gate, |it| &it.card_memory)),
            );
        }
        if !memory.grow(
            attempt
                .bytes()
                .max(LEAST_MEMORY)
                .saturating_sub(memory.held()),
        ) {
            return Err(Refusal::Overloaded);
        }
        let stopping = || Refusal::Unavailable("the node is stopping");
        let (reply, replied) = oneshot::channel();
        let call = Call {
            attempt,
            memory,
            timings: timings.clone(),
            reply,
        };
        self.inbox.send(call).map_err(|_| stopping())?;
        let answer;
        (answer, *timings) = replied.await.map_err(|_| stopping())?;
        answer
    }

    /// True while no attempt waits for the engine.
    pub fn lull(&self) -> watch::Receiver<bool> {
        self.lull.clone()
    }

    /// Whether this process matches the stored captures, whichever process stored them.
    pub fn own_backlog(&self, owns: bool) {
        self.has_backlog.send_replace(owns);
    }

    /// Stops accepting attempts, and blocks until those in flight finish.
    pub fn close(&self) {
        self.stop.cancel();
        if let Some(thread) = self.thread.lock().ok().and_then(|mut slot| slot.take()) {
            let _ = thread.join();
        }
    }
}

async fn serve(
    clerk: Clerk,
    queue: Queue,
    mut calls: mpsc::UnboundedReceiver<Call>,
    metrics: Metrics,
    owning: watch::Receiver<bool>,
    stop: CancellationToken,
) {
    let _vital = Vital;
    let (clerk, queue, attempts) = (Rc::new(clerk), Rc::new(queue), TaskTracker::new());
    spawn_local(queue.clone().release_held_batches());
    maintenance::start(&clerk, &queue, &metrics);
    backlog::start(&clerk, &queue, &owning);
    loop {
        tokio::select! {
            biased;
            call = calls.recv() => match call {
                Some(call) => drop(attempts.spawn_local(clerk.clone().attend(queue.clone(), call))),
                None => break,
            },
            () = stop.cancelled() => calls.close(),
        }
    }
    attempts.close();
    let _ = tokio::time::timeout(LAST_ATTEMPTS, attempts.wait()).await;
}
