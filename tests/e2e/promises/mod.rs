//! Backward compatibility of public interfaces and stored data.

mod stored;
mod surface;

use std::path::{Path, PathBuf};

fn kept(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/released")
        .join(name)
}
