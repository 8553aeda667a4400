//! Cutting one socket's bytes into operations, within limits.

use alloc::boxed::Box;
use alloc::format;

use exuvia_link::{Cause, Inbound};

use super::Output;
use crate::Received;
use crate::codec::{
    CRLF, LineScanner, Msg, MsgLine, ParseError, ServerError, ServerInfo, ServerLine, ServerOp, Sid,
};

/// A line and a payload of this size each still fit the 32-bit offsets of a [`Received`].
const CEILING: usize = (1 << 31) - 4;

/// The limits on what a server sends. Memory follows the bytes that arrive, not the size announced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InboundLimits {
    /// A message with more bytes of headers and body is reported and skipped. Default: 128 MiB.
    /// Values above 2 GiB count as 2 GiB.
    pub max_message: usize,
    /// A message to skip that has more bytes than this ends the connection. Default: 1 GiB.
    pub max_skipped_message: usize,
    /// A longer control line ends the connection. Default: 1 MiB.
    pub max_control_line: usize,
}

impl Default for InboundLimits {
    fn default() -> Self {
        Self {
            max_message: 128 << 20,
            max_skipped_message: 1 << 30,
            max_control_line: 1 << 20,
        }
    }
}

/// An operation other than a whole message.
pub(super) enum Control {
    Info(Box<ServerInfo>),
    Ping,
    Pong,
    Error(ServerError),
    Oversize(Output),
    /// Bytes were consumed that mean nothing.
    Nothing,
}

pub(super) enum Frame {
    Message(Sid, Received),
    Control(Control),
    Incomplete,
}

#[derive(Debug)]
pub(super) struct Reader {
    scanner: LineScanner,
    max_message: usize,
    max_skipped_message: usize,
    state: State,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Line,
    /// The message at the front has this length, line included.
    Payload(usize),
    /// This many bytes of a payload are left to skip, and then its CRLF.
    Skipping(usize),
}

impl Reader {
    pub(super) fn new(limits: InboundLimits) -> Self {
        Self {
            scanner: LineScanner::new(limits.max_control_line.min(CEILING)),
            max_message: limits.max_message.min(CEILING),
            max_skipped_message: limits.max_skipped_message,
            state: State::Line,
        }
    }

    #[inline(always)]
    pub(super) fn next(&mut self, inbound: &mut Inbound) -> Result<Frame, Cause> {
        let input = inbound.bytes();
        match self.state {
            State::Line => {}
            State::Payload(length) if input.len() < length => return Ok(Frame::Incomplete),
            State::Payload(_) => self.state = State::Line,
            State::Skipping(left) => return self.skip(left, inbound),
        }
        let Some(line) = self.scanner.find(input).map_err(broken)? else {
            return Ok(Frame::Incomplete);
        };
        let head = match ServerLine::parse_line(line).map_err(broken)? {
            ServerOp::Msg(head) if head.sizes.total() <= self.max_message => head,
            other => {
                let control = self.control(other)?;
                inbound.consume(line.len());
                return Ok(Frame::Control(control));
            }
        };
        let length = line.len() + head.sizes.after_line();
        let Some(msg) = head.with_payload(&input[line.len()..]).map_err(broken)? else {
            self.state = State::Payload(length);
            inbound.expect(length);
            return Ok(Frame::Incomplete);
        };
        let frame = match Sid::parse(msg.sid) {
            Some(sid) => Frame::Message(sid, Received::new(inbound, &msg)),
            None => Frame::Control(Control::Nothing),
        };
        inbound.consume(length);
        Ok(frame)
    }

    /// The means to read on after a message for `sid`.
    #[inline(always)]
    pub(super) fn run(&self, sid: Sid) -> Run {
        Run {
            scanner: self.scanner.clone(),
            max_message: self.max_message,
            sid,
        }
    }

    #[cold]
    fn control(&mut self, line: ServerLine<'_>) -> Result<Control, Cause> {
        Ok(match line {
            ServerOp::Info(json) => match ServerInfo::parse(json) {
                Ok(info) => Control::Info(Box::new(info)),
                Err(error) => return Err(Cause::Protocol(format!("{error}"))),
            },
            ServerOp::Msg(head) => self.oversize(head)?,
            ServerOp::Ping => Control::Ping,
            ServerOp::Pong => Control::Pong,
            ServerOp::Ok => Control::Nothing,
            ServerOp::Err(text) => Control::Error(ServerError::classify(text)),
        })
    }

    fn oversize(&mut self, head: MsgLine<'_>) -> Result<Control, Cause> {
        let (size, limit) = (head.sizes.total(), self.max_skipped_message);
        if size > limit {
            return Err(Cause::Protocol(format!(
                "a message announces {size} bytes, over the limit of {limit} for skipping one"
            )));
        }
        self.state = State::Skipping(size);
        Ok(Sid::parse(head.sid).map_or(Control::Nothing, |sid| {
            Control::Oversize(Output::Skipped {
                sid,
                subject: head.subject.into(),
                reply: head.reply.map(Into::into),
                size,
            })
        }))
    }

    #[cold]
    fn skip(&mut self, left: usize, inbound: &mut Inbound) -> Result<Frame, Cause> {
        let skipped = left.min(inbound.bytes().len());
        inbound.consume(skipped);
        self.state = State::Skipping(left - skipped);
        match inbound.bytes().first_chunk() {
            None => Ok(Frame::Incomplete),
            Some(CRLF) => {
                inbound.consume(CRLF.len());
                self.state = State::Line;
                Ok(Frame::Control(Control::Nothing))
            }
            Some(_) => Err(broken(ParseError::BadPayloadEnd)),
        }
    }
}

/// Reads the messages for one subscription that follow each other, at less cost than a [`Reader`].
pub(crate) struct Run {
    scanner: LineScanner,
    max_message: usize,
    sid: Sid,
}

impl Run {
    /// Consumes the message at the front, if it is whole, is for the same subscription and takes at
    /// most `room` bytes. Anything else, faults included, is left for the reader, and ends the run.
    #[inline(always)]
    pub(crate) fn next(&mut self, inbound: &mut Inbound, room: usize) -> Option<Received> {
        let (msg, length) = self.peek(inbound).filter(|(_, length)| *length <= room)?;
        let message = Received::new(inbound, &msg);
        inbound.consume(length);
        Some(message)
    }

    /// The same message where it lies, and how much to consume for it.
    #[inline(always)]
    pub(crate) fn peek<'a>(&mut self, inbound: &'a Inbound) -> Option<(Msg<'a>, usize)> {
        let input = inbound.bytes();
        if let Ok(Some(line)) = self.scanner.find(input)
            && let Ok(ServerOp::Msg(head)) = ServerLine::parse_line(line)
            && head.sizes.total() <= self.max_message
            && Sid::parse(head.sid) == Some(self.sid)
            && let Ok(Some(msg)) = head.with_payload(&input[line.len()..])
        {
            return Some((msg, line.len() + head.sizes.after_line()));
        }
        None
    }
}

#[cold]
fn broken(error: ParseError) -> Cause {
    Cause::Protocol(format!("{error}"))
}
