//! The rules for subjects, names and sizes that a client checks before it writes them.

use super::token::{at_most_space, each};

/// The sizes past which a server closes the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The most bytes of headers plus body. Every `INFO` announces it.
    pub max_payload: usize,
    /// The most bytes of arguments in a control line. Servers do not announce it.
    pub max_control_line: usize,
}

impl Limits {
    /// The limits of a server with no configuration: 1 MiB and 4096 bytes.
    pub const DEFAULT: Self = Self {
        max_payload: 1 << 20,
        max_control_line: 4096,
    };

    /// Checks the size of a message's headers plus body.
    #[inline]
    pub fn check_payload(self, size: usize) -> Result<(), EncodeError> {
        if size > self.max_payload {
            return Err(EncodeError::PayloadTooLarge {
                size,
                limit: self.max_payload,
            });
        }
        Ok(())
    }

    /// Checks the length of a control line's arguments: no verb, no space after it and no CRLF.
    #[inline]
    pub fn check_control_line(self, size: usize) -> Result<(), EncodeError> {
        if size > self.max_control_line {
            return Err(EncodeError::ControlLineTooLong {
                size,
                limit: self.max_control_line,
            });
        }
        Ok(())
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// An operation was refused before any of it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EncodeError {
    /// The subject is invalid.
    #[error("the subject {0}")]
    Subject(NameError),
    /// The reply subject is invalid.
    #[error("the reply subject {0}")]
    Reply(NameError),
    /// The queue group is invalid.
    #[error("the queue group {0}")]
    QueueGroup(NameError),
    /// The subscription id is invalid.
    #[error("the subscription id {0}")]
    Sid(NameError),
    /// Headers plus body exceed [`Limits::max_payload`].
    #[error("headers and body take {size} bytes, over the server's max_payload of {limit}")]
    PayloadTooLarge {
        /// The size of headers plus body.
        size: usize,
        /// The server's limit.
        limit: usize,
    },
    /// The arguments exceed [`Limits::max_control_line`].
    #[error("the control line has {size} bytes of arguments, over the limit of {limit}")]
    ControlLineTooLong {
        /// The length of the arguments.
        size: usize,
        /// The server's limit.
        limit: usize,
    },
    /// The count exceeds [`Unsub::LARGEST_MAX`](super::Unsub::LARGEST_MAX).
    #[error("the auto-unsubscribe count {max} has more than the nine digits that a server reads")]
    UnsubMaxTooLarge {
        /// The count asked for.
        max: u64,
    },
    /// The JSON of a `CONNECT` is not on one line.
    #[error("the CONNECT JSON has a line break")]
    LineBreakInConnect,
}

/// What is wrong with a subject, a queue group or a subscription id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NameError {
    /// It has no bytes.
    #[error("is empty")]
    Empty,
    /// It has a space or a byte below it, which could add an argument or a line.
    #[error("has a space or control character ({byte:#04x}) at byte {at}")]
    Blank {
        /// The offending byte.
        byte: u8,
        /// Its offset.
        at: usize,
    },
    /// It starts or ends with a dot, or has two in a row. A server would drop it silently.
    #[error("has an empty token: a dot at either end, or two in a row")]
    EmptyToken,
    /// The token `>` is not the last.
    #[error("has the wildcard `>` before its last token")]
    WildcardNotLast,
}

/// Checks a subject to publish to. Wildcards pass, because JetStream API subjects carry filters.
#[inline(always)]
pub fn check_publish_subject(subject: &[u8]) -> Result<(), EncodeError> {
    check_subject(subject).map_err(EncodeError::Subject)
}

/// Checks a reply subject, by the rules for publishing.
#[inline(always)]
pub fn check_reply(reply: &[u8]) -> Result<(), EncodeError> {
    check_subject(reply).map_err(EncodeError::Reply)
}

/// Checks a subject to subscribe to: as for publishing, and `>` may only be the last token.
pub fn check_subscribe_subject(subject: &[u8]) -> Result<(), EncodeError> {
    check_publish_subject(subject)?;
    if tokens(subject).rev().skip(1).any(|token| token == b">") {
        return Err(EncodeError::Subject(NameError::WildcardNotLast));
    }
    Ok(())
}

/// Checks the name of a queue group.
pub fn check_queue_group(queue: &[u8]) -> Result<(), EncodeError> {
    check_word(queue).map_err(EncodeError::QueueGroup)
}

pub(super) fn check_sid(sid: &[u8]) -> Result<(), EncodeError> {
    check_word(sid).map_err(EncodeError::Sid)
}

/// Whether a subscription to `filter` gets messages published to `subject`.
///
/// In `filter`, the token `*` stands for one token and a last token `>` for one or more. All of
/// `subject` is literal, and one with an empty token matches nothing.
#[must_use]
pub fn subject_matches(filter: &[u8], subject: &[u8]) -> bool {
    let mut filter = tokens(filter).peekable();
    let mut subject = tokens(subject);
    loop {
        match (filter.next(), subject.next()) {
            (None, None) => return true,
            (_, Some([])) => return false,
            (Some(b">"), Some(_)) if filter.peek().is_none() => {
                return subject.all(|token| !token.is_empty());
            }
            (Some(wanted), Some(token)) if wanted == b"*" || wanted == token => {}
            _ => return false,
        }
    }
}

fn tokens(subject: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    subject.split(|&byte| byte == b'.')
}

#[inline(always)]
fn check_subject(subject: &[u8]) -> Result<(), NameError> {
    if is_valid_subject(subject) {
        Ok(())
    } else {
        Err(diagnose(subject))
    }
}

/// Looks at eight bytes at a time. The words overlap, so that no pair of dots is split.
#[inline(always)]
fn is_valid_subject(subject: &[u8]) -> bool {
    let (Some(&first), Some(&last)) = (subject.first(), subject.last()) else {
        return false;
    };
    let mut faults = u64::from(first == b'.') | u64::from(last == b'.');
    if let Some(tail) = subject.last_chunk() {
        let mut rest = subject;
        while let Some((word, [_, ..])) = rest.split_first_chunk() {
            faults |= faults_in(u64::from_le_bytes(*word));
            rest = &rest[7..];
        }
        faults |= faults_in(u64::from_le_bytes(*tail));
    } else {
        faults |= faults_in(
            subject
                .iter()
                .fold(each(b'a'), |word, &b| word << 8 | u64::from(b)),
        );
    }
    faults == 0
}

/// Not zero if `word` has a blank or two dots in a row.
#[inline(always)]
fn faults_in(word: u64) -> u64 {
    let zero_at_dots = word ^ each(b'.');
    let dots = !(((zero_at_dots & each(0x7f)) + each(0x7f)) | zero_at_dots) & each(0x80);
    at_most_space(word) | (dots & (dots >> 8))
}

#[cold]
fn diagnose(invalid_subject: &[u8]) -> NameError {
    check_word(invalid_subject)
        .err()
        .unwrap_or(NameError::EmptyToken)
}

fn check_word(word: &[u8]) -> Result<(), NameError> {
    match word.iter().position(|&byte| byte <= b' ') {
        Some(at) => Err(NameError::Blank { byte: word[at], at }),
        None if word.is_empty() => Err(NameError::Empty),
        None => Ok(()),
    }
}
