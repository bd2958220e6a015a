//! The gate's own decisions, on disk until a node has them. People are in it by opaque keys.

use std::cell::Cell;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;
use tokio::sync::Notify;

use crate::client::wire::MAX_EVENTS;
use crate::store::{OfflineEvent, Pool};

/// About 100 MB. Past it the gate decides nothing by itself, since that could not be recorded.
const MOST: u64 = 200_000;

pub struct Outbox {
    sql: Pool<Connection>,
    count: Cell<u64>,
    pub filled: Notify,
}

impl Outbox {
    /// With no folder it is in memory, and takes only refusals.
    pub fn open(folder: Option<&Path>) -> Result<Self> {
        let open = || -> Result<_> {
            let sql = folder.map_or_else(Connection::open_in_memory, |it| {
                Connection::open(it.join("outbox.db"))
            })?;
            sql.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
                 CREATE TABLE IF NOT EXISTS events (number INTEGER PRIMARY KEY AUTOINCREMENT, event TEXT NOT NULL) STRICT",
            )?;
            let count: i64 = sql.query_row("SELECT count(*) FROM events", [], |row| row.get(0))?;
            Ok(Self {
                sql: Pool::start("outbox", 64, [sql])?,
                count: count.unsigned_abs().into(),
                filled: Notify::new(),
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
            self.len() < MOST,
            "the outbox has its limit of {MOST} events"
        );
        let json = serde_json::to_string(event)?;
        self.sql
            .run(move |sql| sql.execute("INSERT INTO events (event) VALUES (?)", [json]))
            .await??;
        self.count.update(|count| count + 1);
        self.filled.notify_one();
        Ok(())
    }

    /// Hands them to `send`, oldest first, and removes what that takes. Returns how many.
    pub async fn empty(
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
