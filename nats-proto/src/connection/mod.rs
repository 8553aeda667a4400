//! One socket: its handshake, the decision to use TLS, keep-alive and parser.
//!
//! ```text
//! Greeting --INFO--> (Securing) --> Login --CONNECT, PING--> Confirming --PONG--> Up
//! ```
//!
//! A [`Connection`] recovers from nothing. After an error, drop it together with its socket and
//! its [`Wire`](crate::Wire).
//!
//! ```
//! use exuvia_nats_proto::codec::Connect;
//! use exuvia_nats_proto::connection::{Connection, Output, Settings};
//! use exuvia_nats_proto::{Endpoint, Instant, Wire};
//!
//! let (now, mut wire) = (Instant::ZERO, Wire::new());
//! let endpoint = Endpoint::new("localhost", 4222);
//! let mut connection = Connection::new(wire.generation(), &endpoint, Settings::default());
//!
//! wire.inbound.push(b"INFO {}\r\n");
//! assert!(matches!(connection.read(now, &mut wire.inbound)?, Some(Output::NeedLogin)));
//! connection.log_in(Connect::default(), None)?;
//! connection.poll_transmit(&mut wire.outbound);
//! assert!(wire.outbound.take().starts_with(b"CONNECT {"));
//!
//! wire.inbound.push(b"PONG\r\n");
//! assert!(matches!(connection.read(now, &mut wire.inbound)?, Some(Output::Established)));
//! # Ok::<(), exuvia_nats_proto::Cause>(())
//! ```

mod reader;

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::{Batch, Cause, Endpoint, Generation, Inbound, Instant, Outbound, Security};
pub use reader::InboundLimits;
pub(crate) use reader::Run;
use reader::{Control, Frame, Reader};

use crate::codec::{ClientOp, Connect, ServerError, ServerInfo, Sid};
use crate::{Credentials, Received};

/// The protocol on one socket.
#[derive(Debug)]
pub struct Connection {
    generation: Generation,
    state: State,
    tls: Tls,
    keep_alive: KeepAlive,
    reader: Reader,
    info: Box<ServerInfo>,
    info_is_secure: bool,
    output: Batch,
    pongs_owed: usize,
    heard: Instant,
    /// How many bytes were left when the parser last ran out, to tell whether any are new.
    leftover: usize,
    /// An error of unknown meaning, and when it came. It explains a close that follows at once.
    last_words: Option<(String, Instant)>,
}

/// The limits and timers of a [`Connection`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The limits on what the server sends.
    pub inbound: InboundLimits,
    /// How a dead link is found.
    pub keep_alive: KeepAlive,
}

/// How a dead link is found. Only bytes from the server count as a sign of life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeepAlive {
    /// The time between pings, at most half of `dead_after`. Each answer also settles the
    /// publishes before it, so this bounds how many a loss leaves in doubt. Default: 5 s.
    pub interval: Duration,
    /// How long the server may be silent. Default: 14 s.
    pub dead_after: Duration,
}

impl Default for KeepAlive {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(5),
            dead_after: Duration::from_secs(14),
        }
    }
}

impl KeepAlive {
    fn next_ping(self, now: Instant) -> Instant {
        let interval = self.interval.min(self.dead_after / 2);
        now + interval.max(Duration::from_millis(1))
    }
}

/// What the server's bytes came to.
#[derive(Debug)]
#[non_exhaustive]
pub enum Output {
    /// Run a TLS handshake on the socket, call [`Connection::secured`], and then log in.
    NeedTls,
    /// Call [`Connection::log_in`].
    NeedLogin,
    /// The server accepted the login.
    Established,
    /// [`Connection::info`] has changed.
    Info,
    /// A message for a subscription.
    Message(Sid, Received),
    /// A message is over [`InboundLimits::max_message`], and is skipped as it arrives.
    Skipped {
        /// Its subscription.
        sid: Sid,
        /// Its subject.
        subject: Vec<u8>,
        /// Its reply subject.
        reply: Option<Vec<u8>>,
        /// The size of its headers and body.
        size: usize,
    },
    /// The answer to the oldest unanswered `PING`.
    Pong,
    /// The server refused something and keeps the connection.
    Error(Box<ServerError>),
}

/// [`Connection::handle_timeout`] queued a `PING`, whose answer will be an [`Output::Pong`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pinged;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Greeting,
    Securing,
    Login,
    Confirming { pongs: u8 },
    Up { next_ping: Instant },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tls {
    IfRequired,
    Required,
    Active,
    /// A plain WebSocket. The flags of `INFO` are then about another listener, or a proxy's far side.
    Impossible,
}

