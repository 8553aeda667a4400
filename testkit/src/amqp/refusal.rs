//! Reply codes and texts.

use std::fmt::Display;

use exuvia_amqp_proto::codec::DecodeError;

/// Why the broker would not do something, as it would tell a client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text} ({code})")]
pub struct Refusal {
    /// The reply code, such as 404.
    pub code: u16,
    /// The reply text, such as `NOT_FOUND - no queue 'q' in vhost '/'`.
    pub text: String,
}

pub(super) type Outcome<T = ()> = Result<T, Refusal>;

/// The reply codes in use.
#[derive(Clone, Copy)]
pub(super) enum Code {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    NotAllowed = 530,
    NotImplemented = 540,
    InternalError = 541,
}

impl Code {
    pub(super) fn because(self, reason: impl Display) -> Refusal {
        let name = match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
            Self::InternalError => "INTERNAL_ERROR",
        };
        Refusal {
            code: self as u16,
            text: format!("{name} - {reason}"),
        }
    }
}

impl Refusal {
    pub(super) fn not_modelled(what: impl Display) -> Self {
        Code::NotImplemented.because(format_args!("the test kit does not model {what}"))
    }

    pub(super) fn malformed(error: DecodeError) -> Self {
        Code::FrameError.because(error)
    }

    pub(super) fn closes_connection(&self) -> bool {
        self.code >= 500
    }

    /// The text as it fits in a close method.
    pub(super) fn reply_text(&self) -> Vec<u8> {
        match self.text.as_bytes() {
            long if long.len() > 255 => [&long[..252], b"..."].concat(),
            short => short.to_vec(),
        }
    }
}

/// A name or tag from a method.
pub(super) fn utf8(name: &[u8]) -> Outcome<&str> {
    str::from_utf8(name).map_err(|_| Code::FrameError.because("Malformed UTF-8 in shortstr"))
}
