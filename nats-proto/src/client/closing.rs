//! Draining and closing.
//!
//! ```text
//! Open --> Draining --readers and requests are done--> Closing --publishes are settled--> Ended
//!   +-------------------------------------------------------^
//! ```
//!
//! A deadline, giving up on connecting and a driver that stops lead from anywhere to `Ended`.

use exuvia_link::parts::Timers;
use exuvia_link::{Operation, Step, Token};

use super::{Client, Due, News, Purpose, Tag};
use crate::{Error, Event};

/// Closes the client once the server has confirmed every accepted publish, or at the deadline.
///
/// Subscriptions end after what they hold, and requests fail. It fails with [`Error::Lost`] if any
/// publish has failed that no flush reported, or else with [`Error::AcksUnsent`] if it drops acks
/// for lack of a connection. Cancelling it does not stop the close.
#[derive(Clone, Copy, Debug, Default)]
#[must_use = "nothing happens until it is advanced"]
pub struct Close;

impl Operation<Client> for Close {
    type Output = Result<(), Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        client.begin_close();
        client.phase.result()
    }

    fn cancel(&mut self, _: &mut Client) {}
}

/// Drains every subscription, lets their readers and any requests finish, and then closes.
///
/// Until then the client still publishes and makes requests, so readers can answer what they get.
/// It fails as [`Close`] does, and also if the link or the deadline cuts it short. Cancelling it
/// does not stop the drain.
#[derive(Clone, Copy, Debug, Default)]
#[must_use = "nothing happens until it is advanced"]
pub struct Drain;

impl Operation<Client> for Drain {
    type Output = Result<(), Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        client.begin_drain();
        client.phase.result()
    }

    fn cancel(&mut self, _: &mut Client) {}
}

#[derive(Debug)]
pub(super) enum Phase {
    Open,
    Draining {
        /// The readers' progress at the last look.
        progress: usize,
        /// The first thing that cut the drain short.
        trouble: Option<Error>,
    },
    Closing {
        trouble: Option<Error>,
    },
    Ended {
        /// What later calls fail with.
        reason: Error,
        /// What a close or a drain fails with.
        failure: Option<Error>,
    },
}

impl Phase {
    pub(super) fn is_open(&self) -> bool {
        matches!(self, Self::Open)
    }

    #[inline]
    pub(super) fn takes_publishes(&self) -> bool {
        matches!(self, Self::Open | Self::Draining { .. })
    }

    pub(super) fn note_trouble(&mut self, error: &Error) {
        if let Self::Draining { trouble, .. } = self {
            trouble.get_or_insert_with(|| error.clone());
        }
    }

    fn take_trouble(&mut self) -> Option<Error> {
        match self {
            Self::Draining { trouble, .. } | Self::Closing { trouble } => trouble.take(),
            Self::Open | Self::Ended { .. } => None,
        }
    }

    fn result(&self) -> Step<Result<(), Error>> {
        match self {
            Self::Ended { failure, .. } => Step::Done(failure.clone().map_or(Ok(()), Err)),
            _ => Step::Wait(Token::LIFECYCLE),
        }
    }
}

impl Client {
    pub(super) fn begin_close(&mut self) {
        if !self.phase.takes_publishes() {
            return;
        }
        let trouble = self.phase.take_trouble();
        self.phase = Phase::Closing { trouble };
        self.fail_requests(&Error::Closed);
        for sid in self.subscriptions.sids() {
            self.stop_subscription(sid);
        }
        self.tell_jetstream(News::Closing);
        if self.is_connected() {
            self.queue_ping(Purpose::Checkpoint, |_| {});
        }
        self.timers.after(self.config.close_timeout, Due::End);
        self.ready.signal(Self::ROOM);
        self.settle();
    }

