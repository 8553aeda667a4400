//! One socket's worth of AMQP: the handshake, heartbeats, channels and content.
//!
//! A [`Connection`] has no `reset`. It is dropped with its socket, and recovery belongs to
//! [`Client`](crate::Client).
//!
//! ```text
//! Handshake -> Open -> Closing -> Closed      the broker's close leads to Closed from any state
//! ```

mod acks;
mod channel;
mod content;
mod framing;
mod handshake;
mod heartbeat;
mod read;
mod retirement;

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec::Vec;

pub use acks::DeliveryCounts;
use channel::Channel;
pub use channel::{Life, Request};
use exuvia_link::{Batch, Cause, Instant, Outbound, Secret};
use handshake::Handshake;
pub use handshake::{ServerInfo, Tuning};
use heartbeat::Heartbeat;
pub use retirement::ClosePlan;

use crate::codec::frame::{HEARTBEAT, PROTOCOL_HEADER};
use crate::codec::method::{ConnectionClose, ConnectionUpdateSecret, Encode};
use crate::{BrokerError, Config, Invalid, Limits, QueueInfo, Received};

const REPLY_SUCCESS: u16 = 200;

/// The protocol state of one socket. Each channel has an owner of type `O`, which its news names.
#[derive(Debug)]
pub struct Connection<O> {
    state: State,
    server: ServerInfo,
    tuning: Tuning,
    limits: Limits,
    heartbeat: Heartbeat,
    /// Indexed by channel id.
    channels: Vec<Option<Channel<O>>>,
    free_ids: VecDeque<u16>,
    /// The channels with acks to gather.
    acking: Vec<u16>,
    /// Whole frames that go out ahead of publishes.
    control: Batch,
    transmissions: u64,
    /// Answers to `channel.flow` since the last transmission.
    flow_answers: usize,
}

#[derive(Debug)]
enum State {
    Handshake(Box<Handshake>),
    Open,
    /// We sent `connection.close`, and heed only its answer.
    Closing,
    Closed,
}

/// Something that the broker said.
#[derive(Debug)]
pub enum Incoming<O> {
    /// The handshake is complete.
    Opened,
    /// News on the channel of this owner.
    Channel(O, News),
    /// The broker has stopped reading, for this reason.
    Blocked(String),
    /// It is reading again.
    Unblocked,
    /// It accepted a new secret.
    SecretUpdated,
    /// It closed the connection with this error, or answered our close. Transmit, then hang up.
    Closed(Option<BrokerError>),
}

/// Something that the broker said on one channel. None comes after the channel has ended, whichever
/// side ended it.
#[derive(Debug)]
pub enum News {
    /// The answer to the channel's opening or to its call.
    Reply(Reply),
    /// A delivery to a consumer.
    Delivery {
        /// The channel.
        life: Life,
        /// The delivery tag.
        tag: u64,
        /// The message.
        message: Received,
    },
    /// An ack or nack of publishes.
    Confirm {
        /// The publish's number on this channel, from 1.
        sequence: u64,
        /// Whether it covers all earlier ones that are still outstanding.
        multiple: bool,
        /// Whether it is an ack.
        acked: bool,
    },
    /// A mandatory message that no queue took.
    Returned(Received),
    /// The broker cancelled the channel's consumer.
    Cancelled,
    /// The broker stopped or resumed the channel's publishes: see [`Connection::is_flowing`].
    Flow,
    /// The broker closed the channel.
    Closed(BrokerError),
}

/// The answer to a call.
#[derive(Debug)]
pub enum Reply {
    /// It has nothing to say but that it worked.
    Done,
    /// From `queue.declare`.
    Queue(QueueInfo),
    /// The messages that a purge or delete removed.
    Count(u32),
    /// From `basic.get`: the delivery tag and the message, unless the queue was empty.
    Got(Option<(u64, Received)>),
}

