//! The single writer thread. Queued writes are group-committed: one transaction, one sync.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::thread::JoinHandle;
use std::time::Duration;

use jiff::Timestamp;
use menshen_access::{ChangeNumber, Changes};
use menshen_runtime::thread_pool::PoolError;
use rusqlite::{Transaction, TransactionBehavior};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::MissedTickBehavior;

use crate::{Db, EventNumber, StoreError};

const QUEUE: usize = 1024;
const MAX_BATCH: usize = 128;
/// How soon another process's writes are seen, and expired events removed.
const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(250);

type Job = Box<dyn FnOnce(&Db) -> JobOutcome + Send>;
type Reply = Box<dyn FnOnce()>;
type Follower = Box<dyn FnMut(Changes) + Send>;

struct JobOutcome {
    should_commit: bool,
    reply: Reply,
}

pub(super) struct Writer {
    queue: mpsc::Sender<Job>,
    news: watch::Receiver<()>,
    stop: Arc<Notify>,
    /// Whether the last batch failed because the disk is full.
    is_disk_full: Arc<AtomicBool>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Writer {
    pub fn start(db: Db, follower: Follower) -> Result<Self, StoreError> {
        let (queue, jobs) = mpsc::channel(QUEUE);
        let (notifier, news) = watch::channel(());
        let is_disk_full = Arc::<AtomicBool>::default();
        let mut writer_thread = WriterThread {
            is_disk_full: is_disk_full.clone(),
            db,
            follower,
            notifier,
            followed: ChangeNumber::default(),
            notified: Default::default(),
            failing: false,
            is_idle: true,
        };
        writer_thread.publish()?;

        let stop = Arc::new(Notify::new());
        let stopped = stop.clone();
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().build().map_err(PoolError::Start)?;
        let thread = thread::Builder::new()
            .name("store-write".to_owned())
            .spawn(move || runtime.block_on(writer_thread.serve(jobs, &stopped)))
            .map_err(PoolError::Start)?;
        Ok(Self {
            queue,
            news,
            stop,
            is_disk_full,
            thread: Mutex::new(Some(thread)),
        })
    }

    pub async fn write<T, E>(
        &self,
        change: impl FnOnce(&Db) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
    {
        let (reply, committed) = oneshot::channel();
        let job = move |db: &Db| {
            let result = change(db);
            JobOutcome {
                should_commit: result.is_ok(),
                reply: Box::new(move || drop(reply.send(result))),
            }
        };
        let queued = self.queue.send(Box::new(job)).await;
        queued.map_err(|_| StoreError::NotCommitted)?;
        committed
            .await
            .map_err(|_| match self.is_disk_full.load(Ordering::Acquire) {
                true => StoreError::DiskFull,
                false => StoreError::NotCommitted,
            })?
    }

    pub fn news(&self) -> watch::Receiver<()> {
        self.news.clone()
    }

    pub fn close(&self) {
        self.stop.notify_one();
        if let Some(thread) = self.thread.lock().ok().and_then(|mut slot| slot.take()) {
            let _ = thread.join();
        }
    }
}

struct WriterThread {
    db: Db,
    follower: Follower,
    notifier: watch::Sender<()>,
    followed: ChangeNumber,
    notified: (ChangeNumber, EventNumber),
    failing: bool,
    is_disk_full: Arc<AtomicBool>,
    /// Nothing has been written since the last maintenance tick.
    is_idle: bool,
}

impl WriterThread {
    async fn serve(mut self, mut jobs: mpsc::Receiver<Job>, stop: &Notify) {
        let _vital = menshen_runtime::panic_guard::AbortOnPanic;
        let mut maintenance = tokio::time::interval(MAINTENANCE_INTERVAL);
        maintenance.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut group = Vec::new();
            tokio::select! {
                count = jobs.recv_many(&mut group, MAX_BATCH) => match count {
                    0 => break,
                    _ => self.write(group),
                },
                _ = maintenance.tick() => {
                    let maintained = self.maintain();
                    self.report(maintained);
                }
                () = stop.notified() => jobs.close(),
            }
        }
        if !self.db.settings.is_gate_replica {
            self.report(self.db.watch_clock(false));
        }
        // Leaves everything in the main file, for whoever copies it.
        self.db.needs_scrub.set(true);
        self.report(self.db.scrub());
    }

    fn maintain(&mut self) -> Result<(), StoreError> {
        let (db, now) = (&self.db, Timestamp::now());
        let expired = match db.settings.is_gate_replica {
            true => Ok(()),
            false => (db.watch_clock(self.is_idle)).and(db.expire(db.earliest_plausible(now))),
        };
        // A scrub would delay gate requests, and a busy write-ahead log overwrites itself anyway.
        if std::mem::replace(&mut self.is_idle, true) && db.has_deleted_capture_keys.take() {
            db.needs_scrub.set(true);
        }
        expired.and(self.after_commit())
    }

    fn write(&mut self, group: Vec<Job>) {
        self.is_idle = false;
        let (mut jobs, mut replies) = (group.into_iter(), Vec::new());
        let committed = self.commit(&mut jobs, &mut replies);
        let is_full = match &committed {
            Err(StoreError::DiskFull) => true,
            // SQLite aborts a whole transaction that outgrows the disk.
            Err(_) => {
                rustix::fs::statvfs(&self.db.settings.folder).is_ok_and(|it| it.f_bavail == 0)
            }
            Ok(()) => false,
        };
        self.is_disk_full.store(is_full, Ordering::Release);
        match committed {
            Ok(()) => {
                if let Err(error) = self.after_commit() {
                    self.report(Err(error));
                }
                replies.into_iter().for_each(|reply| reply());
            }
            // Dropping the replies reports the failure to each caller.
            Err(error) => tracing::error!("writes were refused: {error}"),
        }
    }

    fn commit(
        &self,
        group: &mut impl Iterator<Item = Job>,
        replies: &mut Vec<Reply>,
    ) -> Result<(), StoreError> {
        let db = &self.db;
        let transaction = Transaction::new_unchecked(&db.sql, TransactionBehavior::Immediate)?;
        for job in group {
            db.execute("SAVEPOINT job", [])?;
            let done = catch_unwind(AssertUnwindSafe(|| job(db))).ok();
            // If SQLite aborted the whole transaction, as on a full disk, the savepoint is gone and
            // these statements fail the batch.
            if !done.as_ref().is_some_and(|done| done.should_commit) {
                db.execute("ROLLBACK TO job", [])?;
            }
            db.execute("RELEASE job", [])?;
            replies.extend(done.map(|done| done.reply));
        }
        Ok(transaction.commit()?)
    }

    fn after_commit(&mut self) -> Result<(), StoreError> {
        let published = self.publish();
        self.db
            .scrub()
            .and(self.db.remove_unused_files())
            .and(published)
    }

    /// Hands new changes to the follower, then wakes subscribers.
    fn publish(&mut self) -> Result<(), StoreError> {
        while let Some(changes) = self
            .db
            .in_read_transaction(|db| db.changes_after(self.followed))?
        {
            self.followed = changes.through;
            (self.follower)(changes);
        }
        let head = (self.followed, self.db.event_range()?.last);
        if std::mem::replace(&mut self.notified, head) != head {
            self.notifier.send_replace(());
        }
        Ok(())
    }

    /// Logs only the first of a run of failures, since maintenance runs four times a second.
    fn report(&mut self, outcome: Result<(), StoreError>) {
        if let (Err(error), false) = (&outcome, self.failing) {
            tracing::error!("the store's maintenance failed: {error}");
        }
        self.failing = outcome.is_err();
    }
}
