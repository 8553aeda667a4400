//! The life of a channel.
//!
//! ```text
//! Opening --open-ok--> Open --our close--> Closing --close-ok--> id free
//!    |                  |                  (a close that crosses ours is answered, and we wait on)
//!    +---- the broker's close, answered at once ---------------> id free
//! ```

use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;

use exuvia_link::parts::unique;
use exuvia_link::{Batch, Cause};

use super::acks::Acks;
use super::content::Assembly;
use super::retirement::Retirement;
use super::{Connection, News, REPLY_SUCCESS, Reply, send, violation};
use crate::codec::method::{
    BasicGet, BasicGetEmpty, BasicGetOk, BasicQos, ChannelClose, ChannelCloseOk, ChannelFlowOk,
    ChannelOpen, Encode, ExchangeUnbind, ExchangeUnbindOk, Method,
};
use crate::message::check_frame;
use crate::{BrokerError, Encoded, Invalid, QueueInfo};

/// More than this many `channel.flow` without reading our answers is an attempt to fill memory.
const MAX_FLOW_ANSWERS: usize = 65_536;

/// One life of a channel, from `channel.open` to its close. No other life in the process equals
/// it, even with the same id on the same socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Life(u64);

impl Life {
    fn new(id: u16) -> Self {
        Self(unique() << u16::BITS | u64::from(id))
    }

    /// The channel id.
    #[inline]
    pub fn id(self) -> u16 {
        self.0 as u16
    }
}

/// A synchronous method, encoded for any channel.
#[derive(Clone, Debug)]
pub struct Request {
    ids: (u16, u16),
    frame: Vec<u8>,
}

impl Request {
    /// Encodes `method`.
    pub fn new<'a>(method: impl Into<Method<'a>>) -> Result<Self, Invalid> {
        let (method, mut frame) = (method.into(), Vec::new());
        method.encode(0, &mut frame)?;
        let ids = method.ids();
        Ok(Self { ids, frame })
    }

    /// The class and method ids.
    pub fn ids(&self) -> (u16, u16) {
        self.ids
    }

    pub(super) fn write(&self, channel: u16, max: u32, out: &mut Batch) -> Result<(), Invalid> {
        check_frame(self.frame.len(), max)?;
        for piece in [&self.frame[..1], &channel.to_be_bytes(), &self.frame[3..]] {
            out.bytes().extend_from_slice(piece);
        }
        Ok(())
    }
}

#[derive(Debug)]
pub(super) struct Channel<O> {
    pub(super) life: Life,
    pub(super) state: State,
    pub(super) tenure: Tenure<O>,
    pub(super) acks: Acks,
    pub(super) content: Option<Assembly>,
    flowing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Opening,
    Open {
        /// The method that awaits its reply.
        call: Option<(u16, u16)>,
    },
    /// We sent `channel.close`. The id stays taken until close-ok, or reusing it would be a 504.
    Closing {
        /// Whether the broker's own close crossed ours, and has had its one answer.
        crossed: bool,
    },
}

#[derive(Debug)]
pub(super) enum Tenure<O> {
    Owned(O),
    Retired(Box<Retirement>),
}

impl<O: Copy> Connection<O> {
    /// Opens a channel, unless all ids are taken. Its first news is a [`Reply::Done`].
    pub fn open_channel(&mut self, owner: O) -> Option<Life> {
        if !self.is_open() {
            return None;
        }
        let id = self.free_ids.pop_front().or_else(|| {
            let id = u16::try_from(self.channels.len()).ok();
            let id = id.filter(|id| *id <= self.tuning.channel_max)?;
            self.channels.push(None);
            Some(id)
        })?;
        let life = Life::new(id);
        self.channels[usize::from(id)] = Some(Channel {
            life,
            state: State::Opening,
            tenure: Tenure::Owned(owner),
            acks: Acks::default(),
            content: None,
            flowing: true,
        });
        send(&ChannelOpen {}, id, &mut self.control);
        Some(life)
    }

    /// Sends `request`. Brokers reorder the replies to pipelined calls, so the channel must be
    /// open with no call in flight.
    pub fn call(&mut self, life: Life, request: &Request) -> Result<(), Invalid> {
        self.call_after(life, [], request)
    }

