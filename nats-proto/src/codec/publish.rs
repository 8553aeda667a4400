//! `PUB` and `HPUB`.

use alloc::vec::Vec;

use super::line::{ParseError, Verb};
use super::payload::{Form, Sizes, put_payload};
use super::token::{MAX_DIGITS, argument_len, put_argument, token};
use super::validate::{EncodeError, Limits, check_publish_subject, check_reply};

/// A whole `PUB` or `HPUB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pub<'a> {
    /// Where the message goes.
    pub subject: &'a [u8],
    /// Where answers go.
    pub reply: Option<&'a [u8]>,
    /// The header block, as [`Headers::block`](super::Headers::block) gives it.
    pub headers: Option<&'a [u8]>,
    /// The application's bytes.
    pub body: &'a [u8],
}

impl<'a> Pub<'a> {
    /// A message with no reply subject and no headers.
    #[inline]
    #[must_use]
    pub fn new(subject: &'a [u8], body: &'a [u8]) -> Self {
        Self {
            subject,
            reply: None,
            headers: None,
            body,
        }
    }

    /// The control line of this message.
    #[inline]
    #[must_use]
    pub fn line(&self) -> PubLine<'a> {
        let sizes = Sizes::new(self.headers.map(<[u8]>::len), self.body.len());
        PubLine {
            subject: self.subject,
            reply: self.reply,
            sizes,
        }
    }

    /// Checks the message and appends it. After an error `out` is unchanged.
    #[inline]
    pub fn encode(&self, limits: Limits, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        self.line().check(limits)?;
        self.encode_unchecked(out);
        Ok(())
    }

    /// Appends a message whose line has passed [`PubLine::check`].
    #[inline(always)]
    pub fn encode_unchecked(&self, out: &mut Vec<u8>) {
        self.line().encode_unchecked(out);
        put_payload(out, (self.headers, self.body));
    }
}

/// The line of a `PUB` or `HPUB` alone, so that a large body need not be copied.
///
/// On the wire it is followed by the header block, the body and [`CRLF`](super::CRLF).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PubLine<'a> {
    /// Where the message goes.
    pub subject: &'a [u8],
    /// Where answers go.
    pub reply: Option<&'a [u8]>,
    /// What follows the line.
    pub sizes: Sizes,
}

impl<'a> PubLine<'a> {
    /// Checks that the line can neither alter the stream nor get the connection closed.
    #[inline(always)]
    pub fn check(&self, limits: Limits) -> Result<(), EncodeError> {
        // Digits are only counted when they could matter.
        if self.names_len() + 2 * (1 + MAX_DIGITS) > limits.max_control_line {
            limits.check_control_line(self.names_len() + self.sizes.text_len())?;
        }
        check_publish_subject(self.subject)?;
        if let Some(reply) = self.reply {
            check_reply(reply)?;
        }
        limits.check_payload(self.sizes.total())
    }

    /// Checks the line and appends it. After an error `out` is unchanged.
    #[inline(always)]
    pub fn encode(&self, limits: Limits, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        self.check(limits)?;
        self.encode_unchecked(out);
        Ok(())
    }

    /// Appends a line that has passed [`check`](Self::check).
    #[inline(always)]
    pub fn encode_unchecked(&self, out: &mut Vec<u8>) {
        if self.sizes.headers().is_some() {
            out.push(b'H');
        }
        out.extend_from_slice(b"PUB ");
        out.extend_from_slice(self.subject);
        put_argument(out, self.reply);
        self.sizes.end_line(out);
    }

    /// The length of the encoded line, with its CRLF.
    #[inline]
    #[must_use]
    pub fn encoded_len(&self) -> usize {
        let verb = if self.sizes.headers().is_some() {
            "HPUB "
        } else {
            "PUB "
        };
        verb.len() + self.names_len() + self.sizes.text_len() + super::CRLF.len()
    }

    /// Completes the message from the bytes after the line, or gives `None` if they are too few.
    #[inline]
    pub fn with_payload(&self, input: &'a [u8]) -> Result<Option<Pub<'a>>, ParseError> {
        let Self {
            subject,
            reply,
            sizes,
        } = *self;
        Ok(sizes.split(input)?.map(|(headers, body)| Pub {
            subject,
            reply,
            headers,
            body,
        }))
    }

    #[inline]
    pub(super) fn parse(arguments: &'a [u8], form: Form) -> Result<Self, ParseError> {
        let (rest, subject) = token(arguments).map_err(|_| ParseError::BadArguments(Verb::Pub))?;
        let (reply, sizes) = Sizes::parse_with_reply(rest, form, Verb::Pub)?;
        Ok(Self {
            subject,
            reply,
            sizes,
        })
    }

    #[inline(always)]
    fn names_len(&self) -> usize {
        self.subject.len() + argument_len(self.reply)
    }
}
