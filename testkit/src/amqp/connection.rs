//! One connection: its framing, its timers and its end.

use std::collections::BTreeMap;
use std::fmt;
use std::mem;
use std::time::Duration;

use exuvia_amqp_proto::codec::Encode;
use exuvia_amqp_proto::codec::frame::{
    ContentHeader, Frame, HEARTBEAT, Head, Kind, OVERHEAD, PROTOCOL_HEADER,
};
use exuvia_amqp_proto::codec::method::{
    BasicPublish, ConnectionBlocked, ConnectionClose, ConnectionCloseOk, ConnectionUpdateSecretOk,
    Method,
};
use exuvia_link::Instant;

use super::channel::{Channel, ChannelId};
use super::handshake::{Capabilities, FRAME_MIN, Step};
use super::refusal::{Code, Outcome, Refusal};
use super::{Broker, ConfirmOrder, Message};
use crate::PeerId;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long the broker waits for a close-ok, or for the socket to close after its own.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a socket stays open when the broker can no longer talk on it.
pub(super) const SILENT_CLOSE: Duration = Duration::from_secs(3);

/// The ids in a close that no method caused.
pub(super) const NO_METHOD: (u16, u16) = (0, 0);

/// Where a connection is in its life. An instant is when the broker stops waiting and hangs up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Handshake(Step, Instant),
    Running,
    /// The broker has sent connection.close, and heeds only close and close-ok.
    Closing(Instant),
    /// Input is thrown away.
    Deaf(Instant),
    /// Only bytes already written remain.
    Ended,
}

#[derive(Debug)]
pub(super) struct Peer {
    pub(super) phase: Phase,
    pub(super) user: String,
    pub(super) capabilities: Capabilities,
    pub(super) channel_max: u16,
    /// The heartbeat timeout, if there is one.
    pub(super) heartbeat: Option<Duration>,
    /// The connection published during an alarm, and is not being read.
    pub(super) blocked: bool,
    pub(super) channels: BTreeMap<u16, Channel>,
    /// The frames of each channel that is stuck on a method left unanswered.
    pub(super) stalled: BTreeMap<u16, Inbox>,
    pub(super) out: Outbox,
    inbox: Inbox,
    last_heard: Instant,
    last_sent: Instant,
}

impl Peer {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            phase: Phase::Handshake(Step::Header, now + HANDSHAKE_TIMEOUT),
            user: String::new(),
            capabilities: Capabilities::default(),
            channel_max: 0,
            heartbeat: None,
            blocked: false,
            channels: BTreeMap::new(),
            stalled: BTreeMap::new(),
            out: Outbox {
                bytes: Vec::new(),
                frame_max: FRAME_MIN,
            },
            inbox: Inbox::default(),
            last_heard: now,
            last_sent: now,
        }
    }

    pub(super) fn receive(&mut self, now: Instant, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.last_heard = now;
            self.inbox.0.extend_from_slice(bytes);
        }
    }

    pub(super) fn send_confirms(&mut self, order: ConfirmOrder) {
        for (&number, channel) in &mut self.channels {
            if let Some(confirms) = channel.session.as_mut().and_then(|s| s.confirms.as_mut()) {
                confirms.send(order, number, &mut self.out);
            }
        }
    }

    pub(super) fn transmit(&mut self, now: Instant, out: &mut Vec<u8>) {
        if !self.out.bytes.is_empty() {
            self.last_sent = now;
            out.append(&mut self.out.bytes);
        }
    }

    pub(super) fn has_hung_up(&self) -> bool {
        self.phase == Phase::Ended && self.out.bytes.is_empty()
    }

    /// Puts the frames of stalled channels back in front of the unread input.
    pub(super) fn resume_stalled(&mut self) {
        let stalled = mem::take(&mut self.stalled).into_values();
        self.inbox
            .0
            .splice(..0, stalled.flat_map(|frames| frames.0));
    }

    /// Sends a heartbeat if one is due, and says whether the connection may go on.
    pub(super) fn keep_alive(&mut self, now: Instant) -> bool {
        if self.blocked {
            self.last_heard = now;
        }
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            return false;
        }
        if self.next_heartbeat().is_some_and(|due| due <= now) {
            self.last_sent = now;
            if self.out.bytes.is_empty() {
                self.out.bytes.extend_from_slice(&HEARTBEAT);
            }
        }
        true
    }

    pub(super) fn next_timeout(&self) -> Option<Instant> {
        self.deadline()
            .into_iter()
            .chain(self.next_heartbeat())
            .min()
    }

    fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Handshake(_, at) | Phase::Closing(at) | Phase::Deaf(at) => Some(at),
            Phase::Running => self.heartbeat.map(|timeout| self.last_heard + 3 * timeout),
            Phase::Ended => None,
        }
    }

    fn next_heartbeat(&self) -> Option<Instant> {
        let timeout = self.heartbeat.filter(|_| self.phase == Phase::Running)?;
        Some(self.last_sent + timeout / 2)
    }
}

