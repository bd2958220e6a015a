//! Replaces this process with a new one without breaking connections. Until the new process reports
//! that it is serving, this one can cancel the upgrade and carry on.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use menshen_admin::Upgraded;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Plugin;
use super::socket_handoff::{HANDOFF_ENV, InheritedSockets, SocketHandoff};
use super::start::NodeState;
use super::upgrade_ipc::{IpcMessage, PeerProcess};

/// Time for the new process to open the store and load the models.
const READY_TIMEOUT: Duration = Duration::from_secs(90);
const SERVING_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit on older processes draining at once. Each keeps its memory and models.
const MAX_DRAINING: usize = 7;

/// The new process. It is killed if dropped before it serves.
struct PendingChild(Option<Child>);

impl Drop for PendingChild {
    fn drop(&mut self) {
        self.0
            .iter_mut()
            .for_each(|child| drop((child.kill(), child.wait())));
    }
}

impl NodeState {
    /// On success the caller must stop accepting connections.
    #[tracing::instrument(skip_all)]
    pub(super) async fn upgrade(&mut self) -> Result<(Upgraded, Rc<PeerProcess>)> {
        ensure!(
            std::process::id() != 1,
            "the node is its container's first process, so the container would end with it"
        );
        let draining_pids = self.release_unused().await;
        ensure!(
            draining_pids.len() < MAX_DRAINING,
            "{MAX_DRAINING} older processes are still finishing their streams; wait, or send one SIGTERM: {draining_pids:?}"
        );
        let config = self.builder.config.clone();
        let mut handoff = SocketHandoff::new(
            config.data_dir.clone(),
            self.services.doors.has_models(),
            self.builder.registry.unhealthy(),
        );
        (self.admin.iter().chain(&self.listeners.0))
            .try_for_each(|port| handoff.add_listener(port))?;
        (self.peers.draining().iter())
            .try_for_each(|it| handoff.add_draining(it.process, &it.socket))?;

        let (mut pending, process, socket) = spawn_blocking(|| launch(handoff)).await??;
        tracing::debug!(
            process,
            "started the new process; waiting until it is ready"
        );
        let successor = PeerProcess::new(process, socket, &self.services)?;
        let version = match wait_for_message(&successor, &mut pending, READY_TIMEOUT, |it| {
            matches!(it, IpcMessage::Ready { .. })
        })
        .await?
        {
            IpcMessage::Ready { version } => version,
            other => bail!("the new process said {other:?}"),
        };

        tracing::debug!(
            version,
            "the new process is ready; handing over the data folder"
        );
        let mut writes = self.services.cache.subscribe_to_writes();
        let services = self.services.clone();
        spawn_blocking(move || services.give_up_ownership()).await?;
        self.peers.set_successor(&successor);
        successor.send(&IpcMessage::Go);
        if let Err(error) = wait_for_message(&successor, &mut pending, SERVING_TIMEOUT, |it| {
            *it == IpcMessage::Serving
        })
        .await
        {
            drop(pending);
            self.listeners
                .0
                .iter()
                .for_each(|port| drop(port.sockets.attach_steering()));
            return Err(self.services.take_ownership(&config).err().unwrap_or(error));
        }
        tracing::debug!("the new process is serving");
        pending.0 = None;
        let peer = successor.clone();
        tokio::task::spawn_local(async move {
            while let Some(url) = writes.recv().await {
                peer.send_with_timeout(&IpcMessage::Written(url)).await;
            }
        });
        Ok((
            Upgraded {
                pid: process,
                version,
            },
            successor,
        ))
    }

    /// The new process's side. The caller opens its listeners, and then calls the returned closure.
    pub(super) async fn take_over(
        &self,
        handoff: InheritedSockets,
    ) -> Result<impl FnOnce() + use<>> {
        let peers = self.peers.clone();
        let old = PeerProcess::new(handoff.manifest.process, handoff.socket, &self.services)?;
        old.send(&IpcMessage::Ready {
            version: env!("CARGO_PKG_VERSION").to_owned(),
        });
        old.wait_for(|message| *message == IpcMessage::Go)
            .await
            .context("the old process has gone")?;
        self.services.catch_up().await;
        peers.add_draining(old.clone());
        for (process, socket) in handoff.draining {
            peers.add_draining(PeerProcess::new(process, socket, &self.services)?);
        }
        let older = peers.draining().into_iter().map(|it| it.process);
        self.builder.relay.set_older_processes(older.collect());
        Ok(move || old.send(&IpcMessage::Serving))
    }
}

/// Reruns the same command line, and so the binary that is now at that path. Blocks.
fn launch(handoff: SocketHandoff) -> Result<(PendingChild, u32, UnixStream)> {
    let mut args = std::env::args_os();
    let program = PathBuf::from(args.next().context("the node has no command line")?);
    let (ours, theirs) = UnixStream::pair()?;
    let child = Command::new(&program)
        .args(args)
        .env(HANDOFF_ENV, "1")
        // It holds this process's pid.
        .env_remove("WATCHDOG_PID")
        .stdin(OwnedFd::from(theirs))
        .spawn();
    let child = child.with_context(|| format!("cannot run {}", program.display()))?;
    let process = child.id();
    let pending = PendingChild(Some(child));
    ours.set_write_timeout(Some(SERVING_TIMEOUT))?;
    // If the child has already exited, its exit status is the better error.
    let _ = handoff.send(&ours);
    Ok((pending, process, ours))
}

async fn wait_for_message(
    successor: &PeerProcess,
    pending: &mut PendingChild,
    time_limit: Duration,
    wanted: fn(&IpcMessage) -> bool,
) -> Result<IpcMessage> {
    let received = timeout(
        time_limit,
        successor.wait_for(|message| wanted(message) || matches!(message, IpcMessage::Failed(_))),
    );
    match received
        .await
        .map_err(|_| anyhow!("the new process was not ready within {time_limit:?}"))?
    {
        Some(IpcMessage::Failed(cause)) => bail!("the new process cannot start: {cause}"),
        Some(message) => Ok(message),
        None => {
            let mut child = pending.0.take().context("the new process has gone")?;
            let status = spawn_blocking(move || child.kill().and_then(|()| child.wait())).await??;
            bail!("the new process ended before it served ({status}); the log may say why")
        }
    }
}
