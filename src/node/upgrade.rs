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

use super::socket_handoff::{Bequest, Inheritance, VARIABLE};
use super::start::State;
use super::upgrade_ipc::{Relative, Word};
use super::{Plugin, };

/// Time for the new process to open the store and load the models.
const READY_TIMEOUT: Duration = Duration::from_secs(90);
const SERVING_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit on older processes draining at once. Each keeps its memory and models.
const MAX_ELDERS: usize = 7;

/// The new process. It is killed if dropped before it serves.
struct Candidate(Option<Child>);

impl Drop for Candidate {
    fn drop(&mut self) {
        self.0
            .iter_mut()
            .for_each(|child| drop((child.kill(), child.wait())));
    }
}

impl State {
    /// On success the caller must stop accepting connections.
    #[tracing::instrument(skip_all)]
    pub(super) async fn upgrade(&mut self) -> Result<(Upgraded, Rc<Relative>)> {
        ensure!(
            std::process::id() != 1,
            "the node is its container's first process, so the container would end with it"
        );
        let elders = self.sweep().await;
        ensure!(
            elders.len() < MAX_ELDERS,
            "{MAX_ELDERS} older processes are still finishing their streams; wait, or send one SIGTERM: {elders:?}"
        );
        let config = self.blueprint.config.clone();
        let mut bequest = Bequest::new(
            config.data_dir.clone(),
            self.services.doors.has_models(),
            self.blueprint.atlas.sick(),
        );
        (self.admin.iter().chain(&self.ports.0)).try_for_each(|port| bequest.add_port(port))?;
        (self.kin.elders().iter()).try_for_each(|it| bequest.add_elder(it.process, &it.socket))?;

        let (mut candidate, process, socket) = spawn_blocking(|| launch(bequest)).await??;
        tracing::debug!(process, "started the new process; waiting until it is ready");
        let heir = Relative::new(process, socket, &self.services)?;
        let version = match next(&heir, &mut candidate, READY_TIMEOUT, |it| {
            matches!(it, Word::Ready { .. })
        })
        .await?
        {
            Word::Ready { version } => version,
            other => bail!("the new process said {other:?}"),
        };

        tracing::debug!(version, "the new process is ready; handing over the data folder");
        let mut writes = self.services.cache.follow_writes();
        let services = self.services.clone();
        spawn_blocking(move || services.give_up_ownership()).await?;
        self.kin.set_heir(&heir);
        heir.tell(&Word::Go);
        if let Err(error) = next(&heir, &mut candidate, SERVING_TIMEOUT, |it| {
            *it == Word::Serving
        })
        .await
        {
            drop(candidate);
            self.ports
                .0
                .iter()
                .for_each(|port| drop(port.sockets.steer()));
            return Err(self.services.take_ownership(&config).err().unwrap_or(error));
        }
        tracing::debug!("the new process is serving");
        candidate.0 = None;
        let told = heir.clone();
        tokio::task::spawn_local(async move {
            while let Some(url) = writes.recv().await {
                told.tell_patiently(&Word::Written(url)).await;
            }
        });
        Ok((
            Upgraded {
                pid: process,
                version,
            },
            heir,
        ))
    }

    /// The new process's side. The caller opens its listeners, and then calls the returned closure.
    pub(super) async fn take_over(
        &self,
        inheritance: Inheritance,
    ) -> Result<impl FnOnce() + use<>> {
        let kin = self.kin.clone();
        let old = Relative::new(inheritance.list.process, inheritance.socket, &self.services)?;
        old.tell(&Word::Ready {
            version: env!("CARGO_PKG_VERSION").to_owned(),
        });
        old.says(|word| *word == Word::Go)
            .await
            .context("the old process has gone")?;
        self.services.doors.catch_up().await;
        kin.add_elder(old.clone());
        for (process, socket) in inheritance.elders {
            kin.add_elder(Relative::new(process, socket, &self.services)?);
        }
        Ok(move || old.tell(&Word::Serving))
    }
}

/// Reruns the same command line, and so the binary that is now at that path. Blocks.
fn launch(bequest: Bequest) -> Result<(Candidate, u32, UnixStream)> {
    let mut words = std::env::args_os();
    let program = PathBuf::from(words.next().context("the node has no command line")?);
    let (ours, theirs) = UnixStream::pair()?;
    let child = Command::new(&program)
        .args(words)
        .env(VARIABLE, "1")
        // It holds this process's pid.
        .env_remove("WATCHDOG_PID")
        .stdin(OwnedFd::from(theirs))
        .spawn();
    let child = child.with_context(|| format!("cannot run {}", program.display()))?;
    let process = child.id();
    let candidate = Candidate(Some(child));
    ours.set_write_timeout(Some(SERVING_TIMEOUT))?;
    // If the child has already exited, its exit status is the better error.
    let _ = bequest.send(&ours);
    Ok((candidate, process, ours))
}

async fn next(
    heir: &Relative,
    candidate: &mut Candidate,
    patience: Duration,
    wanted: fn(&Word) -> bool,
) -> Result<Word> {
    let heard = timeout(
        patience,
        heir.says(|word| wanted(word) || matches!(word, Word::Failed(_))),
    );
    match heard
        .await
        .map_err(|_| anyhow!("the new process was not ready within {patience:?}"))?
    {
        Some(Word::Failed(cause)) => bail!("the new process cannot start: {cause}"),
        Some(word) => Ok(word),
        None => {
            let mut child = candidate.0.take().context("the new process has gone")?;
            let status = spawn_blocking(move || child.kill().and_then(|()| child.wait())).await??;
            bail!("the new process ended before it served ({status}); the log may say why")
        }
    }
}