/// Bytes not yet served. `Debug` hides them, because they may hold a password.
#[derive(Default)]
pub(super) struct Inbox(Vec<u8>);

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Inbox({} bytes)", self.0.len())
    }
}

/// Whole frames that wait for the transport.
#[derive(Debug)]
pub(super) struct Outbox {
    bytes: Vec<u8>,
    pub(super) frame_max: u32,
}

impl Outbox {
    pub(super) fn send(&mut self, channel: u16, frame: impl Encode) {
        let encoded = frame.encode(channel, &mut self.bytes);
        encoded.expect("every string is checked for length before it is stored");
    }

    /// Sends a header and a body. As with RabbitMQ, the header may exceed `frame_max`.
    pub(super) fn send_content(&mut self, channel: u16, message: &Message) {
        let body_size = message.body.len() as u64;
        self.send(
            channel,
            ContentHeader {
                body_size,
                properties: message.properties(),
            },
        );
        for piece in message.body.chunks(self.frame_max as usize - OVERHEAD) {
            let encoded = Frame::Body(channel, piece).encode(&mut self.bytes);
            encoded.expect("frame_max is a u32");
        }
    }
}

impl Broker {
    /// Serves every complete frame that a connection has sent, unless it becomes blocked.
    pub(super) fn serve(&mut self, id: PeerId) {
        let Some(peer) = self.peers.get_mut(&id) else {
            return;
        };
        let mut input = mem::take(&mut peer.inbox.0);
        let mut served = 0;
        loop {
            match self.serve_next(id, &input[served..]) {
                Ok(0) => break,
                Ok(len) => served += len,
                Err(refusal) => self.lose_framing(id, &refusal),
            }
            self.deliver();
        }
        input.drain(..served);
        if let Some(peer) = self.peers.get_mut(&id) {
            peer.inbox.0 = input;
        }
    }

    /// Serves what is at the start of `input`, and says how many bytes that took.
    fn serve_next(&mut self, id: PeerId, input: &[u8]) -> Outcome<usize> {
        let Some(peer) = self.peers.get_mut(&id).filter(|peer| !peer.blocked) else {
            return Ok(0);
        };
        match (peer.phase, input.first_chunk()) {
            (Phase::Deaf(_) | Phase::Ended, _) => return Ok(input.len()),
            (Phase::Handshake(Step::Header, _), None) => return Ok(0),
            (Phase::Handshake(Step::Header, _), Some(&PROTOCOL_HEADER)) => {
                self.greet(id);
                return Ok(PROTOCOL_HEADER.len());
            }
            (Phase::Handshake(Step::Header, _), Some(other)) => {
                peer.out.bytes.extend_from_slice(&PROTOCOL_HEADER);
                self.note_violation(id, format_args!("protocol header {}", other.escape_ascii()));
                self.hang_up(id);
                return Ok(input.len());
            }
            _ => {}
        }
        let Some((head, frame, len)) = parse_frame(input, peer.out.frame_max)? else {
            return Ok(0);
        };
        let ids = match frame {
            Frame::Heartbeat => return Ok(len),
            Frame::Method(_, method) => Some(method.ids()),
            Frame::Header(..) | Frame::Body(..) => None,
        };
        if peer.phase == Phase::Running && ids == Some(BasicPublish::IDS) && self.faults.alarm {
            peer.blocked = true;
            if peer.capabilities.blocked {
                peer.out.send(
                    0,
                    ConnectionBlocked {
                        reason: b"low on memory",
                    },
                );
            }
            return Ok(0);
        }
        let closing = matches!(peer.phase, Phase::Closing(_));
        if peer.stalled.contains_key(&head.channel) || (!closing && self.faults.stalls(ids)) {
            let stalled = peer.stalled.entry(head.channel).or_default();
            stalled.0.extend_from_slice(&input[..len]);
            return Ok(len);
        }
        match (peer.phase, frame) {
            (Phase::Closing(_), Frame::Method(0, Method::ConnectionCloseOk(_))) => self.hang_up(id),
            (_, Frame::Method(0, Method::ConnectionClose(_))) => {
                peer.out.send(0, ConnectionCloseOk {});
                if !closing {
                    self.wind_down(id, Phase::Deaf(self.now + CLOSE_TIMEOUT));
                }
            }
            (Phase::Handshake(step, _), _) => self.shake_hands(id, step, frame),
            (Phase::Running, Frame::Method(0, Method::ConnectionUpdateSecret(_))) => {
                peer.out.send(0, ConnectionUpdateSecretOk {});
            }
            (Phase::Running, _) => {
                self.serve_channel(
                    ChannelId {
                        peer: id,
                        number: head.channel,
                    },
                    frame,
                );
            }
            _ => {}
        }
        Ok(len)
    }

