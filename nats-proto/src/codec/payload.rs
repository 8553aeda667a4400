//! What `MSG` and `PUB` share: the sizes that end the line, and the payload that follows it.

use alloc::vec::Vec;

use super::line::{ParseError, Verb};
use super::token::{decimal, last_one_or_two, number_len, put_number, token};

/// The end of every line and of every payload.
pub const CRLF: &[u8; 2] = b"\r\n";

/// The sizes that a control line announces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    headers: Option<usize>,
    total: usize,
}

/// Which of the two forms of a verb a line has.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Plain,
    WithHeaders,
}

/// The header block, if the line announced one, and the body.
pub(super) type Parts<'a> = (Option<&'a [u8]>, &'a [u8]);

impl Sizes {
    /// The sizes of a header block, if any, and a body.
    #[inline]
    #[must_use]
    pub fn new(headers: Option<usize>, body: usize) -> Self {
        Self {
            headers,
            total: body.saturating_add(headers.unwrap_or(0)),
        }
    }

    /// The size of the header block, for `HMSG` and `HPUB`. It is never above the total.
    #[inline]
    #[must_use]
    pub fn headers(self) -> Option<usize> {
        self.headers
    }

    /// The size of the body.
    #[inline]
    #[must_use]
    pub fn body(self) -> usize {
        self.total - self.headers.unwrap_or(0)
    }

    /// Headers plus body, which is what `max_payload` limits.
    #[inline]
    #[must_use]
    pub fn total(self) -> usize {
        self.total
    }

    /// How many bytes of the operation follow the line: the total and a CRLF.
    #[inline]
    #[must_use]
    pub fn after_line(self) -> usize {
        self.total.saturating_add(CRLF.len())
    }

    /// Reads `[reply] size` or `[reply] header_size total_size`, to the end of the line.
    #[inline(always)]
    pub(super) fn parse_with_reply(
        input: &[u8],
        form: Form,
        verb: Verb,
    ) -> Result<(Option<&[u8]>, Self), ParseError> {
        let bad = ParseError::BadArguments(verb);
        let size = |token| {
            decimal(token)
                .and_then(|size| usize::try_from(size).ok())
                .ok_or(bad)
        };
        let (reply, headers, total) = match form {
            Form::Plain => {
                let (reply, total) = last_one_or_two(input).ok_or(bad)?;
                (reply, None, size(total)?)
            }
            Form::WithHeaders => {
                let (rest, first) = token(input).map_err(|_| bad)?;
                let (second, total) = last_one_or_two(rest).ok_or(bad)?;
                (
                    second.and(Some(first)),
                    Some(size(second.unwrap_or(first))?),
                    size(total)?,
                )
            }
        };
        if headers.is_some_and(|headers| headers > total) {
            return Err(ParseError::HeadersExceedTotal);
        }
        Ok((reply, Self { headers, total }))
    }

    /// Cuts the bytes after the line into their parts, once all of them are there.
    #[inline(always)]
    pub(super) fn split(self, input: &[u8]) -> Result<Option<Parts<'_>>, ParseError> {
        let Some((payload, rest)) = input.split_at_checked(self.total) else {
            return Ok(None);
        };
        match rest.first_chunk() {
            None => Ok(None),
            Some(CRLF) => {
                let (headers, body) = payload.split_at(self.headers.unwrap_or(0));
                Ok(Some((self.headers.and(Some(headers)), body)))
            }
            Some(_) => Err(ParseError::BadPayloadEnd),
        }
    }

    /// Appends the sizes, each after a space, and ends the line.
    #[inline(always)]
    pub(super) fn end_line(self, out: &mut Vec<u8>) {
        if let Some(headers) = self.headers {
            put_number(out, headers as u64);
        }
        put_number(out, self.total as u64);
        out.extend_from_slice(CRLF);
    }

    /// The length of the sizes on the line, with the space before each.
    #[inline]
    pub(super) fn text_len(self) -> usize {
        self.headers.map_or(0, |headers| number_len(headers as u64)) + number_len(self.total as u64)
    }
}

#[inline(always)]
pub(super) fn put_payload(out: &mut Vec<u8>, (headers, body): Parts<'_>) {
    if let Some(headers) = headers {
        out.extend_from_slice(headers);
    }
    out.extend_from_slice(body);
    out.extend_from_slice(CRLF);
}

/// Appends an operation that is one line and no payload.
pub(super) fn put_line(out: &mut Vec<u8>, pieces: &[&[u8]]) {
    for piece in pieces {
        out.extend_from_slice(piece);
    }
    out.extend_from_slice(CRLF);
}