impl<O: Copy> Connection<O> {
    /// Starts the handshake on a socket that is connected, and secured if it is to be.
    pub fn new(config: Config, now: Instant) -> Self {
        let mut control = Batch::default();
        control.bytes().extend_from_slice(&PROTOCOL_HEADER);
        Self {
            server: ServerInfo::default(),
            tuning: Tuning::wanted(&config),
            limits: config.limits,
            state: State::Handshake(Box::new(Handshake::new(config))),
            heartbeat: Heartbeat::off(now),
            channels: [None].into(),
            free_ids: VecDeque::new(),
            acking: Vec::new(),
            control,
            transmissions: 0,
            flow_answers: 0,
        }
    }

    /// Passes a new password or token to the broker.
    pub fn update_secret(&mut self, secret: &Secret) -> Result<(), Invalid> {
        let request = Request::new(ConnectionUpdateSecret {
            new_secret: secret.expose().as_bytes(),
            reason: b"renewal",
        })?;
        request.write(0, self.tuning.frame_max, &mut self.control)
    }

    /// Sends the gathered acks and then `connection.close`. Every channel ends here.
    pub fn close(&mut self) {
        if self.is_open() {
            self.gather_acks();
            self.channels.clear();
            let close = ConnectionClose {
                reply_code: REPLY_SUCCESS,
                ..ConnectionClose::default()
            };
            send(&close, 0, &mut self.control);
            self.state = State::Closing;
        }
    }

    /// Queues a heartbeat if one is due, and fails if the broker has been silent too long.
    pub fn handle_timeout(&mut self, now: Instant) -> Result<(), Cause> {
        self.heartbeat.handle_timeout(now)
    }

    /// Counts `now` as a sign of life. Call it whenever bytes arrive, and while reading is paused.
    #[inline]
    pub fn heard(&mut self, now: Instant) {
        self.heartbeat.heard = now;
    }

    /// When [`handle_timeout`](Self::handle_timeout) is next needed.
    #[inline]
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.heartbeat.poll_timeout()
    }

    /// Moves the waiting frames to `outbound`. Add publishes after them, as whole messages.
    pub fn poll_transmit(&mut self, now: Instant, outbound: &mut Outbound) {
        self.gather_acks();
        // Bytes that are already waiting serve as well, and must not pile up on a stalled socket.
        if self.heartbeat.take_due() && self.control.is_empty() && outbound.is_empty() {
            self.control.bytes().extend_from_slice(&HEARTBEAT);
        }
        if !self.control.is_empty() && outbound.room() > 0 {
            outbound.append(&mut self.control);
            self.heartbeat.spoke = now;
            self.transmissions += 1;
            self.flow_answers = 0;
        }
    }

    /// Whether [`poll_transmit`](Self::poll_transmit) has frames to give.
    #[inline]
    pub fn wants_transmit(&self) -> bool {
        !self.control.is_empty() || !self.acking.is_empty()
    }

    /// How often frames were handed over. A call has reached the socket once this has changed.
    pub fn transmissions(&self) -> u64 {
        self.transmissions
    }

    /// Whether the handshake is complete and neither side has closed.
    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    /// The negotiated limits. Until there are any, the ones that we want.
    #[inline]
    pub fn tuning(&self) -> Tuning {
        self.tuning
    }

    /// What the broker said about itself.
    pub fn server(&self) -> &ServerInfo {
        &self.server
    }

    /// `cause`, with what the state of the handshake adds to it.
    pub fn explain(&self, cause: Cause) -> Cause {
        match &self.state {
            State::Handshake(handshake) => handshake.explain(cause),
            _ => cause,
        }
    }
}

/// Appends a method that has nothing in it from the application, and so cannot fail to encode.
#[inline]
fn send(method: &impl Encode, channel: u16, out: &mut Batch) {
    let encoded = method.encode(channel, out.bytes());
    debug_assert!(encoded.is_ok());
}

fn violation(what: impl core::fmt::Display) -> Cause {
    Cause::Protocol(alloc::string::ToString::to_string(&what))
}
