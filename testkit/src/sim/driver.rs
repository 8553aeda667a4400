//! A driver that does the least that the contract allows, and checks the client's side of it.

use std::io::ErrorKind;

use exuvia_link::{Action, Cause, Instant, Lifecycle, Wire};

use super::Mode;
use super::app::Stage;
use super::dice::Dice;
use crate::network::Network;
use crate::{Double, PeerId};

#[derive(Default)]
pub(super) struct Driver {
    socket: Option<Socket>,
    /// The buffers of the previous socket, for input that completes late.
    retired: Option<Wire>,
    /// The last turn did something, so another follows without a wake-up.
    busy: bool,
    /// What the client said when the driver went to sleep.
    pub(super) alarm: Option<Instant>,
    reading: bool,
    pub(super) exited: bool,
    /// Dials get no answer.
    pub(super) unreachable: bool,
    /// What a lying server has to choose from.
    forgeries: &'static [&'static [u8]],
}

struct Socket {
    wire: Wire,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Dialing,
    Up(PeerId),
    /// The client has been told, and owes a hangup.
    Failed,
}

impl Driver {
    pub(super) fn new(forgeries: &'static [&'static [u8]]) -> Self {
        Self {
            forgeries,
            ..Self::default()
        }
    }

    pub(super) fn is_runnable<C, B: Double>(&self, stage: &Stage<C>, network: &Network<B>) -> bool {
        let socket_is_ready = |socket: &Socket| match socket.state {
            State::Dialing => !self.unreachable,
            State::Up(peer) => {
                (self.reading && network.is_readable(peer))
                    || (!socket.wire.outbound.is_empty() && network.is_writable(peer))
            }
            State::Failed => panic!("no hangup followed the end of a socket"),
        };
        let is_due = self.alarm.is_some_and(|alarm| alarm <= stage.now);
        let has_work = self.busy || stage.woken || is_due;
        !self.exited && (has_work || self.socket.as_ref().is_some_and(socket_is_ready))
    }

    pub(super) fn turn<C: Lifecycle, B: Double>(
        &mut self,
        stage: &mut Stage<C>,
        network: &mut Network<B>,
    ) {
        (stage.woken, self.busy) = (false, false);
        self.receive(stage, network);
        if (stage.client.poll_timeout()).is_some_and(|at| at <= stage.now) {
            stage.client.handle_timeout(stage.now);
        }
        self.act(stage, network);
        self.transmit(stage, network);
        self.act(stage, network);
        (self.alarm, self.reading) = (stage.client.poll_timeout(), stage.client.wants_read());
    }

    /// Reports events of the previous socket, as a completion-based driver may.
    pub(super) fn replay_old_socket<C: Lifecycle>(&mut self, stage: &mut Stage<C>) {
        let Some(wire) = &mut self.retired else {
            return;
        };
        let (client, now) = (&mut stage.client, stage.now);
        // Any call gives the client the time, which may start its timers.
        client.poll_transmit(now, &mut wire.outbound);
        self.busy = true;
        let before = (client.stats(), client.poll_timeout(), wire.outbound.len());
        wire.inbound.push(stage.dice.pick(self.forgeries));
        client.handle_read(now, &mut wire.inbound);
        client.handle_connected(now, wire.generation());
        client.poll_transmit(now, &mut wire.outbound);
        client.handle_closed(now, wire.generation(), Cause::Eof);
        let after = (client.stats(), client.poll_timeout(), wire.outbound.len());
        assert_eq!(before, after, "an old socket had an effect");
    }

    fn receive<C: Lifecycle, B: Double>(&mut self, stage: &mut Stage<C>, network: &mut Network<B>) {
        let Some(socket) = &mut self.socket else {
            return;
        };
        match socket.state {
            State::Dialing if !self.unreachable => match network.dial() {
                Ok(peer) => {
                    socket.state = State::Up(peer);
                    (stage.client).handle_connected(stage.now, socket.wire.generation());
                }
                Err(error) => socket.fail(stage, Cause::Io(error.to_string())),
            },
            State::Up(peer) if stage.client.wants_read() && network.is_readable(peer) => {
                let inbound = &mut socket.wire.inbound;
                let space = inbound.space();
                let most = space.len().min(stage.dice.chunk());
                let Ok(count @ 1..) = network.read(peer, &mut space[..most]) else {
                    return socket.fail(stage, Cause::Eof);
                };
                if stage.mode == Mode::Hostile && !stage.calm && stage.dice.one_in(6) {
                    let forged = forge(&space[..count], self.forgeries, &mut stage.dice);
                    stage.note(format_args!("forged: {}", forged.escape_ascii()));
                    inbound.push(&forged);
                } else {
                    stage.note(format_args!("read: {}", excerpt(&space[..count])));
                    inbound.filled(count);
                }
                stage.client.handle_read(stage.now, inbound);
            }
            _ => {}
        }
    }

    fn transmit<C: Lifecycle, B: Double>(
        &mut self,
        stage: &mut Stage<C>,
        network: &mut Network<B>,
    ) {
        let Some(socket) = &mut self.socket else {
            return;
        };
        let State::Up(peer) = socket.state else {
            return;
        };
        let outbound = &mut socket.wire.outbound;
        stage.client.poll_transmit(stage.now, outbound);
        let Some(piece) = outbound.pieces().next() else {
            return;
        };
        match network.write(peer, &piece[..piece.len().min(stage.dice.chunk())]) {
            Ok(count) => {
                stage.note(format_args!("wrote: {}", excerpt(&piece[..count])));
                outbound.advance(count);
                self.busy = true;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => socket.fail(stage, Cause::Io(error.to_string())),
        }
    }

    fn act<C: Lifecycle, B: Double>(&mut self, stage: &mut Stage<C>, network: &mut Network<B>) {
        while let Some(action) = stage.client.poll_action() {
            assert!(!self.exited, "an action followed the exit");
            self.busy = true;
            match action {
                Action::Dial { wire, .. } => {
                    stage.note(format_args!("dial"));
                    assert!(self.socket.is_none(), "a dial came before the hangup");
                    let state = State::Dialing;
                    self.socket = Some(Socket { wire, state });
                }
                Action::Hangup(generation) => {
                    stage.note(format_args!("hangup"));
                    let Socket { wire, state } = self.socket.take().expect("one hangup per dial");
                    assert!(wire.generation() == generation, "the wrong hangup");
                    if let State::Up(peer) = state {
                        // Like the real drivers, it writes what the socket takes at once.
                        for piece in wire.outbound.pieces() {
                            if network.write(peer, piece).ok() != Some(piece.len()) {
                                break;
                            }
                        }
                        network.close(peer);
                    }
                    self.retired = Some(wire);
                }
                Action::StartTls(generation) => {
                    let cause = Cause::Tls("not simulated".into());
                    stage.client.handle_closed(stage.now, generation, cause);
                }
                Action::NeedCredentials { .. } => panic!("credentials were asked for unbidden"),
                Action::Exit => {
                    assert!(self.socket.is_none(), "the exit came before the hangup");
                    self.exited = true;
                }
            }
        }
    }
}

impl Socket {
    fn fail<C: Lifecycle>(&mut self, stage: &mut Stage<C>, cause: Cause) {
        self.state = State::Failed;
        (stage.client).handle_closed(stage.now, self.wire.generation(), cause);
    }
}

/// What a broken server sends in place of `bytes`.
fn forge(bytes: &[u8], forgeries: &[&[u8]], dice: &mut Dice) -> Vec<u8> {
    let (mut forged, at) = (bytes.to_vec(), dice.below(bytes.len()));
    match dice.below(8) {
        0 => forged[at] ^= 1 << dice.below(8),
        1 => forged.truncate(at),
        2 => forged.extend_from_slice(bytes),
        3 => drop(forged.splice(at..at, (0..dice.below(64)).map(|_| dice.below(256) as u8))),
        4 => forged.extend((0..dice.below(256)).map(|_| dice.below(256) as u8)),
        5 => drop(forged.splice(..0, dice.pick(forgeries).iter().copied())),
        _ => forged.extend_from_slice(dice.pick(forgeries)),
    }
    forged
}

fn excerpt(bytes: &[u8]) -> impl std::fmt::Display {
    bytes[..bytes.len().min(300)].escape_ascii()
}
