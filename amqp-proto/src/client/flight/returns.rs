//! Attributing each `basic.return` to a publish.
//!
//! A return has no sequence number. Returns arrive in publish order, each before the ack of its
//! publish, so the search resumes behind the previous match.
//!
//! The match may be only an identical twin of the returned publish: one that was routed before a
//! binding was removed, and that its queue may still nack. So a return is counted for the content,
//! and fails the next publish with that content that is acked. At no time are more of the twins
//! reported as confirmed than queues have confirmed.

use alloc::collections::VecDeque;
use alloc::string::String;
use core::hash::BuildHasher;
use core::ops::Range;

use exuvia_link::parts::{Stored, Window};
use hashbrown::HashMap;

use super::rewrites::Rewrites;
use super::{Flight, UNCHECKED};
use crate::client::publisher::Publisher;
use crate::client::record::Key;
use crate::client::shared::Topology;
use crate::client::{Client, Command, PublisherId};
use crate::{Confirmed, Encoded, Message, PublishError, Reason, Received, ValueRef};

/// The exchange type of RabbitMQ's delayed-message plugin.
const DELAYED_EXCHANGE_KIND: &str = "x-delayed-message";

/// The returns on one channel generation.
#[derive(Debug, Default)]
pub(super) struct Returns {
    /// No later return can be for a publish with this or a lower sequence number.
    matched_through: u64,
    /// What the broker has been seen to rewrite. It only grows, so at most three searches of the
    /// whole window fail.
    rewrites: Rewrites,
    /// The returns that await an ack, by the hash of the content. Each is the latest sequence
    /// number at its arrival, since a later publish cannot be the returned one.
    unacked: HashMap<u64, VecDeque<u64>>,
}

impl Returns {
    #[inline]
    pub(super) fn has_unacked(&self) -> bool {
        !self.unacked.is_empty()
    }

    /// Discards the returns that no ack has taken, once no publish is in flight.
    #[cold]
    pub(super) fn discard_unacked(&mut self) {
        self.unacked.clear();
    }

    /// Takes a return that can be for `stored`, which has just been acked as `sequence`. Returns
    /// whether there was one.
    fn take_unacked(&mut self, stored: &Stored<'_>, sequence: u64) -> bool {
        let hash = self.hash_content(stored);
        let Some(returns) = self.unacked.get_mut(&hash) else {
            return false;
        };
        let index = returns.partition_point(|latest| *latest < sequence);
        let is_returned = returns.remove(index).is_some();
        if returns.is_empty() {
            self.unacked.remove(&hash);
        }
        is_returned
    }

    fn hash_content(&self, stored: &Stored<'_>) -> u64 {
        (self.unacked.hasher()).hash_one(Encoded::from(stored).get_content())
    }
}

impl Flight {
    /// Counts `returned` for the oldest publish in flight that it can be.
    pub(super) fn record_return(
        &mut self,
        window: &Window<Confirmed, PublishError>,
        returned: &Received,
    ) {
        let start = self.returns.matched_through.saturating_sub(self.gone) as usize;
        let find_publish = |rewrites: Rewrites| {
            (start..)
                .zip(self.ids.range(start..))
                .find_map(|(index, id)| {
                    let stored = window.get(*id)?;
                    let is_match = rewrites.is_return_of(returned, &Encoded::from(&stored));
                    is_match.then_some((rewrites, index, stored))
                })
        };
        let Some((rewrites, index, stored)) = (Rewrites::ALL.into_iter())
            .filter(|rewrites| *rewrites >= self.returns.rewrites)
            .find_map(find_publish)
        else {
            return;
        };
        // The return of an expired publish says nothing about the position of later returns.
        if !self.has_unanswered_expired() {
            self.returns.rewrites = rewrites;
            self.returns.matched_through = self.gone + index as u64 + 1;
        }
        let (hash, latest) = (self.returns.hash_content(&stored), self.get_sent_count());
        let returns = self.returns.unacked.entry(hash).or_default();
        returns.push_back(latest);
    }
}

impl Client {
    /// Fails the returned publishes among those at `indices`, which the broker has just acked.
    #[cold]
    pub(super) fn apply_returns(&mut self, id: PublisherId, indices: Range<usize>) {
        for index in indices {
            let Some(Publisher { window, flight, .. }) = self.publishers.get_mut(id) else {
                return;
            };
            let (number, sequence) = (flight.ids[index], flight.gone + index as u64 + 1);
            let is_returned = |stored: &Stored<'_>| flight.returns.take_unacked(stored, sequence);
            let Some(stored) = window.get(number).filter(is_returned) else {
                continue;
            };
            let message = Encoded::from(&stored);
            let delay = message.get_header("x-delay");
            if let Some(reason) = classify_return(&self.topology, message.exchange(), delay) {
                self.fail_publish(id, number, |_| reason);
            } else if let Some(marks) = window.marks_mut(number) {
                *marks |= UNCHECKED;
            }
        }
    }

    /// Why a transaction's `returned` message has failed, unless a delayed exchange has stored it.
    pub(crate) fn get_return_error(&self, returned: &Received) -> Option<PublishError> {
        let delay = returned.header("x-delay");
        let reason = classify_return(&self.topology, returned.exchange(), delay)?;
        if returned.skipped().is_some() {
            return Some(PublishError::without_message(reason));
        }
        let (exchange, routing_key) = (returned.exchange(), returned.routing_key());
        let message = Message::to(exchange, routing_key, returned.body_bytes());
        Some(PublishError::new(
            reason,
            message.with_properties_of(returned),
            1,
        ))
    }
}

/// Why a message that `exchange` has returned has failed, given its `x-delay` header. `None` if a
/// delayed-message exchange has stored it.
fn classify_return(
    topology: &Topology,
    exchange: &[u8],
    delay: Option<ValueRef<'_>>,
) -> Option<Reason> {
    // Any exchange but the default one can be bound to a delayed-message exchange.
    if exchange.is_empty() || !delay.is_some_and(is_valid_delay) {
        return Some(Reason::Unroutable);
    }
    let key = Key::Exchange(String::from_utf8_lossy(exchange).into());
    match topology.get_command(&key) {
        Some(Command::DeclareExchange(declared)) if declared.kind == DELAYED_EXCHANGE_KIND => None,
        _ => Some(Reason::PossiblyDelayed),
    }
}

/// Whether the plugin stores a message with this `x-delay`. It routes any other at once.
fn is_valid_delay(delay: ValueRef<'_>) -> bool {
    let milliseconds = match delay {
        ValueRef::String(_) => delay.as_str().and_then(|text| text.parse().ok()),
        ValueRef::F32(number) => Some(number as i64),
        ValueRef::F64(number) => Some(number as i64),
        _ => delay.as_i64(),
    };
    milliseconds.is_some_and(|milliseconds| (1..=u32::MAX.into()).contains(&milliseconds))
}
