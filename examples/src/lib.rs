//! What the examples share: the command line, the log of events, and two loops with no async.

mod lines;
#[cfg(doctest)]
mod manual;
mod polled;
mod pumped;

use std::fmt::Display;
use std::process::ExitCode;
use std::thread::{self, JoinHandle};

use exuvia_bare_examples::console::exit;
pub use exuvia_bare_examples::console::{
    Protocol, Result, arguments, consumer_arguments, note, parse_count, print,
};
use exuvia_mio::Events;
use exuvia_mio::amqp::Message;
use exuvia_mio::link::Lifecycle;
pub use lines::{Input, Line, MALFORMED, failures, publish_lines, publisher_arguments};
pub use polled::Polled;
pub use pumped::Pumped;

/// An AMQP message for `QUEUE` or `EXCHANGE/KEY`. A queue with a slash in its name is `/QUEUE`.
pub fn amqp_message<'a>(target: &'a [u8], body: &'a [u8]) -> Message<'a> {
    match target.iter().position(|byte| *byte == b'/') {
        Some(slash) => Message::to(&target[..slash], &target[slash + 1..], body),
        None => Message::to_queue(target, body),
    }
}

/// A program's stderr: lifecycle events as they happen, and the fatal error last.
#[derive(Debug, Default)]
pub struct Log(Vec<JoinHandle<()>>);

impl Log {
    /// Notes a client's events until it has ended.
    pub fn follow<C: Lifecycle<Event: Display> + Send>(&mut self, mut events: Events<C>) {
        self.0.push(thread::spawn(move || {
            while let Ok(Some(event)) = events.wait_next() {
                note(event);
            }
        }));
    }

    /// Waits until the clients have closed, which dropping them starts, and reports `result`.
    pub fn finish(self, result: Result) -> ExitCode {
        for follower in self.0 {
            let _ = follower.join();
        }
        exit(result)
    }
}
