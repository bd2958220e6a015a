//! One connection to the store, with the keys to read it. Each table's file adds its queries.

use std::cell::{Cell, RefCell};
use std::fs::OpenOptions;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, Row};

use crate::clock_jump::ClockJumpDetector;
use crate::keys::Keyring;
use crate::spool::{FileName, Spool};
use crate::{ChainLink, StoreError, StoreSettings, migrations};

pub(super) const FILE: &str = "menshen.db";

/// The wait for another process's transaction, as during an upgrade.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// The wait for readers to leave the write-ahead log. Gate requests wait meanwhile, so it is short
/// and is retried.
const SCRUB_TIMEOUT: Duration = Duration::from_millis(100);

const WRITER_SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA foreign_keys = ON;
    PRAGMA temp_store = MEMORY;
";

pub struct Db {
    pub(super) sql: Connection,
    pub(super) keys: Arc<Keyring>,
    pub(super) settings: Arc<StoreSettings>,
    /// The write-ahead log may still hold something that was erased.
    pub(super) needs_scrub: Cell<bool>,
    /// The write-ahead log may still hold a deleted capture's key. That scrub can wait until idle.
    pub(super) has_deleted_capture_keys: Cell<bool>,
    /// Lets an edge write data that its centre manages.
    pub(super) is_edge_write_allowed: Cell<bool>,
    pub(super) spool: Spool,
    /// Shared by all connections.
    pub(super) clock: Arc<ArcSwap<ClockJumpDetector>>,
    /// Spool files to remove after the transaction, unless a row refers to them.
    pub(super) files_to_check: RefCell<Vec<FileName>>,
}

impl Db {
    pub(super) fn open(settings: &StoreSettings) -> Result<Self, StoreError> {
        let file = settings.folder.join(FILE);
        // SQLite gives its side files the mode of this one. An existing file is not opened here,
        // since closing it would drop this process's locks on it.
        let mut private = OpenOptions::new();
        match private.write(true).create_new(true).mode(0o600).open(&file) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => {
                return Err(StoreError::file(&file, cause));
            }
            created => drop(created),
        }
        let open = || {
            let sql = connect(&file)?;
            migrations::format(&sql, &file, migrations::STEPS)?;
            sql.execute_batch(WRITER_SETTINGS)?;
            // On an error, dropping the connection rolls this back.
            sql.execute_batch("BEGIN IMMEDIATE")?;
            migrations::apply(&sql, &file, migrations::STEPS)?;
            let (keys, is_new) = Keyring::unlock(&sql, &settings.master_key)?;
            let keys = Arc::new(keys);
            let spool = Spool::new(&settings.folder, keys.clone());
            let watch = |latest| ClockJumpDetector::resuming(latest, Instant::now());
            let clock = Arc::new(ArcSwap::from_pointee(watch(Timestamp::UNIX_EPOCH)));
            let db = Self::new(sql, keys, Arc::new(settings.clone()), spool, clock);
            if is_new {
                db.set_audit_ends(ChainLink::START, ChainLink::START)?;
            }
            // A gate's replica is told the time, and expires nothing by itself.
            if !settings.is_gate_replica {
                db.clock.store(watch(db.latest_time()?).into());
                db.adopt_longer_retentions()?;
            }
            db.index_names()?;
            db.sql.execute_batch("COMMIT")?;
            // The last run may have died between an erasure and its scrub.
            db.needs_scrub.set(true);
            Ok(db)
        };
        open().map_err(|error| match error {
            StoreError::Sql(cause) => StoreError::Open { file, cause },
            other => other,
        })
    }

    pub(super) fn reader(&self) -> Result<Self, StoreError> {
        let sql = connect(&self.settings.folder.join(FILE))?;
        sql.pragma_update(None, "query_only", true)?;
        let (keys, settings) = (self.keys.clone(), self.settings.clone());
        Ok(Self::new(
            sql,
            keys,
            settings,
            self.spool.clone(),
            self.clock.clone(),
        ))
    }

    pub fn time_zone(&self) -> &TimeZone {
        &self.settings.time_zone
    }

    fn new(
        sql: Connection,
        keys: Arc<Keyring>,
        settings: Arc<StoreSettings>,
        spool: Spool,
        clock: Arc<ArcSwap<ClockJumpDetector>>,
    ) -> Self {
        Self {
            sql,
            spool,
            keys,
            settings,
            clock,
            needs_scrub: Cell::new(false),
            has_deleted_capture_keys: Cell::new(false),
            is_edge_write_allowed: Cell::new(false),
            files_to_check: RefCell::default(),
        }
    }

    /// Runs `query` in a read transaction.
    pub(super) fn in_read_transaction<T>(
        &self,
        query: impl FnOnce(&Self) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let _view = self.sql.unchecked_transaction()?;
        query(self)
    }

    /// Checkpoints and truncates the write-ahead log, if an erasure requires it.
    pub(super) fn scrub(&self) -> Result<(), StoreError> {
        if self.needs_scrub.get() {
            self.sql.busy_timeout(SCRUB_TIMEOUT)?;
            let blocked = self.query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
            self.sql.busy_timeout(BUSY_TIMEOUT)?;
            self.needs_scrub.set(blocked?);
        }
        Ok(())
    }

    /// Returns the number of rows changed.
    pub(super) fn execute(&self, sql: &str, params: impl Params) -> Result<usize, StoreError> {
        Ok(self.sql.prepare_cached(sql)?.execute(params)?)
    }

    pub(super) fn query_one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        Ok(self.sql.prepare_cached(sql)?.query_row(params, read)?)
    }

    pub(super) fn query_optional<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>, StoreError> {
        let mut statement = self.sql.prepare_cached(sql)?;
        Ok(statement.query_row(params, read).optional()?)
    }

    pub(super) fn query_all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, StoreError> {
        let mut statement = self.sql.prepare_cached(sql)?;
        let rows = statement.query_map(params, read)?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}

pub(super) fn connect(file: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let sql = Connection::open_with_flags(file, flags)?;
    sql.busy_timeout(BUSY_TIMEOUT)?;
    sql.set_prepared_statement_cache_capacity(128);
    Ok(sql)
}
