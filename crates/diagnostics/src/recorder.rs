//! Dispatches the workers' records to percentiles, recent traces, the access log and the exporter.
//! It does no I/O, so a blocked output cannot make it fall behind.

use std::collections::VecDeque;
use std::thread::Thread;
use std::time::Duration;

use menshen_exchange::TraceId;
use menshen_metrics::{
    Counter, Metrics, Record, RecordKind, RecordQueue, RetentionReason, Subject,
};
use rtrb::Consumer;

use crate::activity::Activity;
use crate::export_queue::ExportQueue;
use crate::request_metrics::RequestMetrics;
use crate::route_metrics::RouteMetrics;
use crate::window::Window;
use crate::{TailQuery, Trace};

/// Traces held in memory: this many that clients started, and as many that the node started.
const RECENT_TRACES: usize = 4096;
/// The most traces queued between two saves. Without a limit, an outage would evict two weeks of
/// traces within a minute.
const fn unsaved_limit(reason: RetentionReason) -> usize {
    match reason {
        RetentionReason::Failed | RetentionReason::Slow => 100,
        RetentionReason::Gate => 4000,
    }
}

#[derive(Default)]
pub(super) struct Unsaved {
    pub activity: BySubject<Activity>,
    /// Indexed by [`RetentionReason`].
    pub traces: [Vec<Record>; 3],
}

#[derive(Default)]
pub(super) struct BySubject<T>(Vec<Option<Box<(&'static Subject, T)>>>);

impl<T: Default> BySubject<T> {
    #[inline]
    fn entry(&mut self, subject: &'static Subject) -> &mut T {
        if self.0.len() <= subject.index {
            self.0.resize_with(subject.index + 1, || None);
        }
        &mut self.0[subject.index]
            .get_or_insert_with(|| Box::new((subject, T::default())))
            .1
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (&'static Subject, T)> {
        self.0.iter_mut().filter_map(|each| Some(*each.take()?))
    }
}

pub(super) struct Recorder {
    queues: Vec<Consumer<Record>>,
    slow_micros: u64,
    /// Not yet in the Prometheus series.
    windows: BySubject<Window>,
    request_metrics: RequestMetrics,
    unsaved: Unsaved,
    route_metrics: RouteMetrics,
    /// Numbered in the order of their arrival.
    recent: [VecDeque<(u64, Record)>; 2],
    last_number: u64,
    pub access_log: Option<ExportQueue>,
    pub exporter: Option<ExportQueue>,
}

impl Recorder {
    pub fn new(slow: Duration, metrics: Metrics) -> Self {
        Self {
            queues: Vec::new(),
            slow_micros: slow.as_micros() as u64,
            windows: BySubject::default(),
            route_metrics: RouteMetrics::new(metrics.clone()),
            last_number: 0,
            request_metrics: RequestMetrics::new(metrics),
            unsaved: Unsaved::default(),
            recent: Default::default(),
            access_log: None,
            exporter: None,
        }
    }

    /// `recorder` is the thread that calls [`Self::drain_queues`].
    pub fn record_queue(&mut self, recorder: Thread, dropped: Counter) -> RecordQueue {
        let (queue, consumer) = RecordQueue::new(recorder, dropped);
        self.queues.push(consumer);
        queue
    }

    pub fn drain_queues(&mut self) {
        let mut queues = std::mem::take(&mut self.queues);
        for record_queue in &mut queues {
            if let Ok(waiting) = record_queue.read_chunk(record_queue.slots()) {
                waiting.into_iter().for_each(|record| self.dispatch(record));
            }
        }
        self.queues = queues;
    }

    #[inline]
    fn dispatch(&mut self, record: Record) {
        let subject = record.gate.unwrap_or(record.site);
        let notable = record.retention_reason(self.slow_micros);
        self.windows
            .entry(subject)
            .observe(&record, notable == Some(RetentionReason::Failed));

        if let Some(reason) = notable {
            self.retain_trace(reason, &record);
        }
        if record.kind != RecordKind::StreamStart {
            self.route_metrics.observe(&record, self.last_number);
            if let Some(log) = &self.access_log {
                log.push(&record);
            }
            if let Some(exporter) = &self.exporter
                && (notable.is_some() || record.trace.is_sampled())
            {
                exporter.push(&record);
            }
        }
        let recent = &mut self.recent[usize::from(record.trace.parent != 0)];
        if recent.len() == RECENT_TRACES {
            recent.pop_front();
        }
        self.last_number += 1;
        recent.push_back((self.last_number, record));
    }

    /// When the list is full, slower requests replace faster ones.
    #[cold]
    fn retain_trace(&mut self, reason: RetentionReason, record: &Record) {
        let retained = &mut self.unsaved.traces[reason as usize];
        if retained.len() < unsaved_limit(reason) {
            retained.push(record.clone());
        } else if let Some(other) = retained.get_mut(fastrand::usize(..unsaved_limit(reason)))
            && other.latency < record.latency
        {
            *other = record.clone();
        }
    }

    /// Brings the Prometheus series up to date.
    pub fn publish(&mut self) {
        self.drain_queues();
        self.route_metrics.publish();
        for (subject, fresh) in self.windows.drain() {
            let activity = fresh.into_activity();
            self.request_metrics.add(subject, &activity);
            self.unsaved.activity.entry(subject).merge(&activity);
        }
    }

    pub fn route_traffic(&mut self) -> Vec<crate::RouteTraffic> {
        self.publish();
        self.route_metrics.traffic()
    }

    pub fn take_unsaved(&mut self) -> Unsaved {
        self.publish();
        std::mem::take(&mut self.unsaved)
    }

    /// The matching records, the last record's number, and how many were missed.
    pub fn tail(&mut self, query: &TailQuery) -> (Vec<Record>, u64, u64) {
        self.drain_queues();
        let (records, missed) = query.select(self.recent.iter().flatten(), self.last_number);
        (records, self.last_number, missed)
    }

    /// The newest first.
    pub fn recent(&mut self, id: TraceId, limit: usize) -> Vec<Trace> {
        self.drain_queues();
        let records = self.recent.iter().flatten().rev().map(|(_, record)| record);
        let wanted = records.filter(|record| record.trace.id == id);
        wanted.take(limit).map(Trace::from).collect()
    }
}
