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
use menshen_disk_cache::{Db, KeptHead, NewHead, Selection};
use menshen_runtime::memory_budget::{Allowance, Share};
use tokio::sync::{mpsc, oneshot};

use super::{MAX_VARIANTS, Purge, Target};
use crate::cache::key::Key;
use crate::cache::object::{BodyId, Content, Object};

/// The part name of an object's own body.
pub const BODY: &str = "body";
/// Half of the queue is reserved for removals, which must not be dropped.
const QUEUE: usize = 16_384;
/// A slower read is a miss.
const READ_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the disk tier stays off after a second fault in a row.
const REST: Duration = Duration::from_secs(60);
/// Bytes of small writes that share a transaction.
const BATCH: usize = 256 << 10;

enum Job {
    Heads(Key, oneshot::Sender<Vec<KeptHead>>),
    Part(BodyId, Box<str>, oneshot::Sender<Option<Bytes>>),
    Write(Write, Share),
    /// These run after the writes before them.
    Purge(Purge, oneshot::Sender<Vec<BodyId>>),
    Close(oneshot::Sender<()>),
    Forget(Purge),
    ForgetBody(BodyId),
}

enum Write {
    Head(Key, Arc<Object>),
    Part(BodyId, Box<str>, Bytes),
}

pub struct Disk {
    jobs: mpsc::Sender<Job>,
    backlog: Allowance,
    largest: usize,
    /// Set when a removal could not be queued.
    spoilt: Arc<AtomicBool>,
}

impl Disk {
    /// `backlog` limits the memory held by queued writes.
    pub fn start(dir: PathBuf, size: usize, backlog: usize) -> std::io::Result<Self> {
        let ((jobs, queue), spoilt) = (mpsc::channel(QUEUE), Arc::new(AtomicBool::new(false)));
        let keeper = Keeper {
            dir,
            size,
            db: None,
            writes: VecDeque::new(),
            spoilt: spoilt.clone(),
            last_fault: None,
            resting: false,
        };
        std::thread::Builder::new()
            .name("cache-disk".into())
            .spawn(|| keeper.run(queue))?;
        Ok(Self {
            jobs,
            backlog: Allowance::new(backlog),
            largest: size / 16,
            spoilt,
        })
    }

    fn offer(&self, job: Job) -> bool {
        self.jobs.capacity() > QUEUE / 2 && self.jobs.try_send(job).is_ok()
    }

    fn insist(&self, job: Job) {
        if self.jobs.try_send(job).is_err() {
            self.spoilt.store(true, Ordering::SeqCst);
        }
    }

