//! What operations fail with.

use alloc::boxed::Box;
use alloc::string::String;
use core::time::Duration;

use exuvia_link::{Cause, ConnectError, Deadlock};

use crate::codec::{EncodeError, HeaderError, ServerError};
use crate::{Losses, UrlError};

/// Why an operation failed. It never holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
// A tag of a whole word keeps the message aligned in a `Result` with this.
#[repr(u64)]
pub enum Error {
    /// The list of URLs is malformed.
    #[error(transparent)]
    Url(#[from] UrlError),
    /// The client gave up connecting, and has ended.
    #[error(transparent)]
    Connect(#[from] ConnectError),
    /// The client could not start, or its connection ended in the middle of a drain.
    #[error(transparent)]
    Link(#[from] Cause),
    /// A name or a size would break the protocol. Nothing was sent.
    #[error(transparent)]
    Invalid(#[from] EncodeError),
    /// A header cannot be sent, or a received block is malformed.
    #[error(transparent)]
    Headers(#[from] HeaderError),
    /// The message has headers, and the server is too old for them. Nothing was sent.
    #[error("the server does not support headers")]
    HeadersUnsupported,
    /// The message to answer has no reply subject.
    #[error("the message has no reply subject to answer to")]
    NoReplySubject,
    /// There was no connection for as long as the [gate](crate::Config::gate) allows. Nothing was
    /// sent.
    #[error("not connected{}: {cause}", Within(*waited))]
    NotConnected {
        /// The gate.
        waited: Duration,
        /// Why the latest connection or attempt ended.
        cause: Cause,
    },
    /// The outbox had no room. Nothing was sent.
    #[error("no room in the outbox{}: the server is slow or out of reach", Within(*waited))]
    OutboxFull {
        /// How long the call waited.
        waited: Duration,
    },
    /// Some accepted publishes did not reach the server, or may not have.
    #[error("publishes failed ({losses}), the latest because: {latest}")]
    Lost {
        /// How many, of each kind.
        losses: Losses,
        /// What happened to the latest.
        latest: Box<Error>,
    },
    /// This many publishes to streams had failed at the close, and no flush had reported them.
    #[error("{0} publishes were not confirmed by a stream; their publisher's flush gives each")]
    Unconfirmed(u64),
    /// This many verdicts on JetStream deliveries were still queued at the close.
    #[error("{0} acks could not be sent before the close; their messages may be delivered again")]
    AcksUnsent(u64),
    /// The server did not answer a flush in time.
    #[error("no answer to a flush within {after:?}, with {outstanding} publishes outstanding")]
    FlushTimeout {
        /// The deadline.
        after: Duration,
        /// Publishes that may yet arrive. The next flush accounts for them.
        outstanding: u64,
    },
    /// The server refused this subscription or request, for lack of permission or at a limit.
    #[error("refused by the server: {0}")]
    Refused(Box<ServerError>),
    /// Nobody is subscribed to the request's subject.
    #[error("no responders: nobody is subscribed to the request's subject")]
    NoResponders,
    /// The request's deadline passed.
    #[error("no reply within {after:?}{}", if *sent { "" } else { "; the request was never sent" })]
    RequestTimeout {
        /// The deadline.
        after: Duration,
        /// Whether a responder may have got the request. If not, none ever will.
        sent: bool,
    },
    /// A drain's deadline passed.
    #[error("the drain did not finish within {0:?}")]
    DrainTimeout(Duration),
    /// The subscription was full, and this many messages are missing here. It goes on.
    #[error("{0} messages were dropped here because the subscription was not read fast enough")]
    Dropped(u64),
    /// A message was over the [limit](crate::InboundLimits::max_message) and was skipped. The
    /// subscription goes on.
    #[error("skipped a message of {size} bytes on {subject:?}, over the limit of {limit}")]
    TooLarge {
        /// Its subject.
        subject: String,
        /// Its reply subject, through which a JetStream message can still be settled.
        reply: Option<String>,
        /// The size of its headers and body.
        size: usize,
        /// The limit.
        limit: usize,
    },
    /// A service is described wrongly, or a discovery reply is.
    #[cfg(feature = "service")]
    #[error(transparent)]
    Service(#[from] crate::service::ServiceError),
    /// The client is closed or closing.
    #[error("the client is closed")]
    Closed,
    /// A blocking call was made on the thread that drives the client.
    #[error(transparent)]
    Deadlock(#[from] Deadlock),
}

/// Mentions a wait only if there was one.
struct Within(Duration);

impl core::fmt::Display for Within {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match self.0 {
            Duration::ZERO => Ok(()),
            waited => write!(f, " after waiting {waited:?}"),
        }
    }
}