    /// Sends `messages` and then `request`: either all of them, or none.
    pub fn call_after<'a>(
        &mut self,
        life: Life,
        messages: impl IntoIterator<Item = Encoded<'a>>,
        request: &Request,
    ) -> Result<(), Invalid> {
        let frame_max = self.tuning.frame_max;
        let channel = find(&mut self.channels, life).filter(|channel| channel.is_idle());
        let channel = channel.ok_or(Invalid::Rule("the channel is closed or busy"))?;
        let mut frames = Batch::default();
        for message in messages {
            message.write(life.id(), frame_max, &mut frames)?;
        }
        request.write(life.id(), frame_max, &mut frames)?;
        for piece in frames.pieces() {
            self.control.bytes().extend_from_slice(piece);
        }
        channel.await_reply(request);
        Ok(())
    }

    /// Gives an open channel a new life, as `basic.recover` requires: the gathered acks are
    /// written, and every unsettled delivery is forgotten.
    pub fn renew_channel(&mut self, life: Life) -> Option<Life> {
        let channel = find(&mut self.channels, life)?;
        channel.flush(&mut self.control);
        channel.renew();
        Some(channel.life)
    }

    /// Whether the channel is open or opening.
    #[inline]
    pub fn is_alive(&self, life: Life) -> bool {
        self.channel(life).is_some()
    }

    /// Whether the channel is open with no call in flight.
    pub fn is_idle(&self, life: Life) -> bool {
        self.channel(life).is_some_and(Channel::is_idle)
    }

    /// Whether the channel is alive and the broker has not stopped it with `channel.flow`.
    pub fn is_flowing(&self, life: Life) -> bool {
        self.channel(life).is_some_and(|channel| channel.flowing)
    }

    /// How many channels the broker has opened, and the owners of those that it has not.
    pub fn partition_channels(&self) -> (u16, Vec<O>) {
        let (opening, open): (Vec<_>, Vec<_>) =
            (self.channels.iter().flatten()).partition(|channel| channel.state == State::Opening);
        let owners = opening.into_iter().filter_map(Channel::owner);
        (open.len() as u16, owners.collect())
    }

    /// How many channel ids are taken.
    pub fn channel_count(&self) -> usize {
        self.channels.iter().flatten().count()
    }

    #[inline]
    pub(super) fn channel(&self, life: Life) -> Option<&Channel<O>> {
        let channel = self.channels.get(usize::from(life.id()))?.as_ref();
        channel.filter(|channel| channel.is(life))
    }

    /// Handles a method that carries no content, on a channel that exists.
    pub(super) fn handle_channel_method(
        &mut self,
        id: u16,
        method: Method<'_>,
    ) -> Result<Option<News>, Cause> {
        let slot = &mut self.channels[usize::from(id)];
        let Some(channel) = slot else { return Ok(None) };
        let news = match (channel.state, method) {
            (State::Closing { .. }, Method::ChannelCloseOk(_)) => {
                *slot = None;
                self.free_ids.push_back(id);
                return Ok(None);
            }
            (State::Closing { crossed: false }, Method::ChannelClose(_)) => {
                channel.state = State::Closing { crossed: true };
                send(&ChannelCloseOk {}, id, &mut self.control);
                return Ok(None);
            }
            (State::Closing { .. }, _) => return Ok(None),
            (_, Method::ChannelClose(close)) => {
                send(&ChannelCloseOk {}, id, &mut self.control);
                *slot = None;
                self.free_ids.push_back(id);
                let ids = (close.class_id, close.method_id);
                News::Closed(BrokerError::new(close.reply_code, close.reply_text, ids))
            }
            (State::Opening, Method::ChannelOpenOk(_)) => {
                channel.state = State::Open { call: None };
                channel.flush(&mut self.control);
                News::Reply(Reply::Done)
            }
            (State::Open { .. }, Method::BasicAck(ack)) => News::Confirm {
                sequence: ack.delivery_tag,
                multiple: ack.multiple,
                acked: true,
            },
            (State::Open { .. }, Method::BasicNack(nack)) => News::Confirm {
                sequence: nack.delivery_tag,
                multiple: nack.multiple,
                acked: false,
            },
            (State::Open { .. }, Method::BasicCancel(_)) => {
                // It may be a consumer timeout, after which an ack would remove nothing.
                if channel.owner().is_none() {
                    channel.close(&mut self.control);
                }
                News::Cancelled
            }
            (State::Open { .. }, Method::ChannelFlow(flow))
                if self.flow_answers < MAX_FLOW_ANSWERS =>
            {
                self.flow_answers += 1;
                channel.flowing = flow.active;
                let active = flow.active;
                send(&ChannelFlowOk { active }, id, &mut self.control);
                News::Flow
            }
            _ => {
                channel.answered_by(method.ids(), method.name())?;
                channel.advance_retirement(&mut self.control);
                News::Reply(reply(method))
            }
        };
        Ok(Some(news))
    }
}

