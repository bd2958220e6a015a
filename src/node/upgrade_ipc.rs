//! The other processes of this node: older ones that are finishing their streams, or the newer one.
//! Each is at the end of a socket, on which every word is a line of JSON. Later releases must speak
//! these words too.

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

/// A process that takes longer to catch up does so by itself, within a quarter of a second of running again.
const AGREE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Word {
    /// From a new process: it could serve.
    Ready {
        version: String,
    },
    Failed(String),
    /// From the old one: it has let go of the disk cache and the backlog.
    Go,
    Serving,
    /// The node is stopping.
    Stop,
    /// Asks the other to take in every change that is in the store.
    CatchUp(u64),
    CaughtUp(u64),
    /// From the newest: all other API keys are revoked.
    Keys(ValidKeys),
    /// From an older one: it has finished an unsafe request for this URL.
    Written(String),
}

pub fn say(mut socket: &UnixStream, word: &Word) -> io::Result<()> {
    socket.write_all((serde_json::to_string(word)? + "\n").as_bytes())
}

#[derive(Clone, Default)]
struct Heard {
    /// The last word that was not about catching up.
    word: Option<Word>,
    caught_up: u64,
    keys: Option<ValidKeys>,
}

pub struct Relative {
    pub process: u32,
    pub socket: UnixStream,
    /// Its sender goes when the process does.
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

    /// One that has gone hears nothing.
    pub fn tell(&self, word: &Word) {
        let _ = say(&self.socket, word);
    }

    /// For words that may be more than the socket takes at once. False if it is too slow to take them.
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

    /// The word, or `None` if the process ends first.
    pub async fn says(&self, wanted: impl Fn(&Word) -> bool) -> Option<Word> {
        let mut heard = self.heard.clone();
        let found = heard
            .wait_for(|heard| heard.word.as_ref().is_some_and(&wanted))
            .await;
        found.ok()?.word.clone()
    }

    /// Calls `take` with each word of which keys hold. It never returns.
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

    /// Those that still run.
    pub fn elders(&self) -> Vec<Rc<Relative>> {
        self.0.elders.borrow_mut().retain(|elder| elder.lives());
        self.0.elders.borrow().clone()
    }

    /// The heir has them now.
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

    /// Ready once every process acts on all that this one has written, such as a revocation.
    pub async fn agree(&self) {
        let mut all = self.elders();
        all.extend(self.0.heir.borrow().upgrade());
        // From the clock, so that it passes the numbers of whichever process asked before this one.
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
