//! Drives the scheduler: feeds it the time and runs its batches on the engine.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use menshen_metrics::{Counter, ENGINE_BUSY, ENGINE_WAITING, Gauge, Metrics};
use menshen_recognition::{Case, Examined, Recognizer, Snapshot};
use menshen_runtime::panic_guard::Vital;
use proxy_config::Recognition;
use tokio::sync::{Notify, oneshot, watch};
use tokio::task::spawn_local;

use super::engine::{Engine, Work};
use crate::Refusal;
use crate::scheduler::{Action, Class, Scheduler, Seat, Ticket, TurnedAway};

pub struct Queue {
    scheduler: RefCell<Scheduler<Work>>,
    engine: Engine,
    holding: Notify,
    lull: watch::Sender<bool>,
    busy: Counter,
    waiting: Gauge,
}

/// Removes a job from the queue when its caller stops waiting.
struct Place<'a>(&'a Rc<Queue>, Ticket);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.scheduler.borrow_mut().cancel(self.1);
        self.0.publish();
    }
}

impl Queue {
    pub fn new(
        config: &Recognition,
        engine: Engine,
        lull: watch::Sender<bool>,
        metrics: &Metrics,
    ) -> Self {
        Self {
            scheduler: Scheduler::new(config.schedule, config.threads).into(),
            engine,
            holding: Notify::new(),
            lull,
            busy: metrics.counter(ENGINE_BUSY, &[]),
            waiting: metrics.gauge(ENGINE_WAITING, &[]),
        }
    }

    pub async fn examine(
        self: &Rc<Self>,
        case: Case,
        class: Class,
        due: Instant,
    ) -> Result<Examined, Refusal> {
        let (gate, (reply, examined)) = (case.gate.key, oneshot::channel());
        let work = Work::Case(Box::new(case), reply);
        let ticket = self
            .scheduler
            .borrow_mut()
            .offer(work, class, gate, due, Instant::now());
        let _place = Place(self, ticket);
        self.pump();
        match examined.await {
            Ok(Ok(examined)) => Ok(examined),
            Ok(Err(TurnedAway::QueueFull | TurnedAway::Shed)) => Err(Refusal::Overloaded),
            Ok(Err(TurnedAway::TooLate)) => Err(Refusal::Deadline),
            Err(_) => Err(Refusal::Unavailable("the engine failed")),
        }
    }

    /// Runs `task` when the engine is idle, or after `max_wait` at the latest. `None` if it failed.
    pub async fn chore<T: Send + 'static>(
        self: &Rc<Self>,
        patience: Duration,
        chore: impl FnOnce(&Recognizer, &Snapshot) -> T + Send + 'static,
    ) -> Option<T> {
        let (now, (reply, done)) = (Instant::now(), oneshot::channel());
        let work = Work::Chore(Box::new(|recognizer, snapshot| {
            drop(reply.send(chore(recognizer, snapshot)))
        }));
        self.scheduler.borrow_mut().defer(work, now + patience, now);
        self.pump();
        done.await.ok()
    }

    pub fn load(&self) -> f64 {
        self.scheduler.borrow().load(Instant::now())
    }

    pub fn forget_quiet_gates(&self) {
        self.scheduler.borrow_mut().forget(Instant::now());
    }

    fn pump(self: &Rc<Self>) {
        let mut scheduler = self.scheduler.borrow_mut();
        while let Some(action) = scheduler.poll(Instant::now()) {
            match action {
                Action::Run(seat, batch) => drop(spawn_local(self.clone().run(seat, batch))),
                Action::TurnAway(Work::Case(_, reply), why) => drop(reply.send(Err(why))),
                Action::TurnAway(Work::Chore(_), _) => {}
            }
        }
        if scheduler.wake_at().is_some() {
            self.holding.notify_one();
        }
        drop(scheduler);
        self.publish();
    }

    fn publish(&self) {
        let waiting = self.scheduler.borrow().waiting();
        self.waiting.set(waiting as i64);
        self.lull
            .send_if_modified(|lull| std::mem::replace(lull, waiting == 0) != *lull);
    }

    async fn run(self: Rc<Self>, seat: Seat, batch: Vec<Work>) {
        // After a panic here, the scheduler would never see the thread as free again.
        let _vital = Vital;
        let spent = self.engine.run(batch).await;
        self.busy.add_time(spent.in_all);
        self.scheduler
            .borrow_mut()
            .finished(seat, &spent.on_gates, Instant::now());
        self.pump();
    }

    pub async fn release_held_batches(self: Rc<Self>) {
        let _vital = Vital;
        loop {
            let until = self.scheduler.borrow().wake_at();
            match until {
                None => self.holding.notified().await,
                Some(until) => tokio::select! {
                    () = self.holding.notified() => {}
                    () = tokio::time::sleep_until(until.into()) => self.pump(),
                },
            }
        }
    }
}
