//! Property tests that run the same cases every time and write no files.

use proptest::test_runner::{Config, RngSeed};

pub(crate) fn config(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(4222),
        failure_persistence: None,
        ..Config::default()
    }
}