    async fn ask<T>(&self, job: impl FnOnce(oneshot::Sender<T>) -> Job) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.offer(job(reply));
        tokio::time::timeout(READ_TIMEOUT, answer).await.ok()?.ok()
    }

    pub async fn heads(&self, key: &Key) -> Option<Vec<KeptHead>> {
        self.ask(|reply| Job::Heads(key.clone(), reply)).await
    }

    pub async fn part(&self, id: BodyId, name: &str) -> Option<Bytes> {
        self.ask(|reply| Job::Part(id, name.into(), reply)).await?
    }

    fn write(&self, write: Write, size: usize) -> bool {
        let mut share = self.backlog.share();
        size <= self.largest && share.grow(size) && self.offer(Job::Write(write, share))
    }

    /// Returns whether the write was queued.
    pub fn put_part(&self, id: BodyId, name: &str, bytes: &Bytes) -> bool {
        self.write(Write::Part(id, name.into(), bytes.clone()), bytes.len())
    }

    pub fn put_object(&self, key: &Key, object: &Arc<Object>, replaced: Option<BodyId>) {
        let id = object.head.id;
        if let Some(replaced) = replaced.filter(|replaced| *replaced != id) {
            self.forget_body(replaced);
        }
        let has_body = match &object.content {
            Content::Whole(bytes) => self.put_part(id, BODY, bytes),
            _ => true,
        };
        // The head is not counted against the backlog, so that the largest body still fits it.
        if has_body {
            self.write(Write::Head(key.clone(), object.clone()), 0);
        }
    }

    pub fn forget(&self, purge: Purge) {
        self.insist(Job::Forget(purge));
    }

    pub fn forget_body(&self, id: BodyId) {
        self.insist(Job::ForgetBody(id));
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

struct Keeper {
    dir: PathBuf,
    size: usize,
    db: Option<Db>,
    writes: VecDeque<(Write, Share)>,
    spoilt: Arc<AtomicBool>,
    last_fault: Option<Instant>,
    resting: bool,
}

impl Keeper {
    fn run(mut self, mut queue: mpsc::Receiver<Job>) {
        self.attempt(|_, _| Ok(()));
        loop {
            let job = match self.writes.is_empty() {
                true => queue.blocking_recv(),
                false => queue.try_recv().ok(),
            };
            match job {
                Some(job @ Job::Close(_)) => return self.take(job),
                Some(job) => self.take(job),
                None if self.writes.is_empty() => return,
                None => self.attempt(write_some),
            }
        }
    }

    fn take(&mut self, job: Job) {
        match job {
            Job::Write(write, share) => self.writes.push_back((write, share)),
            Job::Heads(key, reply) => {
                self.attempt(|db, _| db.heads(key.bytes()).map(|heads| drop(reply.send(heads))))
            }
            Job::Part(id, name, reply) => self.attempt(|db, writes| {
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
            Job::Forget(purge) => self.attempt(|db, writes| {
                writes.retain(|(write, _)| !matches!(write, Write::Head(key, it) if purge.target.covers(key, it)));
                apply_purge(db, &purge).map(drop)
            }),
            Job::ForgetBody(id) => self.attempt(|db, writes| {
                writes.retain(
                    |(write, _)| !matches!(write, Write::Head(_, object) if object.head.id == id),
                );
                db.forget_body(id.0)
            }),
            Job::Purge(purge, reply) => {
                self.write_all();
                let mut reached = Vec::new();
                // A power cut may lose an object, but must not lose a purge.
                self.attempt(|db, _| apply_purge(db, &purge).map(|ids| reached = ids).and_then(|()| db.sync()));
                let _ = reply.send(reached);
            }
            Job::Close(reply) => {
                self.write_all();
                self.attempt(|db, _| db.sync());
                self.db = None;
                let _ = reply.send(());
            }
        }
        // A steady stream of reads must not starve the writes.
        if self.writes.len() > QUEUE / 4 {
            self.attempt(write_some);
        }
    }

    fn write_all(&mut self) {
        while !self.writes.is_empty() {
            self.attempt(write_some);
        }
    }

    /// If `work` is skipped, its reply channel is dropped, which the caller treats as a miss.
    fn attempt(&mut self, work: impl FnOnce(&mut Db, &mut VecDeque<(Write, Share)>) -> Result<()>) {
        let lately = self.last_fault.is_some_and(|fault| fault.elapsed() < REST);
        if self.resting && lately {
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
        (self.resting, self.last_fault) = (lately, Some(Instant::now()));
        let next = if lately {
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
            !self.spoilt.swap(false, Ordering::SeqCst),
            "it fell too far behind"
        );
        if db.is_none() && self.last_fault.is_some() {
            // In case the discard failed at the time of the fault.
            discard(&self.dir)?;
            self.resting = false;
        }
        db.map_or_else(|| Db::open(&self.dir, self.size), Ok)
    }
}

fn put_head(db: &mut Db, key: &Key, object: &Object) -> Result<()> {
    let head = NewHead {
        id: object.head.id.0,
        key: key.bytes(),
        vary: &object.head.encode_selector(),
        record: &object.record,
        max_variants: MAX_VARIANTS,
    };
    db.put_head(head, object.head.tags())
}

fn apply_purge(db: &mut Db, purge: &Purge) -> Result<Vec<BodyId>> {
    let selection = match &purge.target {
        Target::Keys(start) => Selection::KeyPrefix(start),
        Target::Tag(tag) => Selection::Tag(tag),
    };
    Ok(db
        .purge(selection, purge.soft)?
        .into_iter()
        .map(BodyId)
        .collect())
}

fn write_some(db: &mut Db, writes: &mut VecDeque<(Write, Share)>) -> Result<()> {
    db.transaction(|db| {
        let mut written = 0;
        while written < BATCH
            && let Some((write, share)) = writes.pop_front()
        {
            written += share.held() + 4096;
            match write {
                Write::Head(key, object) => put_head(db, &key, &object)?,
                Write::Part(id, name, bytes) => db.put_part(id.0, &name, &bytes)?,
            }
        }
        Ok(())
    })
}
