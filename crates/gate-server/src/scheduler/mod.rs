//! Decides which jobs run on the engine, and which are rejected at once. It owns no thread or
//! clock: the caller passes events and the time, and does what [`Scheduler::poll`] returns.

mod admit;
mod measure;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use measure::{Cost, Demand};
use menshen_access::GateKey;
use proxy_config::{QueueOrder, Scheduling};

/// The cost assumed until an attempt has been measured.
const INITIAL_COST: Duration = Duration::from_millis(20);
/// A batch cannot be interrupted, so it may take only the access deadline divided by this.
const BATCH_DEADLINE_DIVISOR: u32 = 8;

/// In order of priority.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Background work that has reached its deadline.
    Overdue,
    Attendance,
    Access,
    Visitor,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct JobId(u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ThreadIndex(usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rejection {
    QueueFull,
    /// A visitor under load, or attendance that would delay an access job.
    Shed,
    /// It could not finish by its deadline.
    TooLate,
}

pub enum Action<T> {
    Run(ThreadIndex, Vec<T>),
    Reject(T, Rejection),
}

struct QueuedJob<T> {
    id: JobId,
    class: Class,
    /// `None` for background work.
    gate: Option<GateKey>,
    arrived: Instant,
    due: Instant,
    cost: Duration,
    /// Its start tag for fair queuing between gates. The lowest runs first.
    virtual_start: Duration,
    /// Its gate alone asks for more than the whole engine.
    noisy: bool,
    work: T,
}

#[derive(Default)]
struct GateState {
    cost: Cost,
    demand: Demand,
    /// The finish tag of its last served job, for each class.
    virtual_finish: [Duration; 4],
}

pub struct Scheduler<T> {
    config: Scheduling,
    /// When each thread should be free, or `None` if it is idle.
    threads: Vec<Option<Instant>>,
    /// In the order in which they will run.
    waiting: Vec<QueuedJob<T>>,
    background: VecDeque<QueuedJob<T>>,
    rejected: VecDeque<(T, Rejection)>,
    gates: HashMap<GateKey, GateState>,
    /// The start tag last served in each class.
    virtual_time: [Duration; 4],
    cost: Cost,
    demand: Demand,
    /// The part of the demand that outranks visitors.
    urgent_demand: Demand,
    last_id: u64,
}

impl<T> Scheduler<T> {
    pub fn new(config: Scheduling, threads: usize) -> Self {
        Self {
            config,
            threads: vec![None; threads],
            waiting: Vec::new(),
            background: VecDeque::new(),
            rejected: VecDeque::new(),
            gates: HashMap::new(),
            virtual_time: Default::default(),
            cost: Cost::default(),
            demand: Demand::default(),
            urgent_demand: Demand::default(),
            last_id: 0,
        }
    }

    /// Queues an attempt, which is useless unless it finishes by `due`.
    pub fn submit(
        &mut self,
        work: T,
        class: Class,
        gate: GateKey,
        due: Instant,
        now: Instant,
    ) -> JobId {
        let mut job = self.job(work, due, now);
        let id = job.id;
        let state = self.gates.entry(gate).or_default();
        job.cost = state.cost.at(now).unwrap_or(job.cost);
        state.demand.add(job.cost, now);
        self.demand.add(job.cost, now);
        if class < Class::Visitor {
            self.urgent_demand.add(job.cost, now);
        }
        job.noisy = state.demand.at(now) > self.threads.len() as f64;
        (job.class, job.gate) = (class, Some(gate));
        self.admit(job, now);
        id
    }

    /// Queues work that nobody waits for. It runs when the engine is idle, or ahead of everything
    /// once it is `due`. It is never rejected, so the caller must bound it.
    pub fn submit_background(&mut self, work: T, due: Instant, now: Instant) -> JobId {
        let job = self.job(work, due, now);
        let id = job.id;
        let index = self.background.partition_point(|other| other.due <= due);
        self.background.insert(index, job);
        id
    }

    fn job(&mut self, work: T, due: Instant, now: Instant) -> QueuedJob<T> {
        self.last_id += 1;
        QueuedJob {
            id: JobId(self.last_id),
            class: Class::Overdue,
            gate: None,
            arrived: now,
            due,
            cost: self.cost.at(now).unwrap_or(INITIAL_COST),
            virtual_start: Duration::ZERO,
            noisy: false,
            work,
        }
    }

    /// Does nothing if the job is no longer queued.
    pub fn cancel(&mut self, id: JobId) {
        self.waiting.retain(|job| job.id != id);
        self.background.retain(|job| job.id != id);
    }

    /// `spent` has the engine's time for each gate's attempt in the batch.
    pub fn finished(&mut self, thread: ThreadIndex, spent: &[(GateKey, Duration)], now: Instant) {
        self.threads[thread.0] = None;
        for &(gate, spent) in spent {
            // The first measurement replaces the initial cost, or a node that was idle before a
            // rush would shed load.
            let usual = self.cost.at(now).unwrap_or(spent.min(INITIAL_COST));
            self.gates
                .entry(gate)
                .or_default()
                .cost
                .observe(spent, usual, now);
            self.cost.observe(spent, usual, now);
        }
    }

    /// Call it until it returns `None`, after every other call and at [`Self::wake_at`].
    pub fn poll(&mut self, now: Instant) -> Option<Action<T>> {
        let thread = self.threads.iter().position(Option::is_none);
        if thread.is_some() && self.rejected.is_empty() {
            while let Some(job) = self.background.pop_front_if(|job| job.due <= now) {
                let index = self.waiting.partition_point(|job| job.gate.is_none());
                self.waiting.insert(index, job);
            }
            self.reject_unservable(now);
        }
        if let Some((work, why)) = self.rejected.pop_front() {
            return Some(Action::Reject(work, why));
        }
        let thread = thread?;
        let batch = match self.waiting.is_empty() {
            true => vec![self.background.pop_front()?],
            false if self.hold_until().is_some_and(|until| now < until) => return None,
            false => self.waiting.drain(..self.batch_length(now)).collect(),
        };
        self.threads[thread] = Some(now + batch.iter().map(|job| job.cost).sum::<Duration>());
        let batch = batch.into_iter().map(|job| {
            if let Some(state) = job.gate.and_then(|gate| self.gates.get_mut(&gate)) {
                state.virtual_finish[job.class as usize] = job.virtual_start + job.cost;
                self.virtual_time[job.class as usize] = job.virtual_start;
            }
            job.work
        });
        Some(Action::Run(ThreadIndex(thread), batch.collect()))
    }

    /// When a batch that is waiting to fill must run.
    pub fn wake_at(&self) -> Option<Instant> {
        self.hold_until().filter(|_| self.threads.contains(&None))
    }

    fn hold_until(&self) -> Option<Instant> {
        let Scheduling {
            batch_size,
            batch_wait,
            order,
            ..
        } = self.config;
        if batch_wait.is_zero() || self.waiting.len() >= batch_size {
            return None;
        }
        let work: Duration = self.waiting.iter().map(|job| job.cost).sum();
        let latest = |job: &QueuedJob<T>| match (job.gate, order) {
            (None, _) => job.arrived,
            (_, QueueOrder::Arrival) => job.arrived + batch_wait,
            // Half of the slack, since costs are only estimates.
            _ => job.arrived + batch_wait.min((job.due - job.arrived).saturating_sub(work) / 2),
        };
        self.waiting.iter().map(latest).min()
    }

    /// How many attempts from the front can run together and all meet their deadlines.
    fn batch_length(&self, now: Instant) -> usize {
        let Scheduling {
            batch_size,
            batch_wait,
            order,
            access_deadline,
            ..
        } = self.config;
        // Unless full batches were asked for, leave the other threads their share.
        let max_len = match batch_wait.is_zero() {
            true => batch_size.min(self.waiting.len().div_ceil(self.threads.len())),
            false => batch_size,
        };
        let (mut end, mut limit) = (now, now + access_deadline / BATCH_DEADLINE_DIVISOR);
        let fitting = self.waiting.iter().take(max_len).take_while(|job| {
            (end, limit) = (end + job.cost, limit.min(job.due));
            job.gate.is_some() && (order == QueueOrder::Arrival || end <= limit)
        });
        fitting.count().max(1)
    }

    /// The engine time requested, as a fraction of capacity. Queue depth counts too, since it shows
    /// a burst sooner.
    pub fn load(&self, now: Instant) -> f64 {
        let threads = self.threads.len() as f64;
        let backlog: Duration = self.waiting.iter().map(|job| job.cost).sum();
        (self.demand.at(now) / threads)
            .max(backlog.div_duration_f64(self.config.access_deadline) / threads)
            .max(self.waiting() as f64 / self.config.queue as f64)
    }

    /// The attempts in the queue.
    pub fn waiting(&self) -> usize {
        self.waiting.len() - self.waiting.partition_point(|job| job.gate.is_none())
    }

    pub fn forget_idle_gates(&mut self, now: Instant) {
        self.gates.retain(|_, gate| !gate.demand.has_expired(now));
    }
}
