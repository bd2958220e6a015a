//! The node's main loop, which handles signals and admin commands one at a time, and its shutdown.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use menshen_admin::{Order, Reloaded};
use menshen_metrics::{CHANGES, Metrics};
use menshen_proxy::listener::Parting;
use menshen_proxy::managed_sites::Adoption;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::reload::Sites;
use super::start::{Node, State};
use super::upgrade_ipc::{Relative, Word};
use super::{Plugin, systemd};

/// The admin address serves until the workers have drained, and then gets this long to drain.
const ADMIN_DRAIN: Duration = Duration::from_secs(2);
/// A supervisor may signal both the process and its group, which must count as one signal.
const ECHO: Duration = Duration::from_millis(200);
/// The allocator returns freed memory only while it is busy, so an idle node would otherwise keep
/// the memory of its last burst.
const TIDY_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Events {
    stop: Stop,
    reload: Signal,
    upgrade: Signal,
    orders: mpsc::Receiver<Order>,
    adoptions: mpsc::Receiver<Adoption>,
}

struct Stop([Signal; 2]);

impl Stop {
    async fn signalled(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    }
}

impl Events {
    pub fn new(orders: mpsc::Receiver<Order>, adoptions: mpsc::Receiver<Adoption>) -> Result<Self> {
        Ok(Self {
            stop: Stop([
                signal(SignalKind::terminate())?,
                signal(SignalKind::interrupt())?,
            ]),
            reload: signal(SignalKind::hangup())?,
            upgrade: signal(SignalKind::user_defined2())?,
            orders,
            adoptions,
        })
    }
}

enum End {
    Signalled,
    WorkerFailed,
    Replaced(Rc<Relative>),
}

impl Node {
    /// Serves until it is stopped or replaced, and then drains. A second signal cuts that short.
    pub fn run(self) -> Result<()> {
        let (mut state, mut events) = (self.state, self.events);
        let ended = self.runtime.block_on(async {
            let watchdog =
                AbortOnDropHandle::new(tokio::task::spawn_local(systemd::feed_watchdog()));
            let end = state.serve(&mut events).await;
            drop(events.orders);
            state.retired.cancel();
            state.renewal = None;
            match &end {
                End::Replaced(heir) => {
                    drop(watchdog);
                    state.linger(heir, &mut events.stop).await;
                }
                _ => {
                    systemd::stopping();
                    (state.kin.elders().iter()).for_each(|elder| elder.tell(&Word::Stop));
                }
            }
            state.drain(&mut events.stop).await?;
            ensure!(
                !matches!(end, End::WorkerFailed),
                "a worker stopped unexpectedly"
            );
            Ok(())
        });
        self.runtime.shutdown_background();
        self.services.stop();
        ended
    }
}

impl State {
    async fn serve(&mut self, events: &mut Events) -> End {
        let mut tidy = interval(TIDY_EVERY);
        tidy.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let metrics = self.fittings.metrics.clone();
        for (kind, outcome) in ["reload", "upgrade"]
            .into_iter()
            .flat_map(|it| [(it, "done"), (it, "refused")])
        {
            metrics.counter(CHANGES, &[("kind", kind), ("outcome", outcome)]);
        }
        loop {
            let order = tokio::select! {
                () = events.stop.signalled() => return End::Signalled,
                () = self.stop.cancelled() => return End::WorkerFailed,
                _ = events.reload.recv() => Order::Reload(oneshot::channel().0),
                _ = events.upgrade.recv() => Order::Upgrade(oneshot::channel().0),
                Some(order) = events.orders.recv() => order,
                Some((text, reply)) = events.adoptions.recv() => {
                    let _ = reply.send(self.reload_aloud(Sites::New(text)).await.map(drop));
                    continue;
                }
                () = self.warming.notified() => {
                    let _ = self.workers.each(|| super::worker::Worker::warm).await;
                    continue;
                }
                _ = tidy.tick() => {
                    mimalloc::collect(true);
                    self.sweep().await;
                    continue;
                }
            };
            systemd::reloading();
            match order {
                Order::Reload(reply) => drop(reply.send(self.reload_aloud(Sites::Kept).await)),
                Order::Upgrade(reply) => {
                    let outcome = tokio::select! {
                        outcome = self.upgrade() => counted(&metrics, "upgrade", outcome),
                        () = events.stop.signalled() => {
                            self.ports.0.iter().for_each(|port| drop(port.sockets.steer()));
                            let _ = reply.send(Err(anyhow!("the node is stopping")));
                            return End::Signalled;
                        }
                    };
                    match outcome {
                        Ok((upgraded, heir)) => {
                            systemd::replaced_by(upgraded.pid);
                            let _ = reply.send(Ok(upgraded));
                            return End::Replaced(heir);
                        }
                        Err(error) => drop(reply.send(Err(error))),
                    }
                }
            }
            systemd::ready();
        }
    }

    async fn reload_aloud(&mut self, sites: Sites) -> Result<Reloaded> {
        let outcome = self.reload(sites).await;
        let done = counted(&self.fittings.metrics, "reload", outcome)?;
        done.warnings
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        done.changes
            .iter()
            .for_each(|change| tracing::info!("{change}"));
        tracing::info!("reloaded, with {} changes", done.changes.len());
        Ok(done)
    }

    /// After an upgrade, serves the open streams until they end, time out or the node stops.
    async fn linger(&mut self, heir: &Relative, stop: &mut Stop) {
        let (own, patience) = (
            std::process::id(),
            self.blueprint.config.limits.handover_timeout,
        );
        tracing::info!(
            "process {} serves now, and process {own} finishes its streams",
            heir.process
        );
        self.kin.forget_elders();
        self.admin = None;
        self.ports.0.clear();
        let admin = self.admin_connections.part(Parting::HandOver);
        let revoking = heir.follow_keys(async |valid| {
            let job = || {
                let valid = valid.clone();
                move |worker: &mut super::worker::Worker| worker.keep_only(&valid)
            };
            let _ = self.workers.each(job).await;
        });
        tokio::select! {
            () = revoking => {}
            _ = async { tokio::join!(admin, self.workers.hand_over()) } => {}
            _ = heir.says(|word| *word == Word::Stop) => {}
            () = stop.signalled() => {}
            () = sleep(patience) => {
                tracing::warn!("process {own} still has streams after {patience:?} (limits.handover_timeout)");
            }
        }
    }

    async fn drain(mut self, stop: &mut Stop) -> Result<()> {
        tracing::info!(
            "process {} is draining; signal again to stop at once",
            std::process::id()
        );
        self.stop.cancel();
        // Refuse new connections, which would otherwise wait in an accept queue forever.
        self.ports
            .0
            .iter_mut()
            .for_each(|port| port.sockets.tcp.clear());
        self.services.doors.begin_drain();
        let signalled_again = async {
            let first = Instant::now();
            while first.elapsed() < ECHO {
                stop.signalled().await;
            }
        };
        tokio::select! {
            _ = tokio::task::spawn_blocking(|| self.workers.join()) => {}
            () = signalled_again => bail!("stopped before the requests in progress had ended"),
        }
        self.admin_connections.drain(ADMIN_DRAIN).await;
        Ok(())
    }
}

fn counted<T>(metrics: &Metrics, kind: &str, outcome: Result<T>) -> Result<T> {
    let word = if outcome.is_ok() { "done" } else { "refused" };
    metrics
        .counter(CHANGES, &[("kind", kind), ("outcome", word)])
        .increment();
    outcome.inspect_err(|error| {
        tracing::error!("the {kind} was refused, and the node serves on as it was: {error:#}")
    })
}
