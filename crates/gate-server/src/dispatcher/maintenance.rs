//! The dispatcher's periodic tasks: gauges, the peak profile, cache expiry and orphaned files.

use std::rc::Rc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use menshen_metrics::{Metrics, PEAK_PROFILE, PENDING_CAPTURES};
use menshen_runtime::panic_guard::AbortOnPanic;
use menshen_store::{CaptureKind, Db};
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::processor::Processor;
use super::queue::Queue;

const TICK: Duration = Duration::from_millis(500);
const MAINTAIN_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);

pub fn start(processor: &Rc<Processor>, queue: &Rc<Queue>, metrics: &Metrics) {
    let pending = metrics.gauge(PENDING_CAPTURES, &[]);
    let peak = metrics.gauge(PEAK_PROFILE, &[]);
    spawn_periodic(TICK, processor, queue, async move |processor, queue| {
        processor.update_peak(queue);
        peak.set(processor.peak.borrow().active().is_some().into());
        queue.forget_quiet_gates();
        if let Ok((count, _)) = processor
            .store
            .read(|db| db.capture_totals(CaptureKind::Pending))
            .await
        {
            pending.set(count);
        }
    });
    spawn_periodic(MAINTAIN_INTERVAL, processor, queue, async |_, queue| {
        queue
            .run_in_background(TICK, |recognizer, snapshot| {
                recognizer.maintain(snapshot, Instant::now())
            })
            .await;
    });
    spawn_periodic(SWEEP_INTERVAL, processor, queue, async |processor, _| {
        if let Err(error) = processor.store.read_bulk(Db::remove_orphan_files).await {
            tracing::error!("cannot look for the files of spent captures: {error}");
        }
    });
}

fn spawn_periodic(
    interval: Duration,
    processor: &Rc<Processor>,
    queue: &Rc<Queue>,
    job: impl AsyncFn(&Processor, &Rc<Queue>) + 'static,
) {
    let (processor, queue) = (processor.clone(), queue.clone());
    spawn_local(async move {
        let _abort_on_panic = AbortOnPanic;
        loop {
            job(&processor, &queue).await;
            sleep(interval).await;
        }
    });
}

impl Processor {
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
