//! The cache's disk tier: a byte store in SQLite. Transactions make it crash-safe, and each entry
//! has a checksum, which SQLite lacks.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, io};

use anyhow::{Result, ensure};
use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, Params};

const FILE: &str = "cache.db";
const FORMAT: i64 = 2;
const PAGE: usize = 4096;
/// The write-ahead log is emptied at this size.
const LOG: usize = 4 << 20;
const HEAD_NAME: &str = "head";

/// Identifies a response's body, along with its head and all of its parts.
pub type BodyId = [u8; 16];

pub struct NewHead<'a> {
    pub id: BodyId,
    pub key: &'a [u8],
    /// The request headers that it varies on. It replaces any head with the same `key` and `vary`.
    pub vary: &'a [u8],
    pub record: &'a [u8],
    /// The limit for one key. The oldest variants are removed.
    pub max_variants: usize,
}

pub enum Selection<'a> {
    KeyPrefix(&'a [u8]),
    Tag(&'a [u8]),
}

pub struct StoredHead {
    pub record: Bytes,
    pub expired_at: Option<SystemTime>,
}

pub struct Db {
    sql: Connection,
    page_budget: i64,
    lru_clock: i64,
}

/// Removes the files, if there are any.
pub fn discard(dir: &Path) -> io::Result<()> {
    for suffix in ["-wal", "-shm", ""] {
        match fs::remove_file(dir.join(format!("{FILE}{suffix}"))) {
            Err(error)
                if !matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                return Err(error);
            }
            _ => {}
        }
    }
    Ok(())
}

fn checksum(address: [&[u8]; 2], bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    address
        .into_iter()
        .chain([bytes])
        .for_each(|piece| hasher.update(piece));
    hasher.finalize()
}

