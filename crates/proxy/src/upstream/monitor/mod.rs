//! The thread that resolves origins' names, probes uplinks and runs health checks. It is separate
//! from the workers, so that their load is not mistaken for an unresponsive origin.

mod dns;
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

pub use self::health::Checkup;
pub use self::uplink_probe::FAILOVER;

const QUEUE: usize = 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct WayKey {
    pub origin: Origin,
    pub uplinks: Vec<Uplink>,
    pub dns_servers: Vec<SocketAddr>,
}

/// The addresses and uplinks of one origin. Routes with the same key share it.
pub struct Way {
    pub key: WayKey,
    pub heading: watch::Sender<Heading>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Heading {
    /// `None` until the first lookup has ended, and empty until one has succeeded.
    pub addresses: Option<Vec<IpAddr>>,
    /// An index into the key's `uplinks`.
    pub link: usize,
    /// A bit for each uplink that has stopped answering.
    pub dead: u32,
}

impl Heading {
    pub fn is_dead(&self, link: usize) -> bool {
        self.dead & 1 << link != 0
    }
}

impl Way {
    pub fn new(key: WayKey) -> Self {
        let heading = Heading {
            addresses: key.origin.host.parse().ok().map(|literal| vec![literal]),
            link: key
                .uplinks
                .iter()
                .position(|link| !link.backup)
                .unwrap_or(0),
            dead: 0,
        };
        Self {
            heading: watch::Sender::new(heading),
            key,
        }
    }

    fn is_named(&self) -> bool {
        self.key.origin.host.parse::<IpAddr>().is_err()
    }

    pub fn may_change(&self) -> bool {
        self.is_named() || !self.key.uplinks.is_empty()
    }
}

/// Keeps one monitor task running until it is dropped.
#[derive(Default)]
pub struct Duty {
    begun: AtomicBool,
    over: CancellationToken,
}

impl Drop for Duty {
    fn drop(&mut self) {
        self.over.cancel();
    }
}

type Job = Box<dyn FnOnce(&Post) -> LocalBoxFuture<'static, ()> + Send>;

/// What the thread's tasks share.
#[derive(Clone)]
struct Post {
    resolvers: dns::Resolvers,
    limits: Limits,
    metrics: Metrics,
}

#[derive(Clone)]
pub struct Lookout(mpsc::Sender<(Job, CancellationToken)>);

impl Lookout {
    pub fn start(limits: Limits, metrics: Metrics) -> Result<Self> {
        let (jobs, mut queue) = mpsc::channel::<(Job, CancellationToken)>(QUEUE);
        let (started, outcome) = std::sync::mpsc::sync_channel(1);
        let serve = async move || {
            let resolvers = Default::default();
            let post = Post {
                resolvers,
                limits,
                metrics,
            };
            while let Some((job, over)) = queue.recv().await {
                tokio::task::spawn_local(
                    over.run_until_cancelled_owned(menshen_runtime::panic_guard::vital(job(&post))),
                );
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

    pub(super) fn follow(&self, way: &Arc<Way>, duty: &Duty) {
        let way = way.clone();
        if way.may_change() {
            self.begin(duty, async move |post| {
                let resolving = async {
                    if way.is_named() {
                        dns::keep_resolving(&way, &post.resolvers).await;
                    }
                };
                tokio::join!(resolving, uplink_probe::keep_probing(&way, &post.metrics));
            });
        }
    }

    pub(super) fn check(&self, checkup: &Arc<Checkup>, duty: &Duty) {
        let checkup = checkup.clone();
        self.begin(duty, async move |post| {
            checkup.keep_checking(post.limits, &post.metrics).await
        });
    }

    /// Blocks while the queue is full.
    fn begin(&self, duty: &Duty, work: impl AsyncFnOnce(Post) + Send + 'static) {
        if !duty.begun.swap(true, Ordering::Relaxed) {
            let job = |post: &Post| {
                let post = post.clone();
                async { work(post).await }.boxed_local()
            };
            let _ = self.0.blocking_send((Box::new(job), duty.over.clone()));
        }
    }
}
