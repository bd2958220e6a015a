//! The node's main loop, which handles signals and admin commands one at a time, and its shutdown.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use menshen_admin::{NodeCommand, Reloaded};
use menshen_metrics::{CHANGES, Metrics};
use menshen_proxy::listener::DrainReason;
use menshen_proxy::managed_sites::SitesUpdate;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::reload::ManagedSites;
use super::start::{Node, NodeState};
use super::upgrade_ipc::{IpcMessage, PeerProcess};
use super::{Plugin, systemd};

/// The admin address serves until the workers have drained, and then gets this long to drain.
const ADMIN_DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// A supervisor may signal both the process and its group, which must count as one signal.
const DUPLICATE_SIGNAL_WINDOW: Duration = Duration::from_millis(200);
/// The allocator returns freed memory only while it is busy, so an idle node would otherwise keep
/// the memory of its last burst.
const CLEANUP_INTERVAL: Duration = Duration::from_secs(1);
const KEYS_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct EventSources {
    stop: StopSignals,
    reload: Signal,
    upgrade: Signal,
    commands: mpsc::Receiver<NodeCommand>,
    site_updates: mpsc::Receiver<SitesUpdate>,
}

struct StopSignals([Signal; 2]);

impl StopSignals {
    async fn signalled(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    }
}

impl EventSources {
    pub fn new(
        commands: mpsc::Receiver<NodeCommand>,
        site_updates: mpsc::Receiver<SitesUpdate>,
    ) -> Result<Self> {
        Ok(Self {
            stop: StopSignals([
                signal(SignalKind::terminate())?,
                signal(SignalKind::interrupt())?,
            ]),
            reload: signal(SignalKind::hangup())?,
            upgrade: signal(SignalKind::user_defined2())?,
            commands,
            site_updates,
        })
    }
}

enum ExitReason {
    Signalled,
    WorkerFailed,
    Replaced(Rc<PeerProcess>),
}

impl Node {
    /// Serves until it is stopped or replaced, and then drains. A second signal cuts that short.
    pub fn run(self) -> Result<()> {
        let (mut state, mut events) = (self.state, self.events);
        let ended = self.runtime.block_on(async {
            let watchdog =
                AbortOnDropHandle::new(tokio::task::spawn_local(systemd::feed_watchdog()));
            let end = state.serve(&mut events).await;
            drop(events.commands);
            if let ExitReason::Replaced(successor) = &end {
                state.builder.relay.set_successor(successor.process);
            }
            state.retired.cancel();
            state.renewal = None;
            match &end {
                ExitReason::Replaced(successor) => {
                    drop(watchdog);
                    state.finish_streams(successor, &mut events.stop).await;
                    // systemd starts the node again only once this parent of its main process has gone.
                    ensure!(
                        !successor.has_crashed() || !systemd::is_listening(),
                        "process {} has ended unexpectedly",
                        successor.process
                    );
                }
                _ => {
                    systemd::stopping();
                    (state.peers.draining().iter())
                        .for_each(|old_process| old_process.send(&IpcMessage::Stop));
                }
            }
            state.drain(&mut events.stop).await?;
            ensure!(
                !matches!(end, ExitReason::WorkerFailed),
                "a worker stopped unexpectedly"
            );
            Ok(())
        });
        self.runtime.shutdown_background();
        self.services.stop();
        ended
    }
}

