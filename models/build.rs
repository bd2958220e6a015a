//! Tells tests whether the models and photos in `../shared`, beside the repository, are there.
//!
//! Sets `cfg(shared_data)` if so, or if `CI` is set, where their absence must fail the tests.
//! `MENSHEN_SHARED` names the folder. The root package uses this script too.

use std::env;
use std::path::PathBuf;

fn main() {
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("set by Cargo"));
    let root = package
        .ancestors()
        .find(|dir| dir.join("models/build.rs").is_file())
        .unwrap_or(&package);
    let shared = root.parent().unwrap_or(root).join("shared");
    let sums = shared.join("models/SHA256SUMS");

    println!("cargo::rustc-check-cfg=cfg(shared_data)");
    println!("cargo::rustc-env=MENSHEN_SHARED={}", shared.display());
    println!("cargo::rerun-if-env-changed=CI");
    // Cargo rebuilds on every run when a watched path is missing, so a folder that appears later
    // is only noticed after `touch models/build.rs`.
    if sums.is_file() {
        println!("cargo::rerun-if-changed={}", sums.display());
    }
    if shared.join("models").is_dir() || env::var_os("CI").is_some() {
        println!("cargo::rustc-cfg=shared_data");
    }
}
