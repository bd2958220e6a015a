//! A thread that writes records to a destination that may block. When its queue is full, records
//! are dropped and counted.

use std::sync::mpsc;
use std::sync::mpsc::{Receiver, SyncSender};
use std::time::Duration;
use std::{io, thread};

use menshen_metrics::{Counter, Record};

const QUEUE_CAPACITY: usize = 16_384;
const MAX_BATCH: usize = 512;
/// How long shutdown waits for the last records to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct ExportQueue {
    queue: SyncSender<Box<Record>>,
    dropped: Counter,
    /// Disconnects when the thread ends.
    ended: Receiver<()>,
}

impl ExportQueue {
    /// A batch is dropped if `write` fails. Only the first of consecutive failures is logged.
    pub fn start(
        name: &'static str,
        dropped: Counter,
        mut write: impl FnMut(&[Record]) -> anyhow::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        let (queue, waiting) = mpsc::sync_channel::<Box<Record>>(QUEUE_CAPACITY);
        let (running, ended) = mpsc::sync_channel(0);
        let lost = dropped.clone();
        thread::Builder::new().name(name.into()).spawn(move || {
            let (_running, mut failing) = (running, false);
            while let Ok(first) = waiting.recv() {
                let records = std::iter::once(first).chain(waiting.try_iter());
                let batch: Vec<_> = records.take(MAX_BATCH).map(|record| *record).collect();
                let written = write(&batch);
                if let Err(error) = &written {
                    lost.add(batch.len() as u64);
                    if !failing {
                        tracing::warn!("{name}: dropping records: {error:#}");
                    }
                }
                failing = written.is_err();
            }
        })?;
        Ok(Self {
            queue,
            dropped,
            ended,
        })
    }

    pub fn push(&self, record: &Record) {
        if self.queue.try_send(Box::new(record.clone())).is_err() {
            self.dropped.increment();
        }
    }

    pub fn close(self) {
        drop(self.queue);
        let _ = self.ended.recv_timeout(FLUSH_TIMEOUT);
    }
}
