//! Ending the client.
//!
//! ```text
//! Running -> Draining -> Flushing -> Closing -> Ended      the deadline leads to Ended at once
//! ```

use alloc::vec::Vec;

use exuvia_link::{Step, Token};

use super::{Client, Due};
use crate::connection::Connection;
use crate::{Error, Event};

#[derive(Debug)]
pub(super) enum Phase {
    Running,
    /// Nothing new is accepted. A broker's close-ok promises nothing about publishes, so their
    /// confirms come first, over a new connection if need be.
    Draining,
    /// The broker has yet to show that it has applied the last settlements.
    Flushing,
    /// `connection.close` is on its way.
    Closing,
    Ended(Option<Error>),
}

impl Client {
    /// Waits for the end of the client, and gives the result of its close.
    pub(crate) fn poll_closed(&mut self) -> Step<Result<(), Error>> {
        match &self.phase {
            Phase::Ended(error) => Step::Done(error.clone().map_or(Ok(()), Err)),
            _ => Step::Wait(Token::LIFECYCLE),
        }
    }

    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running)
    }

    /// The error for something new, when the client is not running.
    pub(crate) fn refusal(&self) -> Error {
        match &self.phase {
            Phase::Ended(Some(error @ Error::Connect(_))) => error.clone(),
            _ => Error::Closed,
        }
    }

    pub(super) fn start_closing(&mut self) {
        if self.is_running() {
            self.phase = Phase::Draining;
            self.timers.after(self.config.close_timeout, Due::Close);
            self.end_consumers(None);
            self.wake_publishers();
            self.requeue_abandoned();
        }
    }

    pub(super) fn advance_close(&mut self) {
        if matches!(self.phase, Phase::Draining)
            && self.publishers.are_settled()
            && !self.has_open_calls()
        {
            if !self.connection.as_ref().is_some_and(Connection::is_open) {
                return self.end(None);
            }
            self.phase = Phase::Flushing;
            for key in self.consumer_keys() {
                self.retire_consumer_channel(key, false, Vec::new());
            }
            self.retire_get_channels();
            self.connection
                .iter_mut()
                .for_each(Connection::finish_retirements);
        }
        if matches!(self.phase, Phase::Flushing)
            && let Some(connection) = self.connection.as_mut().filter(|open| !open.is_flushing())
        {
            connection.close();
            self.phase = Phase::Closing;
        }
    }

    pub(super) fn close_due(&mut self) {
        self.end(Some(self.timeout("close", self.config.close_timeout)));
    }

    /// Ends the client now. `error` is why, unless it was an orderly close.
    pub(super) fn end(&mut self, error: Option<Error>) {
        if matches!(self.phase, Phase::Ended(_)) {
            return;
        }
        let gave_up = error.clone().filter(|it| matches!(it, Error::Connect(_)));
        // From here on nothing opens a channel or plans a retry.
        let connection = self.connection.take();
        if matches!(self.phase, Phase::Closing) {
            self.farewell = self.link.generation().zip(connection);
        }
        self.link.exit();
        self.end_consumers(
            self.is_running()
                .then(|| gave_up.clone().unwrap_or(Error::Closed)),
        );
        self.phase = Phase::Draining;
        self.requeue_abandoned();
        self.leave_siblings();
        let unpublished = self.end_publishers().into_result().err();
        self.end_calls(gave_up.as_ref().unwrap_or(&Error::Closed));

        let error = gave_up.or(unpublished.map(Error::from)).or(error);
        self.phase = Phase::Ended(error.clone());
        (self.timers, self.blocked, self.resumed) = (Default::default(), None, false);
        self.emit(Event::Closed(error));
        self.sleeps.end(&mut self.ready);
        self.events.end(&mut self.ready);
        self.ready.signal(Token::LIFECYCLE);
    }
}
