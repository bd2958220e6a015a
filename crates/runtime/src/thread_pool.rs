//! Threads behind a bounded queue, for work that must not run on a worker.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};

type Job<S> = Box<dyn FnOnce(&S) + Send>;

/// Each thread owns an `S`, and exits when the pool is dropped. A queued job is skipped if its
/// caller has gone.
pub struct Pool<S = ()> {
    queue: mpsc::Sender<Job<S>>,
}

#[derive(Debug, thiserror::Error)]
pub enum PoolError {
    #[error("cannot start a thread: {0}")]
    Start(io::Error),
    #[error("the queue is full")]
    Full,
    #[error("the work failed unexpectedly; the node's log has the cause")]
    Failed,
}

impl<S: Send + 'static> Pool<S> {
    pub fn start(
        name: &str,
        capacity: usize,
        states: impl IntoIterator<Item = S>,
    ) -> Result<Self, PoolError> {
        Self::start_with(name, capacity, states, || {})
    }

    /// Each thread first runs `prepare`.
    pub fn start_with(
        name: &str,
        capacity: usize,
        states: impl IntoIterator<Item = S>,
        prepare: fn(),
    ) -> Result<Self, PoolError> {
        let (queue, jobs) = mpsc::channel::<Job<S>>(capacity);
        // Only the pool's own threads take this lock.
        let jobs = Arc::new(Mutex::new(jobs));
        for state in states {
            let jobs = jobs.clone();
            let next = move || jobs.lock().ok()?.blocking_recv();
            let work = move || {
                prepare();
                while let Some(job) = next() {
                    // The panic hook has logged it, and the caller gets `Failed`.
                    let _ = catch_unwind(AssertUnwindSafe(|| job(&state)));
                }
            };
            let thread = thread::Builder::new().name(name.to_owned());
            thread.spawn(work).map_err(PoolError::Start)?;
        }
        Ok(Self { queue })
    }

    /// Waits for room in the queue.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&S) -> T + Send + 'static,
    ) -> Result<T, PoolError> {
        let (job, result) = job(work);
        self.queue.send(job).await.map_err(|_| PoolError::Failed)?;
        result.await.map_err(|_| PoolError::Failed)
    }

    /// Fails at once if the queue is full.
    pub async fn try_run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&S) -> T + Send + 'static,
    ) -> Result<T, PoolError> {
        let (job, result) = job(work);
        self.queue.try_send(job).map_err(|error| match error {
            TrySendError::Full(_) => PoolError::Full,
            TrySendError::Closed(_) => PoolError::Failed,
        })?;
        result.await.map_err(|_| PoolError::Failed)
    }
}

fn job<S, T: Send + 'static>(
    work: impl FnOnce(&S) -> T + Send + 'static,
) -> (Job<S>, oneshot::Receiver<T>) {
    let (reply, result) = oneshot::channel();
    let job = move |state: &S| {
        if !reply.is_closed() {
            let _ = reply.send(work(state));
        }
    };
    (Box::new(job), result)
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::sync::atomic::{AtomicBool, Ordering};

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_full_queue_refuses_and_a_caller_who_left_costs_nothing() {
        static RAN: AtomicBool = AtomicBool::new(false);
        let pool = Pool::start("test", 1, [()]).unwrap();
        let (started, running) = oneshot::channel();
        let (release, held) = oneshot::channel::<()>();
        let mut busy = pin!(pool.run(move |()| {
            started.send(()).unwrap();
            held.blocking_recv().is_ok()
        }));
        assert!(busy.as_mut().now_or_never().is_none());
        running.await.unwrap();

        let abandoned = pool.try_run(|()| RAN.store(true, Ordering::SeqCst));
        assert!(abandoned.now_or_never().is_none());
        assert!(matches!(pool.try_run(|()| ()).await, Err(PoolError::Full)));

        release.send(()).unwrap();
        assert!(busy.await.unwrap());
        assert!(!pool.run(|()| RAN.load(Ordering::SeqCst)).await.unwrap());
    }

    #[tokio::test]
    async fn a_panic_fails_its_own_job_only() {
        let pool = Pool::start("test", 1, [7]).unwrap();

        let failed = pool.run(|_| panic!("on purpose")).await;

        assert!(matches!(failed, Err::<(), _>(PoolError::Failed)));
        assert_eq!(pool.run(|state| *state).await.unwrap(), 7);
    }
}
