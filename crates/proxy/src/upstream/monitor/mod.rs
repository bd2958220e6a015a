//! The thread that resolves origins' names, probes uplinks and runs health checks. It is separate
//! from the workers, so that their load is not mistaken for an unresponsive origin.

mod dns;
mod grpc_health;
mod health;
mod uplink_choice;
mod uplink_probe;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use menshen_metrics::Metrics;
use proxy_config::{Limits, Origin, Uplink};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

pub use self::health::HealthChecker;
pub use self::uplink_probe::FAILOVER_TIME;

const QUEUE_CAPACITY: usize = 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct NetworkPathKey {
    pub origin: Origin,
    pub uplinks: Vec<Uplink>,
    pub dns_servers: Vec<SocketAddr>,
}

/// The addresses and uplinks of one origin. Routes with the same key share it.
pub struct NetworkPath {
    pub key: NetworkPathKey,
    pub path_state: watch::Sender<PathState>,
}

#[derive(Clone, Default, PartialEq)]
pub struct PathState {
    /// `None` until the first lookup has ended, and empty until one has succeeded.
    pub addresses: Option<Vec<IpAddr>>,
    /// An index into the key's `uplinks`.
    pub active_uplink: usize,
    /// A bit for each uplink that has stopped answering.
    pub dead_uplinks: u32,
}

impl PathState {
    pub fn is_dead(&self, link: usize) -> bool {
        self.dead_uplinks & 1 << link != 0
    }
}

impl NetworkPath {
    pub fn new(key: NetworkPathKey) -> Self {
        let path_state = PathState {
            addresses: key.origin.host.parse().ok().map(|literal| vec![literal]),
            active_uplink: key
                .uplinks
                .iter()
                .position(|link| !link.backup)
                .unwrap_or(0),
            dead_uplinks: 0,
        };
        Self {
            path_state: watch::Sender::new(path_state),
            key,
        }
    }

    fn needs_dns(&self) -> bool {
        self.key.origin.socket.is_none() && self.key.origin.host.parse::<IpAddr>().is_err()
    }

    pub fn may_change(&self) -> bool {
        self.needs_dns() || !self.key.uplinks.is_empty()
    }
}

/// Keeps one monitor task running until it is dropped.
#[derive(Default)]
pub struct TaskGuard {
    started: AtomicBool,
    cancel: CancellationToken,
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

type Job = Box<dyn FnOnce(&MonitorContext) -> LocalBoxFuture<'static, ()> + Send>;

/// What the thread's tasks share.
#[derive(Clone)]
struct MonitorContext {
    resolvers: dns::Resolvers,
    limits: Limits,
    metrics: Metrics,
}

#[derive(Clone)]
pub struct UpstreamMonitor(mpsc::Sender<(Job, CancellationToken)>);

impl UpstreamMonitor {
    pub fn start(limits: Limits, metrics: Metrics) -> Result<Self> {
        let (jobs, mut queue) = mpsc::channel::<(Job, CancellationToken)>(QUEUE_CAPACITY);
        let (started, outcome) = std::sync::mpsc::sync_channel(1);
        let serve = async move || {
            let resolvers = Default::default();
            let context = MonitorContext {
                resolvers,
                limits,
                metrics,
            };
            while let Some((job, cancel)) = queue.recv().await {
                tokio::task::spawn_local(cancel.run_until_cancelled_owned(
                    menshen_runtime::panic_guard::abort_on_panic(job(&context)),
                ));
            }
        };
        let thread = std::thread::Builder::new().name("monitor".into());
        thread.spawn(move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            match runtime.enable_all().build_local(Default::default()) {
                Ok(runtime) => {
                    let _ = started.send(Ok(()));
                    runtime.block_on(serve());
                }
                Err(error) => drop(started.send(Err(error))),
            }
        })?;
        outcome.recv()?.context("cannot start a runtime")?;
        Ok(Self(jobs))
    }

    pub(super) fn watch_path(&self, network_path: &Arc<NetworkPath>, task_guard: &TaskGuard) {
        let network_path = network_path.clone();
        if network_path.may_change() {
            self.spawn_once(task_guard, async move |context| {
                let resolving = async {
                    if network_path.needs_dns() {
                        dns::run_resolver(&network_path, &context.resolvers).await;
                    }
                };
                tokio::join!(
                    resolving,
                    uplink_probe::run_probes(&network_path, &context.metrics)
                );
            });
        }
    }

    pub(super) fn watch_health(&self, health_checker: &Arc<HealthChecker>, task_guard: &TaskGuard) {
        let health_checker = health_checker.clone();
        self.spawn_once(task_guard, async move |context| {
            health_checker.run(context.limits, &context.metrics).await
        });
    }

    /// Blocks while the queue is full.
    fn spawn_once(
        &self,
        task_guard: &TaskGuard,
        work: impl AsyncFnOnce(MonitorContext) + Send + 'static,
    ) {
        if !task_guard.started.swap(true, Ordering::Relaxed) {
            let job = |context: &MonitorContext| {
                let context = context.clone();
                async { work(context).await }.boxed_local()
            };
            let _ = self
                .0
                .blocking_send((Box::new(job), task_guard.cancel.clone()));
        }
    }
}
