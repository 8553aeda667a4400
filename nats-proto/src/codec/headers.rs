//! Header blocks: `NATS/1.0[ code[ description]]`, lines of `Name: value`, and an empty line.
//!
//! Names are compared exactly, as servers compare them. Order and repeats are kept.

use alloc::vec::Vec;
use core::fmt;

use super::payload::{CRLF, put_line};
use super::token::{decimal, find};

const VERSION: &[u8; 8] = b"NATS/1.0";

/// A view of a well-formed header block. Fields are found when they are asked for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct HeadersRef<'a> {
    status: Option<Status<'a>>,
    /// Whole lines, each with a name and a colon.
    fields: &'a [u8],
}

/// The status on the first line of a header block, such as 503 for no responders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status<'a> {
    /// The three-digit code.
    pub code: u16,
    /// The text after the code, which may be empty.
    pub description: &'a [u8],
}

impl<'a> HeadersRef<'a> {
    /// Checks the shape of a block. Servers pass on whatever a publisher wrote, so an error says
    /// nothing about the connection or about other messages.
    #[inline(always)]
    pub fn parse(block: &'a [u8]) -> Result<Self, HeaderError> {
        let rest = block.strip_prefix(VERSION).ok_or(HeaderError::BadVersion)?;
        let lines = rest
            .strip_suffix(CRLF)
            .filter(|lines| lines.ends_with(CRLF));
        let lines = lines.ok_or(HeaderError::Unterminated)?;
        let (status, fields) = match lines {
            [b'\r', b'\n', fields @ ..] => (None, fields),
            [b' ' | b'\t', ..] => {
                let (first, fields) = split_line(lines).ok_or(HeaderError::Unterminated)?;
                (parse_status(first.trim_ascii())?, fields)
            }
            _ => return Err(HeaderError::BadVersion),
        };
        let (mut rest, mut line) = (fields, 2);
        while let Some(end) = find(b'\n', rest) {
            // Searching on past the line keeps to whole words.
            if !colon_in(rest).is_some_and(|colon| (1..end).contains(&colon)) {
                return Err(HeaderError::BadLine { line });
            }
            (rest, line) = (&rest[end + 1..], line + 1);
        }
        Ok(Self { status, fields })
    }

    /// The status, if the first line has one. Any publisher can send one.
    #[inline]
    #[must_use]
    pub fn status(&self) -> Option<Status<'a>> {
        self.status
    }

    /// Whether there are no fields. There may still be a status.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// Every name and value, in order. Values come without the blanks around them.
    #[inline]
    #[must_use]
    pub fn iter(&self) -> HeaderIter<'a> {
        HeaderIter { rest: self.fields }
    }

    /// The first value of `name`.
    #[inline(always)]
    #[must_use]
    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        next_value(name.as_bytes(), &mut { self.fields })
    }

    /// The last value of `name`. Servers append their own fields after the publisher's.
    #[inline]
    #[must_use]
    pub fn last(&self, name: &str) -> Option<&'a [u8]> {
        self.get_all(name).last()
    }

    /// Every value of `name`, in order.
    #[inline]
    pub fn get_all<'n>(&self, name: &'n str) -> impl Iterator<Item = &'a [u8]> + use<'a, 'n> {
        let (name, mut rest) = (name.as_bytes(), self.fields);
        core::iter::from_fn(move || next_value(name, &mut rest))
    }
}

impl<'a> IntoIterator for HeadersRef<'a> {
    type Item = (&'a [u8], &'a [u8]);
    type IntoIter = HeaderIter<'a>;

    fn into_iter(self) -> HeaderIter<'a> {
        self.iter()
    }
}

impl fmt::Debug for HeadersRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = alloc::string::String::from_utf8_lossy;
        let mut map = f.debug_map();
        if let Some(status) = self.status {
            map.entry(&status.code, &text(status.description));
        }
        map.entries(self.iter().map(|(name, value)| (text(name), text(value))))
            .finish()
    }
}

/// The names and values of a header block.
#[derive(Clone, Debug)]
pub struct HeaderIter<'a> {
    rest: &'a [u8],
}

impl<'a> Iterator for HeaderIter<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let line;
        (line, self.rest) = split_line(self.rest)?;
        let colon = colon_in(line)?;
        Some((&line[..colon], line[colon + 1..].trim_ascii()))
    }
}

/// Headers to publish. They are kept as an encoded block, which is always well formed.
///
/// ```
/// use exuvia_nats_proto::codec::Headers;
///
/// let headers = Headers::new().with("Nats-Msg-Id", "42")?;
/// assert_eq!(headers.block(), Some(&b"NATS/1.0\r\nNats-Msg-Id: 42\r\n\r\n"[..]));
/// assert!(headers.with("Note", "two\r\nLines: here").is_err());
/// # Ok::<(), exuvia_nats_proto::codec::HeaderError>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Headers {
    /// Empty while there are no fields.
    block: Vec<u8>,
}

impl Headers {
    /// No headers. This does not allocate.
    #[must_use]
    pub const fn new() -> Self {
        Self { block: Vec::new() }
    }

