//! How a publish ends.

use alloc::boxed::Box;
use alloc::string::ToString;

use exuvia_link::{Cause, Deadlock, Halt};

use crate::{BrokerError, Invalid, Message};

/// The broker has taken responsibility for a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Confirmed {
    /// It was sent more than once because its fate was unknown, so a queue may hold it twice.
    pub may_be_duplicate: bool,
    /// Whether a queue is known to have it. A broker also confirms what it routes nowhere.
    pub routing: Routing,
}

/// What a confirm says about routing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Routing {
    /// At least one queue took the message.
    #[default]
    Routed,
    /// The message was not mandatory, so the broker may have discarded it. Or a delayed-message
    /// exchange has stored it, and discards it if it is unroutable when the delay ends.
    Unchecked,
}

/// A publish that was not confirmed, with its message.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}", .0.reason)]
pub struct PublishError(Box<Failed>);

#[derive(Clone, Debug, PartialEq)]
struct Failed {
    reason: Reason,
    message: Option<Message<'static>>,
    was_resent: bool,
}

/// Why a publish failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Reason {
    /// It was refused here.
    #[error("not sent: {0}")]
    Invalid(Invalid),
    /// No queue took it, and the broker returned it.
    #[error("unroutable: no queue took the message")]
    Unroutable,
    /// The broker returned a message that has an `x-delay` header. A delayed-message exchange
    /// returns every message that it stores, so this one is either stored or unroutable. If this
    /// client has declared the exchange with the type `x-delayed-message`, the publish is confirmed
    /// instead.
    #[error(
        "returned with an `x-delay` header: either unroutable, or stored by a delayed-message \
         exchange; declare such an exchange on this client, or use `allow_unroutable`"
    )]
    PossiblyDelayed,
    /// The broker nacked it, usually for a full queue. Any other queues that it went to keep it.
    #[error("nacked: a queue refused the message")]
    Nacked,
    /// The broker closed the channel or the connection because of it.
    #[error("refused by the broker: {0}")]
    Refused(BrokerError),
    /// It never reached a socket. Publishing it again is safe.
    #[error("not sent: {0}")]
    NotSent(Halt),
    /// It reached a socket, and no answer came. The broker may have it.
    #[error("may have been sent: {0}")]
    Unknown(Halt),
    /// A blocking call was made on the driver's thread. A publish that it was to start was not.
    #[error(transparent)]
    Deadlock(Deadlock),
}

impl PublishError {
    /// Why it failed.
    pub fn reason(&self) -> &Reason {
        &self.0.reason
    }

    /// Whether a queue may have it all the same. That holds for [`Reason::Unknown`], for
    /// [`Reason::Nacked`], which one queue of several can cause, for [`Reason::PossiblyDelayed`],
    /// and for any failure of a resend.
    pub fn may_be_stored(&self) -> bool {
        self.0.was_resent
            || matches!(
                self.0.reason,
                Reason::Unknown(_) | Reason::Nacked | Reason::PossiblyDelayed
            )
    }

    /// Whether it was sent more than once. If so, an earlier copy may have been stored, whatever
    /// became of the last.
    pub fn was_resent(&self) -> bool {
        self.0.was_resent
    }

    /// The message, unless the reason is [`Reason::Deadlock`], or a transaction's returned message
    /// exceeds [`Limits::max_message`](crate::Limits::max_message).
    pub fn message(&self) -> Option<&Message<'static>> {
        self.0.message.as_ref()
    }

    /// The message, to publish again or keep.
    pub fn into_message(self) -> Option<Message<'static>> {
        self.0.message
    }

    pub(crate) fn without_message(reason: Reason) -> Self {
        Self(Box::new(Failed {
            reason,
            message: None,
            was_resent: false,
        }))
    }

    pub(crate) fn new(reason: Reason, message: Message<'_>, sends: u8) -> Self {
        Self(Box::new(Failed {
            reason,
            message: Some(message.into_owned()),
            was_resent: sends > 1,
        }))
    }
}

impl From<Deadlock> for PublishError {
    fn from(deadlock: Deadlock) -> Self {
        Self::without_message(Reason::Deadlock(deadlock))
    }
}

impl Reason {
    /// The reason for a publish that this connection cannot carry. An earlier one may have.
    pub(crate) fn unsendable(invalid: Invalid, sends: u8) -> Self {
        match sends {
            0 => Self::Invalid(invalid),
            _ => Self::Unknown(Halt::Unusable(Cause::Io(invalid.to_string()))),
        }
    }

    /// The reason for a publish that was halted after being handed to a socket `sends` times.
    pub(crate) fn halted(halt: Halt, sends: u8) -> Self {
        match sends {
            0 => Self::NotSent(halt),
            _ => Self::Unknown(halt),
        }
    }
}
