//! What JetStream calls fail with, and what the client reports without failing.

use alloc::string::{String, ToString};
use core::fmt;
use core::time::Duration;

use exuvia_link::{Cause, Deadlock};
use serde::Deserialize;

use super::Reason;

/// Why a JetStream call or consumer failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server refused the request.
    #[error(transparent)]
    Api(#[from] ApiError),
    /// The request or its answer did not get through.
    #[error(transparent)]
    Core(#[from] crate::Error),
    /// Nothing answers the JetStream API.
    #[error("JetStream does not answer: it is off, or the domain or API prefix is wrong")]
    Unavailable,
    /// A name cannot be used. Nothing was sent.
    #[error("the {kind} name {name:?} is not valid: {rule}")]
    BadName {
        /// What it names.
        kind: &'static str,
        /// The name.
        name: String,
        /// The rule that it breaks.
        rule: &'static str,
    },
    /// The settings do not suit the call. Nothing was sent.
    #[error("{0}")]
    BadSettings(&'static str),
    /// The server is too old for something that was asked for. Nothing was sent.
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
    /// The server applied the config except for a setting that it does not know.
    #[error(
        "the server ignored the setting `{setting}`, and applied the others: undo that or upgrade it"
    )]
    Ignored {
        /// The setting's name in the API.
        setting: String,
    },
    /// The answer is not what the API defines.
    #[error("the server's answer is malformed: {0}")]
    Malformed(String),
    /// A list would be incomplete, because the servers of this stream or consumer do not answer.
    #[error("the list is incomplete: {0:?} is offline; the list of names still has it")]
    Offline(String),
    /// The consumer or its stream is gone.
    #[error("the consumer or its stream was deleted")]
    ConsumerDeleted,
    /// Nobody took a confirmed ack.
    #[error("the consumer does not answer: it is gone, or has no leader at the moment")]
    ConsumerUnreachable,
    /// The server refused a pull or a direct get with a status.
    #[error("refused by the server: {description} ({code})")]
    Status {
        /// The three-digit code.
        code: u16,
        /// The server's text.
        description: String,
    },
    /// The next message is larger than the byte budget. A fetch ends here. A continuous pull goes
    /// on, and takes that message alone.
    #[error("the next message is larger than the budget of {max_bytes} bytes")]
    OverBudget {
        /// The budget.
        max_bytes: usize,
    },
    /// A fetch, or the creation of an ordered consumer, got no answer by its deadline.
    #[error("no answer from the stream or the consumer within {0:?}")]
    NoAnswer(Duration),
}

impl Error {
    /// The server's code, if the server refused the request.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Api(error) => Some(error.code),
            _ => None,
        }
    }

    pub(crate) fn malformed(why: impl fmt::Display) -> Self {
        Self::Malformed(why.to_string())
    }

    pub(crate) fn status(status: crate::codec::Status<'_>) -> Self {
        Self::Status {
            code: status.code,
            description: String::from_utf8_lossy(status.description).into(),
        }
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self::Core(cause.into())
    }
}

impl From<Deadlock> for Error {
    fn from(deadlock: Deadlock) -> Self {
        Self::Core(deadlock.into())
    }
}

/// A feature that came after the server's version.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{feature}` needs nats-server {}.{} or later", since.0, since.1)]
#[non_exhaustive]
pub struct Unsupported {
    /// Its name in the API.
    pub feature: &'static str,
    /// The major and minor version that brought it.
    pub since: (u32, u32),
}

/// A refusal by the JetStream API.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, thiserror::Error)]
#[error("{description} ({})", code.0)]
#[serde(default)]
#[non_exhaustive]
pub struct ApiError {
    /// Which refusal it is.
    #[serde(rename = "err_code")]
    pub code: ErrorCode,
    /// Its class, numbered as in HTTP.
    #[serde(rename = "code")]
    pub status: u16,
    /// The server's text.
    pub description: String,
}

impl ApiError {
    /// Whether a publish failed one of its conditions on the last sequence or the last id.
    pub fn is_conflict(&self) -> bool {
        matches!(
            self.code,
            ErrorCode::WRONG_LAST_SEQUENCE
                | ErrorCode::WRONG_LAST_SEQUENCE_IN_FLIGHT
                | ErrorCode::WRONG_LAST_MESSAGE_ID
        )
    }

