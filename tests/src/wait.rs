//! Waiting on a condition.

use std::thread;
use std::time::{Duration, Instant};

/// How long a test waits before it fails. It is sized for a machine that is busy with other work.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `condition` holds. After [`PATIENCE`] it panics, naming `what` was awaited.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Polls until `attempt` gives a value. After [`PATIENCE`] it panics, naming `what` was awaited.
#[track_caller]
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    match poll(PATIENCE, attempt) {
        Some(value) => value,
        None => panic!("waited {PATIENCE:?} in vain for: {what}"),
    }
}

pub(crate) fn poll<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return Some(value);
        }
        let waited = started.elapsed();
        if waited > limit {
            return None;
        }
        // Short waits end promptly and long ones leave the processor to the broker.
        thread::sleep((waited / 8).clamp(Duration::from_micros(200), Duration::from_millis(50)));
    }
}
