//! Runs the recorder and history threads, and serves queries from both.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::thread::Thread;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use menshen_exchange::TraceId;
use menshen_metrics::exposition::Exposition;
use menshen_metrics::families::*;
use menshen_metrics::{
    Counter, HealthSummary, Kind, Metrics, RecordQueue, RecordSink, RetentionReason, UsageCounters,
};
use menshen_runtime::log;
use menshen_runtime::panic_guard::AbortOnPanic;
use proxy_config::Config;
use rusqlite::Connection;

use crate::access_log::AccessLog;
use crate::export_queue::ExportQueue;
use crate::history::spending::{self, Spenders};
use crate::history::{History, SAVE_INTERVAL};
use crate::otlp::Exporter;
use crate::recorder::Recorder;
use crate::{
    Checkup, Grouping, Minutes, Period, SpendingLine, Tail, TailQuery, Trace, Usage, UsageLine,
    doctor, history,
};

const USAGE_LINES: usize = 2000;
/// The longest that a record stays queued on a quiet node.
const DRAIN_INTERVAL: Duration = Duration::from_millis(200);
const MAX_REQUESTS_PER_TRACE: usize = 32;

/// Every method except the accessors for metrics and usage counters may block, so the request path
/// must not call them.
#[derive(Clone)]
pub struct Telemetry(Arc<Inner>);

