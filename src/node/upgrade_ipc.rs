//! Messages between a node's processes during an upgrade: older ones that are draining, and their
//! successor. Each is a line of JSON on a Unix socket, and later releases must understand it.

use std::cell::{Cell, RefCell};
use std::io;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::rc::{Rc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use menshen_proxy::ValidKeys;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::services::Services;

/// A slower process catches up by itself, within 250 ms of running again.
const SYNC_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IpcMessage {
    /// From the new process: it is ready to serve.
    Ready {
        version: String,
    },
    Failed(String),
    /// From the old process: it has released the disk cache and the backlog.
    Go,
    Serving,
    /// The node is stopping.
    Stop,
    /// Asks the peer to apply every change in the store.
    CatchUp(u64),
    CaughtUp(u64),
    /// From the newest process: all other API keys are revoked.
    Keys(ValidKeys),
    /// From an older process: it finished an unsafe request, so this URL must be invalidated.
    Written(String),
}

pub fn write_message(mut socket: &UnixStream, message: &IpcMessage) -> io::Result<()> {
    socket.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

#[derive(Clone, Default)]
struct Received {
    /// The last lifecycle message.
    message: Option<IpcMessage>,
    caught_up: u64,
    keys: Option<ValidKeys>,
}

pub struct PeerProcess {
    pub process: u32,
    pub socket: UnixStream,
    /// The sender is dropped when the process exits.
    received: watch::Receiver<Received>,
    _reader_task: AbortOnDropHandle<()>,
}

impl PeerProcess {
    pub fn new(process: u32, socket: UnixStream, services: &Services) -> io::Result<Rc<Self>> {
        let services = services.clone();
        socket.set_nonblocking(true)?;
        let reader = tokio::net::UnixStream::from_std(socket.try_clone()?)?;
        let writer = socket.try_clone()?;
        let (publisher, received) = watch::channel(Received::default());
        let listening = tokio::task::spawn_local(async move {
            let mut lines = BufReader::new(reader).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                match serde_json::from_str(&line) {
                    Ok(IpcMessage::CatchUp(number)) => {
                        services.catch_up().await;
                        let cache = services.cache.clone();
                        let _ =
                            tokio::task::spawn_blocking(move || cache.empty_if_handed_over()).await;
                        let _ = write_message(&writer, &IpcMessage::CaughtUp(number));
                    }
                    Ok(IpcMessage::CaughtUp(number)) => {
                        publisher.send_modify(|it| it.caught_up = number)
                    }
                    Ok(IpcMessage::Keys(keys)) => publisher.send_modify(|it| it.keys = Some(keys)),
                    Ok(IpcMessage::Written(url)) => services.cache.invalidate_url(&url),
                    Ok(message) => publisher.send_modify(|it| it.message = Some(message)),
                    Err(_) => {}
                }
            }
        });
        let _reader_task = AbortOnDropHandle::new(listening);
        Ok(Rc::new(Self {
            process,
            socket,
            received,
            _reader_task,
        }))
    }

    /// Errors are ignored, since the process may have exited.
    pub fn send(&self, message: &IpcMessage) {
        let _ = write_message(&self.socket, message);
    }

    /// For messages that may exceed the socket buffer. Returns false on timeout or error.
    pub async fn send_with_timeout(&self, message: &IpcMessage) -> bool {
        let sending = async {
            let line = serde_json::to_string(message)? + "\n";
            let mut socket = tokio::net::UnixStream::from_std(self.socket.try_clone()?)?;
            socket.write_all(line.as_bytes()).await
        };
        matches!(
            tokio::time::timeout(SYNC_TIMEOUT, sending).await,
            Ok(Ok(()))
        )
    }

    /// Returns `None` if the process exits first.
    pub async fn wait_for(&self, wanted: impl Fn(&IpcMessage) -> bool) -> Option<IpcMessage> {
        let mut received = self.received.clone();
        let found = received
            .wait_for(|received| received.message.as_ref().is_some_and(&wanted))
            .await;
        found.ok()?.message.clone()
    }

    /// Calls `take` whenever the set of valid keys changes. Never returns.
    pub async fn follow_keys(&self, mut take: impl AsyncFnMut(ValidKeys)) {
        let (mut received, mut last) = (self.received.clone(), None);
        while let Ok(keys) = received
            .wait_for(|it| it.keys != last)
            .await
            .map(|it| it.keys.clone())
        {
            last = keys.clone();
            take(keys.unwrap_or_default()).await;
        }
        std::future::pending().await
    }

    pub fn has_crashed(&self) -> bool {
        !self.is_alive() && self.received.borrow().message != Some(IpcMessage::Stop)
    }

    fn is_alive(&self) -> bool {
        self.received.has_changed().is_ok()
    }
}

#[derive(Clone, Default)]
pub struct PeerProcesses(Rc<PeerState>);

#[derive(Default)]
struct PeerState {
    draining: RefCell<Vec<Rc<PeerProcess>>>,
    successor: RefCell<Weak<PeerProcess>>,
    last_sync_id: Cell<u64>,
}

impl PeerProcesses {
    pub fn add_draining(&self, old_process: Rc<PeerProcess>) {
        self.0.draining.borrow_mut().push(old_process);
    }

    /// The older processes that are still running.
    pub fn draining(&self) -> Vec<Rc<PeerProcess>> {
        self.0
            .draining
            .borrow_mut()
            .retain(|old_process| old_process.is_alive());
        self.0.draining.borrow().clone()
    }

    /// The successor tracks them from now on.
    pub fn clear_draining(&self) {
        self.0.draining.take();
    }

    pub fn set_successor(&self, successor: &Rc<PeerProcess>) {
        self.0.successor.replace(Rc::downgrade(successor));
    }

    pub async fn broadcast_keys(&self, keys: ValidKeys) {
        let message = IpcMessage::Keys(keys);
        for old_process in self.draining() {
            if !old_process.send_with_timeout(&message).await && old_process.is_alive() {
                tracing::warn!(
                    "process {} has not heard which API keys hold",
                    old_process.process
                );
            }
        }
    }

    /// Waits until every process has applied this one's writes, such as a revocation.
    pub async fn sync(&self) {
        let mut all = self.draining();
        all.extend(self.0.successor.borrow().upgrade());
        // Based on the clock, so that it exceeds the numbers that earlier processes sent.
        let now = jiff::Timestamp::now().as_microsecond().unsigned_abs();
        let number = now.max(self.0.last_sync_id.get() + 1);
        self.0.last_sync_id.set(number);
        let each = all.iter().map(async |peer| {
            peer.send(&IpcMessage::CatchUp(number));
            let mut received = peer.received.clone();
            let answered = received.wait_for(|received| received.caught_up >= number);
            if tokio::time::timeout(SYNC_TIMEOUT, answered).await.is_err() {
                tracing::warn!("process {} is slow to take in a change", peer.process);
            }
        });
        join_all(each).await;
    }
}
