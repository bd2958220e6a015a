//! Brings a store of any earlier format up to this release's.

use std::path::Path;

use rusqlite::Connection;

use crate::StoreError;

/// Format N is the first N steps. A released step is never edited: add the next one, and a
/// fixture of the new format beside `fixtures/format-1.sql`. The last release's process keeps
/// running during an upgrade, so its queries must still work after the step.
pub(super) const STEPS: &[&str] = &[
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
];

/// "MNSH", in the file's header.
const APPLICATION_ID: u32 = 0x4d4e_5348;

/// Returns the file's format, if it is a Menshen store that `steps` cover. Writes nothing.
pub(super) fn format(sql: &Connection, file: &Path, steps: &[&str]) -> Result<usize, StoreError> {
    let header = "
        SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
        FROM pragma_application_id, pragma_user_version";
    let (application, found, tables): (i64, u32, u32) =
        sql.query_row(header, [], |row| row.try_into())?;
    let (file, known) = (file.to_owned(), steps.len() as u32);
    if application != i64::from(APPLICATION_ID) && (application, found, tables) != (0, 0, 0) {
        Err(StoreError::NotAStore { file })
    } else if found > known {
        Err(StoreError::NewerFormat { file, found, known })
    } else {
        Ok(found as usize)
    }
}

/// Runs inside the caller's transaction, so a failed step leaves the old format whole.
pub(super) fn apply(sql: &Connection, file: &Path, steps: &[&str]) -> Result<(), StoreError> {
    for (done, step) in steps.iter().enumerate().skip(format(sql, file, steps)?) {
        sql.execute_batch(step)?;
        sql.pragma_update(None, "application_id", APPLICATION_ID)?;
        sql.pragma_update(None, "user_version", done as u32 + 1)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "CREATE TABLE t (a); INSERT INTO t VALUES (1);";

    fn migrate(sql: &mut Connection, steps: &[&str]) -> Result<(), StoreError> {
        let transaction = sql.transaction()?;
        apply(&transaction, Path::new("test.db"), steps)?;
        Ok(transaction.commit()?)
    }

    #[test]
    fn each_step_runs_once_and_a_failed_one_changes_nothing() {
        let mut sql = Connection::open_in_memory().unwrap();
        let value = |sql: &Connection| sql.query_row("SELECT a FROM t", [], |row| row.get(0));
        let second = "UPDATE t SET a = a + 1;";
        migrate(&mut sql, &[FIRST]).unwrap();

        migrate(&mut sql, &[FIRST, second, "nonsense"]).unwrap_err();
        assert_eq!(value(&sql), Ok(1));

        migrate(&mut sql, &[FIRST, second]).unwrap();
        migrate(&mut sql, &[FIRST, second]).unwrap();
        assert_eq!(value(&sql), Ok(2));
    }

    #[test]
    fn the_first_releases_process_keeps_its_anti_passback_through_an_upgrade() {
        let mut sql = Connection::open_in_memory().unwrap();
        migrate(&mut sql, STEPS).unwrap();
        let state = || {
            let read =
                "SELECT direction, passback_until, (SELECT until FROM presence) FROM passages";
            sql.query_row(read, [], |row| {
                <(String, Option<i64>, Option<i64>)>::try_from(row)
            })
        };

        let enter =
            "INSERT OR REPLACE INTO presence (person, zone, until) VALUES (x'01', 'lab', ?)";
        sql.execute(enter, [i64::MAX]).unwrap();
        assert_eq!(state(), Ok(("in".into(), Some(i64::MAX), Some(i64::MAX))));

        let leave = "DELETE FROM presence WHERE person = x'01' AND zone = 'lab'";
        sql.execute(leave, []).unwrap();
        assert_eq!(state(), Ok(("out".into(), None, None)));
    }

    #[test]
    fn another_programs_database_is_refused() {
        let mut sql = Connection::open_in_memory().unwrap();
        sql.execute_batch(FIRST).unwrap();

        let error = migrate(&mut sql, STEPS).unwrap_err().to_string();

        assert!(error.contains("test.db is not a Menshen store"), "{error}");
    }
}
