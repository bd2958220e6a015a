//! The thread that turns photos into templates. It yields to gate traffic.

use std::time::Duration;

use menshen_runtime::thread_pool::{Pool, PoolError};
use thread_priority::{ThreadPriority, set_current_thread_priority};
use tokio::sync::watch;

/// Keeps enrolment moving even when gates keep the engine busy.
const MAX_IDLE_WAIT: Duration = Duration::from_secs(2);
/// On a scale of 0 to 99. It maps to a nice value of about 10: a tenth of a contended core.
const PRIORITY: u8 = 23;

/// Separate from the engine's threads, because a large photo takes longer than a gate can wait.
pub struct EnrolmentWorker {
    thread: Pool,
    /// True while no attempt waits for the engine.
    engine_idle: watch::Receiver<bool>,
}

impl EnrolmentWorker {
    pub fn start(engine_idle: watch::Receiver<bool>) -> Result<Self, PoolError> {
        let thread = Pool::start_with("enrol", 1, [()], || {
            // If this fails, the thread just runs at normal priority.
            let _ = PRIORITY
                .try_into()
                .map(|low| set_current_thread_priority(ThreadPriority::Crossplatform(low)));
        })?;
        Ok(Self {
            thread,
            engine_idle,
        })
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, PoolError> {
        let mut engine_idle = self.engine_idle.clone();
        let _ = tokio::time::timeout(
            MAX_IDLE_WAIT,
            engine_idle.wait_for(|engine_idle| *engine_idle),
        )
        .await;
        self.thread.run(|()| work()).await
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_waits_for_a_lull_but_not_for_ever() {
        let (gates, engine_idle) = watch::channel(false);
        let (worker, start) = (EnrolmentWorker::start(engine_idle).unwrap(), Instant::now());

        worker.run(|| ()).await.unwrap();
        assert_eq!(start.elapsed(), MAX_IDLE_WAIT);

        let mut waiting =
            Box::pin(worker.run(|| std::fs::read_to_string("/proc/thread-self/stat")));
        assert!(waiting.as_mut().now_or_never().is_none());
        gates.send_replace(true);
        let stat = waiting.await.unwrap().unwrap();
        assert_eq!(start.elapsed(), MAX_IDLE_WAIT);
        let nice: i32 = stat.split(' ').nth(18).unwrap().parse().unwrap();
        assert!(nice >= 9, "{nice}");
    }
}
