//! Moving bytes between one socket and its client.
//!
//! ```text
//! (Securing) <-> Open -> Broken -> Closed      any state -> Closed
//! ```

mod edge;
mod layers;
#[cfg_attr(not(feature = "websocket"), path = "no_websocket.rs")]
mod websocket;

use std::fmt;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::time::Duration;

pub use edge::EdgeTriggered;
use exuvia_link::{Cause, Endpoint, Generation, Instant, Machine, Security, Wire};
use layers::Layers;

use crate::TlsSession;

/// Ends a call to `read` on a transport that gives its bytes in crumbs.
const MAX_READS: usize = 1024;
/// A call to `write` stops after this many bytes, so that reads and timers get their turn.
const WRITE_BUDGET: usize = 1 << 20;
/// Pieces in one vectored write: a full [`Wire`] of the smallest bodies that are chained.
const MAX_PIECES: usize = 128;
/// After a write error, how long the server's last words get to become readable. A reactor may
/// learn of them only after the write has failed.
const LAST_WORDS: Duration = Duration::from_millis(50);

/// One connected socket, with its [`Wire`] and its TLS and WebSocket state. They end together, so
/// no byte can reach the next socket.
///
/// The socket must be non-blocking. The pump reads and writes until it gets
/// [`WouldBlock`](ErrorKind::WouldBlock); [`EdgeTriggered`] answers that without a system call.
/// The pump itself tells the client of a finished TLS handshake and of every failure.
///
/// [`Engine`](crate::Engine) adds dialling and the client's other actions to this.
pub struct Pump<S> {
    layers: Layers<S>,
    wire: Wire,
    state: State,
    needs_tls: bool,
    /// Whether the latest write left nothing behind, in any layer.
    written_all: bool,
}

#[derive(Debug)]
enum State {
    /// The TLS handshake is running, or is yet to be started on an endpoint that begins with one.
    Securing,
    Open,
    /// Writing failed. That is reported once there is nothing left to read.
    Broken {
        cause: Cause,
        report_at: Instant,
    },
    /// The client has been told.
    Closed,
}

impl<S: Read + Write> Pump<S> {
    /// Joins the connected `socket` with the `endpoint` and `wire` of its dial. Call
    /// [`Machine::handle_connected`] next.
    pub fn new(socket: S, endpoint: &Endpoint, wire: Wire) -> Result<Self, Cause> {
        Ok(Self {
            layers: Layers::new(socket, endpoint)?,
            wire,
            state: match endpoint.security {
                Security::First => State::Securing,
                _ => State::Open,
            },
            needs_tls: endpoint.requires_tls(),
            written_all: false,
        })
    }

    /// Makes it an error for the client to write before TLS has started.
    pub fn require_tls(&mut self) {
        self.needs_tls = true;
    }

    /// Carries out a [`StartTls`](exuvia_link::Action::StartTls), given the result of
    /// [`Tls::session`](crate::Tls::session).
    pub fn start_tls(
        &mut self,
        machine: &mut impl Machine,
        now: Instant,
        session: Result<TlsSession, Cause>,
    ) {
        if matches!(self.state, State::Broken { .. } | State::Closed) {
            return;
        }
        let started = if self.wire.inbound.bytes().is_empty() && self.wire.outbound.is_empty() {
            session.and_then(|session| self.layers.start_tls(session))
        } else {
            let problem = "unencrypted bytes were left over at the start of the handshake";
            Err(Cause::Tls(problem.into()))
        };
        match started {
            Ok(()) => (self.state, self.needs_tls) = (State::Securing, false),
            Err(cause) => self.close(machine, now, cause),
        }
    }

    /// Reads at most one buffer, and hands it to the client.
    ///
    /// Returns whether to call again without waiting for the socket. Let consumers run first.
    #[must_use]
    pub fn read(&mut self, machine: &mut impl Machine, now: Instant) -> bool {
        let outcome = match self.state {
            State::Closed => return false,
            State::Open if !machine.wants_read() => return false,
            State::Securing => self.layers.handshake().map(|()| {
                self.state = State::Open;
                machine.handle_connected(now, self.generation());
            }),
            State::Open | State::Broken { .. } => self.fill(machine, now),
        };
        let Err(error) = outcome else { return true };
        let cause = match (cause_of(error), &self.state) {
            (Some(Cause::Eof), State::Broken { cause, .. }) => cause.clone(),
            (None, State::Broken { cause, report_at }) if *report_at <= now => cause.clone(),
            (Some(cause), _) => cause,
            (None, _) => return false,
        };
        self.close(machine, now, cause);
        false
    }

