//! A message for a stream, and its frame.

use alloc::borrow::Cow;
use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;

use bytes::Bytes;
use exuvia_link::Body;
use exuvia_link::parts::Stored;

use crate::Error;
use crate::codec::{CRLF, ClientLine, HeaderError, Headers, HeadersRef, Limits, PubLine, Sizes};

const ID: &str = "Nats-Msg-Id";
const TTL: &str = "Nats-TTL";
const OPENING: &[u8] = b"NATS/1.0\r\n";
static NO_HEADERS: Headers = Headers::new();

/// A message for a stream. It borrows its parts, and is checked when it is published.
///
/// ```
/// use exuvia_nats_proto::jetstream::Message;
///
/// let first = Message::new("orders.7", "paid").id("order-7-paid").expect_last_subject_sequence(0);
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Message<'a> {
    subject: Cow<'a, [u8]>,
    body: Body<'a>,
    id: Option<Cow<'a, [u8]>>,
    headers: Cow<'a, Headers>,
    /// The first header that could not be added.
    fault: Option<HeaderError>,
}

impl<'a> Message<'a> {
    /// A message with no id and no conditions.
    #[inline(always)]
    pub fn new(subject: &'a (impl AsRef<[u8]> + ?Sized), body: impl Into<Body<'a>>) -> Self {
        Self::from_parts(subject.as_ref().into(), body.into())
    }

    /// Like [`new`](Self::new), with a subject of its own.
    pub fn with_subject(subject: impl Into<Vec<u8>>, body: impl Into<Body<'a>>) -> Self {
        Self::from_parts(subject.into().into(), body.into())
    }

    /// Sets its id. A stream stores one message of each id within its duplicate window.
    #[inline]
    pub fn id(mut self, id: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.id = Some(id.as_ref().trim_ascii().into());
        self
    }

    /// Adds headers. They are borrowed unless it has others.
    #[inline]
    pub fn headers(mut self, headers: &'a Headers) -> Self {
        if self.headers.is_empty() {
            self.headers = Cow::Borrowed(headers);
            return self;
        }
        let fields = headers.view().iter();
        fields.fold(self, |message, (name, value)| message.header(name, value))
    }

    /// Adds one header.
    pub fn header(mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.fault = self
            .fault
            .or(self.headers.to_mut().append(name, value).err());
        self
    }

    /// Has it refused unless the stream `name` stores its subject.
    pub fn expect_stream(self, name: &str) -> Self {
        self.set("Nats-Expected-Stream", name)
    }

    /// Has it refused unless the stream's last sequence is `sequence`. Zero expects a new stream.
    pub fn expect_last_sequence(self, sequence: u64) -> Self {
        self.set(
            "Nats-Expected-Last-Sequence",
            itoa::Buffer::new().format(sequence),
        )
    }

    /// Has it refused unless the last message on its subject is at `sequence`. Zero expects none.
    pub fn expect_last_subject_sequence(self, sequence: u64) -> Self {
        self.set(
            "Nats-Expected-Last-Subject-Sequence",
            itoa::Buffer::new().format(sequence),
        )
    }

    /// Has it refused unless the stream's last message has the id `id`.
    pub fn expect_last_id(self, id: &str) -> Self {
        self.set("Nats-Expected-Last-Msg-Id", id)
    }

    /// Has the stream remove it after `ttl`, rounded up to whole seconds. The stream must have
    /// `allow_msg_ttl`. Since 2.11.
    pub fn ttl(self, ttl: Duration) -> Self {
        let seconds = ttl.as_nanos().div_ceil(1_000_000_000).max(1);
        self.set(TTL, &format!("{seconds}s"))
    }

    /// Exempts it from the stream's `max_age`, under the conditions of [`ttl`](Self::ttl).
    pub fn never_expire(self) -> Self {
        self.set(TTL, "never")
    }

    /// The subject.
    pub fn subject(&self) -> &[u8] {
        &self.subject
    }

    /// The body.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// The id, whether it was set with [`id`](Self::id) or as a header.
    #[inline(always)]
    pub fn message_id(&self) -> Option<&[u8]> {
        let id = self.id.as_deref().or_else(|| self.headers.view().get(ID));
        id.filter(|id| !id.is_empty())
    }

