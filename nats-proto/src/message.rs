//! Messages, outgoing and incoming.

use alloc::borrow::Cow;
use alloc::string::String;
use core::fmt;

use bytes::Bytes;
use exuvia_link::{Batch, Body, Inbound, View};

use crate::Error;
use crate::codec::{CRLF, HeaderError, Headers, HeadersRef, Msg, Pub, range_of};

/// A message to publish. It borrows its parts, and is checked when it is published.
///
/// ```
/// use exuvia_nats_proto::{Headers, Message};
///
/// let headers = Headers::new().with("Content-Type", "application/json")?;
/// let message = Message::new("orders.new", r#"{"id":7}"#).headers(&headers);
/// # Ok::<(), exuvia_nats_proto::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Message<'a> {
    pub(crate) subject: &'a [u8],
    reply: Option<&'a [u8]>,
    headers: Option<&'a [u8]>,
    body: Body<'a>,
}

impl<'a> Message<'a> {
    /// A message with no headers and no reply subject.
    #[inline]
    pub fn new(subject: &'a (impl AsRef<[u8]> + ?Sized), body: impl Into<Body<'a>>) -> Self {
        Self {
            subject: subject.as_ref(),
            reply: None,
            headers: None,
            body: body.into(),
        }
    }

    /// Sets where answers go. A request uses its own inbox instead.
    #[inline]
    pub fn reply_to(mut self, subject: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.reply = Some(subject.as_ref());
        self
    }

    /// Sets the headers.
    #[inline]
    pub fn headers(mut self, headers: &'a Headers) -> Self {
        self.headers = headers.block();
        self
    }

    /// Roughly its size on the wire.
    #[inline]
    pub(crate) fn weight(&self) -> usize {
        const FRAMING: usize = 12;
        self.subject.len() + self.headers.map_or(0, <[u8]>::len) + self.body.weight() + FRAMING
    }

    #[inline]
    pub(crate) fn as_pub(&self) -> Pub<'_> {
        Pub {
            subject: self.subject,
            reply: self.reply,
            headers: self.headers,
            body: &self.body,
        }
    }

    /// Appends `checked`, which is this message, perhaps with another reply subject.
    #[inline(always)]
    pub(crate) fn write(&self, checked: Pub<'_>, batch: &mut Batch) {
        let Some(body) = self.body.chained() else {
            return checked.encode_unchecked(batch.bytes());
        };
        checked.line().encode_unchecked(batch.bytes());
        let headers = checked.headers.unwrap_or_default();
        batch.bytes().extend_from_slice(headers);
        batch.chain(body);
        batch.bytes().extend_from_slice(CRLF);
    }
}

/// A message that arrived. Cloning it copies nothing.
#[derive(Clone)]
pub struct Received {
    /// From the first byte of the subject to the last of the body.
    view: View,
    subject_end: u32,
    reply_start: u32,
    reply_end: u32,
    headers_start: u32,
    body_start: u32,
}

impl Received {
    /// `msg` was parsed from the bytes of `inbound`, and is shorter than 4 GiB.
    #[inline(always)]
    pub(crate) fn new(inbound: &Inbound, msg: &Msg<'_>) -> Self {
        let range = |part| range_of(inbound.bytes(), part).unwrap_or_default();
        let (subject, body) = (range(msg.subject), range(msg.body));
        let reply = msg.reply.map_or(subject.end..subject.end, range);
        let offset = |at: usize| (at - subject.start) as u32;
        Self {
            view: inbound.view(subject.start..body.end),
            subject_end: offset(subject.end),
            reply_start: offset(reply.start),
            reply_end: offset(reply.end),
            headers_start: offset(body.start - msg.headers.map_or(0, <[u8]>::len)),
            body_start: offset(body.start),
        }
    }

    /// The body.
    #[inline(always)]
    pub fn body(&self) -> &[u8] {
        &self.view[self.body_start as usize..]
    }

    /// The body as a value of its own, without copying it.
    pub fn body_bytes(&self) -> Bytes {
        self.view
            .to_bytes(self.body_start as usize..self.view.len())
    }

    /// The subject that it was published to. Bytes that are not UTF-8 become U+FFFD.
    #[inline]
    pub fn subject(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.subject_bytes())
    }

    /// The subject exactly as it was sent.
    #[inline]
    pub fn subject_bytes(&self) -> &[u8] {
        self.part(0, self.subject_end)
    }

    /// Where the publisher wants answers.
    #[inline]
    pub fn reply(&self) -> Option<&[u8]> {
        Some(self.part(self.reply_start, self.reply_end)).filter(|reply| !reply.is_empty())
    }

    /// The headers, which are empty if it has none. Servers pass on any block, so this fails if
    /// the publisher wrote a malformed one.
    #[inline]
    pub fn headers(&self) -> Result<HeadersRef<'_>, HeaderError> {
        match self.header_block() {
            [] => Ok(HeadersRef::default()),
            block => HeadersRef::parse(block),
        }
    }

    /// The header block exactly as it was sent.
    #[inline]
    pub fn header_block(&self) -> &[u8] {
        self.part(self.headers_start, self.body_start)
    }

    /// A message that answers this one, to add headers to or to publish as it is.
    #[inline]
    pub fn response<'a>(&'a self, body: impl Into<Body<'a>>) -> Result<Message<'a>, Error> {
        match self.reply() {
            Some(reply) => Ok(Message::new(reply, body)),
            None => Err(Error::NoReplySubject),
        }
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.view.len()
    }

    /// The size of its subject, reply subject, headers and body.
    #[cfg(feature = "jetstream")]
    #[inline]
    pub(crate) fn content_len(&self) -> usize {
        let names = self.subject_end + (self.reply_end - self.reply_start);
        names as usize + (self.size() - self.headers_start as usize)
    }

    pub(crate) fn is_no_responders(&self) -> bool {
        let status = || Some(self.headers().ok()?.status()?.code);
        self.body().is_empty() && status() == Some(503)
    }

    #[inline(always)]
    fn part(&self, start: u32, end: u32) -> &[u8] {
        &self.view[start as usize..end as usize]
    }
}

impl fmt::Debug for Received {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Received")
            .field("subject", &self.subject())
            .field("reply", &self.reply().map(String::from_utf8_lossy))
            .field("headers", &self.headers())
            .field("body", &format_args!("{} bytes", self.body().len()))
            .finish()
    }
}
