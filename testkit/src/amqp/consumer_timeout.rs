//! The consumer timeout: what happens to a delivery that stays unsettled for too long.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use exuvia_amqp_proto::codec::method::BasicCancel;
use exuvia_link::Instant;

use super::channel::{ChannelId, Session};
use super::connection::NO_METHOD;
use super::queue::RequeueCause;
use super::refusal::Code;
use super::settle::{Unacked, Verdict};
use super::{Broker, QueueKind, Release};

impl Broker {
    /// Returns the earliest instant at which a delivery times out.
    pub(super) fn find_next_ack_deadline(&self) -> Option<Instant> {
        let timeout = self.config.consumer_timeout?;
        self.iter_running_channels()
            .filter_map(|(_, session)| self.iter_ack_deadlines(session, timeout).next())
            .map(|(_, deadline)| deadline)
            .min()
    }

    /// Handles every delivery whose deadline has passed.
    pub(super) fn enforce_consumer_timeout(&mut self) {
        let Some(timeout) = self.config.consumer_timeout else {
            return;
        };
        let mut expired = BTreeMap::<ChannelId, Vec<u64>>::new();
        for (channel, session) in self.iter_running_channels() {
            let deadlines = self.iter_ack_deadlines(session, timeout);
            for (tag, _) in deadlines.take_while(|(_, deadline)| *deadline <= self.now) {
                expired.entry(channel).or_default().push(tag);
            }
        }
        match self.config.release {
            Release::V4_2 => {
                for channel in expired.into_keys() {
                    self.close_timed_out_channel(channel, timeout.as_millis());
                }
            }
            Release::V4_3 => self.release_deliveries(expired),
        }
        self.deliver();
    }

    /// Iterates over the open channels. A stalled one handles no timer, so it is omitted.
    fn iter_running_channels(&self) -> impl Iterator<Item = (ChannelId, &Session)> {
        self.peers.iter().flat_map(|(&id, peer)| {
            (peer.channels.iter())
                .filter(|(number, _)| !peer.stalled.contains_key(number))
                .filter_map(move |(&number, channel)| {
                    Some((ChannelId { peer: id, number }, channel.session.as_ref()?))
                })
        })
    }

    /// Iterates over the delivery tags that can time out, with their deadlines, earliest first.
    fn iter_ack_deadlines(
        &self,
        session: &Session,
        timeout: Duration,
    ) -> impl Iterator<Item = (u64, Instant)> {
        (session.unacked.iter())
            .filter(|(_, delivery)| self.can_time_out(delivery))
            .map(move |(&tag, delivery)| (tag, delivery.delivered_at + timeout))
    }

    /// In 4.2 the channel owns the timer. In 4.3 the quorum queue that holds the message does.
    fn can_time_out(&self, delivery: &Unacked) -> bool {
        match self.config.release {
            Release::V4_2 => true,
            Release::V4_3 => {
                !delivery.timed_out
                    && self.queues.get(&delivery.queue).is_some_and(|queue| {
                        queue.kind == QueueKind::Quorum
                            && queue.unacked.contains_key(&delivery.message)
                    })
            }
        }
    }

    /// Requeues the `expired` delivery tags of each channel, and notifies each consumer once.
    fn release_deliveries(&mut self, expired: BTreeMap<ChannelId, Vec<u64>>) {
        let mut released = Vec::new();
        for (channel, tags) in expired {
            let Ok(session) = self.session(channel) else {
                continue;
            };
            for tag in tags {
                if let Some(delivery) = session.unacked.get_mut(&tag) {
                    released.push((channel, delivery.clone()));
                    delivery.timed_out = true;
                }
            }
        }
        released.sort_by_key(|(_, delivery)| delivery.get_requeue_order());
        for (_, delivery) in &released {
            self.apply_verdict(delivery, Verdict::Requeue(RequeueCause::ConsumerTimeout));
            if let Some(queue) = self.queues.get_mut(&delivery.queue)
                && let Some(serial) = delivery.consumer
                && let Some(consumer) = queue.find_consumer_mut(serial)
            {
                consumer.timed_out_count += 1;
                queue.deactivate_timed_out_consumers();
            }
        }
        released.dedup_by_key(|(channel, delivery)| (*channel, delivery.consumer));
        for (channel, delivery) in released {
            self.notify_timed_out_consumer(channel, delivery.consumer_tag.as_deref());
        }
    }

    /// Sends basic.cancel and keeps `tag` registered, or closes the channel if that is impossible.
    fn notify_timed_out_consumer(&mut self, channel: ChannelId, tag: Option<&str>) {
        let supports_cancel =
            (self.peers.get(&channel.peer)).is_some_and(|peer| peer.capabilities.cancel);
        let Ok(session) = self.session(channel) else {
            return;
        };
        match tag {
            Some(tag) if supports_cancel && session.consumers.contains_key(tag) => {
                let cancel = BasicCancel {
                    consumer_tag: tag.as_bytes(),
                    no_wait: true,
                };
                self.send(channel, cancel);
            }
            // The channel does not know the queue's timeout, so 4.3.5 reports -1.
            _ => self.close_timed_out_channel(channel, -1),
        }
    }

    fn close_timed_out_channel(&mut self, channel: ChannelId, timeout_millis: impl Display) {
        let refusal = Code::PreconditionFailed.because(format_args!(
            "delivery acknowledgement on channel {} timed out. Timeout value used: \
             {timeout_millis} ms. This timeout value can be configured, see consumers doc guide \
             to learn more",
            channel.number
        ));
        self.send_channel_close(channel, &refusal, NO_METHOD);
    }
}
