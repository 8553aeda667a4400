//! How a publish ends.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;

use exuvia_link::{Deadlock, Halt};
use serde::Deserialize;

use super::Message;
use crate::jetstream::{ApiError, Unsupported};

/// A stream has stored a message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Confirmed {
    /// Its sequence in the stream.
    pub sequence: u64,
    /// The stream's name.
    pub stream: Arc<str>,
    /// The stream already had a message with this id, at `sequence`, and stored no other.
    pub already_stored: bool,
    /// It has no id, and was sent again because its fate was unknown. The stream may hold it twice.
    pub may_be_duplicate: bool,
    /// It was sent again after later publishes, so the stream may hold some of those before it.
    pub may_be_overtaken: bool,
}

/// A publish that was not confirmed, with its message.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}{}", .0.caveat(), .0.reason)]
pub struct PublishError(Box<Failed>);

#[derive(Clone, Debug, PartialEq)]
struct Failed {
    reason: Reason,
    message: Option<Message<'static>>,
    copies: Copies,
}

/// Whether a copy of a message went out and got no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Copies {
    Accounted,
    InDoubt,
}

/// Why a publish failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Reason {
    /// It was refused here.
    #[error("not sent: {0}")]
    Invalid(crate::Error),
    /// The server is too old for one of its headers, and would ignore it.
    #[error("not sent: {0}")]
    Unsupported(Unsupported),
    /// No stream stores its subject.
    #[error("no stream stores the subject")]
    NoStream,
    /// The stream refused it, at a limit or for a condition.
    #[error("refused by the stream: {0}")]
    Refused(ApiError),
    /// The login may not publish to its subject, or may not receive the answer.
    #[error("{0}")]
    Denied(crate::Error),
    /// It never reached a stream. Publishing it again is safe.
    #[error("not sent: {0}")]
    NotSent(Halt),
    /// It reached a socket, and no answer came. A stream may have it.
    #[error("may have been sent: {0}")]
    Unknown(Halt),
    /// It was resent, and failed its condition. The conflict may be with its own first copy, even
    /// if it has an id, so the outcome is unknown.
    #[error("may have been stored: it was resent, and then met a conflict: {0}")]
    UnknownConflict(ApiError),
    /// The answer is not a stream's. A plain subscriber has answered, and a stream may have it too.
    #[error("may have been stored: the answer is not a stream's: {0}")]
    UnknownAnswer(String),
    /// A blocking call was made on the driver's thread. A publish that it was to start was not.
    #[error(transparent)]
    Deadlock(Deadlock),
}

impl PublishError {
    /// Why it failed.
    pub fn reason(&self) -> &Reason {
        &self.0.reason
    }

    /// Whether a stream may have it all the same. That holds for the unknown outcomes, and for
    /// any failure of a resend whose earlier copy got no answer.
    pub fn may_be_stored(&self) -> bool {
        self.0.copies == Copies::InDoubt
    }

    /// The message, with any id that was generated for it. It is missing after a
    /// [`Reason::Deadlock`], and for a batch.
    pub fn message(&self) -> Option<&Message<'static>> {
        self.0.message.as_ref()
    }

    /// The message, to publish again or keep.
    pub fn into_message(self) -> Option<Message<'static>> {
        self.0.message
    }

    pub(super) fn new(reason: Reason, message: Option<Message<'_>>, copies: Copies) -> Self {
        let copies = match reason {
            Reason::Unknown(_) | Reason::UnknownAnswer(_) => Copies::InDoubt,
            _ => copies,
        };
        Self(Box::new(Failed {
            reason,
            message: message.map(Message::into_owned),
            copies,
        }))
    }
}

impl Failed {
    /// A definite reason speaks only of the last copy, and alone would read as "not stored".
    fn caveat(&self) -> &'static str {
        match (&self.reason, self.copies) {
            (Reason::Unknown(_) | Reason::UnknownConflict(_) | Reason::UnknownAnswer(_), _)
            | (_, Copies::Accounted) => "",
            (_, Copies::InDoubt) => {
                "may have been stored: a copy got no answer, and its resend failed: "
            }
        }
    }
}

impl From<Deadlock> for PublishError {
    fn from(deadlock: Deadlock) -> Self {
        Self::new(Reason::Deadlock(deadlock), None, Copies::Accounted)
    }
}

/// A stream's answer to a publish. Reading a success allocates nothing.
#[derive(Deserialize)]
pub(super) struct Answer<'a> {
    #[serde(borrow, default)]
    pub(super) stream: Cow<'a, str>,
    #[serde(default)]
    pub(super) seq: u64,
    #[serde(default)]
    pub(super) duplicate: bool,
    pub(super) error: Option<Box<ApiError>>,
}

impl<'a> Answer<'a> {
    /// A success, or why it is none.
    pub(super) fn parse(body: &'a [u8]) -> Result<Self, Reason> {
        match Self::read(body) {
            Ok(answer) if answer.is_success() => Ok(answer),
            Ok(Self {
                error: Some(error), ..
            }) => Err(Reason::Refused(*error)),
            _ => {
                let start = body[..body.len().min(64)].escape_ascii();
                Err(Reason::UnknownAnswer(alloc::format!("\"{start}\"")))
            }
        }
    }

    #[inline(always)]
    pub(super) fn read(body: &'a [u8]) -> serde_json::Result<Self> {
        // One check of the whole costs less than serde's of each string.
        serde_json::from_str(core::str::from_utf8(body).unwrap_or_default())
    }

    #[inline(always)]
    pub(super) fn is_success(&self) -> bool {
        self.seq > 0 && self.error.is_none()
    }
}
