//! The node's codec threads, which keep compression off the workers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{Context, Result};
use tokio::sync::oneshot;

/// The most that one job reads or writes. Bodies share the threads job by job.
pub const CHUNK_SIZE: usize = 64 << 10;
const MAX_THREADS: usize = 8;
/// Jobs waiting for a thread. A body has at most one job, and waits if the queue is full.
const QUEUE_SIZE: usize = 256;
/// Each encoder holds a megabyte or two, for as long as a slow client takes.
const MAX_PER_CLIENT_ENCODERS: usize = 256;

type Job = Box<dyn FnOnce(&mut [u8]) + Send>;

/// The threads exit when the last clone is dropped.
#[derive(Clone)]
pub struct CodecPool {
    jobs: async_channel::Sender<Job>,
    active_encoders: Arc<AtomicUsize>,
}

/// Permits one per-client encoder, until it is dropped.
pub struct EncoderPermit(Arc<AtomicUsize>);

impl Drop for EncoderPermit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl CodecPool {
    pub fn start() -> Result<Self> {
        let (jobs, queue) = async_channel::bounded::<Job>(QUEUE_SIZE);
        let cores = thread::available_parallelism().map_or(1, usize::from);
        for index in 0..(cores / 2).clamp(1, MAX_THREADS) {
            let queue = queue.clone();
            let work = move || {
                let mut scratch = vec![0; CHUNK_SIZE];
                while let Ok(job) = queue.recv_blocking() {
                    // A bug in a codec costs one response, not the thread.
                    let _ = catch_unwind(AssertUnwindSafe(|| job(&mut scratch)));
                }
            };
            let thread = thread::Builder::new().name(format!("codec-{index}"));
            thread.spawn(work).context("cannot start a codec thread")?;
        }
        Ok(Self {
            jobs,
            active_encoders: Arc::default(),
        })
    }

    /// The job gets a scratch buffer of `CHUNK_SIZE` bytes. Returns `None` if it panicked.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut [u8]) -> T + Send + 'static,
    ) -> Option<T> {
        let (done, outcome) = oneshot::channel();
        let job: Job = Box::new(move |scratch| {
            if !done.is_closed() {
                let _ = done.send(job(scratch));
            }
        });
        self.jobs.send(job).await.ok()?;
        outcome.await.ok()
    }

    pub fn try_acquire_encoder(&self) -> Option<EncoderPermit> {
        let taken = self.active_encoders.fetch_add(1, Ordering::Relaxed);
        let place = EncoderPermit(self.active_encoders.clone());
        (taken < MAX_PER_CLIENT_ENCODERS).then_some(place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_costs_one_job() {
        let pool = CodecPool::start().unwrap();
        for _ in 0..=MAX_THREADS {
            assert_eq!(pool.run(|_| -> u8 { panic!("a bug") }).await, None);
        }
        let name = pool.run(|_| thread::current().name().map(str::to_owned));
        assert!(name.await.unwrap().unwrap().starts_with("codec-"));
    }

    #[test]
    fn places_run_out_and_come_back() {
        let pool = CodecPool::start().unwrap();
        let clone = pool.clone();
        let mut places: Vec<_> = std::iter::from_fn(|| pool.try_acquire_encoder())
            .take(1000)
            .collect();
        assert_eq!(places.len(), MAX_PER_CLIENT_ENCODERS);
        places.pop();
        assert!(clone.try_acquire_encoder().is_some());
    }
}
