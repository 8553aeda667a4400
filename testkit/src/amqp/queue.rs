//! One queue: its messages and its consumers.

use std::collections::{BTreeMap, VecDeque};

use exuvia_link::Instant;

use super::consumers::Consumer;
use super::{Message, Name, Release};
use crate::PeerId;

/// The value of `x-queue-type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueKind {
    /// The default.
    Classic,
    /// Always durable. It keeps transient messages too, and counts and limits redeliveries.
    Quorum,
}

impl QueueKind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
        }
    }
}

#[derive(Debug)]
pub(super) struct Queue {
    pub(super) name: Name,
    pub(super) kind: QueueKind,
    pub(super) durable: bool,
    pub(super) auto_delete: bool,
    /// The value of `x-single-active-consumer`, if it was declared with one.
    pub(super) single_active_consumer: Option<bool>,
    /// The connection that an exclusive queue belongs to.
    pub(super) owner: Option<PeerId>,
    /// When an exclusive queue whose owner has gone is deleted.
    pub(super) abandoned_until: Option<Instant>,
    pub(super) ready: BTreeMap<Position, Entry>,
    /// Keyed by [`Entry::serial`].
    pub(super) unacked: BTreeMap<u64, Entry>,
    /// The latest sequence number used in a [`Position`].
    pub(super) last_sequence: u64,
    /// The front one is served next.
    pub(super) consumers: VecDeque<Consumer>,
}

/// The sort key of a ready message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Position {
    /// Requeued to a quorum queue, which delivers these first, in the order of their return.
    Returned(u64),
    Enqueued(u64),
}

#[derive(Debug)]
pub(super) struct Entry {
    /// Identifies the message, even among queues that have had the same name.
    pub(super) serial: u64,
    pub(super) message: Message,
    position: Position,
    expires: Option<Instant>,
    requeue_count: u32,
    /// The requeues that count towards the delivery limit.
    failure_count: u32,
}

/// Why a delivered message returns to its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RequeueCause {
    /// basic.nack or basic.recover.
    Nack,
    Reject,
    ConsumerTimeout,
    ChannelClosed,
}

impl Queue {
    pub(super) fn durable(name: Name, kind: QueueKind) -> Self {
        Self {
            name,
            kind,
            durable: true,
            auto_delete: false,
            single_active_consumer: None,
            owner: None,
            abandoned_until: None,
            ready: BTreeMap::new(),
            unacked: BTreeMap::new(),
            last_sequence: 0,
            consumers: VecDeque::new(),
        }
    }

    pub(super) fn push(&mut self, serial: u64, message: Message, now: Instant) {
        let expires = message.lifetime().map(|lifetime| now + lifetime);
        let position = Position::Enqueued(self.allocate_sequence());
        let entry = Entry {
            serial,
            message,
            position,
            expires,
            requeue_count: 0,
            failure_count: 0,
        };
        self.ready.insert(position, entry);
    }

    fn allocate_sequence(&mut self) -> u64 {
        self.last_sequence += 1;
        self.last_sequence
    }

    /// Takes the next message for a delivery. One that expires at this very instant still goes,
    /// which is what an expiration of 0 means.
    pub(super) fn pop(&mut self, now: Instant) -> Option<Entry> {
        std::iter::from_fn(|| self.ready.pop_first())
            .map(|(_, entry)| entry)
            .find(|entry| entry.expires.is_none_or(|at| at >= now))
    }

    /// Takes the next message for the next consumer that can receive one.
    pub(super) fn pop_for_consumer(&mut self, now: Instant) -> Option<(Consumer, Entry)> {
        let index = self.find_next_consumer()?;
        let entry = self.pop(now)?;
        let mut consumer = self.consumers.remove(index)?;
        consumer.unacked += usize::from(!consumer.no_ack);
        self.consumers.push_back(consumer.clone());
        Some((consumer, entry))
    }

    /// Puts a delivered message back, or returns it if it has exceeded `delivery_limit`.
    pub(super) fn requeue(
        &mut self,
        mut entry: Entry,
        cause: RequeueCause,
        release: Release,
        delivery_limit: Option<u32>,
    ) -> Option<Message> {
        use RequeueCause::{ChannelClosed, Nack, Reject};

        entry.message.redelivered = true;
        if self.kind == QueueKind::Quorum {
            entry.requeue_count += 1;
            if release == Release::V4_2 || matches!(cause, Reject | ChannelClosed) {
                entry.failure_count += 1;
            }
            if delivery_limit.is_some_and(|limit| entry.failure_count > limit) {
                return Some(entry.message);
            }
            entry.message.edit_headers(|headers| {
                if release == Release::V4_3 {
                    headers.insert("x-acquired-count", i64::from(entry.requeue_count));
                }
                if entry.failure_count > 0 {
                    headers.insert("x-delivery-count", i64::from(entry.failure_count));
                }
            });
            let sequence = self.allocate_sequence();
            entry.position = match (release, delivery_limit, cause) {
                // Without a limit, 4.2 enqueues the message again so that its log can be truncated.
                (Release::V4_2, None, Nack | Reject) => Position::Enqueued(sequence),
                _ => Position::Returned(sequence),
            };
        }
        self.ready.insert(entry.position, entry);
        None
    }

    /// Like RabbitMQ, drops expired messages only from the front.
    pub(super) fn expire(&mut self, now: Instant) {
        while self.next_expiry().is_some_and(|at| at <= now) {
            self.ready.pop_first();
        }
    }

    pub(super) fn next_timeout(&self) -> Option<Instant> {
        self.next_expiry()
            .into_iter()
            .chain(self.abandoned_until)
            .min()
    }

    fn next_expiry(&self) -> Option<Instant> {
        self.ready.first_key_value()?.1.expires
    }

    /// Drops what is not on disk, and says whether the queue itself survives.
    pub(super) fn restart(&mut self, release: Release) -> bool {
        self.consumers.clear();
        for entry in std::mem::take(&mut self.unacked).into_values() {
            self.requeue(entry, RequeueCause::ChannelClosed, release, None);
        }
        if self.kind == QueueKind::Classic {
            self.ready.retain(|_, entry| entry.message.is_persistent());
        }
        self.durable && self.owner.is_none()
    }
}