    /// Ends a connection whose input can no longer be split into frames.
    fn lose_framing(&mut self, id: PeerId, refusal: &Refusal) {
        self.note_violation(id, refusal);
        if self
            .peers
            .get(&id)
            .is_some_and(|peer| peer.phase == Phase::Running)
        {
            self.send_close(id, refusal, NO_METHOD);
        }
        self.wind_down(id, Phase::Deaf(self.now + SILENT_CLOSE));
    }

    pub(super) fn send_close(&mut self, id: PeerId, refusal: &Refusal, ids: (u16, u16)) {
        let reply_text = &refusal.reply_text();
        let (class_id, method_id) = ids;
        let close = ConnectionClose {
            reply_code: refusal.code,
            reply_text,
            class_id,
            method_id,
        };
        self.send(
            ChannelId {
                peer: id,
                number: 0,
            },
            close,
        );
        self.wind_down(id, Phase::Closing(self.now + CLOSE_TIMEOUT));
    }

    pub(super) fn hang_up(&mut self, id: PeerId) {
        self.wind_down(id, Phase::Ended);
    }

    /// Moves to one of the last phases, and gives up everything that the connection held.
    pub(super) fn wind_down(&mut self, id: PeerId, phase: Phase) {
        let Some(peer) = self.peers.get_mut(&id) else {
            return;
        };
        peer.phase = phase;
        peer.blocked = false;
        peer.stalled.clear();
        for (number, channel) in mem::take(&mut peer.channels) {
            self.end_session(ChannelId { peer: id, number }, channel.session);
        }
        let until = self.now + self.config.exclusive_linger;
        for queue in self
            .queues
            .values_mut()
            .filter(|queue| queue.owner == Some(id))
        {
            queue.abandoned_until.get_or_insert(until);
        }
        self.delete_abandoned_queues();
        self.deliver();
    }

    pub(super) fn send(&mut self, to: ChannelId, method: impl Encode) {
        if let Some(peer) = self.peers.get_mut(&to.peer) {
            peer.out.send(to.number, method);
        }
    }

    pub(super) fn note_violation(&mut self, id: PeerId, what: impl fmt::Display) {
        self.violations.push(format!("connection {}: {what}", id.0));
    }
}

fn parse_frame(input: &[u8], frame_max: u32) -> Outcome<Option<(Head, Frame<'_>, usize)>> {
    let Some(head) = Head::parse(input).map_err(Refusal::malformed)? else {
        return Ok(None);
    };
    // RabbitMQ holds only the payload to frame_max, though its error quotes the proper limit.
    if head.size > frame_max {
        let (kind, size, limit) = (head.kind as u8, head.size, frame_max as usize - OVERHEAD);
        return Err(Code::FrameError.because(format_args!(
            "type {kind}, all octets = <<>>: {{frame_too_large,{size},{limit}}}"
        )));
    }
    if head.kind == Kind::Heartbeat && head.channel != 0 {
        return Err(Code::UnexpectedFrame.because("type 8, all octets = <<>>"));
    }
    let parsed = Frame::parse(input).map_err(Refusal::malformed)?;
    Ok(parsed.map(|(frame, len)| (head, frame, len)))
}
