//! Queues.

use alloc::string::String;
use core::time::Duration;

use super::{age, long, millis, raw_arguments};
use crate::codec::table::Table;

/// A queue to declare.
///
/// ```
/// use exuvia_amqp_proto::{Overflow, Queue};
///
/// let orders = Queue::quorum("orders")
///     .max_length(100_000)
///     .overflow(Overflow::RejectPublish)
///     .dead_letter_to_queue("orders.dead");
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Queue {
    pub(crate) name: String,
    pub(crate) durable: bool,
    pub(crate) exclusive: bool,
    pub(crate) auto_delete: bool,
    pub(crate) arguments: Table,
}

/// What a queue does at its length limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// It drops or dead-letters its oldest messages. This is the broker's default.
    DropHead,
    /// It nacks new publishes.
    RejectPublish,
    /// It nacks new publishes and dead-letters them. Classic queues only.
    RejectPublishAndDeadLetter,
}

/// When a delete may go ahead. Quorum queues and streams allow only `Always`, and the broker
/// closes the connection for anything else.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeleteIf {
    /// In any case.
    #[default]
    Always,
    /// If the queue has no consumers, or the exchange no bindings.
    Unused,
    /// If the queue has no messages.
    Empty,
    /// If both hold.
    UnusedAndEmpty,
}

/// What the broker says about a queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueInfo {
    /// Its name, which for a temporary queue the broker chose.
    pub name: String,
    /// How many messages are ready for delivery.
    pub messages: u32,
    /// How many consumers it has.
    pub consumers: u32,
}

impl Queue {
    /// A durable queue of the virtual host's default type.
    pub fn durable(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            durable: true,
            exclusive: false,
            auto_delete: false,
            arguments: Table::new(),
        }
    }

    /// A durable classic queue, which lives on one node.
    pub fn classic(name: impl Into<String>) -> Self {
        Self::durable(name).argument("x-queue-type", "classic")
    }

    /// A quorum queue, which is replicated.
    pub fn quorum(name: impl Into<String>) -> Self {
        Self::durable(name).argument("x-queue-type", "quorum")
    }

    /// A stream: a replicated log that keeps messages after they are consumed.
    pub fn stream(name: impl Into<String>) -> Self {
        Self::durable(name).argument("x-queue-type", "stream")
    }

    /// A queue that only this connection can use, and that goes with it, messages included. After
    /// a reconnect it is declared again, empty.
    pub fn exclusive(name: impl Into<String>) -> Self {
        Self {
            exclusive: true,
            ..Self::durable(name).transient()
        }
    }

    /// An [exclusive](Self::exclusive) queue that the broker names.
    pub fn temporary() -> Self {
        Self::exclusive("")
    }

    /// Lets the queue go when the broker restarts. From RabbitMQ 4.3 only exclusive queues may.
    pub fn transient(mut self) -> Self {
        self.durable = false;
        self
    }

    /// Has the broker delete the queue when its last consumer goes.
    pub fn auto_delete(mut self) -> Self {
        self.auto_delete = true;
        self
    }

    /// Drops or dead-letters messages that have waited this long.
    pub fn message_ttl(self, ttl: Duration) -> Self {
        self.argument("x-message-ttl", millis(ttl))
    }

    /// Has the broker delete the queue when it has been unused this long.
    pub fn expires(self, unused: Duration) -> Self {
        self.argument("x-expires", millis(unused))
    }

    /// Limits the number of ready messages.
    pub fn max_length(self, messages: u64) -> Self {
        self.argument("x-max-length", long(messages))
    }

    /// Limits the size of the ready messages' bodies, or of a whole stream.
    pub fn max_bytes(self, bytes: u64) -> Self {
        self.argument("x-max-length-bytes", long(bytes))
    }

    /// Lets a stream discard what is older than this.
    pub fn max_age(self, span: Duration) -> Self {
        self.argument("x-max-age", age(span))
    }

    /// Chooses what happens at the length limit.
    pub fn overflow(self, overflow: Overflow) -> Self {
        let name = match overflow {
            Overflow::DropHead => "drop-head",
            Overflow::RejectPublish => "reject-publish",
            Overflow::RejectPublishAndDeadLetter => "reject-publish-dlx",
        };
        self.argument("x-overflow", name)
    }

    /// Sends rejected, expired and overflowing messages to `exchange`.
    pub fn dead_letter_exchange(self, exchange: &str) -> Self {
        self.argument("x-dead-letter-exchange", exchange)
    }

    /// Gives dead-lettered messages this routing key instead of their own.
    pub fn dead_letter_routing_key(self, key: &str) -> Self {
        self.argument("x-dead-letter-routing-key", key)
    }

    /// Sends rejected, expired and overflowing messages straight to `queue`.
    pub fn dead_letter_to_queue(self, queue: &str) -> Self {
        self.dead_letter_exchange("").dead_letter_routing_key(queue)
    }

    /// Has a quorum queue drop or dead-letter a message after this many redeliveries.
    pub fn delivery_limit(self, redeliveries: u32) -> Self {
        self.argument("x-delivery-limit", long(redeliveries))
    }

    /// Has a classic queue order its messages by priority, up to this one.
    pub fn max_priority(self, priority: u8) -> Self {
        self.argument("x-max-priority", i32::from(priority))
    }

    /// Delivers to one consumer at a time, while the others stand by.
    pub fn single_active_consumer(self) -> Self {
        self.argument("x-single-active-consumer", true)
    }

    raw_arguments!();

    pub(crate) fn has_dead_letter_exchange(&self) -> bool {
        self.arguments.get("x-dead-letter-exchange").is_some()
    }

    pub(crate) fn get_delivery_limit(&self) -> Option<u32> {
        self.arguments
            .get("x-delivery-limit")?
            .as_i64()?
            .try_into()
            .ok()
    }

    /// How long the broker keeps it while it is unused, if not for ever.
    pub(crate) fn get_expiry(&self) -> Option<Duration> {
        let milliseconds = self.arguments.get("x-expires")?.as_i64()?;
        milliseconds.try_into().ok().map(Duration::from_millis)
    }
}
