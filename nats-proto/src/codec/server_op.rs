//! What a server sends.

use alloc::vec::Vec;

use nom::{Parser, branch::alt, combinator::rest};

use super::line::{LineScanner, ParseError, Verb};
use super::payload::{Form, Sizes, put_line, put_payload};
use super::token::{after_verb, put_argument, token, verb};

/// One operation from a server. `M` is a whole message, or only its line in a [`ServerLine`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerOp<'a, M = Msg<'a>> {
    /// `INFO`, with the JSON for [`ServerInfo::parse`](super::ServerInfo::parse).
    Info(&'a [u8]),
    /// `MSG` or `HMSG`.
    Msg(M),
    /// `PING`.
    Ping,
    /// `PONG`.
    Pong,
    /// `+OK`, sent in verbose mode.
    Ok,
    /// `-ERR`, with the unquoted text for [`ServerError::classify`](super::ServerError::classify).
    Err(&'a [u8]),
}

/// One control line from a server, without the payload that may follow it.
pub type ServerLine<'a> = ServerOp<'a, MsgLine<'a>>;

impl<'a> ServerOp<'a> {
    /// The operation at the start of `input` and its length, or `None` if it is not all there.
    #[inline(always)]
    pub fn parse(input: &'a [u8]) -> Result<Option<(Self, usize)>, ParseError> {
        let Some(line) = LineScanner::new(usize::MAX).find(input)? else {
            return Ok(None);
        };
        let op = match ServerLine::parse_line(line)? {
            ServerOp::Msg(head) => {
                let msg = head.with_payload(&input[line.len()..])?;
                return Ok(msg.map(|msg| (Self::Msg(msg), line.len() + head.sizes.after_line())));
            }
            ServerOp::Info(json) => Self::Info(json),
            ServerOp::Ping => Self::Ping,
            ServerOp::Pong => Self::Pong,
            ServerOp::Ok => Self::Ok,
            ServerOp::Err(text) => Self::Err(text),
        };
        Ok(Some((op, line.len())))
    }

    /// Appends the operation. Its fields are written unchecked, as a server passes them on.
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Info(json) => put_line(out, &[b"INFO ", json, b" "]),
            Self::Msg(msg) => msg.encode(out),
            Self::Ping => put_line(out, &[b"PING"]),
            Self::Pong => put_line(out, &[b"PONG"]),
            Self::Ok => put_line(out, &[b"+OK"]),
            Self::Err(text) => put_line(out, &[b"-ERR '", text, b"'"]),
        }
    }
}

impl<'a> ServerLine<'a> {
    /// Parses one complete line, with or without its line end.
    #[inline(always)]
    pub fn parse_line(line: &'a [u8]) -> Result<Self, ParseError> {
        if let Ok((arguments, ())) = after_verb(b"MSG", line) {
            MsgLine::parse(arguments, Form::Plain).map(Self::Msg)
        } else if let Ok((arguments, ())) = after_verb(b"HMSG", line) {
            MsgLine::parse(arguments, Form::WithHeaders).map(Self::Msg)
        } else {
            Self::parse_rare(line)
        }
    }

    #[cold]
    fn parse_rare(line: &'a [u8]) -> Result<Self, ParseError> {
        let text = || rest.map(<[u8]>::trim_ascii);
        alt((
            verb(b"PING").map(|()| Self::Ping),
            verb(b"PONG").map(|()| Self::Pong),
            verb(b"+OK").map(|()| Self::Ok),
            (verb(b"INFO"), text()).map(|((), json)| Self::Info(json)),
            (verb(b"-ERR"), text()).map(|((), text)| match text {
                [b'\'', inner @ .., b'\''] => Self::Err(inner),
                bare => Self::Err(bare),
            }),
        ))
        .parse(line)
        .map(|(_, op)| op)
        .map_err(|_| ParseError::UnknownOperation)
    }
}

/// The line of a `MSG` or `HMSG`. [`range_of`](super::range_of) turns its fields into offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MsgLine<'a> {
    /// The subject that the message was published to.
    pub subject: &'a [u8],
    /// The subscription's id, for [`Sid::parse`](super::Sid::parse).
    pub sid: &'a [u8],
    /// Where answers go.
    pub reply: Option<&'a [u8]>,
    /// What follows the line.
    pub sizes: Sizes,
}

impl<'a> MsgLine<'a> {
    #[inline(always)]
    fn parse(arguments: &'a [u8], form: Form) -> Result<Self, ParseError> {
        let bad = |_| ParseError::BadArguments(Verb::Msg);
        let (rest, subject) = token(arguments).map_err(bad)?;
        let (rest, sid) = token(rest).map_err(bad)?;
        let (reply, sizes) = Sizes::parse_with_reply(rest, form, Verb::Msg)?;
        Ok(Self {
            subject,
            sid,
            reply,
            sizes,
        })
    }

    /// Completes the message from the bytes after the line, or gives `None` if they are too few.
    #[inline]
    pub fn with_payload(&self, input: &'a [u8]) -> Result<Option<Msg<'a>>, ParseError> {
        let Self {
            subject,
            sid,
            reply,
            sizes,
        } = *self;
        Ok(sizes.split(input)?.map(|(headers, body)| Msg {
            subject,
            sid,
            reply,
            headers,
            body,
        }))
    }
}

/// A whole `MSG` or `HMSG`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Msg<'a> {
    /// The subject that the message was published to.
    pub subject: &'a [u8],
    /// The subscription's id, for [`Sid::parse`](super::Sid::parse).
    pub sid: &'a [u8],
    /// Where answers go.
    pub reply: Option<&'a [u8]>,
    /// The header block, still unchecked, for [`HeadersRef::parse`](super::HeadersRef::parse).
    pub headers: Option<&'a [u8]>,
    /// The application's bytes.
    pub body: &'a [u8],
}

impl Msg<'_> {
    /// Appends the message, unchecked.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(if self.headers.is_some() {
            b"HMSG "
        } else {
            b"MSG "
        });
        out.extend_from_slice(self.subject);
        put_argument(out, Some(self.sid));
        put_argument(out, self.reply);
        Sizes::new(self.headers.map(<[u8]>::len), self.body.len()).end_line(out);
        put_payload(out, (self.headers, self.body));
    }
}
