//! Joins the bodies in `exuvia_testkit::fuzz` to libFuzzer.

use std::path::PathBuf;
use std::{env, fs};

/// Makes a fuzz target of the function `exuvia_testkit::fuzz::$name`.
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::write_seeds(stringify!($name)),
            |data: &[u8]| exuvia_testkit::fuzz::$name(data)
        );
    };
}

/// Writes the seeds of the target `name` into the folder `EXUVIA_FUZZ_CORPUS`, if that is set.
/// libFuzzer reads its corpus afterwards.
pub fn write_seeds(name: &str) {
    let Some(corpus) = env::var_os("EXUVIA_FUZZ_CORPUS").map(PathBuf::from) else {
        return;
    };
    let mut targets = exuvia_testkit::fuzz::TARGETS.iter();
    let target = targets.find(|target| target.name == name);
    let seeds = (target.expect("the target is listed in TARGETS").seeds)();
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), seed).expect("the corpus is writable");
    }
}
