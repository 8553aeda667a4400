//! Finding control lines in a byte stream, and the ways in which a stream can be wrong.

use core::{fmt, ops::Range};

use super::token::find;

/// Finds the end of a control line, looking at each byte once however slowly the line arrives.
#[derive(Clone, Debug)]
pub struct LineScanner {
    limit: usize,
    scanned: usize,
}

impl LineScanner {
    /// A scanner for lines of at most `limit` bytes, verb and line end included.
    #[must_use]
    pub const fn new(limit: usize) -> Self {
        Self { limit, scanned: 0 }
    }

    /// The line at the start of `input`, with its line end, or `None` if more bytes are needed.
    ///
    /// After `None`, the next `input` must start with the same bytes. After a line, the scanner is
    /// ready for any input.
    #[inline(always)]
    pub fn find<'a>(&mut self, input: &'a [u8]) -> Result<Option<&'a [u8]>, ParseError> {
        let allowed = &input[..input.len().min(self.limit)];
        let from = self.scanned.min(allowed.len());
        match line_end(&allowed[from..]) {
            Some(at) => {
                self.scanned = 0;
                Ok(Some(&allowed[..=from + at]))
            }
            None if allowed.len() == self.limit => {
                Err(ParseError::LineTooLong { limit: self.limit })
            }
            None => {
                self.scanned = allowed.len();
                Ok(None)
            }
        }
    }
}

/// Most lines end within a few words, before a call to a vector routine has paid for itself.
#[inline(always)]
fn line_end(input: &[u8]) -> Option<usize> {
    const NEAR: usize = 32;
    let (near, far) = input.split_at_checked(NEAR).unwrap_or((&[], input));
    find(b'\n', near).or_else(|| Some(near.len() + memchr::memchr(b'\n', far)?))
}

/// Where `part` lies in `whole`, or `None` if it was not borrowed from there.
///
/// This turns the fields of a parsed operation into offsets, which can outlive the borrow.
#[inline]
#[must_use]
pub fn range_of(whole: &[u8], part: &[u8]) -> Option<Range<usize>> {
    whole.subslice_range(part).map(Range::from)
}

/// The stream does not follow the protocol, so nothing after this point can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    /// The line does not start with a verb that this side may send.
    #[error("a line does not start with a NATS operation")]
    UnknownOperation,
    /// There are too few or too many arguments, or a number is not one.
    #[error("malformed arguments in a {0} line")]
    BadArguments(Verb),
    /// The header block is said to be larger than the payload that holds it.
    #[error("a message announces a header size above its total size")]
    HeadersExceedTotal,
    /// The two bytes after a payload are not CRLF.
    #[error("a payload does not end at its announced size")]
    BadPayloadEnd,
    /// No line end came within the scanner's limit.
    #[error("a control line is longer than the limit of {limit} bytes")]
    LineTooLong {
        /// The limit, in bytes.
        limit: usize,
    },
}

/// An operation whose arguments can be malformed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verb {
    /// `MSG` or `HMSG`.
    Msg,
    /// `PUB` or `HPUB`.
    Pub,
    /// `SUB`.
    Sub,
    /// `UNSUB`.
    Unsub,
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Msg => "MSG or HMSG",
            Self::Pub => "PUB or HPUB",
            Self::Sub => "SUB",
            Self::Unsub => "UNSUB",
        })
    }
}
