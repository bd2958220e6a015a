//! A durable queue of what a gate has yet to deliver: its offline decisions, in which people are
//! opaque keys, and undecided attendance attempts, which are encrypted.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use menshen_gate_protocol::wire::MAX_EVENTS;
use menshen_runtime::thread_pool::Pool;
use menshen_store::{Key, OfflineEvent};
use rusqlite::{Connection, OptionalExtension};
use tokio::sync::Notify;

use crate::Attempt;

/// About 100 MB. Past it the gate makes no offline decisions, since it could not record them.
const MAX_ENTRIES: u64 = 200_000;
/// With attempts in it, the file may grow to this.
const MAX_BYTES: i64 = 1 << 30;

pub struct Outbox {
    sql: Pool<Connection>,
    count: Cell<u64>,
    /// `None` for an in-memory outbox.
    key_file: Option<PathBuf>,
    pub pushed: Notify,
}

impl Outbox {
    /// Without a folder it is in memory, and holds only rejections.
    pub fn open(folder: Option<&Path>, key_file: Option<PathBuf>) -> Result<Self> {
        let open = || -> Result<_> {
            let sql = folder.map_or_else(Connection::open_in_memory, |it| {
                Connection::open(it.join("outbox.db"))
            })?;
            sql.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
                 CREATE TABLE IF NOT EXISTS events (number INTEGER PRIMARY KEY AUTOINCREMENT, event TEXT NOT NULL) STRICT;
                 CREATE TABLE IF NOT EXISTS attempts (number INTEGER PRIMARY KEY AUTOINCREMENT, head BLOB NOT NULL, body BLOB NOT NULL) STRICT",
            )?;
            let both = "SELECT (SELECT count(*) FROM events) + (SELECT count(*) FROM attempts)";
            let count: i64 = sql.query_row(both, [], |row| row.get(0))?;
            Ok(Self {
                sql: Pool::start("outbox", 64, [sql])?,
                count: count.unsigned_abs().into(),
                key_file: folder.map(|it| key_file.unwrap_or_else(|| it.join("outbox.key"))),
                pushed: Notify::new(),
            })
        };
        open().context("cannot open outbox.db in the state folder")
    }

    pub fn len(&self) -> u64 {
        self.count.get()
    }

    /// It is on disk when this returns.
    pub async fn push(&self, event: &OfflineEvent) -> Result<()> {
        ensure!(
            self.len() < MAX_ENTRIES,
            "the outbox has its limit of {MAX_ENTRIES} events"
        );
        let json = serde_json::to_string(event)?;
        self.sql
            .run(move |sql| sql.execute("INSERT INTO events (event) VALUES (?)", [json]))
            .await??;
        self.count.update(|count| count + 1);
        self.pushed.notify_one();
        Ok(())
    }

    pub fn can_store_attempts(&self) -> bool {
        self.key_file.is_some()
    }

    /// It is on disk when this returns.
    pub async fn push_attempt(&self, attempt: Attempt) -> Result<()> {
        let key_file = self
            .key_file
            .clone()
            .context("the gate has no state folder")?;
        let push = move |sql: &Connection| {
            let used = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
            ensure!(
                sql.query_row(used, [], |row| row.get::<_, i64>(0))? < MAX_BYTES,
                "the outbox has its limit of 1 GiB"
            );
            let key = Key::read_or_create(&key_file)?;
            let head = key.seal("attempt", &[], &serde_json::to_vec(&attempt)?)?;
            sql.execute(
                "INSERT INTO attempts (head, body) VALUES (?, ?)",
                (head, key.seal("frames", &[], &attempt.body)?),
            )?;
            Ok(())
        };
        self.sql.run(push).await??;
        self.count.update(|count| count + 1);
        self.pushed.notify_one();
        Ok(())
    }

    /// Like [`Self::flush_events`], but one attempt at a time.
    pub async fn flush_attempts(&self, send: impl AsyncFn(Attempt) -> Result<()>) -> Result<u64> {
        let mut sent = 0;
        while let Some(key_file) = self.key_file.clone() {
            let Some((number, attempt)) = self
                .sql
                .run(move |sql| oldest_attempt(sql, &key_file))
                .await??
            else {
                break;
            };
            match attempt {
                Ok(attempt) => send(attempt).await?,
                Err(error) => tracing::error!("an attendance attempt is lost: {error:#}"),
            }
            self.sql
                .run(move |sql| sql.execute("DELETE FROM attempts WHERE number = ?", [number]))
                .await??;
            self.count.update(|count| count.saturating_sub(1));
            sent += 1;
        }
        if sent > 0 {
            // Otherwise their frames would stay in the WAL.
            self.sql
                .run(|sql| sql.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)"))
                .await??;
        }
        Ok(sent)
    }

    /// Passes the events to `send`, oldest first, and deletes those sent. Returns how many.
    pub async fn flush_events(
        &self,
        send: impl AsyncFn(Vec<serde_json::Value>) -> Result<()>,
    ) -> Result<u64> {
        let mut sent = 0;
        loop {
            let read = |sql: &Connection| -> rusqlite::Result<Vec<(i64, String)>> {
                let mut oldest =
                    sql.prepare("SELECT number, event FROM events ORDER BY number LIMIT ?")?;
                oldest
                    .query_map([MAX_EVENTS as i64], |row| row.try_into())?
                    .collect()
            };
            let page = self.sql.run(read).await??;
            let Some(&(last, _)) = page.last() else {
                return Ok(sent);
            };
            send(
                page.iter()
                    .map(|(_, json)| serde_json::from_str(json))
                    .collect::<Result<_, _>>()?,
            )
            .await?;
            let gone = self
                .sql
                .run(move |sql| sql.execute("DELETE FROM events WHERE number <= ?", [last]))
                .await?? as u64;
            self.count.update(|count| count.saturating_sub(gone));
            sent += gone;
        }
    }
}

fn oldest_attempt(sql: &Connection, key_file: &Path) -> Result<Option<(i64, Result<Attempt>)>> {
    let oldest = "SELECT number, head, body FROM attempts ORDER BY number LIMIT 1";
    let Some((number, head, body)) = sql
        .query_row(oldest, [], |row| <(i64, Vec<u8>, Vec<u8>)>::try_from(row))
        .optional()?
    else {
        return Ok(None);
    };
    let key = Key::read(key_file)?.with_context(|| format!("{key_file:?} is missing"))?;
    let open = || {
        let mut attempt: Attempt = serde_json::from_slice(&key.open("attempt", &[], &head)?)?;
        attempt.body = key.open("frames", &[], &body)?.to_vec().into();
        Ok(attempt)
    };
    Ok(Some((number, open())))
}
