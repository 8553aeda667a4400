//! Passing each frame to whoever it is for.

use alloc::format;
use alloc::string::String;

use exuvia_link::parts::Stock;
use exuvia_link::{Cause, Inbound};

use super::channel::{Channel, Life, State as ChannelState, find};
use super::content::{Assembly, Purpose};
use super::framing::{Found, FrameLimits};
use super::{Connection, Incoming, News, Reply, State, send, violation};
use crate::codec::frame::{HEAD_LEN, Head, Kind, OVERHEAD};
use crate::codec::method::{BasicDeliver, BasicGetOk, ConnectionCloseOk, Method, split_ids};
use crate::message::Layout;
use crate::{BrokerError, Received};

/// What the frame at the front came to, and how many bytes that used.
type Handled<O> = Found<(Option<Incoming<O>>, usize)>;

impl<O: Copy> Connection<O> {
    /// Consumes frames until the broker has said something, or none is complete. After an error
    /// the connection is unusable.
    #[inline]
    pub fn poll_incoming(&mut self, inbound: &mut Inbound) -> Result<Option<Incoming<O>>, Cause> {
        loop {
            if matches!(self.state, State::Closed) {
                inbound.consume(usize::MAX);
                return Ok(None);
            }
            match self.handle_front(inbound)? {
                Found::Needs(length) => {
                    inbound.expect(length);
                    return Ok(None);
                }
                Found::It((incoming, length)) => {
                    inbound.consume(length);
                    if incoming.is_some() {
                        return Ok(incoming);
                    }
                }
            }
        }
    }

    /// Consumes the further deliveries on the channel `life` that lie whole at the front and are no
    /// redeliveries, up to `most`. Each is [tracked](Self::track) and passed to `take` with its tag.
    ///
    /// This gives what [`poll_incoming`](Self::poll_incoming) would, at half the cost, and leaves
    /// anything else to that, faults included.
    #[inline]
    pub fn take_deliveries(
        &mut self,
        inbound: &mut Inbound,
        life: Life,
        most: usize,
        mut take: impl FnMut(u64, Received),
    ) {
        let limits = self.frame_limits();
        let channel = find(&mut self.channels, life).filter(|it| it.content.is_none());
        let Some(channel) = channel else { return };
        for _ in 0..most {
            let (bytes, id) = (inbound.bytes(), life.id());
            if let Found::It(Some(payload)) = limits.payload_of(Kind::Method, id, bytes)
                && let Ok((ids @ BasicDeliver::IDS, args)) = split_ids(payload)
                && let Ok(Some((Purpose::Deliver(tag), mut layout))) = Purpose::parse(ids, args)
                && !layout.is_redelivered(bytes)
                && let method = (id, payload.len() + OVERHEAD)
                && let Found::It(Some(length)) = limits.side_by_side(bytes, method, &mut layout)
                && channel.acks.track(tag)
            {
                take(tag, Received::new(inbound.view(0..length), layout));
                inbound.consume(length);
            } else {
                return;
            }
        }
    }

    #[inline]
    fn frame_limits(&self) -> FrameLimits {
        FrameLimits {
            frame_max: self.tuning.frame_max as usize,
            header_max: self.limits.max_header_frame.min(1 << 30),
            message_max: self.limits.max_message,
        }
    }

    #[inline]
    fn handle_front(&mut self, inbound: &mut Inbound) -> Result<Handled<O>, Cause> {
        let bytes = inbound.bytes();
        let (head, payload) = match self.frame_limits().frame(bytes) {
            Ok(Found::It(frame)) => frame,
            Ok(Found::Needs(length)) => return Ok(Found::Needs(length)),
            Err(cause) => return Err(self.explain_garbage(bytes, cause)),
        };
        let length = payload.len() + OVERHEAD;
        if head.channel == 0 || !self.is_open() {
            let incoming = self.handle_connection_frame(head, payload)?;
            return Ok(Found::It((incoming, length)));
        }
        let index = usize::from(head.channel);
        let Some(Some(channel)) = self.channels.get(index) else {
            return Err(violation(format!(
                "a frame on channel {index}, which is not open"
            )));
        };
        let (owner, closing) = (channel.owner(), channel.is_closing());
        let news = if head.kind == Kind::Method && channel.content.is_none() {
            let (ids, args) = split_ids(payload).map_err(violation)?;
            match Purpose::parse(ids, args).map_err(violation)? {
                Some(_) if closing => None,
                Some(start) => return self.handle_content_start(inbound, head, start),
                None => {
                    let method = Method::parse(payload).map_err(violation)?;
                    self.handle_channel_method(head.channel, method)?
                }
            }
        } else if closing {
            None
        } else {
            let (bytes, stock) = inbound.bytes_and_stock();
            self.handle_content_frame(head, &bytes[HEAD_LEN..length - 1], stock)?
        };
        let incoming = owner.zip(news).map(|(to, it)| Incoming::Channel(to, it));
        Ok(Found::It((incoming, length)))
    }