impl NodeState {
    async fn serve(&mut self, events: &mut EventSources) -> ExitReason {
        let mut cleanup = interval(CLEANUP_INTERVAL);
        cleanup.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let metrics = self.resources.metrics.clone();
        for (kind, outcome) in ["reload", "upgrade"]
            .into_iter()
            .flat_map(|it| [(it, "done"), (it, "refused")])
        {
            metrics.counter(CHANGES, &[("kind", kind), ("outcome", outcome)]);
        }
        loop {
            let command = tokio::select! {
                () = events.stop.signalled() => return ExitReason::Signalled,
                () = self.stop.cancelled() => return ExitReason::WorkerFailed,
                _ = events.reload.recv() => NodeCommand::Reload(oneshot::channel().0),
                _ = events.upgrade.recv() => NodeCommand::Upgrade(oneshot::channel().0),
                Some(command) = events.commands.recv() => command,
                Some((text, reply)) = events.site_updates.recv() => {
                    let _ = reply.send(self.reload_and_log(ManagedSites::New(text)).await.map(drop));
                    continue;
                }
                () = self.warm_origins.notified() => {
                    let _ = self.workers.run_on_each(|| super::worker::Worker::warm).await;
                    continue;
                }
                _ = cleanup.tick() => {
                    mimalloc::collect(true);
                    self.release_unused().await;
                    continue;
                }
            };
            systemd::reloading();
            match command {
                NodeCommand::Reload(reply) => {
                    drop(reply.send(self.reload_and_log(ManagedSites::Current).await))
                }
                NodeCommand::Upgrade(reply) => {
                    let outcome = tokio::select! {
                        outcome = self.upgrade() => record_change(&metrics, "upgrade", outcome),
                        () = events.stop.signalled() => {
                            self.listeners.0.iter().for_each(|port| drop(port.sockets.attach_steering()));
                            let _ = reply.send(Err(anyhow!("the node is stopping")));
                            return ExitReason::Signalled;
                        }
                    };
                    match outcome {
                        Ok((upgraded, successor)) => {
                            systemd::replaced_by(upgraded.pid);
                            let _ = reply.send(Ok(upgraded));
                            return ExitReason::Replaced(successor);
                        }
                        Err(error) => drop(reply.send(Err(error))),
                    }
                }
            }
            systemd::ready();
        }
    }

    async fn reload_and_log(&mut self, sites: ManagedSites) -> Result<Reloaded> {
        let outcome = self.reload(sites).await;
        let done = record_change(&self.resources.metrics, "reload", outcome)?;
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
    async fn finish_streams(&mut self, successor: &PeerProcess, stop: &mut StopSignals) {
        let own = std::process::id();
        let handover_timeout = self.builder.config.limits.handover_timeout;
        tracing::info!(
            "process {} serves now, and process {own} finishes its streams",
            successor.process
        );
        self.peers.clear_draining();
        self.admin = None;
        self.listeners.0.clear();
        let admin = self.admin_connections.start_drain(DrainReason::HandOver);
        let revoking = successor.follow_keys(async |valid| {
            let job = || {
                let valid = valid.clone();
                move |worker: &mut super::worker::Worker| worker.retain_keys(&valid)
            };
            let _ = self.workers.run_on_each(job).await;
        });
        // On an edge, the successor takes keys from the centre without being asked to.
        let following_keys = async {
            loop {
                sleep(KEYS_INTERVAL).await;
                self.services.reload_keys().await;
            }
        };
        tokio::select! {
            () = revoking => {}
            () = following_keys => {}
            _ = async { tokio::join!(admin, self.workers.hand_over()) } => {}
            _ = successor.wait_for(|word| *word == IpcMessage::Stop) => {}
            () = stop.signalled() => {}
            () = sleep(handover_timeout) => {
                tracing::warn!("process {own} still has streams after {handover_timeout:?} (limits.handover_timeout)");
            }
        }
    }

    async fn drain(mut self, stop: &mut StopSignals) -> Result<()> {
        tracing::info!(
            "process {} is draining; signal again to stop at once",
            std::process::id()
        );
        self.stop.cancel();
        // Refuse new connections, which would otherwise wait in an accept queue forever.
        self.listeners
            .0
            .iter_mut()
            .for_each(|port| port.sockets.tcp.clear());
        self.services.doors.begin_drain();
        let signalled_again = async {
            let first = Instant::now();
            while first.elapsed() < DUPLICATE_SIGNAL_WINDOW {
                stop.signalled().await;
            }
        };
        tokio::select! {
            _ = tokio::task::spawn_blocking(|| self.workers.join()) => {}
            () = signalled_again => bail!("stopped before the requests in progress had ended"),
        }
        self.admin_connections.drain(ADMIN_DRAIN_TIMEOUT).await;
        Ok(())
    }
}

fn record_change<T>(metrics: &Metrics, kind: &str, outcome: Result<T>) -> Result<T> {
    let word = if outcome.is_ok() { "done" } else { "refused" };
    metrics
        .counter(CHANGES, &[("kind", kind), ("outcome", word)])
        .increment();
    outcome.inspect_err(|error| {
        tracing::error!("the {kind} was refused, and the node serves on as it was: {error:#}")
    })
}
