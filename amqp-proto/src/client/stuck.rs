//! Replacing a publisher's channel that stays open and no longer gets messages through.
//!
//! RabbitMQ keeps what it knows of a quorum queue's leader with each channel, and an election can
//! leave that wrong for good. The channel then nacks or ignores publishes that a new one would take.
//!
//! - After a nack the channel is drained and replaced, which sends nothing twice. A full queue
//!   nacks too, so the delay before that grows.
//! - After a confirm timeout it is replaced at once, and the rest is resent.
//! - If the broker does not answer for the new channel either, the connection is replaced.

use core::time::Duration;

use exuvia_link::{Cause, Instant};

use super::publisher::Publisher;
use super::{Client, Due, Owner, PublisherId};
use crate::Error;
use crate::connection::Life;

/// From a channel's first nack to its replacement: about as long as an election takes.
const FIRST_DELAY: Duration = Duration::from_millis(250);
/// How often that doubles at most, which makes 32 s.
const MAX_DOUBLINGS: u32 = 7;
/// After this long without a nack on a new channel, the delay starts afresh.
const CALM: Duration = Duration::from_secs(60);

/// How one life of a publisher's channel is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Health {
    #[default]
    Sound,
    /// A timer runs until it is to be drained.
    Nacked,
    /// It takes no more publishes, and goes with the last confirm.
    Draining,
    /// It takes the place of one that left a publish unconfirmed.
    Successor,
}

/// The channels that a publisher has lately given up over nacks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Streak {
    channels: u32,
    latest: Instant,
}

impl Client {
    #[cold]
    pub(super) fn nacked(&mut self, id: PublisherId) {
        let Some(publisher) = self.publishers.get_mut(id) else {
            return;
        };
        if let (Some(life), Health::Sound | Health::Successor) =
            (publisher.lease.ready(), publisher.flight.health)
        {
            publisher.flight.health = Health::Nacked;
            publisher.streak.take_if(|it| it.latest + CALM <= self.now);
            let doublings = publisher.streak.map_or(0, |it| it.channels);
            let delay = FIRST_DELAY * (1 << doublings.min(MAX_DOUBLINGS));
            self.timers.after(delay, Due::Nacked(id, life));
        }
    }

    pub(super) fn nacked_due(&mut self, id: PublisherId, life: Life) {
        let in_use = self.awaits_replies(id);
        if let Some(Publisher { lease, flight, .. }) = self.publishers.get_mut(id)
            && lease.ready() == Some(life)
        {
            flight.health = if in_use {
                Health::Sound
            } else {
                Health::Draining
            };
            self.replace_if_drained(id);
        }
    }

    #[inline]
    pub(super) fn replace_if_drained(&mut self, id: PublisherId) {
        if let Some(publisher) = self.publishers.get_mut(id)
            && publisher.flight.health == Health::Draining
            && publisher.window.in_flight() == 0
            && publisher.has_future()
        {
            let channels = publisher.streak.map_or(0, |it| it.channels);
            publisher.streak = Some(Streak {
                channels: channels.saturating_add(1),
                latest: self.now,
            });
            self.channel_failed(Owner::Publisher(id), Error::Nacking);
        }
    }

    /// Deals with a channel on which a publish has just reached the confirm timeout.
    pub(super) fn unconfirmed(&mut self, id: PublisherId) {
        let Some(publisher) = self.publishers.get(id).filter(|it| it.has_future()) else {
            return;
        };
        let after = publisher.window.limits().confirm_timeout;
        // Publishes that were resent time out one after another, through no fault of their channel.
        let had_time = (publisher.flight.since).is_some_and(|it| it + after / 2 <= self.now);
        if !had_time || publisher.window.shut_by().is_some() || self.awaits_replies(id) {
            return self.replace_if_drained(id);
        }
        let error = self.timeout("confirming a publish", after);
        self.channel_failed(Owner::Publisher(id), error);
        if let Some(Publisher { flight, .. }) = self.publishers.get_mut(id) {
            flight.health = Health::Successor;
        }
    }

    /// Whether the setup that has timed out for `owner` was to replace a channel that was silent.
    pub(super) fn is_successor(&self, owner: Owner) -> bool {
        let is_successor = |it: &Publisher| it.flight.health == Health::Successor;
        matches!(owner, Owner::Publisher(id) if self.publishers.get(id).is_some_and(is_successor))
    }

    /// Flow control lets one stuck channel stop the broker from reading the whole connection.
    pub(super) fn give_up_connection(&mut self) {
        let what = "the broker neither confirms publishes nor opens a channel";
        self.lose(Cause::Io(what.into()), None);
    }
}

impl Publisher {
    fn has_future(&self) -> bool {
        !(self.closed && self.window.is_empty())
    }
}
