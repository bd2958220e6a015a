//! Dispatches the workers' records to percentiles, recent traces, the access log and the exporter.
//! It does no I/O, so a blocked output cannot make it fall behind.

use std::collections::VecDeque;
use std::thread::Thread;
use std::time::Duration;

use menshen_exchange::TraceId;
use menshen_metrics::{Chute, Counter, Metrics, Notable, Part, Record, Subject};
use rtrb::Consumer;

use crate::Trace;
use crate::activity::Activity;
use crate::export_queue::Outlet;
use crate::request_metrics::Figures;
use crate::window::Fresh;

/// Traces held in memory: this many that clients started, and as many that the node started.
const RECENT: usize = 4096;
/// The most traces queued between two saves. Without a limit, an outage would evict two weeks of
/// traces within a minute.
const fn unsaved_limit(why: Notable) -> usize {
    match why {
        Notable::Failed | Notable::Slow => 100,
        Notable::Gate => 4000,
    }
}

#[derive(Default)]
pub(super) struct Unsaved {
    pub activity: BySubject<Activity>,
    /// Indexed by [`Notable`].
    pub traces: [Vec<Record>; 3],
}

#[derive(Default)]
pub(super) struct BySubject<T>(Vec<Option<Box<(&'static Subject, T)>>>);

impl<T: Default> BySubject<T> {
    #[inline]
    fn of(&mut self, subject: &'static Subject) -> &mut T {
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
    chutes: Vec<Consumer<Record>>,
    slow_micros: u64,
    /// Not yet in the Prometheus series.
    fresh: BySubject<Fresh>,
    figures: Figures,
    unsaved: Unsaved,
    recent: [VecDeque<Record>; 2],
    pub access_log: Option<Outlet>,
    pub exporter: Option<Outlet>,
}

impl Recorder {
    pub fn new(slow: Duration, metrics: Metrics) -> Self {
        Self {
            chutes: Vec::new(),
            slow_micros: slow.as_micros() as u64,
            fresh: BySubject::default(),
            figures: Figures::new(metrics),
            unsaved: Unsaved::default(),
            recent: Default::default(),
            access_log: None,
            exporter: None,
        }
    }

    /// `recorder` is the thread that calls [`Self::drain_queues`].
    pub fn chute(&mut self, recorder: Thread, dropped: Counter) -> Chute {
        let (queue, consumer) = Chute::new(recorder, dropped);
        self.chutes.push(consumer);
        queue
    }

    pub fn gather(&mut self) {
        let mut chutes = std::mem::take(&mut self.chutes);
        for chute in &mut chutes {
            if let Ok(waiting) = chute.read_chunk(chute.slots()) {
                waiting.into_iter().for_each(|record| self.sort(record));
            }
        }
        self.chutes = chutes;
    }

    #[inline]
    fn sort(&mut self, record: Record) {
        let subject = record.gate.unwrap_or(record.site);
        let notable = record.notable(self.slow_micros);
        self.fresh
            .of(subject)
            .observe(&record, notable == Some(Notable::Failed));

        if let Some(why) = notable {
            self.keep(why, &record);
        }
        if record.part != Part::Opening {
            if let Some(log) = &self.access_log {
                log.offer(&record);
            }
            if let Some(exporter) = &self.exporter
                && (notable.is_some() || record.context.is_sampled())
            {
                exporter.offer(&record);
            }
        }
        let recent = &mut self.recent[usize::from(record.context.parent != 0)];
        if recent.len() == RECENT {
            recent.pop_front();
        }
        recent.push_back(record);
    }

    /// When the list is full, slower requests replace faster ones.
    #[cold]
    fn keep(&mut self, why: Notable, record: &Record) {
        let kept = &mut self.unsaved.traces[why as usize];
        if kept.len() < unsaved_limit(why) {
            kept.push(record.clone());
        } else if let Some(other) = kept.get_mut(fastrand::usize(..unsaved_limit(why)))
            && other.latency < record.latency
        {
            *other = record.clone();
        }
    }

    /// Brings the Prometheus series up to date.
    pub fn publish(&mut self) {
        self.gather();
        for (subject, fresh) in self.fresh.drain() {
            let activity = fresh.into_activity();
            self.figures.add(subject, &activity);
            self.unsaved.activity.of(subject).absorb(&activity);
        }
    }

    pub fn take_unsaved(&mut self) -> Unsaved {
        self.publish();
        std::mem::take(&mut self.unsaved)
    }

    /// The newest first.
    pub fn recent(&mut self, id: TraceId, most: usize) -> Vec<Trace> {
        self.gather();
        let records = self.recent.iter().flatten().rev();
        let wanted = records.filter(|record| record.context.id == id);
        wanted.take(most).map(Trace::from).collect()
    }
}
