//! A check for the author of a driver: does it keep the contract of [`Machine`](exuvia_link::Machine)?
//!
//! The driver is given a [`Probe`] in the place of a protocol's client. The probe dials a scripted
//! server on a loopback port, and does what that tells it, so each case is forced and not left to
//! chance: cuts, short writes, late input, timers, paused reads, a refused dial, TLS and the close.
//!
//! ```
//! use std::time::Duration;
//!
//! use exuvia_link::Lifecycle;
//! use exuvia_testkit::driver_check::{self, Probe};
//!
//! # fn my_loop(_: Probe) {}
//! # fn test() -> Result<(), driver_check::Failures> {
//! driver_check::run(Duration::from_secs(30), |script| my_loop(Probe::new(script, 0)))
//! # }
//! ```

mod cases;
mod probe;
mod stage;

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, panic, thread};

pub use probe::{Probe, ProbeError, Script};
use stage::Stage;

/// Runs every case at once, each with its own call of `drive` on a thread of its own.
///
/// `drive` makes a [`Probe`] from the script, which is its `Config`, and returns when that has
/// exited. A case fails if any one step takes longer than `patience`. A driver that passes needs
/// about a second; the thread of one that hangs is left behind.
pub fn run(
    patience: Duration,
    drive: impl Fn(Script) + Send + Sync + 'static,
) -> Result<(), Failures> {
    let drive = Arc::new(drive);
    let running = cases::ALL.map(|(name, case)| {
        let drive = Arc::clone(&drive);
        let play = move || {
            let mut stage = Stage::open(patience, move |script| drive(script))?;
            let played = case(&mut stage).and_then(|()| stage.close());
            stage.breach().map_or(played, Err)
        };
        (name, thread::spawn(play))
    });
    let mut failures = Vec::new();
    for (name, thread) in running {
        let result = thread.join().unwrap_or_else(|it| panic::resume_unwind(it));
        failures.extend(result.err().map(|problem| (name, problem)));
    }
    match failures.is_empty() {
        true => Ok(()),
        false => Err(Failures(failures)),
    }
}

/// The cases that a driver failed.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
pub struct Failures(Vec<(&'static str, String)>);

impl Failures {
    /// The name of each case, and what went wrong in it.
    pub fn cases(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.0.iter().map(|(name, problem)| (*name, &**problem))
    }
}

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the driver failed its check:")?;
        (self.cases()).try_for_each(|(name, problem)| write!(f, "\n  {name}: {problem}"))
    }
}

/// As `Display`, since a test shows this one.
impl fmt::Debug for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
