//! Matching confirms and returns with the publishes that they are about.

mod returns;
mod rewrites;

use alloc::collections::VecDeque;
use alloc::format;

use exuvia_link::{Cause, Instant};

use returns::Returns;

use super::blame::SUSPECTED;
use super::publisher::Publisher;
use super::stuck::Health;
use super::{Client, PublisherId};
use crate::{Confirmed, Encoded, Reason, Received, Routing};

/// The mark of a publish that is not mandatory, or that a delayed-message exchange has stored.
pub(super) const UNCHECKED: u8 = 1 << 7;

/// The publishes sent on one life of a channel, by their sequence number there.
#[derive(Debug, Default)]
pub(super) struct Flight {
    /// The window's ids, ascending. Settled ones stay until they are at the front.
    ids: VecDeque<u64>,
    /// How many have left the front of `ids`.
    gone: u64,
    returns: Returns,
    /// Whether the latest publish was sent alone.
    pub(super) alone: bool,
    /// The highest sequence number that has timed out.
    expired_through: u64,
    /// The highest sequence number that the broker has acked or nacked.
    answered_through: u64,
    pub(super) health: Health,
    /// When the channel was first given something to send.
    pub(super) since: Option<Instant>,
}

impl Flight {
    #[inline]
    pub(super) fn push(&mut self, id: u64, alone: bool) {
        self.ids.push_back(id);
        self.alone = alone;
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = u64> {
        self.ids.iter().copied()
    }

    /// Notes that `id` is being given up, while no id before `first` is unsettled. Returns whether
    /// it was in flight.
    pub(super) fn expire(&mut self, id: u64, first: u64) -> bool {
        let index = self.ids.binary_search(&id);
        if let Ok(index) = index {
            self.expired_through = self.expired_through.max(self.gone + index as u64 + 1);
        }
        self.drop_front_while(|it| it < first);
        index.is_ok()
    }

    /// Whether the broker may still return a publish that has timed out, or close the channel over
    /// it. It does both in publish order, so an answer to a later publish rules them out.
    pub(super) fn has_unanswered_expired(&self) -> bool {
        self.expired_through > self.answered_through
    }

    #[inline]
    fn get_sent_count(&self) -> u64 {
        self.gone + self.ids.len() as u64
    }

    #[inline]
    fn drop_front_while(&mut self, settled: impl Fn(u64) -> bool) {
        while self.ids.pop_front_if(|id| settled(*id)).is_some() {
            self.gone += 1;
        }
    }
}

impl Client {
    #[inline]
    pub(super) fn confirmed(
        &mut self,
        id: PublisherId,
        sequence: u64,
        multiple: bool,
        acked: bool,
    ) -> Result<(), Cause> {
        let Some(Publisher { window, flight, .. }) = self.publishers.get_mut(id) else {
            return Ok(());
        };
        let (sent, oldest) = (flight.get_sent_count(), window.first_id());
        let last = if multiple && sequence == 0 {
            sent
        } else {
            sequence
        };
        if last > sent {
            let what = format!("a confirm for publish {sequence}, when {sent} were sent");
            return Err(Cause::Protocol(what));
        }
        let end = last.saturating_sub(flight.gone) as usize;
        let start = if multiple { 0 } else { end.saturating_sub(1) };
        flight.answered_through = flight.answered_through.max(last);
        let has_returns = flight.returns.has_unacked();
        if flight.alone && last == sent {
            self.accept_lone_publish(id);
        }
        if acked {
            if has_returns {
                self.apply_returns(id, start..end);
            }
            self.ack_publishes(id, start..end);
        } else {
            self.nacked(id);
            for index in start..end {
                if let Some(number) = self.publishers.get(id).map(|it| it.flight.ids[index]) {
                    self.fail_publish(id, number, |_| Reason::Nacked);
                }
            }
        }
        if let Some(Publisher { window, flight, .. }) = self.publishers.get_mut(id) {
            flight.drop_front_while(|number| window.get(number).is_none());
            if window.first_id() != oldest {
                window.record_progress(self.now);
            }
            if has_returns && window.in_flight() == 0 {
                flight.returns.discard_unacked();
            }
        }
        self.replace_if_drained(id);
        self.publishers.touch(id);
        Ok(())
    }

    /// Records a return. The publish is settled by its ack, which follows.
    pub(super) fn returned(&mut self, id: PublisherId, message: &Received) {
        if let Some(Publisher { window, flight, .. }) = self.publishers.get_mut(id) {
            flight.record_return(window, message);
        }
    }

    #[inline]
    fn ack_publishes(&mut self, id: PublisherId, indices: core::ops::Range<usize>) {
        let Some(Publisher { window, flight, .. }) = self.publishers.get_mut(id) else {
            return;
        };
        for &number in flight.ids.range(indices) {
            let Some(stored) = window.get(number) else {
                continue;
            };
            let confirmed = Confirmed {
                may_be_duplicate: stored.sends > 1,
                routing: match stored.marks & UNCHECKED {
                    0 => Routing::Routed,
                    _ => Routing::Unchecked,
                },
            };
            let unusual = Some(confirmed).filter(|it| *it != Confirmed::default());
            window.confirm(number, unusual, &mut self.ready);
        }
    }

    /// Notes that the broker has not refused the latest publish, which was in flight alone.
    fn accept_lone_publish(&mut self, id: PublisherId) {
        if let Some(Publisher { window, flight, .. }) = self.publishers.slots.get(id)
            && let Some(stored) = flight.ids.back().and_then(|number| window.get(*number))
        {
            (self.publishers.proven).insert(Encoded::from(&stored).exchange());
            if stored.marks & SUSPECTED != 0 {
                self.record_isolation_step(id);
            }
        }
    }
}
