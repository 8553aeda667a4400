//! Consuming a stream: its deliveries, and resuming at a [verified](super::stream_offset) position.

use core::time::Duration;

use exuvia_link::{Backoff, Instant};

use super::consumer::ConsumerKey;
use super::deliveries::{Item, Missed};
use super::stream_offset::{Arrival, OFFSET_ARGUMENT};
use super::{AckToken, Client, Delivery, Due, Owner};
use crate::codec::method::BasicConsume;
use crate::connection::{Life, Request};
use crate::{BrokerError, Consume, Error, Event, Invalid, Received, StreamStart};

/// The tag of the consumer that looks for the start of a new stream.
const VERIFICATION_TAG: &str = "exuvia.stream-verification";

/// A replica that is only starting answers within this many refusals, which take about 0.5 s.
const REFUSALS_BEFORE_FAILOVER: u32 = 4;

/// A reconnect interrupts every consumer, and no node may have replicas of all their streams.
const FAILOVER_INTERVAL: Backoff = Backoff {
    first: Duration::from_secs(1),
    max: Duration::from_mins(5),
};

/// The client's reconnects in search of a node with a stream's replica.
#[derive(Debug, Default)]
pub(super) struct Failover {
    count: u32,
    latest: Instant,
}

pub(super) fn build_verification(queue: &str, start: StreamStart) -> Result<Request, Invalid> {
    let spec = Consume::queue(queue).argument(OFFSET_ARGUMENT, start);
    super::subscription::build_consume(&spec, queue, VERIFICATION_TAG)
}

pub(super) fn is_missing_replica(error: &Error) -> bool {
    matches!(error, Error::Broker(error)
        if error.code == BrokerError::PRECONDITION_FAILED
            && error.method == BasicConsume::IDS
            && error.text.contains("replica on the local node"))
}

impl Client {
    /// Deals with a tracked delivery from a stream.
    pub(super) fn handle_stream_delivery(
        &mut self,
        key: ConsumerKey,
        (life, tag): (Life, u64),
        message: Received,
    ) {
        let consumer = &mut self.consumers[key];
        let was_verifying = consumer.position.is_verifying();
        if message.consumer_tag() == VERIFICATION_TAG.as_bytes() {
            // Acking it before the cancel would only bring more.
            consumer.verification_tags.push(tag);
            if message.stream_offset() == Some(0) && was_verifying {
                self.restart_stream(key);
            }
            return;
        }
        let arrival = consumer.position.handle_arrival(self.now, &message);
        let token = AckToken::for_stream((life, tag), key, &message);
        match arrival {
            Arrival::NewStream => return self.restart_stream(key),
            Arrival::Duplicate => drop(self.ack(token)),
            Arrival::Next => self.buffer(key, Item::Delivery(Delivery::new(message, token))),
            Arrival::AfterGap(offsets) => {
                let stream = consumer.spec.queue.clone();
                // Other gaps can be harmless: a stream also gives offsets to its tracking entries.
                if was_verifying {
                    self.buffer(key, Item::Missed(Missed::Gap(offsets.clone())));
                }
                self.emit(Event::StreamGap { stream, offsets });
                self.buffer(key, Item::Delivery(Delivery::new(message, token)));
            }
        }
        if was_verifying {
            self.advance_consumer(key);
        }
    }

    /// Cancels the second consumer once the position is verified, and then acks its deliveries.
    pub(super) fn finish_verification(&mut self, key: ConsumerKey, life: Life) {
        let (consumer, connection) = (&mut self.consumers[key], &mut self.connection);
        let Some(connection) = connection.as_mut().filter(|open| open.is_idle(life)) else {
            return;
        };
        if consumer.position.is_verifying() {
            return;
        }
        if core::mem::take(&mut consumer.has_verifier) {
            let cancel = super::subscription::build_cancel(VERIFICATION_TAG);
            return self.send_for_consumer(key, life, cancel);
        }
        for tag in consumer.verification_tags.drain(..) {
            // The channel is open, so the tag is not stale.
            let _ = connection.ack(life, tag);
        }
    }

    /// Gives up the position in a stream that has been deleted.
    pub(super) fn reset_stream_position(&mut self, key: ConsumerKey) {
        let consumer = &mut self.consumers[key];
        if consumer.position.reset() {
            let stream = consumer.spec.queue.clone();
            self.emit(Event::StreamReset(stream));
        }
    }

    /// Moves to the next server if this one keeps having no replica of a consumer's stream.
    pub(super) fn handle_missing_replica(&mut self, refusal_count: u32) {
        let failover = &mut self.failover;
        let elapsed = self.now - failover.latest;
        if elapsed > FAILOVER_INTERVAL.max * 2 {
            failover.count = 0;
        }
        // Each server is tried once before the interval starts to grow.
        let round_count = failover.count / self.link.pool().servers().len().max(1) as u32;
        if refusal_count >= REFUSALS_BEFORE_FAILOVER
            && elapsed >= FAILOVER_INTERVAL.delay(round_count)
        {
            (failover.count, failover.latest) = (failover.count.saturating_add(1), self.now);
            self.timers.after(Duration::ZERO, Due::Reconnect);
        }
    }

    fn restart_stream(&mut self, key: ConsumerKey) {
        self.reset_stream_position(key);
        let owner = Owner::Consumer(key);
        self.release(owner);
        self.handle_channel_loss(key);
        if self
            .consumers
            .get(key)
            .is_some_and(|slot| slot.needs_channel())
        {
            self.acquire(owner);
        }
    }
}
