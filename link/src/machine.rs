//! The contract between a client and whatever drives it.

use alloc::string::String;
use alloc::vec::Vec;
use core::str::FromStr;

use crate::endpoint::no_tls;
use crate::parts::Loggable;
use crate::{
    Cause, Deadlock, Endpoint, EventCursor, Generation, Inbound, Instant, Outbound, Stats, Step,
    Token, Wire,
};

/// A client as its driver sees it: `handle_*` puts something in, `poll_*` takes something out.
///
/// Calls may come in any order. Before it sleeps, a driver has called
/// [`handle_timeout`](Self::handle_timeout) if [`poll_timeout`](Self::poll_timeout) is due, has
/// carried out every [`Action`], and has written what [`poll_transmit`](Self::poll_transmit) gives
/// until that gives nothing or the socket is full. Input from any socket but the current one is
/// ignored.
pub trait Machine {
    /// Lifecycle news: connected, lost, recovered and the like.
    type Event;

    /// The answer to [`Action::NeedCredentials`].
    type Credentials;

    /// The socket of an [`Action::Dial`] is connected, or the handshake of an
    /// [`Action::StartTls`] is complete.
    fn handle_connected(&mut self, now: Instant, generation: Generation);

    /// Bytes were added to `inbound`. Every complete frame is consumed.
    fn handle_read(&mut self, now: Instant, inbound: &mut Inbound);

    /// The socket failed or ended. Read whatever it still holds first: the last frame usually
    /// gives the reason. An [`Action::Hangup`] follows.
    fn handle_closed(&mut self, now: Instant, generation: Generation, cause: Cause);

    /// Answers an [`Action::NeedCredentials`]. An error's text is shown in events.
    fn handle_credentials(
        &mut self,
        now: Instant,
        generation: Generation,
        credentials: Result<Self::Credentials, String>,
    );

    /// Runs whatever is due. Calling it early is harmless.
    fn handle_timeout(&mut self, now: Instant);

    /// The next thing to do with a socket.
    fn poll_action(&mut self) -> Option<Action>;

    /// Moves waiting bytes to `outbound` while that has room. From then on they count as possibly
    /// sent.
    fn poll_transmit(&mut self, now: Instant, outbound: &mut Outbound);

    /// The next operation, consumer or publisher that can make progress.
    fn poll_ready(&mut self) -> Option<Token>;

    /// The next lifecycle event.
    fn poll_event(&mut self) -> Option<Self::Event>;

    /// When [`handle_timeout`](Self::handle_timeout) is next needed. The application's calls read
    /// no clock, so after one of them this may be in the past: the client is asking for the time.
    fn poll_timeout(&self) -> Option<Instant>;

    /// Whether to read from the socket. Always true unless the application opted into pausing.
    fn wants_read(&self) -> bool;

    /// Until when reading can be put off at no cost to anybody, because the server is busy with a
    /// backlog. A driver that leaves the socket alone until then saves wake-ups. One that does not
    /// loses nothing else.
    fn poll_rest(&self) -> Option<Instant> {
        None
    }
}

/// What a client asks of its driver.
#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "there are only a few for each socket"
)]
pub enum Action {
    /// Connect to `endpoint`, and keep `wire` with that socket. Report the result with
    /// [`Machine::handle_connected`] or [`Machine::handle_closed`].
    Dial {
        /// Where to connect.
        endpoint: Endpoint,
        /// The buffers of this socket and no other.
        wire: Wire,
    },
    /// Run a TLS handshake on the socket, and report the result as for a dial. The client writes
    /// nothing until then.
    StartTls(Generation),
    /// Drop the socket, or the attempt to connect it, together with its [`Wire`]. There is exactly
    /// one for each dial, and it comes before the next dial.
    Hangup(Generation),
    /// Fetch fresh credentials and pass them to [`Machine::handle_credentials`]. Only a client
    /// configured to ask does so.
    NeedCredentials {
        /// The socket that they are for.
        generation: Generation,
        /// What the server wants signed: the NATS nonce. Empty if there is none.
        challenge: Vec<u8>,
    },
    /// The client has ended, and every operation has its result. Nothing follows.
    Exit,
}

impl Action {
    /// Tells `machine` that its driver cannot do this, which fails the attempt with that cause.
    /// [`Hangup`](Self::Hangup) and [`Exit`](Self::Exit) cannot be declined, and get no answer.
    pub fn decline(self, machine: &mut impl Machine, now: Instant) {
        match self {
            Self::Dial { wire, .. } => {
                let cause = Cause::io("this driver cannot dial it");
                machine.handle_closed(now, wire.generation(), cause);
            }
            Self::StartTls(generation) => machine.handle_closed(now, generation, no_tls()),
            Self::NeedCredentials { generation, .. } => {
                let none = Err("this driver has no provider".into());
                machine.handle_credentials(now, generation, none);
            }
            Self::Hangup(_) | Self::Exit => {}
        }
    }
}

/// What both clients offer beyond being driven, so that a runtime can host either.
pub trait Lifecycle: Machine<Event: Loggable> + Sized + 'static {
    /// Servers and settings. It parses from a list of URLs.
    type Config: Clone + FromStr<Err: Into<Self::Error>>;

    /// What operations fail with.
    type Error: core::error::Error + Clone + From<Deadlock> + From<Cause>;

    /// A client that dials at its first [`Machine::handle_timeout`]. `seed` decides jitter and
    /// generated names: draw it from the operating system.
    fn new(config: Self::Config, seed: u64) -> Self;

    /// Like [`new`](Self::new), for a client that shares with this one what siblings share.
    fn create_sibling(&self, config: Self::Config, seed: u64) -> Self {
        Self::new(config, seed)
    }

    /// Makes `config` ask for credentials at each attempt, with [`Action::NeedCredentials`].
    fn ask_for_credentials(config: &mut Self::Config);

    /// The result of the first connect.
    fn poll_connected(&mut self) -> Step<Result<(), Self::Error>>;

    /// The event after `cursor`, or `None` once the client has ended and all have been read. Each
    /// cursor sees every event, independently of [`Machine::poll_event`].
    fn next_event(&mut self, cursor: &mut EventCursor) -> Step<Option<Self::Event>>;

    /// Whether a sleeping driver has something to do: bytes to transmit, a timer to start, an
    /// action, a ready token, or reading to resume. Checked after each of the application's calls.
    fn needs_driver(&self) -> bool;

    /// The counters so far.
    fn stats(&self) -> Stats;

    /// Drops the current socket, if there is one, and connects again.
    fn reconnect(&mut self);

    /// Starts an orderly close, which ends in [`Action::Exit`] by the close deadline.
    fn shut_down(&mut self);

    /// Ends at once, failing everything that is outstanding. For a driver that has to stop.
    fn abort(&mut self);
}
