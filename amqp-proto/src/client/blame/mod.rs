//! Finding the publish that closed a channel or the connection.
//!
//! The broker has kept the publishes before the guilty one without confirming them, and does not
//! say which one it was. So only a publish that was alone in flight is convicted:
//!
//! 1. The first publish to an exchange goes alone, and proves that exchange.
//! 2. If the channel closes over a publish while one is in flight, that one fails.
//! 3. If several are in flight, those that fit the broker's reply text are resent alone, and the
//!    others pipelined, all in order.
//! 4. If none fits the text, each is resent alone until one fails. The broker has dropped those
//!    behind it, so they are pipelined again.
//!
//! A close of the connection names no channel, so its suspects go alone on the whole connection.
//! Each answer to a suspect restarts the confirm timeout of the publishes that wait behind it.

mod refusal;

use alloc::vec::Vec;
use core::mem;

use exuvia_link::{Cause, Outbound};
use hashbrown::HashSet;

use refusal::Refusal;

use super::publisher::Publisher;
use super::{Client, Owner, PublisherId};
use crate::codec::method::BasicPublish;
use crate::{BrokerError, Encoded, Error, Reason};

/// The mark of a publish that may have closed its channel, for a reason that is not understood.
const SUSPECT: u8 = 1;
/// The mark of a publish that may have closed the connection.
const POISON: u8 = 1 << 1;
/// The mark of a publish that has what the broker objected to. It outlasts the failure of another
/// publish, since this one is likely to be refused as well.
const IMPLICATED: u8 = 1 << 2;
/// The marks of a publish that must be in flight alone.
pub(super) const SUSPECTED: u8 = SUSPECT | POISON | IMPLICATED;

/// At this many the set starts afresh, which costs one round trip for each exchange.
const MAX_PROVEN: usize = 16_384;

/// The exchanges that have taken a publish on this connection.
#[derive(Debug, Default)]
pub(super) struct Proven {
    all: HashSet<Vec<u8>>,
    /// The last one found, since most publishers stay with one.
    latest: Vec<u8>,
    latest_is_proven: bool,
}

impl Proven {
    #[inline]
    pub(super) fn contains(&mut self, exchange: &[u8]) -> bool {
        // `memcmp` of two empty slices takes a slow fault path on some processors.
        let same =
            self.latest.len() == exchange.len() && (exchange.is_empty() || self.latest == exchange);
        if !(self.latest_is_proven && same) {
            self.latest_is_proven = self.all.contains(exchange);
            self.latest.clear();
            self.latest.extend_from_slice(exchange);
        }
        self.latest_is_proven
    }

    pub(super) fn insert(&mut self, exchange: &[u8]) {
        if self.all.len() == MAX_PROVEN {
            self.all.clear();
        }
        if !self.all.contains(exchange) {
            self.all.insert(exchange.into());
        }
    }

    pub(super) fn forget(&mut self, exchange: &[u8]) {
        self.all.remove(exchange);
        self.latest_is_proven = false;
    }
}

impl Client {
    /// Deals with the publishes of a channel that has failed.
    pub(super) fn publisher_failed(&mut self, id: PublisherId, error: &Error) {
        let over_publish = match error {
            Error::Broker(error) if error.method == BasicPublish::IDS => Some(error),
            _ => None,
        };
        if let Some((error, number)) = over_publish.zip(self.alone_in_flight(id)) {
            if error.code != BrokerError::PRECONDITION_FAILED
                && let Some(stored) = self.publishers.slots[id].window.get(number)
            {
                (self.publishers.proven).forget(Encoded::from(&stored).exchange());
            }
            let stored = self.publishers.slots[id].window.get(number);
            if stored.is_some_and(|stored| stored.marks & SUSPECT != 0) {
                self.clear_marks(id, SUSPECT);
            }
            self.reject_publish(id, number, error);
        }
        let mark = match over_publish {
            Some(error) if !self.mark_implicated(id, error) => SUSPECT,
            _ => 0,
        };
        self.ground(id, mark, error);
        self.refresh_gate(id);
    }

