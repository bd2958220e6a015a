//! The disk tier's thread. Reads go before writes, and writes are dropped if too many are queued.
//! On any error the file is discarded, which frees a full disk and cannot revive a purged object.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
pub use menshen_disk_cache::discard;
use menshen_disk_cache::{Db, NewHead, Selection, StoredHead};
use menshen_runtime::memory_budget::{MemoryBudget, Reservation};
use tokio::sync::{mpsc, oneshot};

use super::{MAX_VARIANTS, Purge, PurgeTarget};
use crate::cache::key::Key;
use crate::cache::object::{BodyId, Content, Object};

/// The part name of an object's own body.
pub const BODY: &str = "body";
/// Half of the queue is reserved for removals, which must not be dropped.
const QUEUE_SIZE: usize = 16_384;
/// A slower read is a miss.
const READ_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the disk tier stays off after a second fault in a row.
const FAULT_COOLDOWN: Duration = Duration::from_secs(60);
/// Bytes of small writes that share a transaction.
const BATCH_BYTES: usize = 256 << 10;

enum Job {
    ReadHeads(Key, oneshot::Sender<Vec<StoredHead>>),
    ReadPart(BodyId, Box<str>, oneshot::Sender<Option<Bytes>>),
    Write(Write, Reservation),
    /// These run after the writes before them.
    Purge(Purge, oneshot::Sender<Vec<BodyId>>),
    Close(oneshot::Sender<()>),
    Invalidate(Purge),
    RemoveBody(BodyId),
}

enum Write {
    Head(Key, Arc<Object>),
    Part(BodyId, Box<str>, Bytes),
}

pub struct Disk {
    jobs: mpsc::Sender<Job>,
    backlog: MemoryBudget,
    max_body_size: usize,
    /// Set when a removal could not be queued.
    missed_removal: Arc<AtomicBool>,
}

impl Disk {
    /// `backlog` limits the memory held by queued writes.
    pub fn start(dir: PathBuf, size: usize, backlog: usize) -> std::io::Result<Self> {
        let ((jobs, queue), missed_removal) =
            (mpsc::channel(QUEUE_SIZE), Arc::new(AtomicBool::new(false)));
        let thread = DiskThread {
            dir,
            size,
            db: None,
            writes: VecDeque::new(),
            missed_removal: missed_removal.clone(),
            last_fault: None,
            cooling_down: false,
        };
        std::thread::Builder::new()
            .name("cache-disk".into())
            .spawn(|| thread.run(queue))?;
        Ok(Self {
            jobs,
            backlog: MemoryBudget::new(backlog),
            max_body_size: size / 16,
            missed_removal,
        })
    }

    fn try_enqueue(&self, job: Job) -> bool {
        self.jobs.capacity() > QUEUE_SIZE / 2 && self.jobs.try_send(job).is_ok()
    }

    fn enqueue_removal(&self, job: Job) {
        if self.jobs.try_send(job).is_err() {
            self.missed_removal.store(true, Ordering::SeqCst);
        }
    }

    async fn query<T>(&self, job: impl FnOnce(oneshot::Sender<T>) -> Job) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.try_enqueue(job(reply));
        tokio::time::timeout(READ_TIMEOUT, answer).await.ok()?.ok()
    }

    pub async fn heads(&self, key: &Key) -> Option<Vec<StoredHead>> {
        self.query(|reply| Job::ReadHeads(key.clone(), reply)).await
    }

    pub async fn part(&self, id: BodyId, name: &str) -> Option<Bytes> {
        self.query(|reply| Job::ReadPart(id, name.into(), reply))
            .await?
    }

    fn write(&self, write: Write, size: usize) -> bool {
        let mut reservation = self.backlog.reservation();
        size <= self.max_body_size
            && reservation.grow(size)
            && self.try_enqueue(Job::Write(write, reservation))
    }

    /// Returns whether the write was queued.
    pub fn put_part(&self, id: BodyId, name: &str, bytes: &Bytes) -> bool {
        self.write(Write::Part(id, name.into(), bytes.clone()), bytes.len())
    }

    pub fn put_object(&self, key: &Key, object: &Arc<Object>, replaced: Option<BodyId>) {
        let id = object.head.id;
        if let Some(replaced) = replaced.filter(|replaced| *replaced != id) {
            self.remove_body(replaced);
        }
        let has_body = match &object.content {
            Content::Complete(bytes) => self.put_part(id, BODY, bytes),
            _ => true,
        };
        // The head is not counted against the backlog, so that the largest body still fits it.
        if has_body {
            self.write(Write::Head(key.clone(), object.clone()), 0);
        }
    }

    pub fn invalidate(&self, purge: Purge) {
        self.enqueue_removal(Job::Invalidate(purge));
    }

    pub fn remove_body(&self, id: BodyId) {
        self.enqueue_removal(Job::RemoveBody(id));
    }

    /// Blocks until it is queued.
    pub fn purge(&self, purge: Purge) -> oneshot::Receiver<Vec<BodyId>> {
        let (reply, done) = oneshot::channel();
        let _ = self.jobs.blocking_send(Job::Purge(purge, reply));
        done
    }

    /// Blocks until all queued work is on disk. Later work is dropped.
    pub fn close(&self) {
        let (reply, done) = oneshot::channel();
        let _ = self.jobs.blocking_send(Job::Close(reply));
        let _ = done.blocking_recv();
    }
}