impl Db {
    /// An eighth of `size` is reserved for the write-ahead log, which must fit the largest entry.
    pub fn open(dir: &Path, size: usize) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let sql = Connection::open(dir.join(FILE))?;
        sql.execute_batch(&format!(
            "PRAGMA page_size = {PAGE}; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
             PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = {LOG}; PRAGMA wal_autocheckpoint = {}",
            LOG / PAGE / 2,
        ))?;
        let mut db = Self {
            sql,
            page_budget: ((size - size / 8 - LOG) / PAGE) as i64,
            lru_clock: 0,
        };
        if db.query_i64("PRAGMA user_version")? == 0 {
            db.sql
                .execute_batch(concat!("BEGIN;", include_str!("schema.sql"), "COMMIT"))?;
        }
        ensure!(
            db.query_i64("PRAGMA user_version")? == FORMAT,
            "it is in another release's format"
        );
        ensure!(
            db.query_i64("PRAGMA page_count")? <= ((size - LOG) / PAGE) as i64,
            "it is larger than cache.disk"
        );
        db.lru_clock = db.query_i64("SELECT coalesce(max(used), 0) FROM entries")?;
        Ok(db)
    }

    fn query_i64(&self, sql: &str) -> Result<i64> {
        Ok(self
            .sql
            .prepare_cached(sql)?
            .query_row([], |row| row.get(0))?)
    }

    fn execute(&self, sql: &str, values: impl Params) -> Result<usize> {
        Ok(self.sql.prepare_cached(sql)?.execute(values)?)
    }

    /// After an error the whole file is discarded, so there is nothing to roll back.
    pub fn transaction<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.execute("BEGIN", [])?;
        let result = work(self)?;
        self.execute("COMMIT", [])?;
        Ok(result)
    }

    /// An entry that fails its checksum is removed, and is a miss.
    fn read(&mut self, entry: i64, address: [&[u8]; 2]) -> Result<Option<Bytes>> {
        let sql = "SELECT sum, bytes FROM contents WHERE entry = ?";
        let found: Option<(u32, Vec<u8>)> = self
            .sql
            .prepare_cached(sql)?
            .query_row([entry], |row| row.try_into())
            .optional()?;
        let Some((_, bytes)) = found.filter(|(sum, bytes)| *sum == checksum(address, bytes)) else {
            self.execute("DELETE FROM entries WHERE number = ?", [entry])?;
            return Ok(None);
        };
        self.lru_clock += 1;
        self.execute(
            "UPDATE entries SET used = ? WHERE number = ?",
            [self.lru_clock, entry],
        )?;
        Ok(Some(bytes.into()))
    }

    /// The newest first.
    pub fn heads(&mut self, key: &[u8]) -> Result<Vec<StoredHead>> {
        let sql = "SELECT number, expired_at FROM entries WHERE key = ? ORDER BY number DESC";
        let rows: Vec<(i64, Option<i64>)> = self
            .sql
            .prepare_cached(sql)?
            .query_map([key], |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        let mut heads = Vec::new();
        for (entry, expired_at) in rows {
            let expired_at =
                expired_at.map(|millis| UNIX_EPOCH + Duration::from_millis(millis.max(0) as u64));
            heads.extend(
                self.read(entry, [key, b""])?
                    .map(|record| StoredHead { record, expired_at }),
            );
        }
        Ok(heads)
    }

    fn find(&self, id: BodyId, name: &str) -> Result<Option<i64>> {
        let sql = "SELECT number FROM entries WHERE body_id = ? AND name = ?";
        Ok(self
            .sql
            .prepare_cached(sql)?
            .query_row((id, name), |row| row.get(0))
            .optional()?)
    }

    pub fn part(&mut self, id: BodyId, name: &str) -> Result<Option<Bytes>> {
        match self.find(id, name)? {
            Some(entry) => self.read(entry, [&id, name.as_bytes()]),
            None => Ok(None),
        }
    }

    pub fn put_part(&mut self, id: BodyId, name: &str, bytes: &[u8]) -> Result<()> {
        if self.find(id, name)?.is_none() {
            self.insert(id, name, None, bytes)?;
        }
        Ok(())
    }

    pub fn put_head<'a>(
        &mut self,
        head: NewHead<'_>,
        tags: impl Iterator<Item = &'a [u8]>,
    ) -> Result<()> {
        let NewHead {
            id,
            key,
            vary: selector,
            record,
            max_variants,
        } = head;
        let sql = "
            DELETE FROM entries WHERE body_id <> ?3 AND body_id IN (
                SELECT body_id FROM entries WHERE key = ?1 AND (selector = ?2 OR number NOT IN (
                    SELECT number FROM entries WHERE key = ?1 ORDER BY number DESC LIMIT ?4)))";
        self.execute(sql, (key, selector, id, max_variants as i64 - 1))?;
        self.execute(
            "DELETE FROM entries WHERE body_id = ? AND name = ?",
            (id, HEAD_NAME),
        )?;
        let entry = self.insert(id, HEAD_NAME, Some((key, selector)), record)?;
        for tag in tags {
            self.execute("INSERT OR IGNORE INTO tags VALUES (?, ?)", (tag, entry))?;
        }
        Ok(())
    }

    fn insert(
        &mut self,
        id: BodyId,
        name: &str,
        keyed: Option<(&[u8], &[u8])>,
        bytes: &[u8],
    ) -> Result<i64> {
        let needed = (bytes.len() / (PAGE - 8)) as i64 + 8;
        let in_use =
            "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count";
        let evict =
            "DELETE FROM entries WHERE number = (SELECT number FROM entries ORDER BY used LIMIT 1)";
        while self.query_i64(in_use)? + needed > self.page_budget && self.execute(evict, [])? > 0 {}

        self.lru_clock += 1;
        let (key, selector) = keyed.unzip();
        let sql = "INSERT INTO entries (body_id, name, key, selector, used) VALUES (?, ?, ?, ?, ?)";
        self.execute(sql, (id, name, key, selector, self.lru_clock))?;
        let entry = self.sql.last_insert_rowid();
        let address = key.map_or([&id, name.as_bytes()], |key| [key, b""]);
        self.execute(
            "INSERT INTO contents VALUES (?, ?, ?)",
            (entry, checksum(address, bytes), bytes),
        )?;
        Ok(entry)
    }

    pub fn remove_body(&self, id: BodyId) -> Result<()> {
        self.execute("DELETE FROM entries WHERE body_id = ?", [id])
            .map(drop)
    }

    /// Removes the matching objects or, with `soft`, marks them as expired at that time.
    pub fn purge(
        &mut self,
        target: Selection<'_>,
        soft: Option<SystemTime>,
    ) -> Result<Vec<BodyId>> {
        let (sql, values) = match target {
            // The byte 0xff never occurs in a UTF-8 URL, nor at the start of a header name.
            Selection::KeyPrefix(start) => (
                "SELECT body_id FROM entries WHERE key >= ? AND key < ?",
                vec![start.to_vec(), [start, &[0xff][..]].concat()],
            ),
            Selection::Tag(tag) => (
                "SELECT body_id FROM tags JOIN entries ON number = entry WHERE tag = ?",
                vec![tag.to_vec()],
            ),
        };
        let values = rusqlite::params_from_iter(values);
        let ids: Vec<_> = self
            .sql
            .prepare_cached(sql)?
            .query_map(values, |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        let since_epoch = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default();
        let expired_at = soft.map(|time| since_epoch(time).as_millis() as i64);
        self.transaction(|db| {
            let expire = "UPDATE entries SET expired_at = coalesce(expired_at, ?) WHERE body_id = ? AND name = ?";
            ids.iter().try_for_each(|id| match expired_at {
                Some(moment) => db.execute(expire, (moment, id, HEAD_NAME)).map(drop),
                None => db.remove_body(*id),
            })
        })?;
        Ok(ids)
    }

    /// Checkpoints the log into the file, where damage to one entry cannot undo later changes.
    pub fn sync(&self) -> Result<()> {
        self.query_i64("PRAGMA wal_checkpoint(TRUNCATE)").map(drop)
    }
}