struct Inner {
    metrics: Metrics,
    counters: UsageCounters,
    file: PathBuf,
    recorder: Mutex<Recorder>,
    recorder_thread: OnceLock<Thread>,
    history: Mutex<History>,
    saves_failed: Counter,
    may_prune: AtomicBool,
    stopped: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Telemetry {
    /// `trust` gives the roots for a collector's certificate.
    pub fn start(config: &Config, trust: fn() -> ureq::tls::TlsConfig) -> Result<Self> {
        let (settings, file) = (&config.telemetry, config.data_dir.join(history::FILE));
        let (metrics, ledger) = (Metrics::default(), UsageCounters::default());
        let dropped = |output| metrics.counter(DROPPED, &[("output", output)]);
        metrics.register_callback(DROPPED, &[("output", "log")], || {
            log::dropped_lines() as i64
        });

        let mut recorder = Recorder::new(settings.slow, metrics.clone());
        if let Some(path) = &settings.access_log {
            let mut log = AccessLog::open(path, settings)?;
            let write = move |records: &[_]| log.write(records);
            recorder.access_log = Some(ExportQueue::start(
                "access log",
                dropped("access_log"),
                write,
            )?);
        }
        if let Some(otlp) = &settings.otlp {
            let exporter = Exporter::new(otlp, trust(), dropped("otlp"))?;
            let export = move |records: &[_]| exporter.export(records);
            recorder.exporter = Some(ExportQueue::start("OTLP", dropped("otlp"), export)?);
        }
        let sources = (ledger.clone(), metrics.clone());
        let history = History::open(&file, sources, settings.usage_retention, Timestamp::now())?;
        let telemetry = Self(Arc::new(Inner {
            saves_failed: metrics.counter(SAVES_FAILED, &[]),
            metrics,
            counters: ledger,
            file,
            recorder: recorder.into(),
            recorder_thread: OnceLock::new(),
            history: history.into(),
            may_prune: false.into(),
            stopped: false.into(),
        }));
        let recording = telemetry.spawn("recorder", Self::run_recorder)?;
        telemetry.0.recorder_thread.get_or_init(|| recording);
        telemetry.spawn("history", Self::run_saver)?;
        Ok(telemetry)
    }

    fn spawn(&self, name: &str, work: fn(&Self)) -> Result<Thread> {
        let (telemetry, thread) = (self.clone(), thread::Builder::new().name(name.into()));
        Ok(thread
            .spawn(move || {
                let _abort_on_panic = AbortOnPanic;
                work(&telemetry)
            })?
            .thread()
            .clone())
    }

    fn run_recorder(&self) {
        while !self.0.stopped.load(Ordering::Relaxed) {
            thread::park_timeout(DRAIN_INTERVAL);
            lock(&self.0.recorder).drain_queues();
        }
    }

    fn run_saver(&self) {
        let (every, mut failing) = (SAVE_INTERVAL.as_millis() as i64, false);
        while !self.0.stopped.load(Ordering::Relaxed) {
            let wait = every - Timestamp::now().as_millisecond().rem_euclid(every);
            thread::sleep(Duration::from_millis(wait as u64));
            let saved = self.save(false);
            if let Some(error) = saved.as_ref().err().filter(|_| !failing) {
                tracing::error!("cannot save usage, which waits in memory meanwhile: {error:#}");
            }
            failing = saved.is_err();
        }
    }

    fn save(&self, flush_all: bool) -> Result<()> {
        let mut history = lock(&self.0.history);
        let unsaved = lock(&self.0.recorder).take_unsaved();
        history.may_prune = self.0.may_prune.load(Ordering::Relaxed);
        let saved = history.save(unsaved, Timestamp::now(), flush_all);
        saved.inspect_err(|_| self.0.saves_failed.increment())
    }

    /// Call it once the workers have ended.
    pub fn stop(&self) {
        self.0.stopped.store(true, Ordering::Relaxed);
        if let Err(error) = self.save(true) {
            tracing::error!("the last usage is lost, as it cannot be saved: {error:#}");
        }
        let mut recorder = lock(&self.0.recorder);
        let queues = [recorder.access_log.take(), recorder.exporter.take()];
        queues.into_iter().flatten().for_each(ExportQueue::close);
    }

    pub fn allow_pruning(&self, allows: bool) {
        self.0.may_prune.store(allows, Ordering::Relaxed);
    }

    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    /// Every metric, in Prometheus's text format.
    pub fn scrape(&self) -> String {
        lock(&self.0.recorder).publish();
        let mut out = Exposition::default();
        self.0.counters.render(&mut out);
        self.0.metrics.render(&mut out);
        out.finish()
    }

    /// It also brings the metrics up to date.
    pub fn route_traffic(&self) -> Vec<crate::RouteTraffic> {
        lock(&self.0.recorder).route_traffic()
    }

    /// Reads use their own connection, so a slow query does not delay saves.
    fn flush_and_open_reader(&self) -> Result<Connection> {
        // What is on disk is still worth reading when the disk is full.
        let _ = self.save(true);
        Ok(history::open_reader(&self.0.file)?)
    }

    /// The requests that carried this id, the latest first.
    pub fn trace(&self, id: TraceId) -> Result<Vec<Trace>> {
        let mut traces = lock(&self.0.recorder).recent(id, MAX_REQUESTS_PER_TRACE);
        traces.extend(history::traces::with_id(
            &self.flush_and_open_reader()?,
            id,
            MAX_REQUESTS_PER_TRACE,
        )?);
        traces.sort_by_key(|trace| (trace.span_id.clone(), trace.outcome == "open"));
        traces.dedup_by(|a, b| a.span_id == b.span_id);
        traces.sort_by_key(|trace| std::cmp::Reverse(trace.started_at));
        traces.truncate(MAX_REQUESTS_PER_TRACE);
        Ok(traces)
    }

    pub fn tail(&self, query: &TailQuery) -> Tail {
        let (records, next, missed) = lock(&self.0.recorder).tail(query);
        Tail {
            requests: records.iter().map(Trace::from).collect(),
            next,
            missed,
        }
    }

    /// Slow and failed requests, and every attempt if `filter` names a gate.
    pub fn traces(
        &self,
        period: Period,
        filter: Option<(Kind, &str)>,
        only: Option<RetentionReason>,
        limit: usize,
    ) -> Result<Vec<Trace>> {
        let kinds = match filter {
            _ if only.is_some() => only.as_slice(),
            Some((Kind::Gate, _)) => &RetentionReason::ALL[..],
            _ => &[RetentionReason::Failed, RetentionReason::Slow],
        };
        Ok(history::traces::list(
            &self.flush_and_open_reader()?,
            period,
            kinds,
            filter,
            limit,
        )?)
    }

    pub fn usage(&self, period: Period, by: Grouping, name: Option<&str>) -> Result<Usage> {
        Ok(history::usage_report::report(
            &self.flush_and_open_reader()?,
            period,
            by,
            name,
        )?)
    }

    pub fn usage_after(&self, minute: i64) -> Result<Vec<UsageLine>> {
        Ok(history::usage::lines_after(
            &history::open_reader(&self.0.file)?,
            minute,
            USAGE_LINES,
        )?)
    }

    pub fn archive_usage(&self, node: u32, lines: &[UsageLine]) -> Result<()> {
        Ok(lock(&self.0.history).archive(node, lines)?)
    }

    /// Saves what has been counted, and returns each key's tokens for the day and the month.
    pub fn spending(&self, now: Timestamp) -> Result<HashMap<String, [u64; 2]>> {
        self.save(false)?;
        Ok(spending::by_key(lock(&self.0.history).sql(), now)?)
    }

    /// What an edge tells its centre.
    pub fn own_spending(&self) -> Result<Vec<SpendingLine>> {
        Ok(spending::lines(
            lock(&self.0.history).sql(),
            Timestamp::now(),
            Spenders::ThisNode,
        )?)
    }

    /// A centre stores an edge's spending, and returns that of the rest of the fleet.
    pub fn exchange_spending(
        &self,
        edge: u32,
        lines: &[SpendingLine],
    ) -> Result<Vec<SpendingLine>> {
        let mut history = lock(&self.0.history);
        history.archive_spending(edge.into(), lines)?;
        Ok(spending::lines(
            history.sql(),
            Timestamp::now(),
            Spenders::AllBut(edge.into()),
        )?)
    }

    /// An edge stores what its centre answered.
    pub fn set_fleet_spending(&self, lines: &[SpendingLine]) -> Result<()> {
        Ok(lock(&self.0.history).archive_spending(spending::REST_OF_FLEET, lines)?)
    }

    /// Totals since the node started.
    pub fn health_summary(&self) -> HealthSummary {
        lock(&self.0.recorder).publish();
        HealthSummary::collect(&self.0.counters, &self.0.metrics)
    }

    pub fn minutes(&self, period: Period, filter: Option<(Kind, &str)>) -> Result<Minutes> {
        Ok(history::activity::minutes(
            &self.flush_and_open_reader()?,
            period,
            filter,
        )?)
    }

    pub fn timeline(
        &self,
        period: Period,
        kind: Kind,
        name: Option<&str>,
    ) -> Result<crate::Timeline> {
        Ok(history::timeline::timeline(
            &self.flush_and_open_reader()?,
            period,
            kind,
            name,
        )?)
    }

    pub fn checkup(&self, period: Period) -> Result<Checkup> {
        Ok(doctor::diagnose(
            &self.flush_and_open_reader()?,
            &self.0.metrics,
            period,
            Timestamp::now(),
        )?)
    }
}

impl RecordSink for Telemetry {
    fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    fn usage_counters(&self) -> &UsageCounters {
        &self.0.counters
    }

    fn record_queue(&self) -> RecordQueue {
        let dropped = self.0.metrics.counter(DROPPED, &[("output", "recorder")]);
        lock(&self.0.recorder).record_queue(self.0.recorder_thread.wait().clone(), dropped)
    }
}
