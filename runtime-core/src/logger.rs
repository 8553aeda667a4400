//! Passing a client's events to `tracing`.

use std::iter;

use exuvia_link::parts::Loggable;
use exuvia_link::{EventCursor, Lifecycle};

/// Logs each of a client's events once, under the target `exuvia`.
///
/// It takes two steps, so that a lock can be given back in between: a subscriber may use the client.
#[derive(Debug, Default)]
pub struct Logger(EventCursor);

impl Logger {
    /// The events since the last call. Call it when [`EVENTS`](exuvia_link::Token::EVENTS) is ready.
    /// Other readers still get them.
    #[cold]
    #[must_use = "they are still to be logged"]
    pub fn collect<C: Lifecycle>(&mut self, client: &mut C) -> Vec<C::Event> {
        iter::from_fn(|| client.next_event(&mut self.0).done()?).collect()
    }

    /// Logs trouble as a warning, and anything else as information.
    #[cold]
    pub fn log(event: &impl Loggable) {
        if event.is_trouble() {
            tracing::warn!(target: "exuvia", "{event}");
        } else {
            tracing::info!(target: "exuvia", "{event}");
        }
    }
}
