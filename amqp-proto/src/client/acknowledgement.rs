//! Settling deliveries, and dealing with those that the application drops unsettled.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use exuvia_link::{Cause, Instant};

use super::consumer::ConsumerKey;
use super::{Client, Delivery, Due};
use crate::codec::method::BasicReject;
use crate::connection::Life;
use crate::{Event, Received, Stale};

/// After this long without a dropped delivery, the delay starts afresh.
const BACKOFF_RESET_INTERVAL: Duration = Duration::from_secs(60);

/// That of RabbitMQ 4.
const DEFAULT_DELIVERY_LIMIT: u32 = 20;

/// No tracked delivery has this tag.
const SETTLED_TAG: u64 = 0;

/// The right to settle one delivery, once. It is apart from the body, so that can be let go first.
///
/// Pass it to [`Client::ack`], [`requeue`](Client::requeue), [`reject`](Client::reject) or
/// [`abandon`](Client::abandon). It works only on the channel life that it came from.
#[derive(Debug)]
#[must_use = "settle it, or the broker waits for it until the channel closes"]
pub struct AckToken {
    life: Life,
    tag: u64,
    retained: Option<Box<Retained>>,
}

/// A message that is offered again locally if it is dropped, since the broker might not do so.
#[derive(Debug)]
struct Retained {
    source: RetainedSource,
    message: Received,
}

#[derive(Debug)]
enum RetainedSource {
    /// The message has a delivery count, and a policy may have set any delivery limit.
    Queue(ConsumerKey),
    Stream(ConsumerKey),
    /// The message is halfway to the delivery limit of the queue of this name. Holding it sooner
    /// would hide it from consumers, while no further `get` need come.
    Get(String),
}

/// Deliveries that were dropped unsettled. They wait, so that a handler that fails cannot spin.
#[derive(Debug, Default)]
pub(super) struct Abandoned {
    tokens: Vec<AckToken>,
    /// Those whose delay has passed, each for the next `get` from the queue of that name.
    get_retries: Vec<(String, Delivery)>,
    rounds: u32,
    latest: Instant,
}

impl Retained {
    fn is_from_stream(&self) -> bool {
        matches!(self.source, RetainedSource::Stream(_))
    }
}

impl AckToken {
    #[inline]
    pub(super) fn new(life: Life, tag: u64) -> Self {
        let retained = None;
        Self {
            life,
            tag,
            retained,
        }
    }

    pub(super) fn settled(life: Life) -> Self {
        Self::new(life, SETTLED_TAG)
    }

    /// The token of a delivery that has a delivery count.
    #[cold]
    pub(super) fn for_redelivery(id: (Life, u64), key: ConsumerKey, message: &Received) -> Self {
        Self::retaining(id, RetainedSource::Queue(key), message)
    }

    pub(super) fn for_stream(id: (Life, u64), key: ConsumerKey, message: &Received) -> Self {
        Self::retaining(id, RetainedSource::Stream(key), message)
    }

    /// Whether the delivery is settled already: by the consumer's [`AckMode`](crate::AckMode), or
    /// since its queue is gone. Settling it again does nothing.
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.tag == SETTLED_TAG
    }

    /// The channel on which it has to be settled, if it has to.
    #[inline]
    pub(super) fn life(&self) -> Option<Life> {
        (!self.is_settled()).then_some(self.life)
    }

    pub(super) fn get_tag_on(&self, life: Life) -> Option<u64> {
        (self.life() == Some(life)).then_some(self.tag)
    }

    /// Lets a delivery outlive its queue.
    pub(super) fn mark_settled(&mut self) {
        *self = Self::settled(self.life);
    }

    #[inline]
    pub(super) fn is_from_stream(&self) -> bool {
        (self.retained.as_ref()).is_some_and(|retained| retained.is_from_stream())
    }

    fn retaining((life, tag): (Life, u64), source: RetainedSource, message: &Received) -> Self {
        let message = message.clone();
        let retained = Some(Box::new(Retained { source, message }));
        Self {
            life,
            tag,
            retained,
        }
    }
}

impl Client {
    /// Acknowledges a delivery. The ack goes out with the next write. That of a stream's delivery
    /// is never stale, since a stream delivers nothing again.
    #[inline(always)]
    pub fn ack(&mut self, token: AckToken) -> Result<(), Stale> {
        if token.is_settled() {
            return Ok(());
        }
        let result = (self.connection.as_mut().ok_or(Stale))
            .and_then(|connection| connection.ack(token.life, token.tag));
        match token.retained {
            None => result,
            Some(retained) => release(retained, result),
        }
    }

    /// Has the broker deliver the message again at once, with `basic.nack`. A stream never does,
    /// so there it is an ack.
    pub fn requeue(&mut self, token: AckToken) -> Result<(), Stale> {
        if token.is_settled() || token.is_from_stream() {
            return self.ack(token);
        }
        (self.connection.as_mut().ok_or(Stale)?).requeue(token.life, token.tag)
    }

    /// Has the broker dead-letter the message, or discard it if its queue has nowhere to send it.
    pub fn reject(&mut self, token: AckToken) -> Result<(), Stale> {
        self.send_reject(token, false)
    }

    /// Like [`requeue`](Self::requeue), with `basic.reject`, which counts towards a quorum queue's
    /// delivery limit on every version of RabbitMQ.
    pub fn reject_and_requeue(&mut self, token: AckToken) -> Result<(), Stale> {
        self.send_reject(token, true)
    }