impl Connection {
    /// The protocol on a socket that is connected to `endpoint`, and is already secured if that
    /// says [`Security::First`].
    pub fn new(generation: Generation, endpoint: &Endpoint, settings: Settings) -> Self {
        Self {
            generation,
            state: State::Greeting,
            tls: match endpoint.security {
                Security::First => Tls::Active,
                Security::Upgrade => Tls::Required,
                Security::Plain if endpoint.websocket.is_some() => Tls::Impossible,
                Security::Plain => Tls::IfRequired,
            },
            keep_alive: settings.keep_alive,
            reader: Reader::new(settings.inbound),
            info: Box::default(),
            info_is_secure: false,
            output: Batch::default(),
            pongs_owed: 0,
            heard: Instant::ZERO,
            leftover: 0,
            last_words: None,
        }
    }

    /// After [`read`](Self::read) has given a message for `sid`, a cheaper way to those that follow
    /// it for the same.
    #[inline(always)]
    pub(crate) fn run(&self, sid: Sid) -> Run {
        self.reader.run(sid)
    }

    /// The next thing that `inbound` holds. Call it until it gives `None`.
    #[inline(always)]
    pub fn read(&mut self, now: Instant, inbound: &mut Inbound) -> Result<Option<Output>, Cause> {
        if inbound.generation() != self.generation || inbound.bytes().len() == self.leftover {
            return Ok(None);
        }
        (self.heard, self.leftover) = (now, 0);
        if self.state == State::Securing {
            return Err(plain_bytes());
        }
        loop {
            match self.reader.next(inbound)? {
                Frame::Message(sid, message) if self.is_up() => {
                    return Ok(Some(Output::Message(sid, message)));
                }
                Frame::Message(..) => return Err(unexpected("a message")),
                Frame::Control(control) => {
                    if let Some(output) = self.control(control, inbound)? {
                        return Ok(Some(output));
                    }
                }
                Frame::Incomplete => {
                    self.leftover = inbound.bytes().len();
                    return Ok(None);
                }
            }
        }
    }

    /// Notes that the handshake which [`Output::NeedTls`] asked for is complete.
    pub fn secured(&mut self) {
        if self.state == State::Securing {
            (self.state, self.tls) = (State::Login, Tls::Active);
        }
    }

    /// Whether the connection waits for [`log_in`](Self::log_in).
    pub fn needs_login(&self) -> bool {
        self.state == State::Login
    }

    /// Queues `CONNECT`. It does nothing before TLS is settled, so credentials cannot leak.
    pub fn log_in(
        &mut self,
        mut connect: Connect,
        credentials: Option<&Credentials>,
    ) -> Result<(), Cause> {
        if !self.needs_login() {
            return Ok(());
        }
        if let Some(credentials) = credentials {
            credentials.log_in(self.info.nonce.as_deref(), &mut connect)?;
        }
        connect.tls_required = self.is_secure();
        connect.headers &= self.info.headers;
        connect.no_responders &= connect.headers;
        connect.encode(self.output.bytes());
        // A user's own max_payload follows the first PONG. Waiting for a second one gets it here
        // before any publish can break it, and adds no round trip.
        let pongs = 1 + u8::from(self.info.auth_required);
        for _ in 0..pongs {
            ClientOp::Ping.encode_unchecked(self.output.bytes());
        }
        self.state = State::Confirming { pongs };
        Ok(())
    }

    /// Where to encode whole operations once the connection is up.
    pub fn output(&mut self) -> Option<&mut Batch> {
        self.is_up().then_some(&mut self.output)
    }

    /// Whether anything but answers to the server's pings waits for the socket.
    #[inline]
    pub fn has_output(&self) -> bool {
        !self.output.is_empty()
    }

    /// Moves what waits for the socket to `outbound`.
    pub fn poll_transmit(&mut self, outbound: &mut Outbound) {
        if outbound.generation() != self.generation {
            return;
        }
        if self.has_output() {
            outbound.append(&mut self.output);
        }
        // Answers wait as a number, so a server that pings and never reads costs no memory.
        let may_speak = matches!(self.state, State::Confirming { .. } | State::Up { .. });
        while may_speak && self.pongs_owed > 0 && outbound.room() > 0 {
            self.pongs_owed -= 1;
            ClientOp::Pong.encode_unchecked(outbound.tail().bytes());
        }
    }

    /// Runs the keep-alive. It fails if the server has been silent for too long.
    pub fn handle_timeout(&mut self, now: Instant) -> Result<Option<Pinged>, Cause> {
        let State::Up { next_ping } = &mut self.state else {
            return Ok(None);
        };
        if now >= self.heard + self.keep_alive.dead_after {
            return Err(Cause::Silent(self.keep_alive.dead_after));
        }
        if now < *next_ping {
            return Ok(None);
        }
        *next_ping = self.keep_alive.next_ping(now);
        ClientOp::Ping.encode_unchecked(self.output.bytes());
        Ok(Some(Pinged))
    }

