//! What a client sends.

use alloc::vec::Vec;
use core::fmt;

use nom::combinator::{all_consuming, opt, rest};
use nom::{Parser, branch::alt, sequence::preceded};

use super::line::{LineScanner, ParseError, Verb};
use super::payload::{CRLF, Form, put_line};
use super::publish::{Pub, PubLine};
use super::token::{
    argument_len, decimal, last_one_or_two, number_len, put_argument, put_number, token, verb,
};
use super::validate::{EncodeError, Limits, check_queue_group, check_sid, check_subscribe_subject};

/// One operation from a client. `P` is a whole message, or only its line in a [`ClientLine`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientOp<'a, P = Pub<'a>> {
    /// `CONNECT`.
    Connect(ConnectJson<'a>),
    /// `PUB` or `HPUB`.
    Pub(P),
    /// `SUB`.
    Sub(Sub<'a>),
    /// `UNSUB`.
    Unsub(Unsub<'a>),
    /// `PING`.
    Ping,
    /// `PONG`.
    Pong,
}

/// One control line from a client, without the payload that may follow it.
pub type ClientLine<'a> = ClientOp<'a, PubLine<'a>>;

impl<'a> ClientOp<'a> {
    /// The operation at the start of `input` and its length, or `None` if it is not all there.
    pub fn parse(input: &'a [u8]) -> Result<Option<(Self, usize)>, ParseError> {
        match LineScanner::new(usize::MAX).find(input)? {
            Some(line) => {
                let op = ClientLine::parse_line(line)?.complete(&input[line.len()..])?;
                Ok(op.map(|(op, after_line)| (op, line.len() + after_line)))
            }
            None => Ok(None),
        }
    }

    /// Checks the operation and appends it. After an error `out` is unchanged.
    pub fn encode(&self, limits: Limits, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        match self {
            Self::Connect(json) => json.check(limits)?,
            Self::Pub(publish) => publish.line().check(limits)?,
            Self::Sub(sub) => sub.check(limits)?,
            Self::Unsub(unsub) => unsub.check(limits)?,
            Self::Ping | Self::Pong => {}
        }
        self.encode_unchecked(out);
        Ok(())
    }

    /// Appends an operation that has nothing to check, was checked before or was parsed.
    pub fn encode_unchecked(&self, out: &mut Vec<u8>) {
        match self {
            Self::Connect(json) => put_line(out, &[b"CONNECT ", json.0]),
            Self::Pub(publish) => publish.encode_unchecked(out),
            Self::Sub(sub) => {
                out.extend_from_slice(b"SUB");
                for argument in [Some(sub.subject), sub.queue, Some(sub.sid)] {
                    put_argument(out, argument);
                }
                out.extend_from_slice(CRLF);
            }
            Self::Unsub(unsub) => {
                out.extend_from_slice(b"UNSUB");
                put_argument(out, Some(unsub.sid));
                if let Some(max) = unsub.max {
                    put_number(out, max);
                }
                out.extend_from_slice(CRLF);
            }
            Self::Ping => put_line(out, &[b"PING"]),
            Self::Pong => put_line(out, &[b"PONG"]),
        }
    }
}

impl<'a> ClientLine<'a> {
    /// Parses one complete line, with or without its line end.
    pub fn parse_line(line: &'a [u8]) -> Result<Self, ParseError> {
        let publish = |form| move |arguments| PubLine::parse(arguments, form).map(Self::Pub);
        alt((
            preceded(verb(b"PUB"), rest).map(publish(Form::Plain)),
            preceded(verb(b"HPUB"), rest).map(publish(Form::WithHeaders)),
            preceded(verb(b"SUB"), rest).map(|text| Sub::parse(text).map(Self::Sub)),
            preceded(verb(b"UNSUB"), rest).map(|text| Unsub::parse(text).map(Self::Unsub)),
            verb(b"PING").map(|()| Ok(Self::Ping)),
            verb(b"PONG").map(|()| Ok(Self::Pong)),
            preceded(verb(b"CONNECT"), rest)
                .map(|json: &'a [u8]| Ok(Self::Connect(ConnectJson(json.trim_ascii())))),
        ))
        .parse(line)
        .map_or(Err(ParseError::UnknownOperation), |(_, line)| line)
    }

    /// The whole operation and how many of the bytes after the line it took, or `None` if they
    /// are too few.
    pub fn complete(self, input: &'a [u8]) -> Result<Option<(ClientOp<'a>, usize)>, ParseError> {
        Ok(match self {
            Self::Pub(line) => line
                .with_payload(input)?
                .map(|publish| (ClientOp::Pub(publish), line.sizes.after_line())),
            Self::Connect(json) => Some((ClientOp::Connect(json), 0)),
            Self::Sub(sub) => Some((ClientOp::Sub(sub), 0)),
            Self::Unsub(unsub) => Some((ClientOp::Unsub(unsub), 0)),
            Self::Ping => Some((ClientOp::Ping, 0)),
            Self::Pong => Some((ClientOp::Pong, 0)),
        })
    }
}

/// The JSON of a `CONNECT`, for [`Connect::parse`](super::Connect::parse). `Debug` hides it,
/// since it holds the credentials.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ConnectJson<'a>(pub &'a [u8]);

impl ConnectJson<'_> {
    fn check(&self, limits: Limits) -> Result<(), EncodeError> {
        limits.check_control_line(self.0.len())?;
        match memchr::memchr2(b'\r', b'\n', self.0) {
            Some(_) => Err(EncodeError::LineBreakInConnect),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for ConnectJson<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ConnectJson").finish_non_exhaustive()
    }
}

/// The arguments of `SUB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sub<'a> {
    /// The subject to listen on, which may have wildcards.
    pub subject: &'a [u8],
    /// The queue group, of which one member gets each message.
    pub queue: Option<&'a [u8]>,
    /// The id that deliveries will carry; see [`Sid::token`](super::Sid::token).
    pub sid: &'a [u8],
}

impl<'a> Sub<'a> {
    /// Checks that the line cannot alter the stream and that a server accepts its form.
    pub fn check(&self, limits: Limits) -> Result<(), EncodeError> {
        let len = self.subject.len() + argument_len(self.queue) + argument_len(Some(self.sid));
        limits.check_control_line(len)?;
        check_subscribe_subject(self.subject)?;
        self.queue.map_or(Ok(()), check_queue_group)?;
        check_sid(self.sid)
    }

    fn parse(arguments: &'a [u8]) -> Result<Self, ParseError> {
        (token, rest.map_opt(last_one_or_two))
            .parse(arguments)
            .map(|(_, (subject, (queue, sid)))| Self {
                subject,
                queue,
                sid,
            })
            .map_err(|_| ParseError::BadArguments(Verb::Sub))
    }
}

/// The arguments of `UNSUB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unsub<'a> {
    /// The subscription to end; see [`Sid::token`](super::Sid::token).
    pub sid: &'a [u8],
    /// End it after this many messages, counted from its `SUB`, instead of now.
    pub max: Option<u64>,
}

impl<'a> Unsub<'a> {
    /// A server reads at most nine digits, and takes a longer count as an order to unsubscribe now.
    pub const LARGEST_MAX: u64 = 999_999_999;

    /// Checks that the line cannot alter the stream and that a server reads it as meant.
    pub fn check(&self, limits: Limits) -> Result<(), EncodeError> {
        limits.check_control_line(self.sid.len() + self.max.map_or(0, number_len))?;
        match self.max {
            Some(max) if max > Self::LARGEST_MAX => Err(EncodeError::UnsubMaxTooLarge { max }),
            _ => check_sid(self.sid),
        }
    }

    fn parse(arguments: &'a [u8]) -> Result<Self, ParseError> {
        all_consuming((token, opt(token.map_opt(decimal))))
            .parse(arguments)
            .map(|(_, (sid, max))| Self { sid, max })
            .map_err(|_| ParseError::BadArguments(Verb::Unsub))
    }
}
