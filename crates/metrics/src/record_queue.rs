//! The queue that takes one worker's records to the thread that processes them.

use std::thread::Thread;

use rtrb::{Consumer, Producer, RingBuffer};

use crate::{Counter, Metrics, Record, UsageCounters};

/// Per worker. The reader is woken each time a quarter of this many have been sent.
const CAPACITY: usize = 4096;

/// Where a worker sends its counts and records. It hides the telemetry crate from the proxy.
pub trait RecordSink {
    fn metrics(&self) -> &Metrics;

    fn usage_counters(&self) -> &UsageCounters;

    /// A new queue, for the calling thread. It may block.
    fn record_queue(&self) -> RecordQueue;
}

/// A worker's end of the queue. It never blocks: when full, it drops the record and counts that.
pub struct RecordQueue {
    records: Producer<Record>,
    sent: usize,
    recorder: Thread,
    dropped: Counter,
}

impl RecordQueue {
    /// `recorder` is the thread that reads the other end.
    pub fn new(recorder: Thread, dropped: Counter) -> (Self, Consumer<Record>) {
        let (records, consumer) = RingBuffer::new(CAPACITY);
        (
            Self {
                records,
                sent: 0,
                recorder,
                dropped,
            },
            consumer,
        )
    }

    #[inline]
    pub fn send(&mut self, record: Record) {
        if self.records.push(record).is_err() {
            self.dropped.increment();
        }
        self.sent = self.sent.wrapping_add(1);
        if self.sent.is_multiple_of(CAPACITY / 4) {
            self.recorder.unpark();
        }
    }
}