    /// Moves a drain or a close on, if what it waited for has happened.
    #[inline]
    pub(super) fn settle(&mut self) {
        match self.phase {
            Phase::Open | Phase::Ended { .. } => {}
            Phase::Draining { .. } => {
                if !self.subscriptions.any_awaited()
                    && !self.routes.any_open()
                    && !self.jetstream.holds_drain()
                {
                    self.begin_close();
                }
            }
            Phase::Closing { .. } => {
                let tally = self.ledger.tally;
                let flushing = self.flushes.any_open() && self.is_connected();
                if tally.queued + tally.unconfirmed == 0
                    && !flushing
                    && !self.jetstream.holds_close()
                {
                    self.end(Error::Closed);
                }
            }
        }
    }

    pub(super) fn check_drain_idle(&mut self) {
        if let Phase::Draining { progress, .. } = &mut self.phase {
            let now = self
                .subscriptions
                .progress()
                .wrapping_add(self.jetstream.progress());
            if core::mem::replace(progress, now) == now {
                self.subscriptions.give_up_on_readers();
                self.tell_jetstream(News::ReadersIdle);
            }
            self.watch_readers();
        }
    }

    pub(super) fn end_at_deadline(&mut self) {
        let timeout = Error::DrainTimeout(self.config.drain_timeout);
        if let Phase::Draining { .. } = self.phase {
            self.phase.note_trouble(&timeout);
            self.cut_drains(&timeout);
            self.begin_close();
        }
        self.end(Error::Closed);
    }

    /// Ends the client, and gives everything that is outstanding its result.
    pub(super) fn end(&mut self, reason: Error) {
        if let Phase::Ended { .. } = self.phase {
            return;
        }
        self.ledger.doubt(reason.clone());
        self.drop_publishes(self.ledger.tally.queued, reason.clone());
        self.announce_unsent();
        self.outbox.retain(|tag| {
            self.stats.drops += u64::from(matches!(tag, Tag::Ack | Tag::Hint));
            self.unsent_acks += u64::from(matches!(tag, Tag::Ack));
            false
        });
        self.fail_requests(&reason);
        for id in self.flushes.ids() {
            self.finish_flush(id, Err(reason.clone()));
        }
        for sid in self.subscriptions.sids() {
            self.end_subscription(sid, Some(reason.clone()));
        }
        let unconfirmed = self.end_jetstream(&reason);
        self.phase.note_trouble(&reason);
        let (reported, trouble) = (self.ledger.reported, self.phase.take_trouble());
        let unsent_acks = self.unsent_acks;
        self.announce(Event::Closed {
            losses: self.ledger.tally.losses.since(reported),
            unsent_acks,
            gave_up: match &reason {
                Error::Connect(error) => Some(error.clone()),
                _ => None,
            },
        });
        let failure = self
            .ledger
            .failure_since(reported)
            .or(unconfirmed)
            .or(trouble)
            .or((unsent_acks > 0).then_some(Error::AcksUnsent(unsent_acks)));
        self.phase = Phase::Ended { reason, failure };
        (self.session, self.timers) = (None, Timers::default());
        self.supervisor.exit();
        self.sleeps.end(&mut self.ready);
        self.events.end(&mut self.ready);
        self.ready.signal(Self::ROOM);
        self.ready.signal(Token::LIFECYCLE);
    }

    /// What calls fail with once the client takes no more.
    pub(super) fn end_reason(&self) -> Error {
        match &self.phase {
            Phase::Ended { reason, .. } => reason.clone(),
            _ => Error::Closed,
        }
    }

    fn begin_drain(&mut self) {
        if self.phase.is_open() {
            self.phase = Phase::Draining {
                progress: self
                    .subscriptions
                    .progress()
                    .wrapping_add(self.jetstream.progress()),
                trouble: None,
            };
            self.drain_subscriptions();
            self.tell_jetstream(News::Draining);
            self.timers.after(self.config.drain_timeout, Due::End);
            self.watch_readers();
            self.settle();
        }
    }

    fn watch_readers(&mut self) {
        let shortest = core::time::Duration::from_millis(1);
        (self.timers).after(self.config.drain_idle.max(shortest), Due::DrainIdle);
    }
}
