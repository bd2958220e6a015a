//! The web console's files. `build.rs` gathers them.

/// By their path under `/console/`. The page is `index.html`.
pub static FILES: &[(&str, &[u8])] = &include!(concat!(env!("OUT_DIR"), "/files.rs"));

/// The SHA-256 of the page's one inline script, in base64, for a content security policy.
pub const IMPORT_MAP_HASH: &str = env!("IMPORT_MAP_HASH");

/// Changes with any of the files.
pub const VERSION: &str = env!("FILES_HASH");
