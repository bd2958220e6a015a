//! What a node keeps: people, zones, gates, the change log and the event journal, in SQLite.
//! Callers hand a closure to the store's own threads, so none of them ever waits on the disk.

mod attempts;
mod changes;
mod db;
mod error;
mod gates;
mod ids;
mod journal;
mod keys;
mod migrations;
mod people;
mod photos;
mod pool;
mod secret_file;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod words;
mod writer;
mod zones;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

pub use attempts::{Attempt, Finding, Idempotency, Recorded, Score};
pub use changes::{Change, ChangeNumber, Changes};
pub use db::Db;
pub use error::StoreError;
pub use gates::Gate;
pub use ids::{Digest, Fingerprint, GateId, GateKey, InvalidId, PersonId, PersonKey, ZoneId};
pub use journal::{Event, EventFilter, EventNumber, Identity, Kept};
pub use keys::random;
pub use people::{PeopleCursor, Person, Profile};
pub use photos::Template;
pub use pool::{Pool, PoolError};
pub use secret_file::{read_secret, write_secret};
pub use words::{Decision, Liveness, Purpose, Reason, Right};
pub use zones::{FalseAcceptTarget, LivenessCut, Zone};

use writer::Writer;

/// Reads that wait for a thread. Further callers wait their turn outside.
const READ_QUEUE: usize = 1024;

#[derive(Clone)]
pub struct Store(Arc<Threads>);

struct Threads {
    writer: Writer,
    reader: Pool<Db>,
    bulk_reader: Pool<Db>,
}

impl Store {
    /// Opens the store in `folder`, or creates it. `follower` is given the whole change log before
    /// this returns, and each later change before its writer hears that it is done.
    pub fn open(
        folder: &Path,
        event_retention: Duration,
        follower: impl FnMut(Changes) + Send + 'static,
    ) -> Result<Self, StoreError> {
        let db = Db::open(folder)?;
        Ok(Self(Arc::new(Threads {
            reader: Pool::start("store-read", READ_QUEUE, [db.reader(folder)?])?,
            bulk_reader: Pool::start("store-bulk", READ_QUEUE, [db.reader(folder)?])?,
            writer: Writer::start(db, event_retention, Box::new(follower))?,
        })))
    }

    /// Runs `change` atomically. `Ok` means that it is on disk; an `Err` from it undoes it.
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
        self.0.reader.run(|db| db.view(query)).await?
    }

    /// As [`Self::read`], on a thread that no door waits for: for listings and subscribers.
    pub async fn read_bulk<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Db) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.0.bulk_reader.run(|db| db.view(query)).await?
    }

    /// Signals each new event and change, whichever process wrote it.
    pub fn news(&self) -> watch::Receiver<()> {
        self.0.writer.news()
    }

    /// Commits what is queued and refuses further writes. Blocks.
    pub fn close(&self) {
        self.0.writer.close();
    }
}
