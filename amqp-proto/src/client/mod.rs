//! The client: everything that outlives a socket.
//!
//! One struct holds the state, and each file adds the methods for one job.

mod acknowledgement;
mod blame;
mod calls;
mod channel_limit;
mod close;
mod command;
mod confirm;
mod consumer;
mod consumer_recovery;
mod deliveries;
mod flight;
mod lane;
mod lease;
mod loan;
mod machine;
mod prefetch;
mod publisher;
mod queue_type;
mod record;
mod replay;
mod rpc;
mod secret;
mod sending;
mod session;
mod shared;
mod stream;
mod stream_offset;
mod stuck;
mod subscription;

use alloc::string::String;
use alloc::vec::Vec;

use acknowledgement::Abandoned;
pub use acknowledgement::AckToken;
use calls::Call;
pub(crate) use calls::{Answer, CallKey};
use close::Phase;
pub(crate) use command::{Command, Transacted};
pub use confirm::{Confirm, ConfirmMark};
pub use consumer::Consumer;
use consumer::{ConsumerKey, Consuming};
pub use deliveries::Delivery;
use exuvia_link::parts::{EventLog, Ready, Sleeps, Supervisor, Timer, Timers};
use exuvia_link::{Cause, Generation, Instant, Stats, Timekeeper, Token};
use lane::{LaneKind, Lanes};
pub use publisher::PublisherId;
use publisher::Publishers;
use slotmap::{Key, SlotMap};

use crate::connection::{Connection, Life, ServerInfo, Tuning};
use crate::url::Target;
use crate::{Config, Event};

/// An AMQP client that holds no socket, clock or thread.
///
/// Make one with [`Lifecycle::new`](crate::Lifecycle::new), drive it through
/// [`Machine`](crate::Machine), and use it with the methods here and the values in
/// [`ops`](crate::ops). Ids, consumers and operations belong to the client that made them.
#[derive(Debug)]
pub struct Client {
    config: Config,
    link: Supervisor<Target>,
    connection: Option<Connection<Owner>>,
    /// A connection that is being hung up, and has a last frame to send if the driver asks in time.
    farewell: Option<(Generation, Connection<Owner>)>,
    /// The time of the driver's latest call.
    now: Instant,
    phase: Phase,
    /// Why the broker is blocking this connection, if it is.
    blocked: Option<String>,
    topology: shared::Topology,
    recovery: replay::Recovery,
    channel_limit: channel_limit::ChannelLimit,
    calls: SlotMap<CallKey, Call>,
    lanes: Lanes,
    publishers: Publishers,
    rpc: rpc::Rpc,
    consumers: SlotMap<ConsumerKey, Consuming>,
    /// The consumers whose settlements are withheld while their prefetch changes.
    resizing_consumers: Vec<ConsumerKey>,
    broker: prefetch::BrokerTraits,
    failover: stream::Failover,
    /// The no-ack consumers that have paused reading.
    full_consumers: Vec<ConsumerKey>,
    /// Reading may go on, and the driver has not run since.
    resumed: bool,
    abandoned: Abandoned,
    login: secret::Login,
    renewal: Timer,
    timers: Timers<Due>,
    sleeps: Sleeps,
    ready: Ready,
    events: EventLog<Event>,
    stats: Stats,
}

/// Who a channel belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Owner {
    Lane(LaneKind),
    Publisher(PublisherId),
    Consumer(ConsumerKey),
}

/// What a timer is for.
#[derive(Clone, Debug)]
enum Due {
    /// A channel's setup took too long, or it is time to try again.
    Lease(Owner),
    Call(CallKey),
    Publisher(PublisherId),
    /// A channel that has nacked is to be replaced.
    Nacked(PublisherId, Life),
    Consumer(ConsumerKey),
    /// A consumer's prefetch may have to change, or a change has a deadline.
    Prefetch(ConsumerKey),
    /// A retired channel has kept its consumer for long enough.
    Cancel(Life),
    Restore(record::Key),
    /// The queue of this name may have expired.
    Expiry(String),
    ChannelLimit,
    Requeue,
    Renewal,
    Reconnect,
    /// A close may have nothing left to wait for.
    Drained,
    Close,
}

/// The kinds of [`Token`].
#[derive(Clone, Copy)]
enum Kind {
    Call,
    Publisher,
    Consumer,
}

impl Kind {
    #[inline]
    fn token(self, key: impl Key) -> Token {
        Token::new(self as u8, key.data().as_ffi())
    }
}

impl Client {
    /// Whether a connection is open and its topology has been replayed.
    #[inline]
    pub fn is_connected(&self) -> bool {
        self.recovery.pass.is_none() && self.connection.as_ref().is_some_and(Connection::is_open)
    }

    /// Whether the broker has stopped reading from this connection.
    pub fn is_blocked(&self) -> bool {
        self.blocked.is_some()
    }

    /// Whether this client or a sibling has declared `queue` with a dead-letter exchange.
    pub(crate) fn has_declared_dead_lettering(&self, queue: &str) -> bool {
        (self.topology.queue(queue)).is_some_and(|it| it.has_dead_letter_exchange())
    }

    /// What the broker said about itself, while there is a connection.
    pub fn server_info(&self) -> Option<&ServerInfo> {
        let open = self.connection.as_ref().filter(|it| it.is_open());
        open.map(Connection::server)
    }

    /// The settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// How many channel ids are taken on the current connection.
    pub fn channel_count(&self) -> usize {
        (self.connection.as_ref()).map_or(0, Connection::channel_count)
    }

    /// Why nothing sent now would be served, if that is so.
    fn obstacle(&self) -> Option<Cause> {
        match &self.blocked {
            Some(reason) => Some(Cause::Blocked(reason.clone())),
            None if self.link.is_up() && self.recovery.pass.is_none() => None,
            None => Some(self.link.last_cause().clone()),
        }
    }

    /// The limit to check at a call. It is checked again when the frames are written.
    #[inline]
    pub(crate) fn frame_max(&self) -> u32 {
        match &self.connection {
            Some(connection) => connection.tuning().frame_max,
            None => self.frame_max_wanted(),
        }
    }

    #[cold]
    fn frame_max_wanted(&self) -> u32 {
        let ours = Tuning::wanted(&self.config).frame_max;
        ours.max(self.link.pool().current().detail.frame_max.unwrap_or(0))
    }

    fn emit(&mut self, event: Event) {
        self.events.push(event, &mut self.ready);
    }
}

impl Timekeeper for Client {
    fn sleeps(&mut self) -> &mut Sleeps {
        &mut self.sleeps
    }
}
