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
use menshen_gate_protocol::wire::{News, Page, Terms};
use menshen_runtime::files::write_whole;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::Copy;
use super::clock::{Clock, Reading};
use super::replica::PREFIX;

const FILE: &str = "state.json";
/// Limits flash wear: updates that change nothing are saved only this often.
const SAVE_EVERY: Duration = Duration::from_secs(30);
const LOCK_WAIT: Duration = Duration::from_secs(10);
/// After this long without a clock sync, the gate stops sending capture times.
const IN_STEP: Duration = Duration::from_secs(60);

/// It may lag behind the replica, since a change can safely be applied twice.
#[derive(Default, Clone, Serialize, Deserialize)]
#[serde(default)]
struct Saved {
    terms: Option<Terms>,
    clock: Option<Clock>,
    clock_step: Option<SignedDuration>,
    nodes: Vec<String>,
    whole: Option<Place>,
    /// A replica that is still syncing. The previous one is used until this is complete.
    begun: Option<Place>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Place {
    epoch: String,
    through: i64,
    node: String,
    fresh_at: Timestamp,
}

pub struct State {
    folder: Option<(PathBuf, File)>,
    key_file: Option<PathBuf>,
    saved: RefCell<Saved>,
    whole: RefCell<Option<Copy>>,
    begun: RefCell<Option<Copy>>,
    set_at: Cell<Option<Instant>>,
    saved_at: Cell<Instant>,
    /// Serialises changes to the folder.
    turn: tokio::sync::Mutex<()>,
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

fn folder_of(state: &Path, epoch: &str) -> PathBuf {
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
        let mut saved: Saved = text
            .and_then(|it| serde_json::from_slice(&it).ok())
            .unwrap_or_default();
        saved.clock = saved.clock.and_then(|it| it.advance(Reading::now()));
        let [whole, begun] = [&mut saved.whole, &mut saved.begun].map(|place| {
            let own = folder_of(folder?, &place.as_ref()?.epoch);
            let opened = own
                .exists()
                .then(|| Some(Copy::open(own, key_file.as_deref(), saved.terms.as_ref()?)))
                .flatten();
            let copy = opened.and_then(|it| {
                it.inspect_err(|error| tracing::warn!("the offline copy cannot be used: {error:#}"))
                    .ok()
            });
            place.take_if(|_| copy.is_none());
            copy
        });
        let state = Self {
            folder: locked,
            saved: saved.into(),
            whole: whole.into(),
            begun: begun.into(),
            set_at: None.into(),
            saved_at: Instant::now().into(),
            turn: Default::default(),
            key_file,
        };
        state.writing()()?;
        Ok(state)
    }

    pub fn terms(&self) -> Option<Terms> {
        self.saved.borrow().terms.clone()
    }

    pub fn nodes(&self) -> Vec<String> {
        self.saved.borrow().nodes.clone()
    }

    pub fn learn_nodes(&self, nodes: Vec<String>) {
        self.saved.borrow_mut().nodes = nodes;
    }

    fn clock(&self) -> Option<Clock> {
        self.saved.borrow().clock.as_ref()?.advance(Reading::now())
    }

    /// By the node's clock.
    pub fn now(&self) -> Option<Timestamp> {
        self.clock().map(|it| it.time())
    }

    pub fn is_in_step(&self) -> bool {
        self.set_at.get().is_some_and(|at| at.elapsed() < IN_STEP)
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
        self.saved.borrow_mut().clock = Some(Clock::set(now, Reading::now()));
        self.set_at.set(Some(Instant::now()));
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
        let most = self.saved.borrow().terms.as_ref()?.zone.max_stale_seconds;
        Some(self.age()? > Duration::from_secs(most.get().into()))
    }

    /// The replica, if it is complete and has not expired.
    pub fn copy(&self) -> Option<Copy> {
        (self.whole.borrow().clone()).filter(|_| self.has_expired() == Some(false))
    }

    /// The node that can resume the replica from its cursor.
    pub fn source(&self) -> Option<String> {
        let saved = self.saved.borrow();
        saved
            .begun
            .as_ref()
            .or(saved.whole.as_ref())
            .map(|it| it.node.clone())
    }

