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
use menshen_recognition::{LiveSnapshot, ModelHandle, PeakProfile};
use menshen_runtime::memory_budget::{MemoryBudget, Reservation};
use menshen_runtime::panic_guard::AbortOnPanic;
use menshen_runtime::thread_pool::{Pool, PoolError};
use menshen_runtime::timings::{Stage, Timings};
use menshen_store::Store;
use processor::Processor;
use proxy_config::{ImageLimit, Recognition};
use queue::Queue;
pub use remote_search::{RemoteSearch, RemoteSearchCall, RemoteSearchClient, RemoteSearchResult};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::request::ValidatedAttempt;
use crate::{Answer, AttemptRequest, GateError};

/// The largest memory budget for attempts that are uploading or queued. Attendance has one and other
/// purposes have another, so that neither can crowd the other out.
const ATTEMPT_MEMORY: usize = 256 << 20;
/// A separate budget for card-only and code-only attempts, so that uploads cannot block them.
const CARD_MEMORY: usize = 4096 * MIN_ATTEMPT_MEMORY;
/// Each attempt reserves at least this much, which bounds their number.
const MIN_ATTEMPT_MEMORY: usize = 32 << 10;
/// Parsing or hashing more than this inline would delay the thread's other work.
const MAX_INLINE_BYTES: usize = 256 << 10;
/// How long shutdown waits for attempts in flight.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Dispatcher {
    sender: mpsc::UnboundedSender<Submission>,
    image_limit: ImageLimit,
    attendance_memory: MemoryBudget,
    door_memory: MemoryBudget,
    card_memory: MemoryBudget,
    snapshot: LiveSnapshot,
    offloader: Offloader,
    idle: watch::Receiver<bool>,
    owns_backlog: watch::Sender<bool>,
    stop: CancellationToken,
    thread: Mutex<Option<JoinHandle<()>>>,
}

struct Submission {
    attempt: ValidatedAttempt,
    /// Bounds the unbounded channel.
    memory: Reservation,
    timings: Timings,
    reply: oneshot::Sender<(Result<Answer, GateError>, Timings)>,
}

#[derive(Clone)]
struct Offloader(Arc<Pool>);

impl Offloader {
    async fn run<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, PoolError> {
        match bytes <= MAX_INLINE_BYTES {
            true => Ok(work()),
            false => self.0.try_run(|()| work()).await,
        }
    }
}

impl Dispatcher {
    pub fn start(
        config: &Recognition,
        store: Store,
        snapshot: LiveSnapshot,
        recognizer: ModelHandle,
        remote_search: RemoteSearchClient,
        gate_photos: mpsc::Sender<GatePhoto>,
        metrics: &Metrics,
    ) -> anyhow::Result<Self> {
        // One gate may have half.
        let memory = proxy_config::memory_share(ATTEMPT_MEMORY)
            .max(2 * config.gate_image.for_attempt().bytes);
        // Memory runs out before this queue does.
        let offloader = Offloader(Arc::new(Pool::start(
            "unpack",
            2 * memory / MAX_INLINE_BYTES,
            [()],
        )?));
        let engine = Engine::start(config.threads, recognizer.clone(), snapshot.clone())?;
        let (sender, calls) = mpsc::unbounded_channel();
        let (idle_sender, idle) = watch::channel(true);
        let queue = Queue::new(config, engine, idle_sender, metrics);
        let processor = Processor {
            config: config.clone(),
            peak: PeakProfile::new(config)?.into(),
            nonces: nonces::Nonces::new(Timestamp::now()).into(),
            offloader: offloader.clone(),
            capture_stored: Default::default(),
            storage_full_logged_at: None.into(),
            remote_search,
            gate_photos,
            store,
            snapshot: snapshot.clone(),
            recognizer,
        };
        let (stop, metrics) = (CancellationToken::new(), metrics.clone());
        let (stopped, (owns_backlog, ownership)) = (stop.clone(), watch::channel(false));
        let (started, outcome) = std::sync::mpsc::sync_channel(1);
        let thread = thread::Builder::new()
            .name("dispatcher".to_owned())
            .spawn(move || {
                let mut runtime = tokio::runtime::Builder::new_current_thread();
                // With an I/O driver a worker wakes it through an eventfd, and not a lock.
                match runtime.enable_all().build_local(Default::default()) {
                    Ok(runtime) => {
                        let _ = started.send(Ok(()));
                        runtime
                            .block_on(serve(processor, queue, calls, metrics, ownership, stopped));
                    }
                    Err(error) => drop(started.send(Err(error))),
                }
            })?;
        outcome.recv()??;
        Ok(Self {
            sender,
            image_limit: config.gate_image,
            attendance_memory: MemoryBudget::new(memory),
            door_memory: MemoryBudget::new(memory),
            card_memory: MemoryBudget::new(CARD_MEMORY),
            snapshot,
            offloader,
            idle,
            owns_backlog,
            stop,
            thread: Mutex::new(Some(thread)),
        })
    }

