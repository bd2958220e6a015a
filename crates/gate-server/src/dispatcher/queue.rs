//! Drives the scheduler: feeds it the time and runs its batches on the engine.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use menshen_metrics::{Counter, ENGINE_BUSY, ENGINE_WAITING, Gauge, Metrics};
use menshen_recognition::{Job, JobResult, Recognizer, Snapshot};
use menshen_runtime::panic_guard::AbortOnPanic;
use proxy_config::Recognition;
use tokio::sync::{Notify, oneshot, watch};
use tokio::task::spawn_local;

use super::engine::{Engine, EngineTask};
use crate::GateError;
use crate::scheduler::{Action, Class, JobId, Rejection, Scheduler, ThreadIndex};

pub struct Queue {
    scheduler: RefCell<Scheduler<EngineTask>>,
    engine: Engine,
    batch_held: Notify,
    idle: watch::Sender<bool>,
    busy: Counter,
    waiting: Gauge,
}

/// Removes a job from the queue when its caller stops waiting.
struct CancelOnDrop<'a>(&'a Rc<Queue>, JobId);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.scheduler.borrow_mut().cancel(self.1);
        self.0.publish_depth();
    }
}

impl Queue {
    pub fn new(
        config: &Recognition,
        engine: Engine,
        idle: watch::Sender<bool>,
        metrics: &Metrics,
    ) -> Self {
        Self {
            scheduler: Scheduler::new(config.schedule, config.threads).into(),
            engine,
            batch_held: Notify::new(),
            idle,
            busy: metrics.counter(ENGINE_BUSY, &[]),
            waiting: metrics.gauge(ENGINE_WAITING, &[]),
        }
    }

    pub async fn recognize(
        self: &Rc<Self>,
        job: Job,
        class: Class,
        due: Instant,
    ) -> Result<JobResult, GateError> {
        let (gate, (reply, result)) = (job.gate.key, oneshot::channel());
        let work = EngineTask::Job(Box::new(job), reply);
        let ticket = self
            .scheduler
            .borrow_mut()
            .submit(work, class, gate, due, Instant::now());
        let _cancel_on_drop = CancelOnDrop(self, ticket);
        self.drive();
        match result.await {
            Ok(Ok(result)) => Ok(result),
            Ok(Err(Rejection::QueueFull | Rejection::Shed)) => Err(GateError::Overloaded),
            Ok(Err(Rejection::TooLate)) => Err(GateError::Deadline),
            Err(_) => Err(GateError::Unavailable("the engine failed")),
        }
    }

    /// Runs `task` when the engine is idle, or after `max_wait` at the latest. `None` if it failed.
    pub async fn run_in_background<T: Send + 'static>(
        self: &Rc<Self>,
        max_wait: Duration,
        task: impl FnOnce(&Recognizer, &Snapshot) -> T + Send + 'static,
    ) -> Option<T> {
        let (now, (reply, done)) = (Instant::now(), oneshot::channel());
        let work = EngineTask::Background(Box::new(|recognizer, snapshot| {
            drop(reply.send(task(recognizer, snapshot)))
        }));
        self.scheduler
            .borrow_mut()
            .submit_background(work, now + max_wait, now);
        self.drive();
        done.await.ok()
    }

    pub fn load(&self) -> f64 {
        self.scheduler.borrow().load(Instant::now())
    }

    pub fn forget_quiet_gates(&self) {
        self.scheduler
            .borrow_mut()
            .forget_idle_gates(Instant::now());
    }

    fn drive(self: &Rc<Self>) {
        let mut scheduler = self.scheduler.borrow_mut();
        while let Some(action) = scheduler.poll(Instant::now()) {
            match action {
                Action::Run(thread, batch) => drop(spawn_local(self.clone().run(thread, batch))),
                Action::Reject(EngineTask::Job(_, reply), why) => drop(reply.send(Err(why))),
                Action::Reject(EngineTask::Background(_), _) => {}
            }
        }
        if scheduler.wake_at().is_some() {
            self.batch_held.notify_one();
        }
        drop(scheduler);
        self.publish_depth();
    }

    fn publish_depth(&self) {
        let waiting = self.scheduler.borrow().waiting();
        self.waiting.set(waiting as i64);
        self.idle
            .send_if_modified(|idle| std::mem::replace(idle, waiting == 0) != *idle);
    }

    async fn run(self: Rc<Self>, thread: ThreadIndex, batch: Vec<EngineTask>) {
        // After a panic here, the scheduler would never see the thread as free again.
        let _abort_on_panic = AbortOnPanic;
        let spent = self.engine.run(batch).await;
        self.busy.add_time(spent.total);
        self.scheduler
            .borrow_mut()
            .finished(thread, &spent.per_gate, Instant::now());
        self.drive();
    }

    pub async fn release_held_batches(self: Rc<Self>) {
        let _abort_on_panic = AbortOnPanic;
        loop {
            let until = self.scheduler.borrow().wake_at();
            match until {
                None => self.batch_held.notified().await,
                Some(until) => tokio::select! {
                    () = self.batch_held.notified() => {}
                    () = tokio::time::sleep_until(until.into()) => self.drive(),
                },
            }
        }
    }
}
