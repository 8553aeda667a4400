//! An in-memory RabbitMQ.
//!
//! [`Broker`] speaks real AMQP 0-9-1 through [`Double`] and answers with RabbitMQ's reply codes
//! and texts. It has one virtual host, and the default, direct, fanout and topic exchanges with
//! classic and quorum queues behind them. The only login mechanism that it offers is PLAIN.
//!
//! It does not model streams, transactions, headers exchanges, alternate exchanges, direct
//! reply-to, channel-wide prefetch, or any `x-` argument but `x-queue-type`,
//! `x-single-active-consumer` and a consumer's `x-priority`. A client that asks for one loses its
//! connection with a 540 that says so. A consumer's `x-stream-offset` gets the 406 of a queue that
//! is not a stream. [`Config::release`] selects the behaviour of RabbitMQ 4.2 or 4.3.
//!
//! ```
//! use exuvia_testkit::amqp::{Broker, ExchangeKind, Message};
//!
//! let mut broker = Broker::new();
//! broker.declare_exchange("shop", ExchangeKind::Topic)?;
//! broker.declare_queue("orders")?;
//! broker.bind("orders", "shop", "order.#")?;
//! broker.put("orders", Message::new("first"))?;
//! assert_eq!(broker.messages("orders")[0].body, "first");
//! # Ok::<(), exuvia_testkit::amqp::Refusal>(())
//! ```

mod arguments;
mod channel;
mod config;
mod confirms;
mod connection;
mod consume;
mod consumer_timeout;
mod consumers;
mod declare;
mod exchange;
mod faults;
mod handshake;
mod inspect;
mod message;
mod publish;
mod queue;
mod refusal;
mod settle;

use std::collections::BTreeMap;
use std::sync::Arc;

use exuvia_link::Instant;

pub use self::channel::ChannelId;
pub use self::config::{Config, Release};
pub use self::confirms::ConfirmOrder;
use self::connection::Peer;
pub use self::exchange::ExchangeKind;
use self::exchange::Exchanges;
use self::faults::Faults;
use self::inspect::History;
pub use self::inspect::{BindingInfo, ChannelInfo, ConsumerInfo, QueueInfo};
pub use self::message::Message;
use self::queue::Queue;
pub use self::queue::QueueKind;
pub use self::refusal::Refusal;
use crate::{Double, PeerId};

/// The name of a queue or an exchange.
type Name = Arc<str>;

/// A RabbitMQ node as a deterministic state machine.
///
/// Methods that take no time act at the latest instant that the broker was given. Any of them may
/// leave bytes to transmit.
#[derive(Debug)]
pub struct Broker {
    config: Config,
    now: Instant,
    peers: BTreeMap<PeerId, Peer>,
    exchanges: Exchanges,
    queues: BTreeMap<Name, Queue>,
    /// Queues that may now be able to deliver.
    stirred: Vec<Name>,
    faults: Faults,
    history: History,
    violations: Vec<String>,
    /// The source of every id and generated name, so that none is used twice.
    serial: u64,
}

impl Broker {
    /// A broker with RabbitMQ's defaults: `guest`, password `guest`, on the virtual host `/`.
    pub fn new() -> Self {
        Self::with_config(Config::default())
    }

    /// A broker with other users or limits.
    pub fn with_config(config: Config) -> Self {
        Self {
            config,
            now: Instant::ZERO,
            peers: BTreeMap::new(),
            exchanges: Exchanges::new(),
            queues: BTreeMap::new(),
            stirred: Vec::new(),
            faults: Faults::default(),
            history: History::default(),
            violations: Vec::new(),
            serial: 0,
        }
    }

    /// The settings. Open connections keep the login and tuning that they have.
    pub fn config_mut(&mut self) -> &mut Config {
        &mut self.config
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// A name as long as those that RabbitMQ makes up.
    fn generate_name(&mut self, prefix: &str) -> String {
        format!("{prefix}{:022}", self.next_serial())
    }

    fn set_time(&mut self, now: Instant) {
        self.now = self.now.max(now);
    }
}

impl Default for Broker {
    fn default() -> Self {
        Self::new()
    }
}

impl Double for Broker {
    const SCHEME: &'static str = "amqp";

    fn accept(&mut self, now: Instant) -> PeerId {
        self.set_time(now);
        let id = PeerId(self.next_serial());
        self.peers.insert(id, Peer::new(self.now));
        id
    }

    fn handle_read(&mut self, now: Instant, peer: PeerId, bytes: &[u8]) {
        self.set_time(now);
        if let Some(state) = self.peers.get_mut(&peer) {
            state.receive(self.now, bytes);
            self.serve(peer);
        }
    }

    fn handle_closed(&mut self, now: Instant, peer: PeerId) {
        self.set_time(now);
        self.hang_up(peer);
        self.peers.remove(&peer);
    }

    fn handle_timeout(&mut self, now: Instant) {
        self.set_time(now);
        let peers = self.peers.iter_mut();
        let dead = peers.filter_map(|(id, peer)| (!peer.keep_alive(self.now)).then_some(*id));
        for peer in dead.collect::<Vec<_>>() {
            self.hang_up(peer);
        }
        self.delete_abandoned_queues();
        self.enforce_consumer_timeout();
        for queue in self.queues.values_mut() {
            queue.expire(self.now);
        }
    }

    fn poll_transmit(&mut self, now: Instant, peer: PeerId, out: &mut Vec<u8>) {
        self.set_time(now);
        let Some(state) = self.peers.get_mut(&peer) else {
            return;
        };
        if !self.faults.hold_confirms {
            state.send_confirms(self.config.confirm_order);
        }
        state.transmit(self.now, out);
        if state.has_hung_up() {
            self.peers.remove(&peer);
        }
    }

    fn poll_timeout(&self) -> Option<Instant> {
        let peers = self.peers.values().filter_map(Peer::next_timeout);
        peers
            .chain(self.queues.values().filter_map(Queue::next_timeout))
            .chain(self.find_next_ack_deadline())
            .min()
    }

    fn wants_read(&self, peer: PeerId) -> bool {
        self.peers.get(&peer).is_some_and(|peer| !peer.blocked)
    }

    fn has_hung_up(&self, peer: PeerId) -> bool {
        self.peers.get(&peer).is_none_or(Peer::has_hung_up)
    }

    /// Keeps durable exchanges and queues, the bindings between them and their persistent
    /// messages. Faults that were switched on stay on.
    fn restart(&mut self, now: Instant) {
        self.set_time(now);
        self.peers.clear();
        self.queues
            .retain(|_, queue| queue.restart(self.config.release));
        self.exchanges
            .restart(|queue| self.queues.contains_key(queue));
    }

    fn violations(&self) -> &[String] {
        &self.violations
    }
}