struct DiskThread {
    dir: PathBuf,
    size: usize,
    db: Option<Db>,
    writes: VecDeque<(Write, Reservation)>,
    missed_removal: Arc<AtomicBool>,
    last_fault: Option<Instant>,
    cooling_down: bool,
}

impl DiskThread {
    fn run(mut self, mut queue: mpsc::Receiver<Job>) {
        self.with_db(|_, _| Ok(()));
        loop {
            let job = match self.writes.is_empty() {
                true => queue.blocking_recv(),
                false => queue.try_recv().ok(),
            };
            match job {
                Some(job @ Job::Close(_)) => return self.handle(job),
                Some(job) => self.handle(job),
                None if self.writes.is_empty() => return,
                None => self.with_db(write_batch),
            }
        }
    }

    fn handle(&mut self, job: Job) {
        match job {
            Job::Write(write, reservation) => self.writes.push_back((write, reservation)),
            Job::ReadHeads(key, reply) => {
                self.with_db(|db, _| db.heads(key.bytes()).map(|heads| drop(reply.send(heads))))
            }
            Job::ReadPart(id, name, reply) => self.with_db(|db, writes| {
                let waiting = writes.iter().find_map(|(write, _)| match write {
                    Write::Part(of, named, bytes) if (*of, named) == (id, &name) => {
                        Some(bytes.clone())
                    }
                    _ => None,
                });
                let _ = reply.send(if waiting.is_some() {
                    waiting
                } else {
                    db.part(id.0, &name)?
                });
                Ok(())
            }),
            Job::Invalidate(purge) => self.with_db(|db, writes| {
                writes.retain(|(write, _)| !matches!(write, Write::Head(key, it) if purge.target.matches(key, it)));
                apply_purge(db, &purge).map(drop)
            }),
            Job::RemoveBody(id) => self.with_db(|db, writes| {
                writes.retain(
                    |(write, _)| !matches!(write, Write::Head(_, object) if object.head.id == id),
                );
                db.remove_body(id.0)
            }),
            Job::Purge(purge, reply) => {
                self.write_all();
                let mut purged = Vec::new();
                // A power cut may lose an object, but must not lose a purge.
                self.with_db(|db, _| apply_purge(db, &purge).map(|ids| purged = ids).and_then(|()| db.sync()));
                let _ = reply.send(purged);
            }
            Job::Close(reply) => {
                self.write_all();
                self.with_db(|db, _| db.sync());
                self.db = None;
                let _ = reply.send(());
            }
        }
        // A steady stream of reads must not starve the writes.
        if self.writes.len() > QUEUE_SIZE / 4 {
            self.with_db(write_batch);
        }
    }

    fn write_all(&mut self) {
        while !self.writes.is_empty() {
            self.with_db(write_batch);
        }
    }

    /// If `work` is skipped, its reply channel is dropped, which the caller treats as a miss.
    fn with_db(
        &mut self,
        work: impl FnOnce(&mut Db, &mut VecDeque<(Write, Reservation)>) -> Result<()>,
    ) {
        let failed_recently = self
            .last_fault
            .is_some_and(|fault| fault.elapsed() < FAULT_COOLDOWN);
        if self.cooling_down && failed_recently {
            return self.writes.clear();
        }
        let Err(error) = self.open().and_then(|mut db| {
            work(&mut db, &mut self.writes)?;
            self.db = Some(db);
            Ok(())
        }) else {
            return;
        };
        self.writes.clear();
        let _ = discard(&self.dir);
        (self.cooling_down, self.last_fault) = (failed_recently, Some(Instant::now()));
        let next = if failed_recently {
            "memory serves alone for a minute"
        } else {
            "it starts again empty"
        };
        tracing::warn!(
            "the disk cache in {} failed, so {next}: {error:#}",
            self.dir.display()
        );
    }

    fn open(&mut self) -> Result<Db> {
        let db = self.db.take();
        anyhow::ensure!(
            !self.missed_removal.swap(false, Ordering::SeqCst),
            "it fell too far behind"
        );
        if db.is_none() && self.last_fault.is_some() {
            // In case the discard failed at the time of the fault.
            discard(&self.dir)?;
            self.cooling_down = false;
        }
        db.map_or_else(|| Db::open(&self.dir, self.size), Ok)
    }
}

fn put_head(db: &mut Db, key: &Key, object: &Object) -> Result<()> {
    let head = NewHead {
        id: object.head.id.0,
        key: key.bytes(),
        vary: &object.head.encode_vary_key(),
        record: &object.head.encode(),
        max_variants: MAX_VARIANTS,
    };
    db.put_head(head, object.head.tags())
}

fn apply_purge(db: &mut Db, purge: &Purge) -> Result<Vec<BodyId>> {
    let selection = match &purge.target {
        PurgeTarget::KeyPrefix(start) => Selection::KeyPrefix(start),
        PurgeTarget::Tag(tag) => Selection::Tag(tag),
    };
    Ok(db
        .purge(selection, purge.soft)?
        .into_iter()
        .map(BodyId)
        .collect())
}

fn write_batch(db: &mut Db, writes: &mut VecDeque<(Write, Reservation)>) -> Result<()> {
    db.transaction(|db| {
        let mut written = 0;
        while written < BATCH_BYTES
            && let Some((write, reservation)) = writes.pop_front()
        {
            written += reservation.size() + 4096;
            match write {
                Write::Head(key, object) => put_head(db, &key, &object)?,
                Write::Part(id, name, bytes) => db.put_part(id.0, &name, &bytes)?,
            }
        }
        Ok(())
    })
}
