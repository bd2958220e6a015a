//! The state folder: the config and clock last received, and the replica's lifecycle from its first
//! page until it is wiped.

use std::cell::{Cell, RefCell};
use std::fs;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use menshen_access::Right;
use menshen_gate_protocol::wire::{GateConfig, WatchPage, WatchUpdate};
use menshen_runtime::files::write_atomic;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::Replica;
use super::clock::{Clock, ClockReading};
use super::replica::PREFIX;

const FILE: &str = "state.json";
/// Limits flash wear: updates that change nothing are saved only this often.
const SAVE_INTERVAL: Duration = Duration::from_secs(30);
const LOCK_WAIT: Duration = Duration::from_secs(10);
/// After this long without a clock sync, the gate stops sending capture times.
const CLOCK_SYNC_TTL: Duration = Duration::from_secs(60);

/// It may lag behind the replica, since a change can safely be applied twice.
#[derive(Default, Clone, Serialize, Deserialize)]
#[serde(default)]
struct SavedState {
    terms: Option<GateConfig>,
    clock: Option<Clock>,
    clock_step: Option<SignedDuration>,
    nodes: Vec<String>,
    whole: Option<Cursor>,
    /// A replica that is still syncing. The previous one is used until this is complete.
    begun: Option<Cursor>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Cursor {
    epoch: String,
    through: i64,
    node: String,
    fresh_at: Timestamp,
}

pub struct State {
    folder: Option<(PathBuf, File)>,
    key_file: Option<PathBuf>,
    saved: RefCell<SavedState>,
    complete: RefCell<Option<Replica>>,
    partial: RefCell<Option<Replica>>,
    clock_set_at: Cell<Option<Instant>>,
    saved_at: Cell<Instant>,
    /// Serialises changes to the folder.
    write_lock: tokio::sync::Mutex<()>,
}

fn lock(folder: &Path) -> Result<File> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let (file, began) = (File::create(folder.join("lock"))?, Instant::now());
    while file.try_lock().is_err() {
        ensure!(
            began.elapsed() < LOCK_WAIT,
            "another gate program is using it"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(file)
}

fn replica_folder(state: &Path, epoch: &str) -> PathBuf {
    state.join(format!(
        "{PREFIX}{}",
        hex::encode(&menshen_access::Digest::of([epoch.as_bytes()]).0[..8])
    ))
}

impl State {
    /// Blocks. Damaged state is dropped, and fetched again.
    pub fn open(folder: Option<&Path>, key_file: Option<PathBuf>) -> Result<Self> {
        let locked = folder.map(|it| {
            lock(it)
                .map(|lock| (it.to_owned(), lock))
                .with_context(|| format!("cannot use the state folder {it:?}"))
        });
        let locked = locked.transpose()?;
        let text = folder.and_then(|it| fs::read(it.join(FILE)).ok());
        let mut saved: SavedState = text
            .and_then(|it| serde_json::from_slice(&it).ok())
            .unwrap_or_default();
        saved.clock = saved.clock.and_then(|it| it.advance(ClockReading::now()));
        let [whole, begun] = [&mut saved.whole, &mut saved.begun].map(|cursor| {
            let own = replica_folder(folder?, &cursor.as_ref()?.epoch);
            let opened = own
                .exists()
                .then(|| {
                    Some(Replica::open(
                        own,
                        key_file.as_deref(),
                        saved.terms.as_ref()?,
                    ))
                })
                .flatten();
            let replica = opened.and_then(|it| {
                it.inspect_err(|error| tracing::warn!("the offline copy cannot be used: {error:#}"))
                    .ok()
            });
            cursor.take_if(|_| replica.is_none());
            replica
        });
        let state = Self {
            folder: locked,
            saved: saved.into(),
            complete: whole.into(),
            partial: begun.into(),
            clock_set_at: None.into(),
            saved_at: Instant::now().into(),
            write_lock: Default::default(),
            key_file,
        };
        state.write_task()()?;
        Ok(state)
    }

    pub fn gate_config(&self) -> Option<GateConfig> {
        self.saved.borrow().terms.clone()
    }

    pub fn nodes(&self) -> Vec<String> {
        self.saved.borrow().nodes.clone()
    }

    pub fn set_nodes(&self, nodes: Vec<String>) {
        self.saved.borrow_mut().nodes = nodes;
    }

    fn clock(&self) -> Option<Clock> {
        self.saved
            .borrow()
            .clock
            .as_ref()?
            .advance(ClockReading::now())
    }

    /// By the node's clock.
    pub fn now(&self) -> Option<Timestamp> {
        self.clock().map(|it| it.time())
    }

    pub fn is_clock_synced(&self) -> bool {
        self.clock_set_at
            .get()
            .is_some_and(|at| at.elapsed() < CLOCK_SYNC_TTL)
    }

    pub fn skew_ms(&self) -> i64 {
        self.clock().map_or(0, |it| it.skew.as_millis() as i64)
    }

    /// The node's time and, while a jump of its clock is in doubt, the time without that jump.
    pub fn times(&self) -> Option<(Timestamp, Option<Timestamp>)> {
        let (now, step) = (self.now()?, self.saved.borrow().clock_step);
        Some((now, step.and_then(|step| now.checked_sub(step).ok())))
    }

    pub fn set_clock(&self, now: Timestamp, step: Option<SignedDuration>) {
        self.saved.borrow_mut().clock_step = step;
        self.saved.borrow_mut().clock = Some(Clock::set(now, ClockReading::now()));
        self.clock_set_at.set(Some(Instant::now()));
    }

    /// `None` if there is no replica, or the time is unknown.
    pub fn age(&self) -> Option<Duration> {
        let fresh_at = self.saved.borrow().whole.as_ref()?.fresh_at;
        Some(
            self.now()?
                .duration_since(fresh_at)
                .max(Default::default())
                .unsigned_abs(),
        )
    }

    fn has_expired(&self) -> Option<bool> {
        let max_stale = self.saved.borrow().terms.as_ref()?.zone.max_stale_seconds;
        Some(self.age()? > Duration::from_secs(max_stale.get().into()))
    }

    /// The replica, if it is complete and has not expired.
    pub fn replica(&self) -> Option<Replica> {
        (self.complete.borrow().clone()).filter(|_| self.has_expired() == Some(false))
    }

    /// The node that can resume the replica from its cursor.
    pub fn source_node(&self) -> Option<String> {
        let saved = self.saved.borrow();
        saved
            .begun
            .as_ref()
            .or(saved.whole.as_ref())
            .map(|it| it.node.clone())
    }

    /// The cursor to send to that node's `watch`. `None` without a state folder.
    pub fn cursor(&self, node: &str) -> Option<(String, i64)> {
        let saved = self.saved.borrow();
        let own = [&saved.begun, &saved.whole]
            .into_iter()
            .flatten()
            .find(|it| it.node == node);
        self.folder.as_ref().map(|_| {
            own.map(|it| (it.epoch.clone(), it.through))
                .unwrap_or_default()
        })
    }

    /// Returns whether the gate is now fully synced.
    pub async fn apply_update(
        &self,
        WatchUpdate {
            now,
            clock_step,
            terms,
            page,
        }: WatchUpdate,
        node: &str,
    ) -> Result<bool> {
        let _guard = self.write_lock.lock().await;
        if !self.is_clock_synced() {
            self.set_clock(now, clock_step);
        }
        let wants_replica = terms.gate.rights.contains(&Right::Offline) && self.folder.is_some();
        let mut has_changed = self
            .saved
            .borrow_mut()
            .terms
            .replace(terms.clone())
            .as_ref()
            != Some(&terms);
        let is_complete = page
            .as_ref()
            .map_or(!wants_replica, |it| it.fresh_at.is_some());
        match page.zip(self.folder.as_ref()) {
            Some((page, (folder, _))) => {
                has_changed |= self.apply_page(page, (&terms, node), folder).await?
            }
            None if wants_replica => {}
            None => self.drop_replicas(),
        }
        if has_changed {
            self.write().await?;
        }
        Ok(is_complete)
    }

    async fn apply_page(
        &self,
        page: WatchPage,
        (terms, node): (&GateConfig, &str),
        folder: &Path,
    ) -> Result<bool> {
        let own = replica_folder(folder, &page.epoch);
        let known = [&self.complete, &self.partial]
            .into_iter()
            .find_map(|it| it.borrow().clone().filter(|it| it.folder == own));
        let has_changed = known.is_none() || !page.items.is_empty();
        let replica = match known {
            Some(replica) => replica,
            None => {
                (self.saved.borrow_mut().begun, *self.partial.borrow_mut()) = (None, None);
                self.write().await?;
                let (key_file, terms) = (self.key_file.clone(), terms.clone());
                spawn_blocking(move || Replica::open(own, key_file.as_deref(), &terms)).await??
            }
        };
        if has_changed {
            replica.apply(page.items, terms).await?;
        }
        let mut saved = self.saved.borrow_mut();
        let as_before = saved
            .whole
            .as_ref()
            .filter(|it| it.epoch == page.epoch)
            .map(|it| it.fresh_at);
        let (fresh_at, was_complete) = (page.fresh_at.or(as_before), as_before.is_some());
        let cursor = Cursor {
            epoch: page.epoch,
            through: page.through,
            node: node.to_owned(),
            fresh_at: fresh_at.unwrap_or_default(),
        };
        if fresh_at.is_some() {
            (
                saved.whole,
                saved.begun,
                *self.complete.borrow_mut(),
                *self.partial.borrow_mut(),
            ) = (Some(cursor), None, Some(replica), None);
        } else {
            (saved.begun, *self.partial.borrow_mut()) = (Some(cursor), Some(replica));
        }
        Ok(has_changed || fresh_at.is_some() != was_complete)
    }

    fn drop_replicas(&self) {
        let mut saved = self.saved.borrow_mut();
        (
            saved.whole,
            saved.begun,
            *self.complete.borrow_mut(),
            *self.partial.borrow_mut(),
        ) = Default::default();
    }

    /// For a gate that has been revoked.
    pub async fn wipe(&self) -> Result<()> {
        let _guard = self.write_lock.lock().await;
        if self.saved.borrow_mut().terms.take().is_some() {
            tracing::error!(
                "the node does not know this gate, so it has wiped what it kept of people"
            );
        }
        self.drop_replicas();
        self.write().await
    }

    /// Wipes an expired replica, and saves the state if that is due or `now` is set.
    pub async fn maintain(&self, now: bool) -> Result<()> {
        let _guard = self.write_lock.lock().await;
        let has_expired = self.has_expired() == Some(true);
        if has_expired {
            tracing::warn!("the offline copy has expired, and is wiped");
            (self.saved.borrow_mut().whole, *self.complete.borrow_mut()) = (None, None);
        }
        match now || has_expired || self.saved_at.get().elapsed() >= SAVE_INTERVAL {
            true => self.write().await,
            false => Ok(()),
        }
    }

    async fn write(&self) -> Result<()> {
        spawn_blocking(self.write_task()).await?
    }

    /// Returns a blocking task that saves the state and removes every replica it does not name.
    fn write_task(&self) -> impl FnOnce() -> Result<()> + Send + use<> {
        let (folder, saved) = (
            self.folder.as_ref().map(|(it, _)| it.clone()),
            SavedState {
                clock: self.clock(),
                ..self.saved.borrow().clone()
            },
        );
        self.saved_at.set(Instant::now());
        move || {
            let Some(folder) = folder else { return Ok(()) };
            let written = write_atomic(&folder.join(FILE), &serde_json::to_string(&saved)?, 0o600);
            let kept = Vec::from_iter(
                [saved.whole, saved.begun]
                    .iter()
                    .flatten()
                    .map(|it| replica_folder(&folder, &it.epoch)),
            );
            for entry in fs::read_dir(&folder)?.flatten() {
                if entry.file_name().to_string_lossy().starts_with(PREFIX)
                    && !kept.contains(&entry.path())
                {
                    // Overwrite the key in place, so that what is left on the drive cannot be read.
                    let key = File::options().write(true).open(entry.path().join("key"));
                    let _ = key.and_then(|mut key| {
                        std::io::Write::write_all(&mut key, &[0; 65]).and(key.sync_all())
                    });
                    fs::remove_dir_all(entry.path())?;
                }
            }
            written.with_context(|| format!("cannot write to the state folder {folder:?}"))
        }
    }
}
