//! The store's promises, tested on real files.

mod attempts;
mod formats;
mod privacy;
mod writing;

use tempfile::TempDir;

use super::testing::*;
use super::*;

/// A connection with no threads around it.
fn connection() -> (TempDir, Db) {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::open(folder.path()).unwrap();
    db.sql.pragma_update(None, "synchronous", "OFF").unwrap();
    (folder, db)
}