    /// Writes what the client has to send, up to a bound.
    ///
    /// Returns whether to call again without waiting for the socket.
    #[must_use]
    pub fn write(&mut self, machine: &mut impl Machine, now: Instant) -> bool {
        let outcome = match self.state {
            State::Open => self.drain(machine, now),
            State::Securing => self.layers.flush_transport().map(|()| false),
            State::Broken { .. } | State::Closed => return false,
        };
        self.written_all = matches!(outcome, Ok(false));
        match outcome.map_err(cause_of) {
            Ok(more) => more,
            Err(None) => false,
            Err(Some(cause @ Cause::Io(_))) if matches!(self.state, State::Open) => {
                let report_at = now + LAST_WORDS;
                self.state = State::Broken { cause, report_at };
                true
            }
            Err(Some(cause)) => {
                self.close(machine, now, cause);
                false
            }
        }
    }

    /// Carries out a [`Hangup`](exuvia_link::Action::Hangup): writes as much of the client's last
    /// frames as the socket takes at once, and drops it.
    pub fn hang_up(mut self, machine: &mut impl Machine, now: Instant) {
        if matches!(self.state, State::Open) && self.drain(machine, now).is_ok() {
            self.layers.say_goodbye();
        }
    }

    /// When [`read`](Self::read) is needed even if the socket has shown no readiness.
    pub fn poll_timeout(&self) -> Option<Instant> {
        match self.state {
            State::Broken { report_at, .. } => Some(report_at),
            _ => None,
        }
    }

    /// The generation of this socket.
    pub fn generation(&self) -> Generation {
        self.wire.generation()
    }

    /// The socket, for noting readiness. Never read or write it.
    pub fn socket_mut(&mut self) -> &mut S {
        self.layers.socket_mut()
    }

    /// Whether it is open, and waits for no room to write.
    pub(crate) fn has_written_all(&self) -> bool {
        self.written_all && matches!(self.state, State::Open)
    }

    /// Succeeds if it stopped before the socket did.
    fn fill(&mut self, machine: &mut impl Machine, now: Instant) -> io::Result<()> {
        let space = self.wire.inbound.space();
        let mut filled = 0;
        let mut outcome = Ok(());
        for _ in 0..MAX_READS {
            match self.layers.read(&mut space[filled..]) {
                Ok(0) => outcome = Err(ErrorKind::UnexpectedEof.into()),
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => outcome = Err(error),
            }
            if outcome.is_err() || filled >= space.len() {
                break;
            }
        }
        if filled > 0 {
            self.wire.inbound.filled(filled);
            machine.handle_read(now, &mut self.wire.inbound);
        }
        outcome
    }

    /// Returns whether the budget ran out first.
    fn drain(&mut self, machine: &mut impl Machine, now: Instant) -> io::Result<bool> {
        let mut written = 0;
        while written < WRITE_BUDGET {
            machine.poll_transmit(now, &mut self.wire.outbound);
            if self.wire.outbound.is_empty() {
                return self.layers.flush().map(|()| false);
            }
            if self.needs_tls {
                let problem = "there are TLS settings, but the connection would be unencrypted; \
                               use amqps://, tls:// or wss://";
                return Err(io::Error::other(Cause::Tls(problem.into())));
            }
            match self.write_once() {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => {
                    self.wire.outbound.advance(count);
                    written += count;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => break,
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }

    fn write_once(&mut self) -> io::Result<usize> {
        let mut pieces = self.wire.outbound.pieces().peekable();
        let first = pieces.next().unwrap_or_default();
        if pieces.peek().is_none() {
            return self.layers.write(&[IoSlice::new(first)]);
        }
        let mut slices = [IoSlice::new(first); MAX_PIECES];
        let mut count = 1;
        for (slice, piece) in slices[1..].iter_mut().zip(pieces) {
            *slice = IoSlice::new(piece);
            count += 1;
        }
        self.layers.write(&slices[..count])
    }

    fn close(&mut self, machine: &mut impl Machine, now: Instant, cause: Cause) {
        self.state = State::Closed;
        machine.handle_closed(now, self.generation(), cause);
    }
}

impl<S> fmt::Debug for Pump<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pump")
            .field("state", &self.state)
            .field("wire", &self.wire)
            .finish_non_exhaustive()
    }
}

/// What ended the socket, or `None` if it is only not ready. The layers wrap their own causes.
fn cause_of(error: io::Error) -> Option<Cause> {
    match error.kind() {
        ErrorKind::WouldBlock => None,
        ErrorKind::UnexpectedEof => Some(Cause::Eof),
        _ => Some((error.downcast()).unwrap_or_else(|error| Cause::Io(error.to_string()))),
    }
}
