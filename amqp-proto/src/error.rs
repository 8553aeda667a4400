//! What calls and consumers fail with.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;
use core::time::Duration;

use exuvia_link::{Cause, ConnectError, Deadlock, Failures, UrlError};

use crate::codec::EncodeError;
use crate::{Delivery, PublishError};

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A URL is malformed.
    #[error(transparent)]
    Url(#[from] UrlError),
    /// The client gave up connecting, and has ended.
    #[error(transparent)]
    Connect(#[from] ConnectError),
    /// The connection or channel failed, or the client could not be started.
    #[error(transparent)]
    Link(#[from] Cause),
    /// The call was refused here, and nothing was sent.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The broker refused.
    #[error(transparent)]
    Broker(#[from] BrokerError),
    /// A publisher gave up its channel after a nack. Only an [`Event`](crate::Event) has this.
    #[error(
        "the broker has nacked publishes on its channel: a queue is full or has lost its leader"
    )]
    Nacking,
    /// The deadline passed.
    #[error("{operation} did not finish within {after:?}{}", Because(cause))]
    Timeout {
        /// What was being done.
        operation: &'static str,
        /// The deadline.
        after: Duration,
        /// Why the connection was not usable, if it was not.
        cause: Option<Cause>,
    },
    /// Something that must not be repeated was sent, and no answer came.
    #[error("{operation} was sent, but whether it took effect is unknown: {cause}")]
    InDoubt {
        /// What was being done.
        operation: &'static str,
        /// What happened instead of an answer.
        cause: Box<Error>,
    },
    /// The broker cancelled a consumer: its queue was deleted, or a delivery timed out.
    #[error("cancelled by the broker: the queue is gone, or the consumer timeout has passed")]
    Cancelled,
    /// Every channel that the connection, the user or the node allows is in use.
    #[error("all {0} channels are in use; each publisher and consumer takes one")]
    TooManyChannels(u16),
    /// No queue took the request.
    #[error("nobody is serving \"{0}\": no queue took the request")]
    NoResponders(String),
    /// The publish that a request or reply consists of failed.
    #[error(transparent)]
    Publish(#[from] PublishError),
    /// Publishes failed that nobody was waiting for.
    #[error(transparent)]
    Unpublished(#[from] Failures<PublishError>),
    /// A transaction was committed, but the broker returned these messages. **The others are
    /// stored**, so committing the whole transaction again duplicates them.
    #[error(
        "the transaction was committed, but no queue took {} of its messages; the others are stored",
        .0.len()
    )]
    PartialCommit(Vec<PublishError>),
    /// A reply is past [`Limits::max_message`](crate::Limits::max_message).
    #[error("the reply of {0} bytes is larger than the limit `max_message`")]
    ReplyTooLarge(u64),
    /// A delivery could not be settled.
    #[error(transparent)]
    Stale(#[from] Stale),
    /// The client is closing or closed.
    #[error("the client is closed")]
    Closed,
    /// A blocking call was made on the driver's thread.
    #[error(transparent)]
    Deadlock(#[from] Deadlock),
}

/// The reason that a broker gave for closing a channel or the connection.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text} ({code})")]
#[non_exhaustive]
pub struct BrokerError {
    /// The reply code, such as 404.
    pub code: u16,
    /// The broker's words.
    pub text: String,
    /// The class and method ids of what it objects to, or zeros.
    pub method: (u16, u16),
}

impl BrokerError {
    /// The user may not do that, or may not log in.
    pub const ACCESS_REFUSED: u16 = 403;
    /// The queue or exchange does not exist.
    pub const NOT_FOUND: u16 = 404;
    /// Another connection owns the exclusive queue.
    pub const RESOURCE_LOCKED: u16 = 405;
    /// It exists with other settings, or an argument is wrong.
    pub const PRECONDITION_FAILED: u16 = 406;
    /// It would pass a limit, or the user may not use the virtual host.
    pub const NOT_ALLOWED: u16 = 530;
    /// An operator or a shutdown closed the connection.
    pub const CONNECTION_FORCED: u16 = 320;

    pub(crate) fn new(code: u16, text: &[u8], method: (u16, u16)) -> Self {
        // Some texts span lines, and ours go into one-line messages.
        let text = String::from_utf8_lossy(text).replace(char::is_control, " ");
        Self { code, text, method }
    }

    /// Whether a client that sent `method` may have brought this close of the connection about.
    pub(crate) fn may_blame(&self, method: (u16, u16)) -> bool {
        self.code != Self::CONNECTION_FORCED && (self.method == method || self.method == (0, 0))
    }
}

impl From<BrokerError> for Cause {
    fn from(error: BrokerError) -> Self {
        Self::Server {
            code: Some(error.code),
            text: error.text,
        }
    }
}

/// Something that cannot be sent as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Invalid {
    /// A field does not fit the wire format.
    #[error(transparent)]
    Encode(#[from] EncodeError),
    /// Properties or arguments need a frame that the connection does not allow.
    #[error("the properties or arguments need a frame of {size} bytes, and frame_max is {max}")]
    FrameTooLarge {
        /// The size of the frame.
        size: usize,
        /// The connection's limit.
        max: u32,
    },
    /// It breaks the rule given.
    #[error("{0}")]
    Rule(&'static str),
}

/// The delivery's channel is gone, so nothing was written. Unless its queue is gone too, the
/// broker delivers the message again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the delivery's channel has closed since; the broker will deliver the message again")]
pub struct Stale;

/// What a consumer or a `get` yields in place of a delivery of type `D`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
// A tag of a whole word keeps the delivery aligned in a `Result` with this.
#[repr(u64)]
pub enum ConsumeError<D = Delivery> {
    /// One message is past [`Limits::max_message`](crate::Limits::max_message). The consumer goes on.
    #[error("skipped a message of {size} bytes, which is larger than the limit `max_message`")]
    TooLarge {
        /// The size of its body.
        size: u64,
        /// The message without its body. Reject it, or it will come again.
        delivery: Box<D>,
    },
    /// A no-ack consumer was full, and this many messages were lost here. It goes on.
    #[error("dropped {0} messages, since the no-ack consumer was at the limit `max_no_ack_buffer`")]
    Dropped(u64),
    /// A stream's retention removed these offsets while its consumer was disconnected. It goes on.
    #[error("stream offsets {0:?} were removed by retention before they could be delivered")]
    Gap(Range<u64>),
    /// The consumer or call has ended.
    #[error(transparent)]
    Failed(#[from] Error),
}

impl<D> ConsumeError<D> {
    /// Converts the delivery, if there is one.
    pub fn map<T>(self, convert: impl FnOnce(D) -> T) -> ConsumeError<T> {
        match self {
            Self::TooLarge { size, delivery } => ConsumeError::TooLarge {
                size,
                delivery: Box::new(convert(*delivery)),
            },
            Self::Dropped(count) => ConsumeError::Dropped(count),
            Self::Gap(offsets) => ConsumeError::Gap(offsets),
            Self::Failed(error) => ConsumeError::Failed(error),
        }
    }
}

impl<D> From<Deadlock> for ConsumeError<D> {
    fn from(deadlock: Deadlock) -> Self {
        Self::Failed(deadlock.into())
    }
}

struct Because<'a>(&'a Option<Cause>);

impl fmt::Display for Because<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|cause| write!(f, ": {cause}"))
    }
}
