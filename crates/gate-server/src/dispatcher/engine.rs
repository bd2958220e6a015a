//! The thread pool that runs batches of recognition jobs and background tasks.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use menshen_access::GateKey;
use menshen_recognition::{Job, JobResult, LiveSnapshot, ModelHandle, Recognizer, Snapshot};
use menshen_runtime::thread_pool::{Pool, PoolError};
use tokio::sync::oneshot;

use crate::scheduler::Rejection;

/// Input rejected faster than this says nothing about what a gate's frames cost.
const MIN_MEASURED_TIME: Duration = Duration::from_millis(1);

pub type BackgroundTask = Box<dyn FnOnce(&Recognizer, &Snapshot) + Send>;

/// Dropping a task unfinished tells its caller that the engine failed.
pub enum EngineTask {
    Job(Box<Job>, oneshot::Sender<Result<JobResult, Rejection>>),
    Background(BackgroundTask),
}

#[derive(Default)]
pub struct BatchTime {
    pub total: Duration,
    pub per_gate: Vec<(GateKey, Duration)>,
}

pub struct Engine {
    threads: Pool,
    recognizer: ModelHandle,
    snapshot: LiveSnapshot,
}

impl Engine {
    pub fn start(
        threads: usize,
        recognizer: ModelHandle,
        snapshot: LiveSnapshot,
    ) -> Result<Self, PoolError> {
        let threads = Pool::start("engine", threads, vec![(); threads])?;
        Ok(Self {
            threads,
            recognizer,
            snapshot,
        })
    }

    /// Each job is answered as soon as it is done, without waiting for the batch.
    pub async fn run(&self, batch: Vec<EngineTask>) -> BatchTime {
        let Ok(recognizer) = self.recognizer.get() else {
            return BatchTime::default();
        };
        // Loaded after the queue wait, so that it includes every change made meanwhile.
        let snapshot = self.snapshot.load();
        let ran = self
            .threads
            .run(move |()| work(&recognizer, &snapshot, batch));
        ran.await.unwrap_or_default()
    }
}

fn work(recognizer: &Recognizer, snapshot: &Snapshot, batch: Vec<EngineTask>) -> BatchTime {
    let (began, starts) = (Instant::now(), RefCell::new(Vec::new()));
    let jobs = batch.into_iter().filter_map(|work| match work {
        EngineTask::Background(task) => {
            task(recognizer, snapshot);
            None
        }
        // Checked just before each job, since a caller may disconnect while the batch runs.
        EngineTask::Job(_, reply) if reply.is_closed() => None,
        EngineTask::Job(job, reply) => {
            menshen_runtime::panic_guard::fail_point("engine");
            let mut starts = starts.borrow_mut();
            starts.push((job.gate.key, Instant::now()));
            Some((*job, (starts.len() - 1, reply)))
        }
    });
    let mut unreadable = Vec::new();
    recognizer.recognize_batch(jobs, snapshot, began, |(index, reply), result| {
        unreadable.extend(result.finding.is_err().then_some(index));
        drop(reply.send(Ok(result)))
    });

    let (ended, starts) = (Instant::now(), starts.into_inner());
    let ends = starts
        .iter()
        .skip(1)
        .map(|(_, start)| *start)
        .chain([ended]);
    BatchTime {
        total: ended - began,
        per_gate: starts
            .iter()
            .zip(ends)
            .map(|(&(gate, start), end)| (gate, end - start))
            .enumerate()
            .filter(|(index, (_, spent))| !unreadable.contains(index) || *spent > MIN_MEASURED_TIME)
            .map(|(_, measured)| measured)
            .collect(),
    }
}
