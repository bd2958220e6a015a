//! Meters each request as it runs, and writes its final record.
//!
//! The request path enters metering only through functions marked `inline(never)`, here and in
//! `RequestContext`, so that `benches/proxies/metering.py` can add up their instructions.

mod account;
mod bodies;
mod first_event;
mod origin;
mod request_meter;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use menshen_metrics::{
    Histogram, Kind, Metrics, RecordQueue, RecordSink, STREAM_FIRST_BYTE, UsageCounters,
};

pub use self::account::Account;
pub use self::first_event::FirstEventScanner;
pub use self::origin::OriginMeter;
pub use self::request_meter::RequestMeter;

/// The label for requests that match no site, so that made-up hosts add no labels.
const NO_SITE: &str = "(none)";
/// How often the time of open streams is counted.
const ACCRUE_INTERVAL: Duration = Duration::from_secs(1);

/// Keyed by `UsageCounters::account_name`, which bounds its size.
type Accounts = HashMap<&'static str, Rc<Account>>;

/// One worker's accounts and record queue.
pub struct Meter {
    usage: UsageCounters,
    records: RefCell<RecordQueue>,
    /// The fraction of new traces that are sampled.
    sample_rate: f64,
    /// With an access log, whether it has queries.
    logs_query: Option<bool>,
    no_site: Rc<Account>,
    sites: RefCell<Accounts>,
    gates: RefCell<Accounts>,
    keys: RefCell<Accounts>,
    metrics: Metrics,
}

impl Meter {
    /// Call this on the worker's thread.
    pub fn start(telemetry: &dyn RecordSink, settings: &proxy_config::Telemetry) -> Rc<Self> {
        let usage = telemetry.usage_counters().clone();
        let meter = Rc::new(Self {
            no_site: Account::new(usage.shard(Kind::Site, NO_SITE), None),
            usage,
            records: telemetry.record_queue().into(),
            sample_rate: settings.otlp.as_ref().map_or(0.0, |it| it.sample),
            logs_query: settings
                .access_log
                .as_ref()
                .map(|_| settings.access_log_query),
            sites: RefCell::default(),
            gates: RefCell::default(),
            keys: RefCell::default(),
            metrics: telemetry.metrics().clone(),
        });
        tokio::task::spawn_local(Self::run_accrual(Rc::downgrade(&meter)));
        meter
    }

    /// This takes locks, so do not call it per request.
    pub fn site(&self, name: &str) -> Rc<Account> {
        let first_event_latency =
            || Some(self.metrics.histogram(STREAM_FIRST_BYTE, &[("site", name)]));
        self.account(&self.sites, Kind::Site, name, first_event_latency)
    }

    fn gate(&self, name: &str) -> Rc<Account> {
        self.account(&self.gates, Kind::Gate, name, || None)
    }

    fn key(&self, name: &str) -> Rc<Account> {
        self.account(&self.keys, Kind::Key, name, || None)
    }

    fn account(
        &self,
        accounts: &RefCell<Accounts>,
        kind: Kind,
        name: &str,
        first_event_latency: impl FnOnce() -> Option<Histogram>,
    ) -> Rc<Account> {
        let mut accounts = accounts.borrow_mut();
        if let Some(account) = accounts.get(name) {
            return account.clone();
        }
        let name = self.usage.account_name(kind, name);
        if let Some(account) = accounts.get(name) {
            return account.clone();
        }
        let account = Account::new(self.usage.shard(kind, name), first_event_latency());
        accounts.insert(&account.usage.subject.name, account.clone());
        account
    }

    async fn run_accrual(meter: Weak<Self>) {
        loop {
            tokio::time::sleep(ACCRUE_INTERVAL).await;
            let Some(meter) = meter.upgrade() else { return };
            let now = Instant::now();
            for accounts in [&meter.sites, &meter.gates, &meter.keys] {
                (accounts.borrow().values()).for_each(|account| account.accrue_stream_time(now));
            }
        }
    }
}
