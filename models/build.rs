//! Tells tests whether `MENSHEN_TEST_DATA` names a folder of real models and photos.
//!
//! Sets `cfg(test_data)` if so, or if `CI` is set, where their absence must fail the tests.
//! Every package that has such tests uses this script.

use std::env;
use std::path::PathBuf;

fn main() {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let package = PathBuf::from(variable("CARGO_MANIFEST_DIR").expect("set by Cargo"));
    let root = package
        .ancestors()
        .find(|dir| dir.join("models/build.rs").is_file())
        .unwrap_or(&package);
    let folder = variable("MENSHEN_TEST_DATA").map(|folder| root.join(folder));

    println!("cargo::rustc-check-cfg=cfg(test_data)");
    println!("cargo::rerun-if-env-changed=CI");
    println!("cargo::rerun-if-env-changed=MENSHEN_TEST_DATA");
    if folder.is_some() || variable("CI").is_some() {
        println!("cargo::rustc-cfg=test_data");
    }
    // A test that fails for want of the folder shows this in the path that it could not read.
    let folder = folder.unwrap_or_else(|| "/MENSHEN_TEST_DATA is not set".into());
    println!("cargo::rustc-env=MENSHEN_TEST_DATA={}", folder.display());
}