    #[inline]
    fn handle_content_start(
        &mut self,
        inbound: &Inbound,
        method: Head,
        (purpose, mut layout): (Purpose, Layout),
    ) -> Result<Handled<O>, Cause> {
        let bytes = inbound.bytes();
        let method_len = method.size as usize + OVERHEAD;
        let limits = self.frame_limits();
        let whole = match limits.side_by_side(bytes, (method.channel, method_len), &mut layout) {
            Found::It(whole) => whole,
            Found::Needs(length) => return Ok(Found::Needs(length)),
        };
        let Some(channel) = &mut self.channels[usize::from(method.channel)] else {
            return Ok(Found::It((None, method_len)));
        };
        let Some(length) = whole else {
            channel.content = Some(Assembly::new(purpose, layout, &bytes[..method_len]));
            return Ok(Found::It((None, method_len)));
        };
        let news = channel.complete(purpose, Received::new(inbound.view(0..length), layout))?;
        let incoming = channel.owner().map(|to| Incoming::Channel(to, news));
        Ok(Found::It((incoming, length)))
    }

    fn handle_content_frame(
        &mut self,
        head: Head,
        payload: &[u8],
        stock: &mut Stock,
    ) -> Result<Option<News>, Cause> {
        let misplaced = || {
            let (kind, id) = (head.kind, head.channel);
            violation(format!("a {kind:?} frame out of place on channel {id}"))
        };
        let channel = self.channels[usize::from(head.channel)].as_mut();
        let channel = channel.ok_or_else(misplaced)?;
        let assembly = channel.content.as_mut().ok_or_else(misplaced)?;
        let message = match head.kind {
            Kind::Header => assembly.header(payload, &self.limits, stock)?,
            Kind::Body => assembly.body(payload, stock)?,
            Kind::Method | Kind::Heartbeat => return Err(misplaced()),
        };
        if assembly.is_complete() {
            channel.content = None;
        }
        let news = message.map(|(purpose, message)| channel.complete(purpose, message));
        news.transpose()
    }

    fn handle_connection_frame(
        &mut self,
        head: Head,
        payload: &[u8],
    ) -> Result<Option<Incoming<O>>, Cause> {
        let closing = matches!(self.state, State::Closing);
        let method = match (head.kind, head.channel) {
            (Kind::Method, 0) => Method::parse(payload).map_err(violation)?,
            (Kind::Heartbeat, 0) => return Ok(None),
            _ if closing => return Ok(None),
            (kind, id) => return Err(violation(format!("a stray {kind:?} frame on channel {id}"))),
        };
        Ok(Some(match (&mut self.state, method) {
            (state, Method::ConnectionClose(close)) => {
                // The broker would ignore anything else, and what is dropped here is known unsent.
                self.control.clear();
                self.acking.clear();
                send(&ConnectionCloseOk {}, 0, &mut self.control);
                let ids = (close.class_id, close.method_id);
                let error = BrokerError::new(close.reply_code, close.reply_text, ids);
                if let State::Handshake(handshake) = core::mem::replace(state, State::Closed) {
                    return Err(handshake.refusal(error));
                }
                Incoming::Closed(Some(error))
            }
            (State::Closing, Method::ConnectionCloseOk(_)) => {
                self.state = State::Closed;
                Incoming::Closed(None)
            }
            (State::Closing | State::Closed, _) => return Ok(None),
            (State::Handshake(handshake), method) => {
                let (server, tuning) = (&mut self.server, &mut self.tuning);
                if !handshake.handle(method, server, tuning, &mut self.control)? {
                    return Ok(None);
                }
                self.heartbeat.timeout = self.tuning.heartbeat;
                self.state = State::Open;
                Incoming::Opened
            }
            (State::Open, Method::ConnectionBlocked(blocked)) => {
                let reason = String::from_utf8_lossy(blocked.reason);
                Incoming::Blocked(reason.replace(char::is_control, " "))
            }
            (State::Open, Method::ConnectionUnblocked(_)) => Incoming::Unblocked,
            (State::Open, Method::ConnectionUpdateSecretOk(_)) => Incoming::SecretUpdated,
            (State::Open, method) => {
                return Err(violation(format!("unexpected {}", method.name())));
            }
        }))
    }

    /// Names the usual reasons for a first answer that is no frame.
    #[cold]
    fn explain_garbage(&self, bytes: &[u8], cause: Cause) -> Cause {
        const TLS_ALERT: u8 = 0x15;
        match (&self.state, bytes) {
            (State::Handshake(handshake), _) if !handshake.awaits_start() => cause,
            (State::Handshake(_), [b'A', b'M', b'Q', b'P', ..]) => {
                violation("the server does not speak version 0-9-1 of AMQP")
            }
            (State::Handshake(_), [TLS_ALERT, 3, ..]) => {
                violation("the server expects TLS; use amqps://")
            }
            (State::Handshake(_), _) => violation(format!(
                "this is no AMQP server: it began with \"{}\"",
                bytes[..bytes.len().min(16)].escape_ascii()
            )),
            _ => cause,
        }
    }
}

impl<O: Copy> Channel<O> {
    #[inline]
    fn complete(&mut self, purpose: Purpose, message: Received) -> Result<News, Cause> {
        let life = self.life;
        Ok(match purpose {
            _ if self.state == ChannelState::Opening => {
                return Err(violation("a message on a channel that is not open yet"));
            }
            Purpose::Deliver(tag) => {
                if self.owner().is_none() {
                    self.return_late_delivery(tag);
                }
                News::Delivery { life, tag, message }
            }
            Purpose::Return => News::Returned(message),
            Purpose::Get(tag) => {
                self.answered_by(BasicGetOk::IDS, "basic.get-ok")?;
                News::Reply(Reply::Got(Some((tag, message))))
            }
        })
    }
}
