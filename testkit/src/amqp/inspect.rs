//! What a test can see of the broker.

use std::collections::BTreeMap;

use exuvia_amqp_proto::codec::Text;

use super::channel::ChannelId;
use super::connection::Phase;
use super::exchange::Destination;
use super::queue::{Entry, Queue};
use super::{Broker, Message, Name, QueueKind};
use crate::PeerId;

/// The messages that have left each queue. This outlives the queue, and restarts.
#[derive(Debug, Default)]
pub(super) struct History {
    pub(super) acked: BTreeMap<Name, Vec<Message>>,
    pub(super) discarded: BTreeMap<Name, Vec<Message>>,
}

impl Broker {
    /// The names of the queues, sorted.
    pub fn queues(&self) -> Vec<&str> {
        self.queues.keys().map(|name| &**name).collect()
    }

    /// A queue's settings and counts, if it exists.
    pub fn queue(&self, name: &str) -> Option<QueueInfo> {
        self.queues.get(name).map(|queue| QueueInfo {
            kind: queue.kind,
            durable: queue.durable,
            auto_delete: queue.auto_delete,
            single_active_consumer: queue.is_single_active(),
            owner: queue.owner,
            ready: queue.ready.len(),
            unacked: queue.unacked.len(),
            consumers: queue.consumers.len(),
        })
    }

    /// The names of the exchanges other than the default one, sorted.
    pub fn exchanges(&self) -> Vec<&str> {
        self.exchanges.0.keys().map(|name| &**name).collect()
    }

    /// The messages that wait in a queue, next first. A missing queue has none.
    pub fn messages(&self, queue: &str) -> Vec<&Message> {
        self.entries(queue, |queue| &queue.ready)
    }

    /// The messages of a queue that were delivered and are not settled, oldest first.
    pub fn unacked(&self, queue: &str) -> Vec<&Message> {
        self.entries(queue, |queue| &queue.unacked)
    }

    /// The messages of a queue that were acked or sent in no-ack mode, in that order. The list
    /// outlives the queue, and restarts.
    pub fn acked(&self, queue: &str) -> &[Message] {
        self.history.acked.get(queue).map_or(&[], Vec::as_slice)
    }

    /// Like [`acked`](Self::acked), for messages refused without requeue or past the delivery limit.
    pub fn discarded(&self, queue: &str) -> &[Message] {
        self.history.discarded.get(queue).map_or(&[], Vec::as_slice)
    }

    /// Empties [`acked`](Self::acked) and [`discarded`](Self::discarded), which otherwise only grow.
    pub fn clear_history(&mut self) {
        self.history = History::default();
    }

    /// The consumers of a queue, in the order of their next turns.
    pub fn consumers(&self, queue: &str) -> Vec<ConsumerInfo> {
        let consumers = self
            .queues
            .get(queue)
            .into_iter()
            .flat_map(|queue| &queue.consumers);
        consumers
            .map(|consumer| ConsumerInfo {
                channel: consumer.channel,
                tag: consumer.tag.to_string(),
                prefetch: consumer.prefetch,
                unacked: consumer.unacked,
                no_ack: consumer.no_ack,
                exclusive: consumer.exclusive,
                priority: consumer.priority,
                active: consumer.is_active(),
                timed_out: consumer.is_timed_out(),
            })
            .collect()
    }

    /// Every binding other than the default exchange's, sorted by source.
    pub fn bindings(&self) -> Vec<BindingInfo> {
        let mut all = Vec::new();
        for (source, exchange) in &self.exchanges.0 {
            all.extend(exchange.bindings.iter().map(|binding| {
                let (Destination::Queue(name) | Destination::Exchange(name)) = &binding.destination;
                BindingInfo {
                    source: source.to_string(),
                    destination: name.to_string(),
                    to_exchange: matches!(binding.destination, Destination::Exchange(_)),
                    key: binding.key.clone(),
                }
            }));
        }
        all
    }

    /// The connections that have finished their handshake and are not closing, oldest first.
    pub fn connections(&self) -> Vec<PeerId> {
        let open = self
            .peers
            .iter()
            .filter(|(_, peer)| peer.phase == Phase::Running);
        open.map(|(id, _)| *id).collect()
    }

    /// The open channels of every connection.
    pub fn channels(&self) -> Vec<ChannelInfo> {
        let mut all = Vec::new();
        for (&id, peer) in &self.peers {
            all.extend(peer.channels.iter().filter_map(|(&number, channel)| {
                let session = channel.session.as_ref()?;
                Some(ChannelInfo {
                    id: ChannelId { peer: id, number },
                    confirms: session.confirms.is_some(),
                    unsent_confirms: session.confirms.as_ref().map_or(0, |c| c.unsent.len()),
                    consumers: session.consumers.len(),
                    unacked: session.unacked.len(),
                })
            }));
        }
        all
    }

    /// How many channels are open, over all connections.
    pub fn open_channels(&self) -> usize {
        self.channels().len()
    }

    fn entries<K: 'static>(
        &self,
        queue: &str,
        part: fn(&Queue) -> &BTreeMap<K, Entry>,
    ) -> Vec<&Message> {
        let entries = self.queues.get(queue).into_iter().flat_map(part);
        entries.map(|(_, entry)| &entry.message).collect()
    }
}

/// A queue's settings and counts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueInfo {
    /// Classic or quorum.
    pub kind: QueueKind,
    /// Whether it survives a restart.
    pub durable: bool,
    /// Whether it goes with its last consumer.
    pub auto_delete: bool,
    /// Whether `x-single-active-consumer` is true.
    pub single_active_consumer: bool,
    /// Its connection, if it is exclusive.
    pub owner: Option<PeerId>,
    /// How many messages wait.
    pub ready: usize,
    /// How many are delivered and not settled.
    pub unacked: usize,
    /// How many consumers it has.
    pub consumers: usize,
}

/// A consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerInfo {
    /// Where its deliveries go.
    pub channel: ChannelId,
    /// Its consumer tag.
    pub tag: String,
    /// Its limit on unsettled deliveries, or 0 for none.
    pub prefetch: u16,
    /// How many of its deliveries are not settled.
    pub unacked: usize,
    /// Whether its deliveries are settled as they are sent.
    pub no_ack: bool,
    /// Whether it keeps other consumers off the queue.
    pub exclusive: bool,
    /// Its `x-priority`, or 0 without one.
    pub priority: i64,
    /// Whether it is sent messages. A standby, preempted or timed-out consumer is not.
    pub active: bool,
    /// Whether a consumer timeout has requeued a delivery that it has not settled since.
    pub timed_out: bool,
}

/// A binding.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BindingInfo {
    /// The exchange that messages come from.
    pub source: String,
    /// The queue or exchange that they go to.
    pub destination: String,
    /// Whether the destination is an exchange.
    pub to_exchange: bool,
    /// The key or topic pattern.
    pub key: Text,
}

/// An open channel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChannelInfo {
    /// What [`Broker::close_channel`] takes.
    pub id: ChannelId,
    /// Whether it is in confirm mode.
    pub confirms: bool,
    /// How many of its confirms are held, or have not been asked for by the transport yet.
    pub unsent_confirms: usize,
    /// How many consumers it has.
    pub consumers: usize,
    /// How many of its deliveries are not settled.
    pub unacked: usize,
}