impl<O: Copy> Channel<O> {
    #[inline]
    pub(super) fn owner(&self) -> Option<O> {
        match self.tenure {
            Tenure::Owned(owner) => Some(owner),
            Tenure::Retired(_) => None,
        }
    }

    /// Ends the call in flight, if the method `ids` is its reply.
    pub(super) fn answered_by(&mut self, ids: (u16, u16), name: &str) -> Result<(), Cause> {
        let answers = |call: (u16, u16)| match call {
            ExchangeUnbind::IDS => ids == ExchangeUnbindOk::IDS,
            BasicGet::IDS => ids == BasicGetOk::IDS || ids == BasicGetEmpty::IDS,
            _ => ids == (call.0, call.1 + 1),
        };
        match self.state {
            State::Open { call: Some(call) } if answers(call) => {
                self.state = State::Open { call: None };
                Ok(())
            }
            _ => Err(violation(format!(
                "unexpected {name} on channel {}",
                self.life.id()
            ))),
        }
    }

    /// Notes that `request` has been written.
    pub(super) fn await_reply(&mut self, request: &Request) {
        let call = Some(request.ids);
        self.state = State::Open { call };
        // Only this call is answered without a round trip to the queue.
        if request.ids != BasicQos::IDS {
            self.acks.reset_recent_count();
        }
    }

    /// Writes the gathered acks, and the next step of a close if that is now due.
    #[inline]
    pub(super) fn flush(&mut self, out: &mut Batch) {
        if matches!(self.state, State::Open { .. }) {
            self.acks.write(self.life.id(), out);
            if matches!(self.tenure, Tenure::Retired(_)) {
                self.advance_retirement(out);
            }
        }
    }

    /// Writes `channel.close`.
    pub(super) fn close(&mut self, out: &mut Batch) {
        let close = ChannelClose {
            reply_code: REPLY_SUCCESS,
            ..ChannelClose::default()
        };
        send(&close, self.life.id(), out);
        (self.state, self.content) = (State::Closing { crossed: false }, None);
        self.acks.forget();
    }

    /// Makes the tokens of all unsettled deliveries stale.
    pub(super) fn renew(&mut self) {
        self.acks.forget();
        self.life = Life::new(self.life.id());
    }

    pub(super) fn is_idle(&self) -> bool {
        self.state == State::Open { call: None }
    }

    #[inline]
    pub(super) fn is_closing(&self) -> bool {
        matches!(self.state, State::Closing { .. })
    }

    #[inline]
    fn is(&self, life: Life) -> bool {
        self.life == life && !self.is_closing()
    }
}

#[inline]
pub(super) fn find<O: Copy>(
    channels: &mut [Option<Channel<O>>],
    life: Life,
) -> Option<&mut Channel<O>> {
    let channel = channels.get_mut(usize::from(life.id()))?.as_mut();
    channel.filter(|channel| channel.is(life))
}

fn reply(method: Method<'_>) -> Reply {
    match method {
        Method::QueueDeclareOk(ok) => Reply::Queue(QueueInfo {
            name: alloc::string::String::from_utf8_lossy(ok.queue).into(),
            messages: ok.message_count,
            consumers: ok.consumer_count,
        }),
        Method::QueuePurgeOk(ok) => Reply::Count(ok.message_count),
        Method::QueueDeleteOk(ok) => Reply::Count(ok.message_count),
        Method::BasicGetEmpty(_) => Reply::Got(None),
        _ => Reply::Done,
    }
}
