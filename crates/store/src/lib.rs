//! A node's SQLite store: people, zones, rules, gates, tokens, events and the audit log. Callers
//! pass a closure to the store's own threads, so they never block on the disk.

mod alarms;
mod attempts;
mod audit;
mod authorize;
mod backup;
mod campuses;
mod captures;
mod changes;
mod clock_jump;
mod coverage;
mod credentials;
mod db;
mod erasure;
mod error;
mod event_search;
pub mod fleet;
mod gates;
mod journal;
mod key_file;
mod keys;
mod kv;
mod learned;
mod lock;
mod migrations;
mod months;
mod names;
mod offline;
mod passages;
mod people;
mod person_history;
mod photos;
mod pins;
mod problem;
mod punches;
mod restrict;
mod retained_attempts;
mod retention;
mod rotation;
mod rules;
mod secret_file;
mod settings;
mod spool;
mod sql_types;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod time_zone;
mod tokens;
mod visits;
mod writer;
mod zones;

use std::sync::Arc;

pub use alarms::Alarm;
use arc_swap::ArcSwap;
pub use attempts::{Attempt, AttemptContext, Idempotency, Recorded};
pub use audit::{AuditAction, AuditEntry, ChainLink, Tampering};
pub use backup::{Backup, NewerStore, Restored, restore};
use bytes::Bytes;
pub use campuses::CampusSettings;
pub use captures::{Capture, CaptureKind, CaptureNumber};
pub use clock_jump::describe_clock_jump;
pub use db::Db;
pub use erasure::Receipt;
pub use error::StoreError;
pub use event_search::EventQuery;
use jiff::tz::TimeZone;
pub use journal::{Event, EventFilter, EventNumber, EventRange, Identity};
pub use key_file::{move_key, try_move_key};
pub use keys::{Key, random};
pub use learned::LearnedPhoto;
use lock::FolderLock;
use menshen_access::Changes;
use menshen_runtime::thread_pool::Pool;
pub use months::{ClosedMonth, Leaver, pack_timesheet};
pub use names::StoredName;
pub use offline::{GalleryFilter, OfflineEvent};
pub use passages::{LastPassage, PASSAGE_RETENTION, PassagePage};
pub use people::PeopleCursor;
pub use photos::{Photo, PhotoCursor};
pub use problem::name_problem;
pub use retained_attempts::RetainedAttempt;
pub use retention::Shortening;
pub use rotation::rotate;
pub use rules::Rule;
use secret_file::{read_secret, write_secret};
pub use settings::StoreSettings;
use spool::Spool;
pub use spool::SpooledFrames;
pub use time_zone::{local_time, named_time_zone};
use tokio::sync::watch;
pub use visits::LoggedVisit;
use writer::Writer;

/// Reads queued for a thread. Further callers wait for room.
const READ_QUEUE: usize = 1024;
/// These mostly wait for the disk, where concurrent syncs are batched.
const SPOOL_THREADS: usize = 8;

#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    writer: Writer,
    reader: Pool<Db>,
    bulk_reader: Pool<Db>,
    spoolers: Pool<Spool>,
    spool: Spool,
    clock: Arc<ArcSwap<clock_jump::ClockJumpDetector>>,
    settings: StoreSettings,
    _lock: FolderLock,
}

impl Store {
    /// Opens or creates the store. `follower` gets the whole change log before this returns, and
    /// each later change before the write that made it completes.
    pub fn open(
        settings: StoreSettings,
        follower: impl FnMut(Changes) + Send + 'static,
    ) -> Result<Self, StoreError> {
        let _lock = FolderLock::shared(&settings.folder)?;
        let db = Db::open(&settings)?;
        if !settings.is_edge {
            db.init_time_zones()?;
            db.log_unlogged_visits()?;
        }
        time_zone::set_display_time_zone(&settings.time_zone);
        backup::remove_scratch(&settings.folder);
        Ok(Self(Arc::new(Inner {
            reader: Pool::start("store-read", READ_QUEUE, [db.reader()?])?,
            bulk_reader: Pool::start("store-bulk", READ_QUEUE, [db.reader()?, db.reader()?])?,
            spoolers: Pool::start(
                "store-spool",
                READ_QUEUE,
                vec![db.spool.clone(); SPOOL_THREADS],
            )?,
            spool: db.spool.clone(),
            clock: db.clock.clone(),
            writer: Writer::start(db, Box::new(follower))?,
            settings,
            _lock,
        })))
    }

    pub fn time_zone(&self) -> &TimeZone {
        &self.0.settings.time_zone
    }

    /// The time zone that an edge proposes for its campus. Empty if it has none of its own.
    pub fn own_time_zone_name(&self) -> String {
        let settings = &self.0.settings;
        (settings
            .time_zone_name
            .clone()
            .filter(|_| settings.has_own_time_zone))
        .unwrap_or_default()
    }

    pub fn folder(&self) -> &std::path::Path {
        &self.0.settings.folder
    }

    /// Whether a copy of the data folder would hold the master key too.
    pub fn has_key_inside(&self) -> bool {
        key_file::is_inside(&self.0.settings)
    }

    /// Runs `change` atomically. `Ok` means that it is on disk, and an `Err` from it rolls it back.
    /// Once queued it runs even if this future is dropped.
    pub async fn write<T, E>(
        &self,
        change: impl FnOnce(&Db) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
    {
        self.0.writer.write(change).await
    }

    /// Runs a short `query` on one consistent view.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Db) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.0
            .reader
            .run(|db| db.in_read_transaction(query))
            .await?
    }

    /// Like [`Self::read`], on threads that gate requests do not use: for listings and subscribers.
    pub async fn read_bulk<T, E>(
        &self,
        query: impl FnOnce(&Db) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
    {
        let read = self
            .0
            .bulk_reader
            .run(|db| db.in_read_transaction(|db| Ok(query(db))));
        read.await.map_err(StoreError::from)??
    }

    /// Seals a capture's frames into a file, which is kept only if a write then refers to it.
    pub async fn spool(&self, parts: Vec<Bytes>) -> Result<SpooledFrames, StoreError> {
        self.0
            .spoolers
            .run(move |spool| spool.write(&parts))
            .await?
    }

    pub async fn read_spooled(&self, frames: SpooledFrames) -> Result<Vec<Bytes>, StoreError> {
        self.0
            .spoolers
            .run(move |spool| spool.read(&frames))
            .await?
    }

    /// Signals each new event and change, whichever process wrote it.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.0.writer.news()
    }

    /// Commits what is queued and refuses further writes. Blocks.
    pub fn close(&self) {
        self.0.writer.close();
    }
}
