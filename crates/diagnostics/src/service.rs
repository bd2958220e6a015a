//! Runs the recorder and history threads, and serves queries from both.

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
use menshen_metrics::{Chute, Counter, Kind, Ledger, Metrics, Notable, RecordSink, Vitals};
use menshen_runtime::log;
use menshen_runtime::panic_guard::Vital;
use proxy_config::Config;
use rusqlite::Connection;

use crate::access_log::AccessLog;
use crate::export_queue::Outlet;
use crate::history::{History, SAVE_EVERY};
use crate::otlp::Exporter;
use crate::recorder::Recorder;
use crate::{Checkup, Minutes, Period, Trace, Usage, UsageLine, doctor, history};

const USAGE_LINES: usize = 2000;
/// The longest that a record stays queued on a quiet node.
const GATHER_EVERY: Duration = Duration::from_millis(200);
const REQUESTS_IN_A_TRACE: usize = 32;

/// Every method except the accessors for metrics and usage counters may block, so the request path
/// must not call them.
#[derive(Clone)]
pub struct Telemetry(Arc<Parts>);

struct Parts {
    metrics: Metrics,
    ledger: Ledger,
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
        let (metrics, ledger) = (Metrics::default(), Ledger::default());
        let dropped = |output| metrics.counter(DROPPED, &[("output", output)]);
        metrics.reading(DROPPED, &[("output", "log")], || log::dropped() as i64);

        let mut recorder = Recorder::new(settings.slow, metrics.clone());
        if let Some(path) = &settings.access_log {
            let mut log = AccessLog::open(path)?;
            let write = move |records: &[_]| log.write(records);
            recorder.access_log = Some(Outlet::start("access log", dropped("access_log"), write)?);
        }
        if let Some(otlp) = &settings.otlp {
            let exporter = Exporter::new(otlp, trust(), dropped("otlp"))?;
            let export = move |records: &[_]| exporter.export(records);
            recorder.exporter = Some(Outlet::start("OTLP", dropped("otlp"), export)?);
        }
        let sources = (ledger.clone(), metrics.clone());
        let history = History::open(&file, sources, settings.usage_retention, Timestamp::now())?;
        let telemetry = Self(Arc::new(Parts {
            saves_failed: metrics.counter(SAVES_FAILED, &[]),
            metrics,
            ledger,
            file,
            recorder: recorder.into(),
            recorder_thread: OnceLock::new(),
            history: history.into(),
            may_prune: false.into(),
            stopped: false.into(),
        }));
        let recording = telemetry.spawn("recorder", Self::record)?;
        telemetry.0.recorder_thread.get_or_init(|| recording);
        telemetry.spawn("history", Self::keep_saving)?;
        Ok(telemetry)
    }

    fn spawn(&self, name: &str, work: fn(&Self)) -> Result<Thread> {
        let (telemetry, thread) = (self.clone(), thread::Builder::new().name(name.into()));
        Ok(thread
            .spawn(move || {
                let _vital = Vital;
                work(&telemetry)
            })?
            .thread()
            .clone())
    }

    fn record(&self) {
        while !self.0.stopped.load(Ordering::Relaxed) {
            thread::park_timeout(GATHER_EVERY);
            lock(&self.0.recorder).gather();
        }
    }

    fn keep_saving(&self) {
        let (every, mut failing) = (SAVE_EVERY.as_millis() as i64, false);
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

    fn save(&self, all: bool) -> Result<()> {
        let mut history = lock(&self.0.history);
        let unsaved = lock(&self.0.recorder).take_unsaved();
        history.may_prune = self.0.may_prune.load(Ordering::Relaxed);
        let saved = history.save(unsaved, Timestamp::now(), all);
        saved.inspect_err(|_| self.0.saves_failed.increment())
    }

    /// Call it once the workers have ended.
    pub fn stop(&self) {
        self.0.stopped.store(true, Ordering::Relaxed);
        if let Err(error) = self.save(true) {
            tracing::error!("the last usage is lost, as it cannot be saved: {error:#}");
        }
        let mut recorder = lock(&self.0.recorder);
        let outlets = [recorder.access_log.take(), recorder.exporter.take()];
        outlets.into_iter().flatten().for_each(Outlet::close);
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
        self.0.ledger.render(&mut out);
        self.0.metrics.render(&mut out);
        out.finish()
    }

    /// Reads use their own connection, so a slow query does not delay saves.
    fn history(&self) -> Result<Connection> {
        // What is on disk is still worth reading when the disk is full.
        let _ = self.save(true);
        Ok(history::reader(&self.0.file)?)
    }

    /// The requests that carried this id, the latest first.
    pub fn trace(&self, id: TraceId) -> Result<Vec<Trace>> {
        let mut traces = lock(&self.0.recorder).recent(id, REQUESTS_IN_A_TRACE);
        traces.extend(history::traces::with_id(
            &self.history()?,
            id,
            REQUESTS_IN_A_TRACE,
        )?);
        traces.sort_by_key(|trace| (trace.span_id.clone(), trace.outcome == "open"));
        traces.dedup_by(|a, b| a.span_id == b.span_id);
        traces.sort_by_key(|trace| std::cmp::Reverse(trace.started_at));
        traces.truncate(REQUESTS_IN_A_TRACE);
        Ok(traces)
    }

    /// Slow and failed requests, and every attempt if `only` names a gate.
    pub fn traces(
        &self,
        period: Period,
        only: Option<(Kind, &str)>,
        most: usize,
    ) -> Result<Vec<Trace>> {
        let kinds = match only {
            Some((Kind::Gate, _)) => &Notable::ALL[..],
            _ => &[Notable::Failed, Notable::Slow],
        };
        Ok(history::traces::list(
            &self.history()?,
            period,
            kinds,
            only,
            most,
        )?)
    }

    pub fn usage(&self, period: Period, by: Kind, name: Option<&str>) -> Result<Usage> {
        Ok(history::usage::report(&self.history()?, period, by, name)?)
    }

    pub fn usage_after(&self, minute: i64) -> Result<Vec<UsageLine>> {
        Ok(history::usage::lines_after(
            &history::reader(&self.0.file)?,
            minute,
            USAGE_LINES,
        )?)
    }

    pub fn archive_usage(&self, node: u32, lines: &[UsageLine]) -> Result<()> {
        Ok(lock(&self.0.history).archive(node, lines)?)
    }

    /// Totals since the node started.
    pub fn vitals(&self) -> Vitals {
        lock(&self.0.recorder).publish();
        Vitals::of(&self.0.ledger, &self.0.metrics)
    }

    pub fn minutes(&self, period: Period, only: Option<(Kind, &str)>) -> Result<Minutes> {
        Ok(history::activity::minutes(&self.history()?, period, only)?)
    }

    pub fn timeline(
        &self,
        period: Period,
        kind: Kind,
        name: Option<&str>,
    ) -> Result<crate::Timeline> {
        Ok(history::timeline::timeline(
            &self.history()?,
            period,
            kind,
            name,
        )?)
    }

    pub fn checkup(&self, period: Period) -> Result<Checkup> {
        Ok(doctor::examine(
            &self.history()?,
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

    fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    fn record_queue(&self) -> Chute {
        let dropped = self.0.metrics.counter(DROPPED, &[("output", "recorder")]);
        lock(&self.0.recorder).chute(self.0.recorder_thread.wait().clone(), dropped)
    }
}
