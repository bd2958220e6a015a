//! The thread pool that runs batches of recognition jobs and background tasks.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use menshen_access::GateKey;
use menshen_recognition::{Case, Examined, LiveSnapshot, Recognizer, RecognizerSlot, Snapshot};
use menshen_runtime::thread_pool::{Pool, PoolError};
use tokio::sync::oneshot;

use crate::scheduler::TurnedAway;

/// Input rejected faster than this says nothing about what a gate's frames cost.
const AT_A_GLANCE: Duration = Duration::from_millis(1);

pub type Chore = Box<dyn FnOnce(&Recognizer, &Snapshot) + Send>;

/// Dropping a task unfinished tells its caller that the engine failed.
pub enum Work {
    Case(Box<Case>, oneshot::Sender<Result<Examined, TurnedAway>>),
    Chore(Chore),
}

#[derive(Default)]
pub struct Spent {
    pub in_all: Duration,
    pub on_gates: Vec<(GateKey, Duration)>,
}

pub struct Engine {
    threads: Pool,
    recognizer: RecognizerSlot,
    snapshot: LiveSnapshot,
}

impl Engine {
    pub fn start(
        threads: usize,
        recognizer: RecognizerSlot,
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
    pub async fn run(&self, batch: Vec<Work>) -> Spent {
        let Ok(recognizer) = self.recognizer.get() else {
            return Spent::default();
        };
        // Loaded after the queue wait, so that it includes every change made meanwhile.
        let snapshot = self.snapshot.now();
        let ran = self
            .threads
            .run(move |()| work(&recognizer, &snapshot, batch));
        ran.await.unwrap_or_default()
    }
}

fn work(recognizer: &Recognizer, snapshot: &Snapshot, batch: Vec<Work>) -> Spent {
    let (began, starts) = (Instant::now(), RefCell::new(Vec::new()));
    let cases = batch.into_iter().filter_map(|work| match work {
        Work::Chore(chore) => {
            chore(recognizer, snapshot);
            None
        }
        // Checked just before each job, since a caller may disconnect while the batch runs.
        Work::Case(_, reply) if reply.is_closed() => None,
        Work::Case(case, reply) => {
            menshen_runtime::panic_guard::fault("engine");
            let mut starts = starts.borrow_mut();
            starts.push((case.gate.key, Instant::now()));
            Some((*case, (starts.len() - 1, reply)))
        }
    });
    let mut unreadable = Vec::new();
    recognizer.examine(cases, snapshot, began, |(index, reply), examined| {
        unreadable.extend(examined.finding.is_err().then_some(index));
        drop(reply.send(Ok(examined)))
    });

    let (ended, starts) = (Instant::now(), starts.into_inner());
    let ends = starts
        .iter()
        .skip(1)
        .map(|(_, start)| *start)
        .chain([ended]);
    Spent {
        in_all: ended - began,
        on_gates: starts
            .iter()
            .zip(ends)
            .map(|(&(gate, start), end)| (gate, end - start))
            .enumerate()
            .filter(|(index, (_, spent))| !unreadable.contains(index) || *spent > AT_A_GLANCE)
            .map(|(_, measured)| measured)
            .collect(),
    }
}
