//! A worker's queue and dead-letter target, and what they imply for a delivery.

use alloc::string::String;

use super::copy::REASON;
use super::{Arrival, Outcome};
use crate::{AckMode, Client, Consume, Invalid, Received};

/// A message that comes straight back to its queue after this many rejections is taken to be in a
/// routing loop. Fewer may be an operator moving it back.
const LOOP_REJECTIONS: u64 = 3;

/// RabbitMQ 4 drops a message that is returned with this delivery count, unless configured not to.
const DEFAULT_DELIVERY_LIMIT: u32 = 20;

/// The most messages that a worker keeps. Each may take a channel, of which RabbitMQ allows 2,047.
const MAX_KEPT: usize = 1024;

/// Where a worker puts the messages that it gives up on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeadLetter {
    /// In this queue, which has to exist.
    Queue(String),
    /// Through this exchange, which has to exist, with this routing key.
    Exchange(String, String),
    /// Nowhere. They are rejected, so only a dead-letter exchange on their queue can keep them.
    Discard,
}

impl DeadLetter {
    /// A [`Queue`](Self::Queue).
    pub fn queue(name: impl Into<String>) -> Self {
        Self::Queue(name.into())
    }

    /// An [`Exchange`](Self::Exchange).
    pub fn exchange(name: impl Into<String>, routing_key: impl Into<String>) -> Self {
        Self::Exchange(name.into(), routing_key.into())
    }
}

/// The queue that a worker takes messages from, and where its dead letters go.
#[derive(Clone, Debug)]
pub struct Route {
    consume: Consume,
    target: DeadLetter,
    rejects_too_large: bool,
}

impl Route {
    /// A worker settles every delivery itself, whatever the ack mode of `consume`.
    pub fn new(consume: Consume, target: DeadLetter) -> Self {
        Self {
            consume: consume.ack_mode(AckMode::Manual),
            target,
            rejects_too_large: false,
        }
    }

    /// Has a message that is too large to read rejected, whatever is known about its queue.
    pub fn reject_too_large(&mut self) {
        self.rejects_too_large = true;
    }

    /// The name of the worker's queue.
    pub fn queue(&self) -> &str {
        &self.consume.queue
    }

    /// The consumer to start.
    pub fn consume(&self) -> Consume {
        self.consume.clone()
    }

    /// Where dead letters go.
    pub fn target(&self) -> &DeadLetter {
        &self.target
    }

    /// Whether dead letters would go straight back into the queue.
    pub fn is_circular(&self) -> bool {
        self.get_target_address() == Some(("", self.queue()))
    }

    /// What the scheduler needs to know about `message`.
    pub fn read_arrival(&self, message: &Received) -> Arrival {
        let delivery_count = get_delivery_count(message).unwrap_or(1);
        let mut history = self.read_stored_history(message);
        history.interruptions = history.interruptions.saturating_add(delivery_count);
        Arrival {
            history,
            skipped_size: message.skipped(),
            is_looping: self.is_looping(message),
            is_last_delivery: delivery_count == DEFAULT_DELIVERY_LIMIT,
        }
    }

    /// How a [`Command::DeadLetter`](super::Command::DeadLetter) ends once the copy of `message` is
    /// confirmed. The copy of an oversize message has no body, so the original is kept unless its
    /// queue is known to have a dead-letter exchange.
    pub fn get_outcome_after_copy(&self, message: &Received, client: &Client) -> Outcome {
        let can_settle = message.skipped().is_none()
            || self.rejects_too_large
            || client.has_declared_dead_lettering(self.queue());
        if can_settle {
            Outcome::Copied
        } else {
            Outcome::Kept
        }
    }

    /// How many [kept](Outcome::Kept) messages may occupy a consumer's prefetch before another
    /// consumer replaces it, if one can.
    pub fn get_max_kept_per_consumer(&self) -> Option<usize> {
        // An exclusive one admits no second, and a stream's second would begin at the start again.
        let is_replaceable = !self.consume.exclusive && self.consume.stream_start.is_none();
        is_replaceable.then(|| usize::from(self.consume.prefetch_limit()).div_ceil(2))
    }

    /// Checks that a worker can continue with `kept_count` kept messages.
    pub fn check_kept_count(&self, kept_count: usize) -> Result<(), Invalid> {
        let max_count = match self.get_max_kept_per_consumer() {
            Some(_) => MAX_KEPT,
            None => MAX_KEPT.min(self.consume.prefetch_limit().into()),
        };
        if kept_count >= max_count {
            return Err(Invalid::Rule(
                "the worker holds too many oversize messages: raise `limits.max_message`, or give \
                 its queue a dead-letter exchange",
            ));
        }
        Ok(())
    }

    /// The exchange and routing key of dead letters.
    pub(super) fn get_target_address(&self) -> Option<(&str, &str)> {
        match &self.target {
            DeadLetter::Queue(name) => Some(("", name)),
            DeadLetter::Exchange(name, key) => Some((name, key)),
            DeadLetter::Discard => None,
        }
    }

    /// Whether `message` came straight back from where dead-lettering it would send it.
    fn is_looping(&self, message: &Received) -> bool {
        if let Some((exchange, key)) = self.get_target_address()
            && message.skipped().is_none()
        {
            return self.has_own_headers(message)
                && message.header(REASON).is_some()
                && message.exchange() == exchange.as_bytes()
                && message.routing_key() == key.as_bytes();
        }
        // After a detour through a TTL queue, that queue has the latest death.
        message.deaths().next().is_some_and(|death| {
            death.queue == self.queue()
                && death.reason == "rejected"
                && death.count >= LOOP_REJECTIONS
        })
    }
}

/// How many deliveries of `message` from its present queue have failed. It is `None` for a
/// redelivery from a classic queue, which does not count.
pub(super) fn get_delivery_count(message: &Received) -> Option<u32> {
    // On a first delivery the headers are the publisher's, or those of an earlier queue.
    if !message.is_redelivered() {
        return Some(0);
    }
    if message.header("x-delivery-count").is_none() {
        // From RabbitMQ 4.3 a requeue with basic.nack raises only `x-acquired-count`.
        return message.header("x-acquired-count").map(|_| 0);
    }
    // RabbitMQ 4 counts a rejection too, and the count follows a dead letter to its next queue.
    let rejections = message.deaths().filter(|death| death.reason == "rejected");
    let rejection_count = rejections.fold(0, |sum, death| death.count.saturating_add(sum));
    match message.delivery_count() {
        count if count == rejection_count => Some(0),
        count => Some(count.try_into().unwrap_or(u32::MAX)),
    }
}
