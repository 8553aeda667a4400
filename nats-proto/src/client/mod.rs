//! The client that outlives its sockets.
//!
//! This file holds its state. `drive` is the driver's side, `session` what happens when a socket
//! comes and goes, and each other file one thing that the application does.

mod closing;
mod drive;
mod flush;
#[cfg_attr(not(feature = "jetstream"), path = "no_jetstream.rs")]
mod jetstream;
mod ledger;
mod mailbox;
mod publish;
mod request;
mod routes;
mod session;
mod subscribe;
mod subscriptions;

use alloc::format;
use alloc::string::String;

use closing::Phase;
pub use closing::{Close, Drain};
use exuvia_link::parts::{EventLog, Outbox, Ready, Sleeps, Supervisor, Timers};
use exuvia_link::{Generation, Stats, Timekeeper, Token};
pub use flush::{Flush, Rtt};
use flush::{FlushId, Flushes};
use jetstream::JetStream;
pub(crate) use jetstream::News;
#[cfg(feature = "jetstream")]
pub(crate) use jetstream::{Exchange, Fence, Io};
use ledger::Ledger;
pub use ledger::{Losses, Tally};
pub(crate) use mailbox::Item;
pub use publish::Publish;
#[cfg(feature = "service")]
pub(crate) use publish::RoomWait;
use publish::{Needs, Unsent};
pub use request::{Replies, Request, RequestMany};
use routes::{RequestId, Routes};
use session::Session;
#[cfg(feature = "jetstream")]
pub(crate) use subscribe::Progress;
pub use subscribe::{Subscribe, Subscription};
use subscriptions::Subscriptions;

use crate::codec::{Limits, ServerInfo, Sid};
use crate::url::Target;
use crate::{Config, Event};

/// Letters and digits in an inbox's own token, as other clients have them.
const INBOX_LETTERS: usize = 22;

/// A NATS client as a state machine. Drive it as a [`Machine`](crate::Machine), and use its
/// methods and the [`ops`](crate::ops) in between.
#[derive(Debug)]
pub struct Client {
    config: Config,
    supervisor: Supervisor<Target>,
    session: Option<Session>,
    phase: Phase,
    /// What the latest server said, and the limits that follow from it.
    info: Option<ServerInfo>,
    limits: Limits,
    outbox: Outbox<Tag>,
    ledger: Ledger,
    unsent: Unsent,
    /// The acks that were dropped since a drain or a close began.
    unsent_acks: u64,
    subscriptions: Subscriptions,
    routes: Routes,
    flushes: Flushes,
    jetstream: JetStream,
    timers: Timers<Due>,
    sleeps: Sleeps,
    ready: Ready,
    events: EventLog<Event>,
    pub(crate) stats: Stats,
    #[cfg(feature = "service")]
    pub(crate) services: crate::service::Services,
}

/// What a frame in the outbox is.
#[derive(Clone, Copy, Debug)]
enum Tag {
    Publish(Needs),
    Request(Needs, RequestId),
    /// An `UNSUB`, which means nothing to the next socket.
    Unsubscribe,
    /// A `PING`, with whatever it vouches for in front of it.
    Ping(Purpose),
    /// A verdict on a JetStream delivery. Losing one costs a redelivery, so no flush counts it.
    #[cfg_attr(not(feature = "jetstream"), expect(dead_code))]
    Ack,
    /// What a consumer tells the server by itself. Losing one only costs time.
    #[cfg_attr(not(feature = "jetstream"), expect(dead_code))]
    Hint,
}

/// What the answer to a `PING` settles, besides the publishes before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    Checkpoint,
    /// It follows a `SUB`. Servers do not always say which one they refuse, and this does.
    Subscribed(Sid),
    Drained(Sid),
    Flush(FlushId),
    /// Nothing more goes to this socket.
    Leave,
    #[cfg(feature = "jetstream")]
    JetStream(Sid, Fence),
}

/// What a timer is for.
#[derive(Clone, Copy, Debug)]
enum Due {
    Room,
    Request(RequestId),
    Stall(RequestId),
    Flush(FlushId),
    Drain(Sid),
    ResumeReading,
    AnnounceUnsent,
    Leave(Generation),
    DrainIdle,
    End,
}

/// The kinds of [`Token`].
#[derive(Clone, Copy)]
enum Kind {
    Room,
    Subscription,
    Request,
    Flush,
}

impl Kind {
    const fn token(self, key: u64) -> Token {
        Token::new(self as u8, key)
    }
}

impl Client {
    /// Becomes ready when a full outbox has room again.
    pub const ROOM: Token = Kind::Room.token(0);

    /// A client that dials at its first [`handle_timeout`](crate::Machine::handle_timeout). `seed`
    /// decides jitter and inbox names: draw it from the operating system.
    pub fn new(config: Config, seed: u64) -> Self {
        let mut client = Self {
            supervisor: Supervisor::new(config.pool(), config.reconnect.clone(), seed),
            session: None,
            phase: Phase::Open,
            info: None,
            limits: Limits {
                max_payload: Needs::LARGEST,
                max_control_line: config.max_control_line,
            },
            outbox: Outbox::new(config.outbox_bytes, config.outbox_count),
            ledger: Ledger::default(),
            unsent: Unsent::default(),
            subscriptions: Subscriptions::default(),
            routes: Routes::default(),
            flushes: Flushes::default(),
            jetstream: JetStream::default(),
            timers: Timers::default(),
            sleeps: Sleeps::default(),
            ready: Ready::default(),
            events: EventLog::default(),
            unsent_acks: 0,
            stats: Stats::default(),
            #[cfg(feature = "service")]
            services: crate::service::Services::default(),
            config,
        };
        client.routes = Routes::new(client.new_inbox());
        client
    }

    /// A subject that nobody else uses, for replies.
    pub fn new_inbox(&mut self) -> String {
        new_inbox(&self.config, &mut self.supervisor)
    }

    /// Whether a server has accepted the login on the current socket.
    #[inline]
    pub fn is_connected(&self) -> bool {
        self.supervisor.is_up()
    }

    /// What the current server last said about itself, or the previous one during an outage.
    pub fn server_info(&self) -> Option<&ServerInfo> {
        self.info.as_ref()
    }

    /// [`max_message`](crate::InboundLimits::max_message), if the server allows larger messages.
    pub fn skips_above(&self) -> Option<usize> {
        let limit = self.config.inbound.max_message;
        (limit < self.server_info()?.max_payload).then_some(limit)
    }

    /// The fate of every publish so far.
    pub fn tally(&self) -> Tally {
        self.ledger.tally
    }

    /// The counters so far.
    pub fn stats(&self) -> Stats {
        let mut stats = self.stats;
        stats.reconnects = self.supervisor.reconnects();
        stats.buffered_out = self.outbox.bytes() as u64;
        stats
    }

    fn announce(&mut self, event: Event) {
        self.events.push(event, &mut self.ready);
    }
}

fn new_inbox(config: &Config, supervisor: &mut Supervisor<Target>) -> String {
    format!(
        "{}.{}",
        config.inbox_prefix,
        letters(supervisor, INBOX_LETTERS)
    )
}

fn letters(supervisor: &mut Supervisor<Target>, count: usize) -> String {
    (0..count)
        .map(|_| supervisor.rng().alphanumeric())
        .collect()
}

impl Timekeeper for Client {
    fn sleeps(&mut self) -> &mut Sleeps {
        &mut self.sleeps
    }
}
