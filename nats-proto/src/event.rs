//! Lifecycle news.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;

use exuvia_link::parts::Loggable;
use exuvia_link::{Cause, ConnectError, Endpoint, Missed};

use crate::codec::ServerError;
use crate::{Error, Losses};

/// What happened to a client. `Display` gives one line for a log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A server accepted the login.
    #[non_exhaustive]
    Connected {
        /// The server.
        endpoint: Endpoint,
        /// How many connections came before this one.
        reconnects: u64,
        /// The subscriptions that go out first.
        subscriptions: usize,
        /// The publishes that waited for this connection, and follow them.
        queued: u64,
    },
    /// An attempt to connect failed.
    #[non_exhaustive]
    ConnectFailed {
        /// The server.
        endpoint: Endpoint,
        /// Why.
        cause: Cause,
    },
    /// The connection ended. Subscriptions miss what is published until the next one.
    #[non_exhaustive]
    Disconnected {
        /// The server.
        endpoint: Endpoint,
        /// Why.
        cause: Cause,
        /// Publishes that the server may or may not have got. They are not sent again.
        in_doubt: u64,
        /// Publishes that never reached the socket.
        queued: u64,
        /// How long those wait for the next connection.
        gate: Duration,
    },
    /// Accepted publishes were dropped without being sent. There is at most one a second.
    #[non_exhaustive]
    Unsent {
        /// How many since the last such event.
        count: u64,
        /// Why the latest was.
        reason: Error,
    },
    /// The server refused something and kept the connection.
    ServerError(ServerError),
    /// A subscription is full and has begun to drop messages. It yields the exact count itself.
    #[non_exhaustive]
    SlowConsumer {
        /// What it is subscribed to.
        subject: String,
    },
    /// A JetStream publisher or consumer is in trouble.
    #[cfg(feature = "jetstream")]
    JetStream(crate::jetstream::Notice),
    /// The cluster named servers that the client did not know.
    Discovered(Vec<Endpoint>),
    /// The server is about to shut down. The client moves as soon as it knows another.
    LameDuck(Endpoint),
    /// The client has ended. This is the last event.
    #[non_exhaustive]
    Closed {
        /// The failed publishes that no flush has reported.
        losses: Losses,
        /// The verdicts on JetStream deliveries that could not be sent before the end.
        unsent_acks: u64,
        /// Set if it ended because it gave up connecting.
        gave_up: Option<ConnectError>,
    },
    /// This many events were overwritten before they were read.
    Missed(u64),
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connected {
                endpoint,
                reconnects: 0,
                ..
            } => write!(f, "connected to {endpoint}"),
            Self::Connected {
                endpoint,
                subscriptions,
                queued,
                ..
            } => write!(
                f,
                "reconnected to {endpoint} (subscriptions restored: {subscriptions}, \
                 publishes kept: {queued})"
            ),
            Self::ConnectFailed { endpoint, cause } => {
                write!(f, "could not connect to {endpoint}: {cause}")
            }
            Self::Disconnected {
                endpoint,
                cause,
                in_doubt,
                queued,
                gate,
            } => {
                write!(f, "disconnected from {endpoint}: {cause} ")?;
                write!(f, "(publishes in doubt: {in_doubt}")?;
                match (*queued, *gate) {
                    (0, _) => f.write_str(")"),
                    (_, Duration::ZERO) => write!(f, ", unsent: {queued})"),
                    _ => write!(f, ", waiting up to {gate:?}: {queued})"),
                }
            }
            Self::Unsent { count, reason } => {
                write!(f, "publishes dropped unsent: {count} ({reason})")
            }
            Self::ServerError(error) => write!(f, "the server reported: {error}"),
            Self::SlowConsumer { subject } => {
                write!(
                    f,
                    "the subscription to {subject:?} is full and drops messages"
                )
            }
            #[cfg(feature = "jetstream")]
            Self::JetStream(notice) => notice.fmt(f),
            Self::Discovered(endpoints) => {
                f.write_str("discovered servers:")?;
                endpoints.iter().try_for_each(|it| write!(f, " {it}"))
            }
            Self::LameDuck(endpoint) => write!(f, "{endpoint} is about to shut down"),
            Self::Closed {
                losses,
                unsent_acks,
                gave_up,
            } => {
                f.write_str("closed")?;
                if !losses.is_empty() {
                    write!(f, " with failed publishes ({losses})")?;
                }
                if *unsent_acks > 0 {
                    write!(f, " (acks unsent: {unsent_acks})")?;
                }
                gave_up.iter().try_for_each(|why| write!(f, ": {why}"))
            }
            Self::Missed(count) => write!(f, "events missed: {count}"),
        }
    }
}

impl Loggable for Event {
    fn is_trouble(&self) -> bool {
        match self {
            Self::Connected { .. } | Self::Discovered(_) | Self::LameDuck(_) => false,
            Self::Disconnected {
                cause: Cause::Forced | Cause::LameDuck,
                in_doubt,
                ..
            } => *in_doubt > 0,
            Self::Closed {
                losses,
                unsent_acks,
                gave_up,
            } => !losses.is_empty() || *unsent_acks > 0 || gave_up.is_some(),
            _ => true,
        }
    }
}

impl From<Missed> for Event {
    fn from(Missed(count): Missed) -> Self {
        Self::Missed(count)
    }
}
