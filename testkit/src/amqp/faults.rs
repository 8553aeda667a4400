//! What a test can do to the broker: set it up, and make it misbehave.

use exuvia_amqp_proto::codec::method::ConnectionUnblocked;
use exuvia_amqp_proto::codec::table::TableRef;

use super::channel::ChannelId;
use super::connection::{NO_METHOD, Phase};
use super::declare::binding;
use super::exchange::{Destination, Exchange};
use super::queue::Queue;
use super::refusal::{Code, Outcome, Refusal};
use super::{Broker, ExchangeKind, Message, QueueKind};
use crate::PeerId;

#[derive(Debug, Default)]
pub(super) struct Faults {
    pub(super) hold_confirms: bool,
    pub(super) nacks: usize,
    pub(super) alarm: bool,
    unanswered: Vec<(u16, u16)>,
}

impl Faults {
    /// Whether this method is to be left unanswered. Each request for that works once.
    pub(super) fn stalls(&mut self, ids: Option<(u16, u16)>) -> bool {
        let found = self
            .unanswered
            .iter()
            .position(|&chosen| Some(chosen) == ids);
        found.map(|index| self.unanswered.remove(index)).is_some()
    }
}

/// Setting up, as another client or an operator would.
impl Broker {
    /// Declares a durable classic queue.
    pub fn declare_queue(&mut self, name: &str) -> Result<(), Refusal> {
        self.declare_queue_of_kind(name, QueueKind::Classic)
    }

    /// Declares a durable queue.
    pub fn declare_queue_of_kind(&mut self, name: &str, kind: QueueKind) -> Result<(), Refusal> {
        check_length("queue name", name.as_bytes())?;
        self.ensure_queue(Queue::durable(name.into(), kind))
    }

    /// Declares a durable exchange.
    pub fn declare_exchange(&mut self, name: &str, kind: ExchangeKind) -> Result<(), Refusal> {
        check_length("exchange name", name.as_bytes())?;
        self.ensure_exchange(name.into(), Exchange::durable(kind))
    }

    /// Binds a queue to an exchange.
    pub fn bind(&mut self, queue: &str, exchange: &str, key: &str) -> Result<(), Refusal> {
        check_length("binding key", key.as_bytes())?;
        let queue = Destination::Queue(self.queue_mut(queue)?.name.clone());
        self.add_binding(
            exchange,
            binding(queue, key.as_bytes(), TableRef::default()),
        )
    }

    /// Puts a message at the end of a queue, without checking its size or its properties.
    ///
    /// With neither an exchange nor a routing key, it looks as if it came through the default
    /// exchange.
    pub fn put(&mut self, queue: &str, mut message: Message) -> Result<(), Refusal> {
        if message.exchange.is_empty() && message.routing_key.is_empty() {
            message.routing_key = queue.into();
        }
        check_length("exchange name", &message.exchange)?;
        check_length("routing key", &message.routing_key)?;
        self.enqueue(queue, message)?;
        self.deliver();
        Ok(())
    }

    /// Deletes a queue and cancels its consumers. Says whether there was one.
    pub fn delete_queue(&mut self, name: &str) -> bool {
        let Some(queue) = self.queues.remove(name) else {
            return false;
        };
        for consumer in &queue.consumers {
            self.send_cancel(consumer);
        }
        self.exchanges.forget(Destination::Queue(queue.name));
        true
    }

    /// Deletes an exchange and its bindings. Says whether there was one.
    pub fn delete_exchange(&mut self, name: &str) -> bool {
        let existed = self.exchanges.0.contains_key(name);
        self.exchanges.forget(Destination::Exchange(name.into()));
        existed
    }
}

/// Faults.
impl Broker {
    /// Sends no confirm until [`release_confirms`](Self::release_confirms). Messages are still
    /// routed and returned.
    pub fn hold_confirms(&mut self) {
        self.faults.hold_confirms = true;
    }

    /// Sends the held confirms of the channels that are still open.
    pub fn release_confirms(&mut self) {
        self.faults.hold_confirms = false;
    }

    /// Drops and nacks the next `count` publishes on confirming channels.
    pub fn nack_next(&mut self, count: usize) {
        self.faults.nacks = count;
    }

    /// Raises a memory alarm: a connection that publishes is told, and is no longer read.
    pub fn block(&mut self) {
        self.faults.alarm = true;
    }

    /// Ends the alarm, and serves what blocked connections have sent.
    pub fn unblock(&mut self) {
        self.faults.alarm = false;
        for peer in self.peers.values_mut().filter(|peer| peer.blocked) {
            peer.blocked = false;
            if peer.capabilities.blocked {
                peer.out.send(0, ConnectionUnblocked {});
            }
        }
        self.serve_all();
    }

    /// Closes one of the [`channels`](Self::channels), naming no method, as a consumer timeout
    /// does. Returns false, and does nothing, if it is not open or is stalled.
    pub fn close_channel(&mut self, channel: ChannelId, code: u16, text: &str) -> bool {
        let peer = self.peers.get(&channel.peer);
        let stalled = peer.is_some_and(|peer| peer.stalled.contains_key(&channel.number));
        if stalled || self.session(channel).is_err() {
            return false;
        }
        self.send_channel_close(
            channel,
            &Refusal {
                code,
                text: text.into(),
            },
            NO_METHOD,
        );
        self.deliver();
        true
    }

    /// Closes a connection with 320, as an operator does. Returns false if it is not open.
    pub fn close_connection(&mut self, peer: PeerId, reason: &str) -> bool {
        let open = self
            .peers
            .get(&peer)
            .is_some_and(|peer| peer.phase == Phase::Running);
        if open {
            self.send_close(peer, &Code::ConnectionForced.because(reason), NO_METHOD);
            self.serve(peer);
        }
        open
    }

    /// Closes every open connection with 320.
    pub fn close_connections(&mut self, reason: &str) {
        for peer in self.connections() {
            self.close_connection(peer, reason);
        }
    }

    /// Stalls the next channel that sends this method, such as `QueueDeclare::IDS`: the method is
    /// neither applied nor answered, and whatever follows on that channel waits behind it, even
    /// a close. Other channels, deliveries and heartbeats carry on.
    pub fn leave_unanswered(&mut self, ids: (u16, u16)) {
        self.faults.unanswered.push(ids);
    }

    /// Serves the stalled channels at last, and withdraws stalls that have not happened yet.
    pub fn answer_stalled(&mut self) {
        self.faults.unanswered.clear();
        for peer in self.peers.values_mut() {
            peer.resume_stalled();
        }
        self.serve_all();
    }

    fn serve_all(&mut self) {
        for peer in self.peers.keys().copied().collect::<Vec<_>>() {
            self.serve(peer);
        }
    }
}

fn check_length(what: &str, text: &[u8]) -> Outcome {
    match text.len() {
        ..=255 => Ok(()),
        len => Err(Code::PreconditionFailed.because(format_args!(
            "{what} is {len} bytes long, and the limit is 255"
        ))),
    }
}