    /// Deals with the publishes of a connection that was lost.
    pub(super) fn publishers_lost(&mut self, cause: &Cause, closed_with: Option<&BrokerError>) {
        self.publishers.proven = Proven::default();
        let blamed = closed_with.filter(|error| error.may_blame(BasicPublish::IDS));
        let in_flight = self.publishers.in_flight();
        for id in self.publishers.ids() {
            // It takes a second close to convict, as brokers also fail for reasons of their own.
            if let Some((error, number)) = blamed.zip(self.alone_in_flight(id))
                && let Some(stored) = self.publishers.slots[id].window.get(number)
                && in_flight == 1
                && stored.marks & POISON != 0
            {
                self.reject_publish(id, number, error);
                for publisher in self.publishers.ids() {
                    self.clear_marks(publisher, POISON);
                }
            }
            self.ground(id, blamed.map_or(0, |_| POISON), &cause.clone().into());
            self.forget_lease(Owner::Publisher(id));
            self.publishers.slots[id].streak = None;
        }
        self.publishers.quarantine |= blamed.is_some();
    }

    /// Sends the next suspect of a connection close, if nothing else is in flight. Returns whether
    /// there are none left.
    pub(super) fn transmit_quarantined(&mut self, outbound: &mut Outbound) -> bool {
        let mut suspect = None;
        for (id, Publisher { window, .. }) in &self.publishers.slots {
            if window.in_flight() > 0 {
                return false;
            }
            if window
                .next_queued()
                .is_some_and(|it| it.marks & POISON != 0)
            {
                suspect = suspect.or(Some(id));
            }
        }
        if let Some(id) = suspect {
            self.transmit(id, outbound, 1);
        }
        self.publishers.quarantine = suspect.is_some();
        suspect.is_none()
    }

    /// Restarts the confirm timeouts that resending a suspect of the publisher `id` has used up.
    pub(super) fn record_isolation_step(&mut self, id: PublisherId) {
        if self.publishers.quarantine {
            for publisher in self.publishers.slots.values_mut() {
                publisher.window.restart_timeouts(self.now);
            }
        } else if let Some(publisher) = self.publishers.get_mut(id) {
            publisher.window.restart_timeouts(self.now);
        }
    }

    fn reject_publish(&mut self, id: PublisherId, number: u64, error: &BrokerError) {
        self.fail_publish(id, number, |_| Reason::Refused(error.clone()));
        self.record_isolation_step(id);
    }

    /// Marks the publishes in flight that fit the text of `error`. Returns whether any does.
    fn mark_implicated(&mut self, id: PublisherId, error: &BrokerError) -> bool {
        let (Some(Publisher { window, flight, .. }), Some(refusal)) =
            (self.publishers.get_mut(id), Refusal::parse(&error.text))
        else {
            return false;
        };
        let mut is_any_marked = false;
        for number in flight.ids() {
            if (window.get(number)).is_some_and(|stored| refusal.applies_to(&(&stored).into()))
                && let Some(marks) = window.marks_mut(number)
            {
                *marks |= IMPLICATED;
                is_any_marked = true;
            }
        }
        is_any_marked
    }

    fn clear_marks(&mut self, id: PublisherId, cleared: u8) {
        let Some(Publisher { window, .. }) = self.publishers.get_mut(id) else {
            return;
        };
        for number in window.first_id()..window.next_id() {
            if let Some(marks) = window.marks_mut(number) {
                *marks &= !cleared;
            }
        }
    }

    fn alone_in_flight(&self, id: PublisherId) -> Option<u64> {
        let Publisher { window, flight, .. } = self.publishers.get(id)?;
        let alone = window.in_flight() == 1 && !flight.has_unanswered_expired();
        (flight.ids().find(|number| window.get(*number).is_some())).filter(|_| alone)
    }

    /// Queues what was in flight again, with `mark`. Requests are never resent, and fail instead.
    fn ground(&mut self, id: PublisherId, mark: u8, error: &Error) {
        if self.rpc.is(id) {
            self.requests_lost(error);
        }
        let Some(Publisher { window, flight, .. }) = self.publishers.get_mut(id) else {
            return;
        };
        for number in mem::take(flight).ids() {
            window.requeue(number);
            if let Some(marks) = window.marks_mut(number) {
                *marks |= mark;
            }
        }
    }
}