    /// The headers, conditions included.
    pub fn header_fields(&self) -> HeadersRef<'_> {
        self.headers.view()
    }

    /// The same message with nothing borrowed.
    pub fn into_owned(self) -> Message<'static> {
        Message {
            subject: self.subject.into_owned().into(),
            body: self.body.into_bytes().into(),
            id: self.id.map(|id| id.into_owned().into()),
            headers: Cow::Owned(self.headers.into_owned()),
            fault: self.fault,
        }
    }

    #[inline(always)]
    fn from_parts(subject: Cow<'a, [u8]>, body: Body<'a>) -> Self {
        Self {
            subject,
            body,
            id: None,
            headers: Cow::Borrowed(&NO_HEADERS),
            fault: None,
        }
    }

    pub(super) fn set(mut self, name: &str, value: &str) -> Self {
        self.fault = self
            .fault
            .or(self.headers.to_mut().insert(name, value).err());
        self
    }

    #[inline]
    pub(super) fn has_ttl(&self) -> bool {
        !self.headers.is_empty() && self.headers.view().get(TTL).is_some()
    }

    #[inline]
    pub(super) fn chained(&self) -> Option<Bytes> {
        self.body.chained()
    }

    /// Roughly its size on the wire.
    #[inline]
    pub(super) fn weight(&self) -> usize {
        const FRAMING: usize = 48;
        self.subject.len()
            + self.headers.block().map_or(0, <[u8]>::len)
            + self.body.weight()
            + FRAMING
    }

    /// Its headers with its id among them, for a publish that does not go through a window.
    pub(super) fn all_headers(&self) -> Result<Headers, HeaderError> {
        let mut headers = self
            .fault
            .map_or_else(|| Ok(Headers::clone(&self.headers)), Err)?;
        self.id.iter().try_for_each(|id| headers.insert(ID, id))?;
        Ok(headers)
    }

    /// Appends its line and its headers, with `generated` as its id if that is set.
    #[inline(always)]
    pub(super) fn write_head(
        &self,
        reply: &[u8],
        generated: Option<&[u8]>,
        limits: Limits,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        if let Some(fault) = self.fault {
            return Err(fault.into());
        }
        if self
            .id
            .as_ref()
            .is_some_and(|id| memchr::memchr2(b'\r', b'\n', id).is_some())
        {
            return Err(HeaderError::LineBreakInValue.into());
        }
        let (id, block) = (generated.or(self.id.as_deref()), self.headers.block());
        let rest = block.map_or(&CRLF[..], |block| &block[OPENING.len()..]);
        let parts = id.map(|id| [OPENING, ID.as_bytes(), b": ", id, CRLF, rest]);
        let size = parts.map(|parts| parts.iter().map(|part| part.len()).sum());
        let line = PubLine {
            subject: &self.subject,
            reply: Some(reply),
            sizes: Sizes::new(size.or(block.map(<[u8]>::len)), self.body.len()),
        };
        line.encode(limits, out)?;
        match parts {
            Some(parts) => parts.iter().for_each(|part| out.extend_from_slice(part)),
            None => block.iter().for_each(|block| out.extend_from_slice(block)),
        }
        Ok(())
    }
}

/// The line of a stored frame, and what follows it.
pub(super) fn split(frame: &[u8]) -> Option<(PubLine<'_>, &[u8])> {
    let end = memchr::memchr(b'\r', frame)?;
    match ClientLine::parse_line(&frame[..end]).ok()? {
        ClientLine::Pub(line) => Some((line, frame.get(end + CRLF.len()..)?)),
        _ => None,
    }
}

/// The message that a stored frame was made of.
pub(super) fn recover<'a>(stored: &Stored<'a>) -> Option<Message<'a>> {
    let (line, payload) = split(stored.bytes)?;
    let (block, body) = payload.split_at_checked(line.sizes.headers().unwrap_or(0))?;
    let body = stored.chained.map_or(body.into(), Body::from);
    let fields = HeadersRef::parse(block).unwrap_or_default().iter();
    Some(fields.fold(
        Message::new(line.subject, body),
        |message, (name, value)| match name == ID.as_bytes() && message.id.is_none() {
            true => message.id(value),
            false => message.header(name, value),
        },
    ))
}
