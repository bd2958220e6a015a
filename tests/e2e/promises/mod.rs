//! What every later release keeps: the names that programs use, and what users have stored.

mod stored;
mod surface;

use std::path::{Path, PathBuf};

fn kept(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/released")
        .join(name)
}