    pub fn image_limit(&self) -> ImageLimit {
        self.image_limit
    }

    /// An empty reservation, which the caller grows as the attempt's bytes arrive.
    pub fn reserve_memory(&self, gate: &Gate, purpose: Purpose) -> Reservation {
        self.snapshot.read(|now| match purpose {
            Purpose::Attendance => (self.attendance_memory)
                .reservation_for(now.gate_usage(gate.key, |it| &it.attendance_memory)),
            Purpose::Access | Purpose::Visitor => {
                (self.door_memory).reservation_for(now.gate_usage(gate.key, |it| &it.door_memory))
            }
        })
    }

    /// Runs `work` inline if `bytes` is small, and otherwise on another thread.
    pub async fn offload<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, PoolError> {
        self.offloader.run(bytes, work).await
    }

    /// Dropping the future tells the dispatcher that the caller has disconnected.
    pub(super) async fn decide(
        &self,
        gate: Gate,
        attempt_request: AttemptRequest,
        mut memory: Reservation,
        timings: &mut Timings,
    ) -> Result<Answer, GateError> {
        timings.lap(Stage::Upload);
        let attempt = attempt_request.validate(gate, self.image_limit, Timestamp::now())?;
        if attempt.parts.is_empty() {
            let gate = attempt.context.gate.key;
            memory = (self.card_memory).reservation_for(
                self.snapshot
                    .read(|now| now.gate_usage(gate, |it| &it.card_memory)),
            );
        }
        if !memory.grow(
            attempt
                .bytes()
                .max(MIN_ATTEMPT_MEMORY)
                .saturating_sub(memory.size()),
        ) {
            return Err(GateError::Overloaded);
        }
        let stopping = || GateError::Unavailable("the node is stopping");
        let (reply, replied) = oneshot::channel();
        let call = Submission {
            attempt,
            memory,
            timings: timings.clone(),
            reply,
        };
        self.sender.send(call).map_err(|_| stopping())?;
        let answer;
        (answer, *timings) = replied.await.map_err(|_| stopping())?;
        answer
    }

    /// True while no attempt waits for the engine.
    pub fn idle(&self) -> watch::Receiver<bool> {
        self.idle.clone()
    }

    /// Whether this process matches the stored captures, whichever process stored them.
    pub fn set_owns_backlog(&self, owns: bool) {
        self.owns_backlog.send_replace(owns);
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
    processor: Processor,
    queue: Queue,
    mut calls: mpsc::UnboundedReceiver<Submission>,
    metrics: Metrics,
    ownership: watch::Receiver<bool>,
    stop: CancellationToken,
) {
    let _abort_on_panic = AbortOnPanic;
    let (processor, queue, attempts) = (Rc::new(processor), Rc::new(queue), TaskTracker::new());
    spawn_local(queue.clone().release_held_batches());
    maintenance::start(&processor, &queue, &metrics);
    backlog::start(&processor, &queue, &ownership);
    loop {
        tokio::select! {
            biased;
            call = calls.recv() => match call {
                Some(call) => drop(attempts.spawn_local(processor.clone().process(queue.clone(), call))),
                None => break,
            },
            () = stop.cancelled() => calls.close(),
        }
    }
    attempts.close();
    let _ = tokio::time::timeout(DRAIN_TIMEOUT, attempts.wait()).await;
}