    /// [`append`](Self::append), for chaining.
    pub fn with(
        mut self,
        name: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<Self, HeaderError> {
        self.append(name, value)?;
        Ok(self)
    }

    /// Adds a field after the others. Blanks around the value are dropped, as readers drop them.
    pub fn append(
        &mut self,
        name: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<(), HeaderError> {
        check_field(name.as_ref(), value.as_ref())?;
        self.push(name.as_ref(), value.as_ref());
        Ok(())
    }

    /// Replaces every value of `name` with one, which goes last. An error changes nothing.
    pub fn insert(&mut self, name: &str, value: impl AsRef<[u8]>) -> Result<(), HeaderError> {
        check_field(name.as_bytes(), value.as_ref())?;
        self.remove(name);
        self.push(name.as_bytes(), value.as_ref());
        Ok(())
    }

    /// Removes every value of `name`.
    pub fn remove(&mut self, name: &str) {
        if self.view().get(name).is_none() {
            return;
        }
        let old = core::mem::take(self);
        for (kept, value) in old
            .view()
            .iter()
            .filter(|(other, _)| *other != name.as_bytes())
        {
            self.push(kept, value);
        }
    }

    /// Whether there are no fields.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.block.is_empty()
    }

    /// The fields, for reading.
    #[must_use]
    pub fn view(&self) -> HeadersRef<'_> {
        let fields = VERSION.len() + CRLF.len()..self.block.len().saturating_sub(CRLF.len());
        HeadersRef {
            status: None,
            fields: self.block.get(fields).unwrap_or_default(),
        }
    }

    /// The block for [`Pub::headers`](super::Pub::headers), or `None` if there are no fields.
    #[inline]
    #[must_use]
    pub fn block(&self) -> Option<&[u8]> {
        (!self.is_empty()).then_some(&self.block)
    }

    fn push(&mut self, name: &[u8], value: &[u8]) {
        self.block
            .reserve(VERSION.len() + name.len() + value.len() + b"\r\n: \r\n\r\n".len());
        if self.is_empty() {
            put_line(&mut self.block, &[VERSION]);
        } else {
            self.block.truncate(self.block.len() - CRLF.len());
        }
        put_line(&mut self.block, &[name, b": ", value.trim_ascii(), CRLF]);
    }
}

/// Copies the fields and leaves out the status. It fails on a field that [`Headers`] cannot hold.
impl TryFrom<HeadersRef<'_>> for Headers {
    type Error = HeaderError;

    fn try_from(view: HeadersRef<'_>) -> Result<Self, HeaderError> {
        view.iter().try_fold(Self::new(), |headers, (name, value)| {
            headers.with(name, value)
        })
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

/// A received block is malformed, or a field cannot be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HeaderError {
    /// The block does not start with `NATS/1.0`.
    #[error("the header block does not start with NATS/1.0")]
    BadVersion,
    /// What follows the version is not a status code.
    #[error("the header block's status is not a three-digit code")]
    BadStatus,
    /// The block does not end with an empty line.
    #[error("the header block does not end with an empty line")]
    Unterminated,
    /// A line has no colon, or no name before it.
    #[error("line {line} of the header block is not `Name: value`")]
    BadLine {
        /// The line's number; the version line is 1.
        line: usize,
    },
    /// A name to send is empty.
    #[error("a header name is empty")]
    EmptyName,
    /// A name to send has a colon, a space or a byte that is not printable ASCII.
    #[error("a header name has the byte {byte:#04x}; use printable ASCII without `:` or spaces")]
    BadName {
        /// The offending byte.
        byte: u8,
    },
    /// A value to send has CR or LF.
    #[error("a header value has a line break")]
    LineBreakInValue,
}

fn check_field(name: &[u8], value: &[u8]) -> Result<(), HeaderError> {
    if name.is_empty() {
        return Err(HeaderError::EmptyName);
    }
    if let Some(&byte) = name
        .iter()
        .find(|&&byte| !byte.is_ascii_graphic() || byte == b':')
    {
        return Err(HeaderError::BadName { byte });
    }
    match memchr::memchr2(b'\r', b'\n', value) {
        Some(_) => Err(HeaderError::LineBreakInValue),
        None => Ok(()),
    }
}

fn parse_status(text: &[u8]) -> Result<Option<Status<'_>>, HeaderError> {
    if text.is_empty() {
        return Ok(None);
    }
    match text
        .split_at_checked(3)
        .map(|(code, rest)| (decimal(code), rest))
    {
        Some((Some(code), rest @ ([] | [b' ' | b'\t', ..]))) => Ok(Some(Status {
            code: code as u16,
            description: rest.trim_ascii(),
        })),
        _ => Err(HeaderError::BadStatus),
    }
}

/// The next value of `name` in the lines of `rest`, which is moved past it.
#[inline(always)]
fn next_value<'a>(name: &[u8], rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    loop {
        let line;
        (line, *rest) = split_line(rest)?;
        if let Some((start, [b':', value @ ..])) = line.split_at_checked(name.len())
            && start == name
            && colon_in(name).is_none()
        {
            return Some(value.trim_ascii());
        }
    }
}

/// The first line, still with its CR, and the lines after it.
#[inline(always)]
fn split_line(lines: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = find(b'\n', lines)?;
    Some((&lines[..end], &lines[end + 1..]))
}

#[inline(always)]
fn colon_in(line: &[u8]) -> Option<usize> {
    find(b':', line)
}
