//! Opens `telemetry.db`, and brings its schema or a restored copy up to date.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use rusqlite::{Connection, TransactionBehavior};

pub const FILE: &str = "telemetry.db";

/// Schema version N is the first N migrations. Never edit a released one.
const MIGRATIONS: &[&str] = &[
    include_str!("1.sql"),
    include_str!("2.sql"),
    include_str!("3.sql"),
];
/// "MNST", in the file's header.
const APPLICATION_ID: i64 = 0x4d4e_5354;
/// How long to wait for another process's transaction, as during an upgrade.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

fn connect(file: &Path) -> rusqlite::Result<Connection> {
    let sql = Connection::open(file)?;
    sql.busy_timeout(BUSY_TIMEOUT)?;
    Ok(sql)
}

pub fn open_writer(file: &Path) -> Result<Connection> {
    // Traces contain client addresses. If this fails for a real reason, SQLite fails too.
    let mut private = OpenOptions::new();
    drop(private.write(true).create_new(true).mode(0o600).open(file));

    let mut sql = connect(file)?;
    schema_version(&sql)?;
    sql.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")?;
    let setup = sql.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let found = schema_version(&setup)?;
    for (done, step) in MIGRATIONS.iter().enumerate().skip(found) {
        setup.execute_batch(step)?;
        setup.pragma_update(None, "application_id", APPLICATION_ID)?;
        setup.pragma_update(None, "user_version", done as u32 + 1)?;
    }
    setup.commit()?;
    if found == 1 {
        // Free pages still contain phones' traces. A failure for lack of disk space is ignored.
        let _ = sql.execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);");
    }
    Ok(sql)
}

/// Adds what the data folder `newer` has recorded to one that was restored from its backup, so
/// that no usage is lost and no budget is given back.
pub fn catch_up(restored: &Path, newer: &Path) -> Result<()> {
    let (newer, copy) = (newer.join(FILE), restored.join(".newer-telemetry.db"));
    if !newer.exists() {
        return Ok(());
    }
    let merge = || {
        // An older release may have written it, and the original is left as it is.
        let path = copy.as_os_str().as_encoded_bytes();
        connect(&newer)?.execute("VACUUM INTO CAST(? AS TEXT)", [path])?;
        drop(open_writer(&copy)?);
        let mut sql = open_writer(&restored.join(FILE))?;
        sql.execute("ATTACH CAST(? AS TEXT) AS newer", [path])?;
        let merging = sql.transaction()?;
        let tables: Vec<String> = merging
            .prepare("SELECT name FROM sqlite_schema WHERE type = 'table'")?
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        // Every row has a key and only grows, so the newer one includes the older.
        for table in tables {
            merging.execute_batch(&format!(
                "INSERT OR REPLACE INTO main.{table} SELECT * FROM newer.{table}"
            ))?;
        }
        Ok(merging.commit()?)
    };
    let merged = merge();
    let _ = fs::remove_file(&copy);
    merged
}

pub fn open_reader(file: &Path) -> rusqlite::Result<Connection> {
    let sql = connect(file)?;
    sql.pragma_update(None, "query_only", true)?;
    Ok(sql)
}

fn schema_version(sql: &Connection) -> Result<usize> {
    let header = "
        SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
        FROM pragma_application_id, pragma_user_version";
    let (application, found, tables): (i64, u32, u32) =
        sql.query_row(header, [], |row| row.try_into())?;
    ensure!(
        application == APPLICATION_ID || tables == 0,
        "it is another program's database"
    );
    ensure!(
        found as usize <= MIGRATIONS.len(),
        "a newer release wrote it, in format {found}"
    );
    Ok(found as usize)
}
