//! Says once that the tests of real faces did not run, and how to run them.

use std::io::{Write, stderr};

const NOTICE: &str = "
================================================================================
The tests that need real models and photos are IGNORED. To run them, set
MENSHEN_TEST_DATA to the folder that docs/testing.md describes.
================================================================================
";

#[test]
fn is_present_or_its_absence_is_announced() {
    if cfg!(test_data) {
        assert!(crate::harness::test_data("models").is_dir());
    } else {
        // The test runner hides what `eprintln!` writes.
        stderr().write_all(NOTICE.as_bytes()).unwrap();
    }
}