    /// Whether the same request may succeed in a moment, as after an election.
    pub fn is_transient(&self) -> bool {
        match self.code {
            ErrorCode::TEMPORARILY_UNAVAILABLE
            | ErrorCode::DUPLICATE_IN_PROCESS
            | ErrorCode::TOO_MANY_REQUESTS => true,
            // A leader that has just stepped down answers with no code of its own.
            code => code.0 == 0 && self.status == 503,
        }
    }

    pub(crate) fn new(code: ErrorCode, status: u16, description: &str) -> Self {
        Self {
            code,
            status,
            description: description.into(),
        }
    }
}

/// The number of a refusal. The constants can be used as patterns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct ErrorCode(pub u32);

macro_rules! codes {
    ($($name:ident = $number:literal: $doc:literal,)*) => {
        impl ErrorCode {
            $(#[doc = $doc] pub const $name: Self = Self($number);)*
        }
    };
}

codes! {
    TEMPORARILY_UNAVAILABLE = 10008: "The cluster has no leader at the moment.",
    CONSUMER_CREATE_FAILED = 10012: "The consumer could not be made, or a fixed setting was changed.",
    CONSUMER_NAME_IN_USE = 10013: "Another consumer has the name.",
    CONSUMER_NOT_FOUND = 10014: "There is no such consumer.",
    INVALID_JSON = 10025: "The request is malformed, or has a field that the server does not know.",
    MESSAGE_NOT_FOUND = 10037: "There is no such message.",
    NOT_ENABLED_FOR_ACCOUNT = 10039: "The account may not use JetStream.",
    INVALID_STREAM_CONFIG = 10052: "The stream's settings are not valid.",
    MESSAGE_TOO_LARGE = 10054: "The message is larger than the stream allows.",
    MESSAGE_DELETE_FAILED = 10057: "The message could not be deleted, or is not there.",
    STREAM_NAME_IN_USE = 10058: "A stream of that name has other settings.",
    STREAM_NOT_FOUND = 10059: "There is no such stream.",
    WRONG_STREAM = 10060: "The subject belongs to another stream than the expected one.",
    SUBJECTS_OVERLAP = 10065: "Another stream has some of the subjects.",
    WRONG_LAST_MESSAGE_ID = 10070: "The last message has another id than expected.",
    WRONG_LAST_SEQUENCE = 10071: "The last sequence is not the expected one.",
    NOT_ENABLED = 10076: "The server runs without JetStream.",
    STORE_FAILED = 10077: "The store refused the message, usually at a limit.",
    HEADERS_TOO_LARGE = 10097: "The headers are over 64 KiB.",
    ROLLUP_FAILED = 10111: "The stream does not allow rollups.",
    CONSUMER_EXISTS = 10148: "A consumer of that name has other settings.",
    CONSUMER_DOES_NOT_EXIST = 10149: "There is no such consumer to update.",
    DUPLICATE_IN_PROCESS = 10158: "A message with the same id is being stored.",
    WRONG_LAST_SEQUENCE_IN_FLIGHT = 10164: "A write that is being stored changes the last sequence.",
    TTL_DISABLED = 10166: "The stream does not allow a time to live per message.",
    TOO_MANY_REQUESTS = 10167: "The stream is overloaded.",
}

/// Trouble that no call was there to fail with. It comes as an [`Event`](crate::Event).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Notice {
    /// A publish failed that nobody was waiting for. It is the first since the last flush, and the
    /// next flush reports all of them.
    #[error("a publish to {subject:?} failed: {reason}")]
    #[non_exhaustive]
    PublishFailed {
        /// Its subject.
        subject: String,
        /// Why.
        reason: Reason,
    },
    /// Chunks that belong to no object could not be removed. They take space until `subject` is purged.
    #[error("unused chunks are left on {subject:?}: {why}")]
    #[non_exhaustive]
    ChunksLeft {
        /// Their subject.
        subject: String,
        /// Why the purge failed.
        why: String,
    },
    /// A consumer gets no messages for now. The client keeps trying.
    #[error("the consumer {consumer:?} of the stream {stream:?} is stalled: {why}")]
    #[non_exhaustive]
    ConsumerStalled {
        /// Its stream.
        stream: String,
        /// Its name.
        consumer: String,
        /// The first sign of it.
        why: String,
    },
}
