//! A Python that has the clients of `requirements.txt`, for interop tests.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::process::run;

const REQUIREMENTS: &str = include_str!("../requirements.txt");

/// The interpreter of a virtual environment with pika and nats-py. The first use makes it, in the
/// user's cache.
#[must_use]
pub fn python() -> Command {
    static PYTHON: LazyLock<PathBuf> = LazyLock::new(install);
    let mut command = Command::new(&*PYTHON);
    // Unbuffered, and deaf to the user's own packages and variables.
    command.args(["-u", "-I"]);
    command
}

fn install() -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = cache.expect("a home folder").join("exuvia");
    fs::create_dir_all(&cache).expect("create the cache");
    let lock = File::create(cache.join("python.lock")).expect("create the lock");
    lock.lock().expect("wait for other test runs");

    let mut pins = DefaultHasher::new();
    REQUIREMENTS.hash(&mut pins);
    let folder = cache.join(format!("python-{:016x}", pins.finish()));
    let (python, complete) = (folder.join("bin/python"), folder.join("complete"));
    if !(complete.exists() && python.exists()) {
        run(Command::new("python3")
            .args(["-m", "venv", "--clear"])
            .arg(&folder));
        let pins = REQUIREMENTS.lines().filter(|line| !line.starts_with('#'));
        run(Command::new(&python)
            .args(["-m", "pip", "install", "--no-deps", "--only-binary=:all:"])
            .args(pins));
        File::create(complete).expect("mark the environment as complete");
    }
    python
}