    /// The cursor to send to that node's `watch`. `None` without a state folder.
    pub fn place(&self, node: &str) -> Option<(String, i64)> {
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
    pub async fn take(
        &self,
        News {
            now,
            clock_step,
            terms,
            page,
        }: News,
        node: &str,
    ) -> Result<bool> {
        let _turn = self.turn.lock().await;
        if !self.is_in_step() {
            self.set_clock(now, clock_step);
        }
        let wants_copy = terms.gate.rights.contains(&Right::Offline) && self.folder.is_some();
        let mut has_changed = self
            .saved
            .borrow_mut()
            .terms
            .replace(terms.clone())
            .as_ref()
            != Some(&terms);
        let is_whole = page
            .as_ref()
            .map_or(!wants_copy, |it| it.fresh_at.is_some());
        match page.zip(self.folder.as_ref()) {
            Some((page, (folder, _))) => {
                has_changed |= self.take_page(page, (&terms, node), folder).await?
            }
            None if wants_copy => {}
            None => self.forget_copies(),
        }
        if has_changed {
            self.write().await?;
        }
        Ok(is_whole)
    }

    async fn take_page(
        &self,
        page: Page,
        (terms, node): (&Terms, &str),
        folder: &Path,
    ) -> Result<bool> {
        let own = folder_of(folder, &page.epoch);
        let known = [&self.whole, &self.begun]
            .into_iter()
            .find_map(|it| it.borrow().clone().filter(|it| it.folder == own));
        let has_changed = known.is_none() || !page.items.is_empty();
        let copy = match known {
            Some(copy) => copy,
            None => {
                (self.saved.borrow_mut().begun, *self.begun.borrow_mut()) = (None, None);
                self.write().await?;
                let (key_file, terms) = (self.key_file.clone(), terms.clone());
                spawn_blocking(move || Copy::open(own, key_file.as_deref(), &terms)).await??
            }
        };
        if has_changed {
            copy.apply(page.items, terms).await?;
        }
        let mut saved = self.saved.borrow_mut();
        let as_before = saved
            .whole
            .as_ref()
            .filter(|it| it.epoch == page.epoch)
            .map(|it| it.fresh_at);
        let (fresh_at, was_whole) = (page.fresh_at.or(as_before), as_before.is_some());
        let place = Place {
            epoch: page.epoch,
            through: page.through,
            node: node.to_owned(),
            fresh_at: fresh_at.unwrap_or_default(),
        };
        if fresh_at.is_some() {
            (
                saved.whole,
                saved.begun,
                *self.whole.borrow_mut(),
                *self.begun.borrow_mut(),
            ) = (Some(place), None, Some(copy), None);
        } else {
            (saved.begun, *self.begun.borrow_mut()) = (Some(place), Some(copy));
        }
        Ok(has_changed || fresh_at.is_some() != was_whole)
    }

    fn forget_copies(&self) {
        let mut saved = self.saved.borrow_mut();
        (
            saved.whole,
            saved.begun,
            *self.whole.borrow_mut(),
            *self.begun.borrow_mut(),
        ) = Default::default();
    }

    /// For a gate that has been revoked.
    pub async fn wipe(&self) -> Result<()> {
        let _turn = self.turn.lock().await;
        if self.saved.borrow_mut().terms.take().is_some() {
            tracing::error!(
                "the node does not know this gate, so it has wiped what it kept of people"
            );
        }
        self.forget_copies();
        self.write().await
    }

    /// Wipes an expired replica, and saves the state if that is due or `now` is set.
    pub async fn tidy(&self, now: bool) -> Result<()> {
        let _turn = self.turn.lock().await;
        let has_expired = self.has_expired() == Some(true);
        if has_expired {
            tracing::warn!("the offline copy has expired, and is wiped");
            (self.saved.borrow_mut().whole, *self.whole.borrow_mut()) = (None, None);
        }
        match now || has_expired || self.saved_at.get().elapsed() >= SAVE_EVERY {
            true => self.write().await,
            false => Ok(()),
        }
    }

    async fn write(&self) -> Result<()> {
        spawn_blocking(self.writing()).await?
    }

    /// Returns a blocking task that saves the state and removes every replica it does not name.
    fn writing(&self) -> impl FnOnce() -> Result<()> + Send + use<> {
        let (folder, saved) = (
            self.folder.as_ref().map(|(it, _)| it.clone()),
            Saved {
                clock: self.clock(),
                ..self.saved.borrow().clone()
            },
        );
        self.saved_at.set(Instant::now());
        move || {
            let Some(folder) = folder else { return Ok(()) };
            let written = write_whole(&folder.join(FILE), &serde_json::to_string(&saved)?, 0o600);
            let kept = Vec::from_iter(
                [saved.whole, saved.begun]
                    .iter()
                    .flatten()
                    .map(|it| folder_of(&folder, &it.epoch)),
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
