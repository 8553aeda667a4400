//! Lifecycle events.

use alloc::string::String;
use core::fmt;
use core::ops::Range;

use exuvia_link::parts::Loggable;
use exuvia_link::{Cause, Endpoint, Missed};

use crate::{Error, PublishError};

/// News about a client. None of it needs an answer. Each displays as one line.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// A connection is open. After a loss, [`Recovered`](Self::Recovered) follows.
    Connected(Endpoint),
    /// An attempt to connect failed.
    ConnectFailed {
        /// The server.
        endpoint: Endpoint,
        /// Why.
        cause: Cause,
    },
    /// The connection was lost.
    Disconnected {
        /// The server.
        endpoint: Endpoint,
        /// Why.
        cause: Cause,
        /// How many publishes were sent and not yet confirmed.
        unconfirmed: usize,
        /// How many deliveries were unacknowledged. The broker delivers them again, unless their
        /// queue went with the connection.
        unacked: usize,
    },
    /// The topology has been replayed, and publishers and consumers are starting again.
    Recovered {
        /// How many exchanges, queues and bindings were declared again.
        restored: usize,
        /// How many could not be, each with a [`RestoreFailed`](Self::RestoreFailed).
        failed: usize,
    },
    /// A publisher or consumer lost its channel, a publisher gave up one that nacked or did not
    /// confirm, or the broker cancelled a consumer. The connection is still up, and it gets a new
    /// channel at once.
    Interrupted {
        /// Which.
        resource: Resource,
        /// Why.
        error: Error,
    },
    /// Something that was interrupted, or could not be restored at first, works again.
    Restored(Resource),
    /// The broker refused to restore something, or did not answer.
    RestoreFailed {
        /// What.
        resource: Resource,
        /// Why.
        error: Error,
        /// Whether it will be tried again. It is not if it keeps closing the whole connection.
        retrying: bool,
    },
    /// A server-named queue was declared afresh. Its bindings and consumers follow it, and calls
    /// may go on using its first name.
    QueueRenamed {
        /// Its name until now.
        from: String,
        /// Its new name.
        to: String,
    },
    /// The stream of this name was deleted. Its consumer goes on at the first message of the stream
    /// that takes its place.
    StreamReset(String),
    /// A stream's consumer did not get some offsets. Retention has removed them, or they are a few
    /// entries that track the positions of other clients.
    StreamGap {
        /// The name of the stream.
        stream: String,
        /// The offsets.
        offsets: Range<u64>,
    },
    /// The broker has stopped reading from this connection, for the reason given.
    Blocked(String),
    /// The broker is reading again.
    Unblocked,
    /// A publish failed that nobody was waiting for. Only the first is announced; the next flush
    /// or close reports them all.
    PublishFailed(PublishError),
    /// This many deliveries were dropped without being settled, and come again.
    Abandoned(usize),
    /// The broker accepted a new secret.
    SecretUpdated,
    /// Fresh credentials could not be obtained before the current ones expire. It is tried again.
    RenewalFailed(String),
    /// The client has ended, with this error unless its close was orderly.
    Closed(Option<Error>),
    /// This many events were overwritten before they were read.
    Missed(u64),
}

/// Something that recovery restores.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resource {
    /// The exchange of this name.
    Exchange(String),
    /// The queue of this name.
    Queue(String),
    /// A binding.
    Binding {
        /// The exchange that messages come from.
        source: String,
        /// The queue or exchange that they go to.
        destination: String,
    },
    /// A consumer of the queue of this name.
    Consumer(String),
    /// A publisher.
    Publisher,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connected(endpoint) => write!(f, "connected to {endpoint}"),
            Self::ConnectFailed { endpoint, cause } => {
                write!(f, "could not connect to {endpoint}: {cause}")
            }
            Self::Disconnected {
                endpoint,
                cause,
                unconfirmed,
                unacked,
            } => write!(
                f,
                "lost {endpoint} with {unconfirmed} publishes unconfirmed and {unacked} \
                 deliveries unacknowledged: {cause}"
            ),
            Self::Recovered { restored, failed } => {
                write!(
                    f,
                    "recovered: {restored} declarations restored, {failed} not"
                )
            }
            Self::Interrupted { resource, error } => {
                write!(f, "{resource} was interrupted: {error}")
            }
            Self::Restored(resource) => write!(f, "restored {resource}"),
            Self::RestoreFailed {
                resource,
                error,
                retrying,
            } => {
                let next = if *retrying { "will retry" } else { "giving up" };
                write!(f, "could not restore {resource} ({next}): {error}")
            }
            Self::QueueRenamed { from, to } => write!(f, "queue {from:?} is now {to:?}"),
            Self::StreamReset(stream) => write!(
                f,
                "stream {stream:?} was deleted; its consumer restarts at the first message"
            ),
            Self::StreamGap { stream, offsets } => {
                write!(
                    f,
                    "stream {stream:?} has no messages at offsets {offsets:?}"
                )
            }
            Self::Blocked(reason) => write!(
                f,
                "blocked by the broker ({reason}): it reads nothing from this connection, acks \
                 included, so consume on a second client (`sibling`)"
            ),
            Self::Unblocked => f.write_str("no longer blocked"),
            Self::PublishFailed(error) => {
                write!(f, "a publish that nobody awaited failed: {error}")
            }
            Self::Abandoned(count) => {
                write!(
                    f,
                    "gave back {count} deliveries that were dropped unsettled"
                )
            }
            Self::SecretUpdated => f.write_str("the broker accepted the new secret"),
            Self::RenewalFailed(why) => write!(f, "could not renew the credentials: {why}"),
            Self::Closed(None) => f.write_str("closed"),
            Self::Closed(Some(error)) => write!(f, "closed: {error}"),
            Self::Missed(count) => write!(f, "{count} events were not read in time"),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exchange(name) => write!(f, "exchange {name:?}"),
            Self::Queue(name) => write!(f, "queue {name:?}"),
            Self::Binding {
                source,
                destination,
            } => write!(f, "the binding from {source:?} to {destination:?}"),
            Self::Consumer(queue) => write!(f, "the consumer of {queue:?}"),
            Self::Publisher => f.write_str("a publisher"),
        }
    }
}

impl From<Missed> for Event {
    fn from(missed: Missed) -> Self {
        Self::Missed(missed.0)
    }
}

impl Loggable for Event {
    fn is_trouble(&self) -> bool {
        !matches!(
            self,
            Self::Connected(_)
                | Self::Recovered { failed: 0, .. }
                | Self::Restored(_)
                | Self::QueueRenamed { .. }
                | Self::Unblocked
                | Self::SecretUpdated
                | Self::Closed(None)
        )
    }
}
