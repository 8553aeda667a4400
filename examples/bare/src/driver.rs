//! What an application needs from a loop, and what every loop needs from the system.

use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};
use std::time::{self, Duration};

// Both protocol crates export these same items.
use exuvia_nats_proto::{Instant, Lifecycle, Operation, Step};

use crate::console::{Result, note};

/// A loop with one client on it.
pub trait Driver<C: Lifecycle<Event: Display>>: Sized {
    /// Makes the client, which dials at the first turn.
    fn new(config: C::Config) -> Result<Self>;

    /// The client, for use between turns.
    fn client(&mut self) -> &mut C;

    /// Does what the client asks for. It sleeps only if there is no news for the application.
    fn turn(&mut self) -> Result;

    /// Whether the client has exited.
    fn has_ended(&self) -> bool;

    /// Turns the loop until `step` is done, and writes the client's events to stderr.
    fn until<T>(&mut self, mut step: impl FnMut(&mut C) -> Step<T>) -> Result<T> {
        loop {
            note_events(self.client());
            match step(self.client()) {
                Step::Done(value) => return Ok(value),
                Step::Wait(_) => self.turn()?,
            }
        }
    }

    /// Turns the loop until `operation` has its result.
    fn finish<O: Operation<C>>(&mut self, mut operation: O) -> Result<O::Output> {
        self.until(|client| operation.advance(client))
    }
}

/// Connects to `urls`, does `work`, and then closes in good order however that went.
pub fn run<C, D>(urls: &str, work: impl FnOnce(&mut D) -> Result) -> Result
where
    C: Lifecycle<Event: Display>,
    D: Driver<C>,
{
    let config = urls.parse::<C::Config>().map_err(Into::<C::Error>::into)?;
    let mut driver = D::new(config)?;
    loop {
        match driver.client().poll_connected() {
            Step::Done(connected) => break connected?,
            Step::Wait(_) => driver.turn()?,
        }
    }
    let result = work(&mut driver);
    driver.client().shut_down();
    while !driver.has_ended() {
        driver.turn()?;
    }
    note_events(driver.client());
    result
}

fn note_events<C: Lifecycle<Event: Display>>(client: &mut C) {
    while let Some(event) = client.poll_event() {
        note(event);
    }
}

/// The system's monotonic clock, in the client's terms.
#[derive(Clone, Copy, Debug)]
pub struct Clock(time::Instant);

impl Clock {
    /// Keeps a deadline of "never" within what system calls take.
    const LONGEST_WAIT: Duration = Duration::from_hours(24);

    /// A clock whose origin is now.
    pub fn start() -> Self {
        Self(time::Instant::now())
    }

    /// The time to pass to the client.
    pub fn now(self) -> Instant {
        Instant::ZERO + self.0.elapsed()
    }

    /// How long a loop may sleep, given the client's `poll_timeout`.
    pub fn until(self, deadline: Option<Instant>) -> Duration {
        (deadline.unwrap_or(Instant::NEVER) - self.now()).min(Self::LONGEST_WAIT)
    }
}

/// A seed for a client. The standard library draws its hash keys from the operating system.
pub fn seed() -> u64 {
    RandomState::new().hash_one(())
}