    /// When [`handle_timeout`](Self::handle_timeout) is next needed. The handshake has no timer of
    /// its own: limit the whole attempt.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let State::Up { next_ping } = self.state else {
            return None;
        };
        Some(next_ping.min(self.heard + self.keep_alive.dead_after))
    }

    /// Forgives the silence until `now`, because the socket was not being read.
    pub fn excuse_silence(&mut self, now: Instant) {
        self.heard = now;
    }

    /// The best explanation for a socket that ended with `cause`.
    pub fn explain(&self, cause: Cause) -> Cause {
        match &self.last_words {
            Some((text, at)) if *at == self.heard && cause == Cause::Eof => Cause::Server {
                code: None,
                text: text.clone(),
            },
            _ => cause,
        }
    }

    /// The latest `INFO`.
    pub fn info(&self) -> &ServerInfo {
        &self.info
    }

    /// Whether the latest `INFO` came inside TLS. One that comes before an upgrade does not.
    pub fn info_is_secure(&self) -> bool {
        self.info_is_secure
    }

    /// Whether the server has accepted the login.
    #[inline]
    pub fn is_up(&self) -> bool {
        matches!(self.state, State::Up { .. })
    }

    /// Whether the socket runs TLS.
    pub fn is_secure(&self) -> bool {
        self.tls == Tls::Active
    }

    #[cold]
    fn control(&mut self, control: Control, inbound: &Inbound) -> Result<Option<Output>, Cause> {
        if let Control::Info(_) = control {
            self.info_is_secure = self.is_secure();
        }
        match (control, self.state) {
            (Control::Nothing, _) => {}
            (Control::Error(error), _) => return self.error(error).map(Some),
            (Control::Info(info), State::Greeting) => {
                self.info = info;
                return self.greeted(inbound).map(Some);
            }
            (Control::Info(mut info), _) => {
                info.nonce = info.nonce.or(self.info.nonce.take());
                self.info = info;
                return Ok(self.is_up().then_some(Output::Info));
            }
            (Control::Ping, _) => self.pongs_owed = self.pongs_owed.saturating_add(1),
            (Control::Pong, State::Up { .. }) => return Ok(Some(Output::Pong)),
            (Control::Pong, State::Confirming { pongs: 1 }) => {
                let next_ping = self.keep_alive.next_ping(self.heard);
                self.state = State::Up { next_ping };
                return Ok(Some(Output::Established));
            }
            (Control::Pong, State::Confirming { pongs }) => {
                self.state = State::Confirming { pongs: pongs - 1 };
            }
            (Control::Pong, _) => return Err(unexpected("PONG")),
            (Control::Oversize(skipped), State::Up { .. }) => return Ok(Some(skipped)),
            (Control::Oversize(_), _) => return Err(unexpected("a message")),
        }
        Ok(None)
    }

    fn greeted(&mut self, inbound: &Inbound) -> Result<Output, Cause> {
        let upgrade = match self.tls {
            Tls::Active | Tls::Impossible => false,
            Tls::IfRequired => self.info.tls_required,
            Tls::Required if self.info.tls_required || self.info.tls_available => true,
            Tls::Required => {
                let why = "TLS is required here, but the server does not offer it \
                           (a client that has used TLS goes on requiring it)";
                return Err(Cause::Tls(why.into()));
            }
        };
        if !upgrade {
            self.state = State::Login;
            return Ok(Output::NeedLogin);
        }
        self.state = State::Securing;
        match inbound.bytes() {
            [] => Ok(Output::NeedTls),
            _ => Err(plain_bytes()),
        }
    }

    fn error(&mut self, error: ServerError) -> Result<Output, Cause> {
        let text = format!("{error}");
        if error.is_authentication() {
            return Err(Cause::LoginRefused(text));
        }
        if error.closes_connection() || !self.is_up() {
            return Err(Cause::Server { code: None, text });
        }
        let unknown = matches!(error, ServerError::Other(_));
        self.last_words = unknown.then_some((text, self.heard));
        Ok(Output::Error(Box::new(error)))
    }
}

#[cold]
pub(crate) fn plain_bytes() -> Cause {
    Cause::Tls("the server sent plain bytes where the TLS handshake should start".into())
}

#[cold]
pub(crate) fn unexpected(what: &str) -> Cause {
    Cause::Protocol(format!("{what} came before the handshake was complete"))
}
