//! A deterministic simulator: a pure client and an in-memory broker in virtual time.
//!
//! One seed decides the settings, the application's calls, how reads and writes are split, and the
//! faults. A task runs only when the client names its token, and the driver only when the client
//! asks for it, so a lost wake-up is a failure. Invariants are checked after every step. Then the
//! faults stop, the client must recover, and every outcome is held against what the broker has.
//!
//! ```
//! use exuvia_testkit::sim::{Mode, Protocol, Simulation};
//!
//! let coverage = Simulation::new(Protocol::Nats, Mode::Honest).run(0..20)?;
//! assert!(coverage["a publish is accepted"] > 0);
//! # Ok::<(), exuvia_testkit::sim::Failure>(())
//! ```

mod amqp;
mod app;
mod dice;
mod driver;
#[cfg(feature = "jetstream")]
mod jetstream;
mod nats;
mod payload;
mod world;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

use app::Journal;
pub(crate) use dice::Dice;

/// How often each situation of interest came about.
pub type Coverage = BTreeMap<&'static str, u64>;

/// Which client runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// AMQP 0-9-1.
    Amqp,
    /// Core NATS.
    Nats,
    /// JetStream publishers, and pull and ordered consumers, against a scripted stream.
    #[cfg(feature = "jetstream")]
    JetStream,
}

/// How the server behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It fails in every way, but what it says is true.
    Honest,
    /// Its bytes are also damaged and forged. Outcomes can then be false, so the checks are those
    /// on panics, deadlines, wake-ups, memory and the contract with the driver.
    Hostile,
}

/// A kind of run.
#[derive(Clone, Copy, Debug)]
pub struct Simulation {
    protocol: Protocol,
    mode: Mode,
}

/// A run that broke an invariant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("seed {seed} failed: {message}")]
#[non_exhaustive]
pub struct Failure {
    /// What to give [`Simulation::trace`].
    pub seed: u64,
    /// Which invariant.
    pub message: String,
}

impl Simulation {
    /// Runs of one client against one kind of server.
    pub fn new(protocol: Protocol, mode: Mode) -> Self {
        Self { protocol, mode }
    }

    /// Runs each seed, up to the first that fails.
    pub fn run(self, seeds: impl IntoIterator<Item = u64>) -> Result<Coverage, Failure> {
        let journal = Rc::default();
        for seed in seeds {
            self.attempt(seed, &journal)?;
        }
        Ok(journal.take().coverage)
    }

    /// Runs one seed, and tells all that happened, a line for each step. A failure is the last.
    pub fn trace(self, seed: u64) -> String {
        let journal = Rc::new(RefCell::new(Journal::default()));
        journal.borrow_mut().trace = Some(String::new());
        let failure = self.attempt(seed, &journal).err();
        let mut trace = journal.take().trace.unwrap_or_default();
        trace.extend(failure.map(|failure| format!("{failure}\n")));
        trace
    }

    /// Runs with the decisions that `bytes` make, and panics at a failure.
    pub(crate) fn follow(self, bytes: &[u8]) {
        self.play(Dice::scripted(bytes), Rc::default());
    }

    fn attempt(self, seed: u64, journal: &Rc<RefCell<Journal>>) -> Result<(), Failure> {
        let play = AssertUnwindSafe(|| self.play(Dice::seeded(seed), Rc::clone(journal)));
        panic::catch_unwind(play).map_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            let message = text.unwrap_or("a panic").into();
            Failure { seed, message }
        })
    }

    fn play(self, dice: Dice, journal: Rc<RefCell<Journal>>) {
        match self.protocol {
            Protocol::Amqp => world::run::<amqp::Amqp>(dice, self.mode, journal),
            #[cfg(feature = "jetstream")]
            Protocol::JetStream => world::run::<jetstream::JetStream>(dice, self.mode, journal),
            Protocol::Nats => world::run::<nats::Nats>(dice, self.mode, journal),
        }
    }
}
