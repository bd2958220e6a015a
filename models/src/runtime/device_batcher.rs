//! Batches jobs from several threads for one device. A thread that finds the device free runs the
//! queued jobs at once, so nobody waits for a batch to fill.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::error::catch_panic;

/// Jobs can share a batch if their keys are equal.
pub(super) struct DeviceBatcher<Key, Job, Answer> {
    state: Mutex<State<Key, Job, Answer>>,
    changed: Condvar,
}

struct State<Key, Job, Answer> {
    next_ticket: u64,
    waiting: Vec<(u64, Key, Job)>,
    results: HashMap<u64, Result<Answer, String>>,
    busy: bool,
}

impl<Key: Copy + PartialEq, Job, Answer> DeviceBatcher<Key, Job, Answer> {
    pub fn new() -> Self {
        Self {
            state: Mutex::new(State {
                next_ticket: 0,
                waiting: Vec::new(),
                results: HashMap::new(),
                busy: false,
            }),
            changed: Condvar::new(),
        }
    }

    /// `work` returns results for up to `max_batch` jobs, in order. Another caller's `work` may run
    /// this job.
    pub fn submit(
        &self,
        key: Key,
        job: Job,
        max_batch: usize,
        work: impl Fn(Vec<Job>) -> Result<Vec<Answer>, String>,
    ) -> Result<Answer, String> {
        let mut state = self.state();
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        state.waiting.push((ticket, key, job));
        loop {
            if let Some(answer) = state.results.remove(&ticket) {
                return answer;
            }
            // The oldest job's thread runs the next batch, so that no key starves.
            if state.busy || state.waiting.first().map(|first| first.0) != Some(ticket) {
                state = (self.changed.wait(state)).unwrap_or_else(PoisonError::into_inner);
                continue;
            }
            let same_key = state.waiting.extract_if(.., |other| other.1 == key);
            let batch = same_key
                .take(max_batch)
                .map(|(ticket, _, job)| (ticket, job));
            let (tickets, jobs): (Vec<_>, Vec<_>) = batch.unzip();
            state.busy = true;
            drop(state);

            let done = catch_panic(|| work(jobs)).flatten();

            state = self.state();
            match done {
                Ok(answers) if answers.len() == tickets.len() => {
                    let answers = answers.into_iter().map(Ok);
                    state.results.extend(tickets.into_iter().zip(answers));
                }
                failed => {
                    let reason = failed.err().unwrap_or("an answer is missing".into());
                    let failures = tickets.into_iter().map(|t| (t, Err(reason.clone())));
                    state.results.extend(failures);
                }
            }
            state.busy = false;
            self.changed.notify_all();
        }
    }

    fn state(&self) -> MutexGuard<'_, State<Key, Job, Answer>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn jobs_of_a_kind_that_wait_share_a_batch_and_each_gets_its_own_answer() {
        let (batcher, batches) = (DeviceBatcher::new(), Mutex::new(Vec::new()));
        let work = |jobs: Vec<u32>| {
            // The first batch lasts until everyone has arrived.
            while batcher.state().next_ticket < 8 {
                thread::yield_now();
            }
            batches.lock().unwrap().push(jobs.clone());
            Ok(jobs.iter().map(|job| job * 10).collect())
        };

        thread::scope(|scope| {
            for job in 0..8 {
                let batcher = &batcher;
                scope
                    .spawn(move || assert_eq!(batcher.submit(job % 2, job, 3, work), Ok(job * 10)));
                while batcher.state().next_ticket <= job.into() {
                    thread::yield_now();
                }
            }
        });

        let expected = [vec![0], vec![1, 3, 5], vec![2, 4, 6], vec![7]];
        assert_eq!(batches.into_inner().unwrap(), expected);
    }

    #[test]
    fn a_batch_that_fails_gives_an_error_and_frees_the_device() {
        let batcher = DeviceBatcher::new();

        assert!(batcher.submit((), 1, 4, |_| panic!("lost")).is_err());
        assert!(batcher.submit((), 2, 4, |_| Ok(vec![0, 0])).is_err());
        assert_eq!(batcher.submit((), 3, 4, Ok), Ok(3));
    }
}
