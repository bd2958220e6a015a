//! The dispatcher's periodic tasks: gauges, the peak profile, cache expiry and orphaned files.

use std::rc::Rc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use menshen_metrics::{Metrics, PEAK_PROFILE, PENDING_CAPTURES};
use menshen_runtime::panic_guard::Vital;
use menshen_store::{Db, Shelf};
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::processor::Clerk;
use super::queue::Queue;

const TICK: Duration = Duration::from_millis(500);
const TIDY_EVERY: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(600);

pub fn start(clerk: &Rc<Clerk>, queue: &Rc<Queue>, metrics: &Metrics) {
    let pending = metrics.gauge(PENDING_CAPTURES, &[]);
    let peak = metrics.gauge(PEAK_PROFILE, &[]);
    every(TICK, clerk, queue, async move |clerk, queue| {
        clerk.update_peak(queue);
        peak.set(clerk.peak.borrow().active().is_some().into());
        queue.forget_quiet_gates();
        if let Ok((count, _)) = clerk.store.read(|db| db.shelf(Shelf::Pending)).await {
            pending.set(count);
        }
    });
    every(TIDY_EVERY, clerk, queue, async |_, queue| {
        queue
            .chore(TICK, |recognizer, snapshot| {
                recognizer.tidy(snapshot, Instant::now())
            })
            .await;
    });
    every(SWEEP_EVERY, clerk, queue, async |clerk, _| {
        if let Err(error) = clerk.store.read_bulk(Db::remove_orphan_files).await {
            tracing::error!("cannot look for the files of spent captures: {error}");
        }
    });
}

fn every(
    pause: Duration,
    clerk: &Rc<Clerk>,
    queue: &Rc<Queue>,
    job: impl AsyncFn(&Clerk, &Rc<Queue>) + 'static,
) {
    let (clerk, queue) = (clerk.clone(), queue.clone());
    spawn_local(async move {
        let _vital = Vital;
        loop {
            job(&clerk, &queue).await;
            sleep(pause).await;
        }
    });
}

impl Clerk {
    pub fn update_peak(&self, queue: &Queue) {
        let (mut peak, load) = (self.peak.borrow_mut(), queue.load().min(1.0));
        let was_on = peak.active().is_some();
        let percent = (load * 100.0).round();
        match (was_on, peak.update(Timestamp::now(), load)) {
            (false, Some(cause)) => {
                tracing::info!("the peak profile starts, by {cause}, at {percent}% load")
            }
            (true, None) => tracing::info!("the peak profile ends, at {percent}% load"),
            _ => {}
        }
    }
}
