//! Moving publishes to the socket.

use exuvia_link::Outbound;

use super::blame::SUSPECTED;
use super::flight::UNCHECKED;
use super::publisher::{Publisher, Publishers};
use super::stuck::Health;
use super::{Client, PublisherId};
use crate::{Encoded, Reason};

impl Client {
    pub(super) fn transmit_publishes(&mut self, outbound: &mut Outbound) {
        if self.publishers.quarantine && !self.transmit_quarantined(outbound) {
            return;
        }
        while outbound.room() > 0
            && let Some(id) = self.publishers.sendable.pop_front()
        {
            if self.transmit(id, outbound, usize::MAX) {
                self.publishers.sendable.push_back(id);
            } else if let Some(publisher) = self.publishers.get_mut(id) {
                publisher.sendable = false;
            }
        }
    }

    /// Sends up to `most` of a publisher's messages. Returns whether it could send more.
    pub(super) fn transmit(
        &mut self,
        id: PublisherId,
        outbound: &mut Outbound,
        most: usize,
    ) -> bool {
        let frame_max = self.frame_max();
        let Publishers { slots, proven, .. } = &mut self.publishers;
        let Some(Publisher {
            window,
            lease,
            flight,
            ..
        }) = slots.get_mut(id)
        else {
            return false;
        };
        let usable = window.shut_by().is_none()
            && flight.health != Health::Draining
            && self.connection.as_ref().is_some_and(|it| it.is_open());
        let Some(life) = lease.ready().filter(|_| usable) else {
            return false;
        };
        flight.since.get_or_insert(self.now);
        let room = outbound.room();
        let batch = outbound.tail();
        let full = batch.len() + room;
        for _ in 0..most {
            let Some(stored) = window.next_queued() else {
                return false;
            };
            let (number, message) = (stored.id, Encoded::from(&stored));
            // Only a publish that was alone in flight can be blamed for closing the channel.
            let alone = stored.marks & SUSPECTED != 0
                || !proven.contains(message.exchange())
                || message.has_hidden_route();
            if window.in_flight() > 0 && (alone || flight.alone) {
                return false;
            }
            if batch.len() >= full {
                break;
            }
            if let Err(invalid) = message.write(life.id(), frame_max, batch) {
                self.fail_publish(id, number, |sends| Reason::unsendable(invalid, sends));
                break;
            }
            self.stats.messages_sent += 1;
            self.stats.resends += u64::from(stored.sends > 0);
            if !message.is_mandatory()
                && let Some(marks) = window.marks_mut(number)
            {
                *marks |= UNCHECKED;
            }
            window.sent();
            flight.push(number, alone);
        }
        true
    }
}