    /// Gives up a delivery without a verdict. It is reported, and comes again after a growing
    /// delay. Where a requeue could lose it, the client offers it again by itself.
    pub fn abandon(&mut self, token: AckToken) {
        if !self.is_live(&token) {
            return;
        }
        if !self.has_running_consumer(&token) {
            // Nothing can spin, and a delay would only hold up the channel's close.
            self.emit(Event::Abandoned(1));
            return self.give_back(token);
        }
        let abandoned = &mut self.abandoned;
        if abandoned.tokens.is_empty() {
            if self.now - abandoned.latest >= BACKOFF_RESET_INTERVAL {
                abandoned.rounds = 0;
            }
            abandoned.rounds = abandoned.rounds.saturating_add(1);
            let delay = self.config.requeue_backoff.delay(abandoned.rounds);
            self.timers.after(delay, Due::Requeue);
        }
        abandoned.tokens.push(token);
    }

    /// Whether `token` still has a delivery to settle.
    #[inline]
    pub fn is_live(&self, token: &AckToken) -> bool {
        if token.is_from_stream() {
            return !self.link.has_ended();
        }
        (token.life().zip(self.connection.as_ref()))
            .is_some_and(|(life, connection)| connection.is_alive(life))
    }

    pub(super) fn requeue_abandoned(&mut self) {
        let tokens = mem::take(&mut self.abandoned.tokens);
        if !tokens.is_empty() {
            self.abandoned.latest = self.now;
            self.emit(Event::Abandoned(tokens.len()));
            tokens.into_iter().for_each(|token| self.offer_again(token));
        }
    }

    /// Returns a delivery that the application has not dealt with.
    pub(super) fn give_back(&mut self, token: AckToken) {
        // If it is stale, the broker has it back already.
        let _ = self.requeue(token);
    }

    #[inline]
    pub(super) fn track(&mut self, life: Life, tag: u64) -> Result<(), Cause> {
        let connection = self.connection.as_mut();
        if connection.is_some_and(|connection| connection.track(life, tag)) {
            return Ok(());
        }
        Err(Cause::Protocol("a delivery tag is out of order".into()))
    }

    /// The delivery that a `get` from `queue` has received.
    pub(super) fn build_get_delivery(
        &self,
        queue: &str,
        id: (Life, u64),
        message: Received,
    ) -> Delivery {
        let delivery_count = message.get_failure_count();
        let get_limit = || self.topology.queue(queue)?.get_delivery_limit();
        let token = if delivery_count > 0
            && delivery_count >= get_limit().unwrap_or(DEFAULT_DELIVERY_LIMIT) / 2
        {
            AckToken::retaining(id, RetainedSource::Get(queue.into()), &message)
        } else {
            AckToken::new(id.0, id.1)
        };
        Delivery::new(message, token)
    }

    /// A dropped delivery that answers a `get` from `queue` in place of the broker.
    pub(super) fn take_get_retry(&mut self, queue: &str) -> Option<Delivery> {
        let mut retries = mem::take(&mut self.abandoned.get_retries);
        retries.retain(|(_, delivery)| self.is_live(delivery.token()));
        let index = retries.iter().position(|(name, _)| name == queue);
        let retry = index.map(|index| retries.remove(index).1);
        self.abandoned.get_retries = retries;
        retry
    }

    /// Has a delivery that the application has not dealt with come again.
    pub(super) fn offer_again(&mut self, token: AckToken) {
        // The close requeues it. A nack before that would spend a second delivery.
        if !self.is_running() {
            return;
        }
        let Some(retained) = token.retained.as_ref().filter(|_| self.is_live(&token)) else {
            return self.give_back(token);
        };
        let message = retained.message.to_redelivered();
        match &retained.source {
            RetainedSource::Get(queue) => {
                let retry = (queue.clone(), Delivery::new(message, token));
                self.abandoned.get_retries.push(retry);
            }
            &(RetainedSource::Queue(key) | RetainedSource::Stream(key)) => {
                let consumer = self.consumers.get_mut(key);
                let Some(consumer) = consumer.filter(|consumer| consumer.needs_channel()) else {
                    return self.give_back(token);
                };
                consumer.retries.push_back(Delivery::new(message, token));
                self.wake_reader(key);
            }
        }
    }

    /// Whether the delivery could come straight back to where it came from.
    fn has_running_consumer(&self, token: &AckToken) -> bool {
        let is_retired =
            (self.connection.as_ref()).is_some_and(|connection| connection.is_retired(token.life));
        !is_retired || token.is_from_stream()
    }

    fn send_reject(&mut self, token: AckToken, requeue: bool) -> Result<(), Stale> {
        if token.is_settled() || token.is_from_stream() {
            return self.ack(token);
        }
        let reject = BasicReject {
            delivery_tag: token.tag,
            requeue,
        };
        (self.connection.as_mut().ok_or(Stale)?).reject(token.life, reject)
    }
}

/// Frees a retained message out of line, and gives the result of its ack.
#[inline(never)]
#[expect(clippy::boxed_local, reason = "the hot path passes one word")]
fn release(retained: Box<Retained>, result: Result<(), Stale>) -> Result<(), Stale> {
    if retained.is_from_stream() {
        return Ok(());
    }
    result
}
