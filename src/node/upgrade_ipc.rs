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

use super::Plugin;
use super::services::Services;

/// A slower process catches up by itself, within 250 ms of running again.
const AGREE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Word {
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

pub fn say(mut socket: &UnixStream, word: &Word) -> io::Result<()> {
    socket.write_all((serde_json::to_string(word)? + "\n").as_bytes())
}

#[derive(Clone, Default)]
struct Heard {
    /// The last lifecycle message.
    word: Option<Word>,
    caught_up: u64,
    keys: Option<ValidKeys>,
}

pub struct Relative {
    pub process: u32,
    pub socket: UnixStream,
    /// The sender is dropped when the process exits.
    heard: watch::Receiver<Heard>,
    _listening: AbortOnDropHandle<()>,
}

impl Relative {
    pub fn new(process: u32, socket: UnixStream, services: &Services) -> io::Result<Rc<Self>> {
        let (doors, cache) = (services.doors.clone(), services.cache.clone());
        socket.set_nonblocking(true)?;
        let (reader, writer) = (
            tokio::net::UnixStream::from_std(socket.try_clone()?)?,
            socket.try_clone()?,
        );
        let (hear, heard) = watch::channel(Heard::default());
        let listening = tokio::task::spawn_local(async move {
            let mut lines = BufReader::new(reader).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                match serde_json::from_str(&line) {
                    Ok(Word::CatchUp(number)) => {
                        doors.catch_up().await;
                        let _ = say(&writer, &Word::CaughtUp(number));
                    }
                    Ok(Word::CaughtUp(number)) => hear.send_modify(|it| it.caught_up = number),
                    Ok(Word::Keys(keys)) => hear.send_modify(|it| it.keys = Some(keys)),
                    Ok(Word::Written(url)) => cache.invalidate_url(&url),
                    Ok(word) => hear.send_modify(|it| it.word = Some(word)),
                    Err(_) => {}
                }
            }
        });
        let _listening = AbortOnDropHandle::new(listening);
        Ok(Rc::new(Self {
            process,
            socket,
            heard,
            _listening,
        }))
    }

    /// Errors are ignored, since the process may have exited.
    pub fn tell(&self, word: &Word) {
        let _ = say(&self.socket, word);
    }

    /// For messages that may exceed the socket buffer. Returns false on timeout or error.
    pub async fn tell_patiently(&self, word: &Word) -> bool {
        let telling = async {
            let line = serde_json::to_string(word)? + "\n";
            let mut socket = tokio::net::UnixStream::from_std(self.socket.try_clone()?)?;
            socket.write_all(line.as_bytes()).await
        };
        matches!(
            tokio::time::timeout(AGREE_TIMEOUT, telling).await,
            Ok(Ok(()))
        )
    }

    /// Returns `None` if the process exits first.
    pub async fn says(&self, wanted: impl Fn(&Word) -> bool) -> Option<Word> {
        let mut heard = self.heard.clone();
        let found = heard
            .wait_for(|heard| heard.word.as_ref().is_some_and(&wanted))
            .await;
        found.ok()?.word.clone()
    }

    /// Calls `take` whenever the set of valid keys changes. Never returns.
    pub async fn follow_keys(&self, mut take: impl AsyncFnMut(ValidKeys)) {
        let (mut heard, mut last) = (self.heard.clone(), None);
        while let Ok(keys) = heard
            .wait_for(|it| it.keys != last)
            .await
            .map(|it| it.keys.clone())
        {
            last = keys.clone();
            take(keys.unwrap_or_default()).await;
        }
        std::future::pending().await
    }

    fn lives(&self) -> bool {
        self.heard.has_changed().is_ok()
    }
}

#[derive(Clone, Default)]
pub struct Kin(Rc<Family>);

#[derive(Default)]
struct Family {
    elders: RefCell<Vec<Rc<Relative>>>,
    heir: RefCell<Weak<Relative>>,
    asked: Cell<u64>,
}

impl Kin {
    pub fn add_elder(&self, elder: Rc<Relative>) {
        self.0.elders.borrow_mut().push(elder);
    }

    /// The older processes that are still running.
    pub fn elders(&self) -> Vec<Rc<Relative>> {
        self.0.elders.borrow_mut().retain(|elder| elder.lives());
        self.0.elders.borrow().clone()
    }

    /// The successor tracks them from now on.
    pub fn forget_elders(&self) {
        self.0.elders.take();
    }

    pub fn set_heir(&self, heir: &Rc<Relative>) {
        self.0.heir.replace(Rc::downgrade(heir));
    }

    pub async fn tell_keys(&self, keys: ValidKeys) {
        let word = Word::Keys(keys);
        for elder in self.elders() {
            if !elder.tell_patiently(&word).await && elder.lives() {
                tracing::warn!(
                    "process {} has not heard which API keys hold",
                    elder.process
                );
            }
        }
    }

    /// Waits until every process has applied this one's writes, such as a revocation.
    pub async fn agree(&self) {
        let mut all = self.elders();
        all.extend(self.0.heir.borrow().upgrade());
        // Based on the clock, so that it exceeds the numbers that earlier processes sent.
        let now = jiff::Timestamp::now().as_microsecond().unsigned_abs();
        let number = now.max(self.0.asked.get() + 1);
        self.0.asked.set(number);
        let each = all.iter().map(async |relative| {
            relative.tell(&Word::CatchUp(number));
            let mut heard = relative.heard.clone();
            let answered = heard.wait_for(|heard| heard.caught_up >= number);
            if tokio::time::timeout(AGREE_TIMEOUT, answered).await.is_err() {
                tracing::warn!("process {} is slow to take in a change", relative.process);
            }
        });
        join_all(each).await;
    }
}
