//! What the other crates' tests share.

use proptest::test_runner::{Config, RngSeed};

/// Makes a property test try the same cases on every run.
pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
