//! The folder of real models and photos that `MENSHEN_TEST_DATA` names.

use std::path::{Path, PathBuf};

/// A path in that folder.
#[track_caller]
pub fn test_data(name: impl AsRef<Path>) -> PathBuf {
    let named = std::env::var_os("MENSHEN_TEST_DATA").unwrap_or_default();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(&named);
    assert!(
        !named.is_empty() && folder.is_dir(),
        "MENSHEN_TEST_DATA must name the folder of models and photos (see docs/testing.md), and is {named:?}"
    );
    folder.join(name)
}
