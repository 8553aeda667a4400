//! Frames: a seven-byte head, a payload and an end marker.

use alloc::vec::Vec;

use super::method::{BasicDeliver, Method, split_ids};
use super::properties::PropertiesRef;
use super::wire::{Reader, Writer};
use super::{DecodeError, EncodeError};

/// What a client sends before its first frame.
pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x00\x09\x01";

/// A whole heartbeat frame.
pub const HEARTBEAT: [u8; 8] = [Kind::Heartbeat as u8, 0, 0, 0, 0, 0, 0, FRAME_END];

/// The last byte of every frame.
pub const FRAME_END: u8 = 0xCE;

/// The bytes before a frame's payload.
pub const HEAD_LEN: usize = 7;

/// The bytes of a frame that are not payload. `frame_max` includes them.
pub const OVERHEAD: usize = HEAD_LEN + 1;

/// The only class that carries content.
const BASIC_CLASS: u16 = 60;

/// One frame, with its channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// A method.
    Method(u16, Method<'a>),
    /// The size and properties of a message.
    Header(u16, ContentHeader<'a>),
    /// A piece of a message's body.
    Body(u16, &'a [u8]),
    /// A sign of life.
    Heartbeat,
}

impl<'a> Frame<'a> {
    /// Parses the frame at the start of `input` and gives its length, or `None` if it is not all
    /// there yet. To limit its size before it has arrived, use [`Head::parse`].
    #[inline(always)]
    pub fn parse(input: &'a [u8]) -> Result<Option<(Self, usize)>, DecodeError> {
        let Some(head) = Head::parse(input)? else {
            return Ok(None);
        };
        let Some(payload) = head.payload(input)? else {
            return Ok(None);
        };
        let frame = match head.kind {
            // The one that comes with every message is built in place, and not moved there.
            Kind::Method if let Ok((BasicDeliver::IDS, args)) = split_ids(payload) => {
                Self::Method(head.channel, BasicDeliver::parse(args)?.into())
            }
            Kind::Method => Self::Method(head.channel, Method::parse(payload)?),
            Kind::Header => Self::Header(head.channel, ContentHeader::parse(payload)?),
            Kind::Body => Self::Body(head.channel, payload),
            Kind::Heartbeat if head.channel == 0 && payload.is_empty() => Self::Heartbeat,
            Kind::Heartbeat => return Err(DecodeError::BadHeartbeat),
        };
        Ok(Some((frame, payload.len() + OVERHEAD)))
    }

    /// Appends the frame. On error `out` is unchanged.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        match *self {
            Self::Method(channel, ref method) => method.encode(channel, out),
            Self::Header(channel, ref header) => header.encode(channel, out),
            Self::Body(channel, body) => write(Kind::Body, channel, out, |w| w.raw(body)),
            Self::Heartbeat => write(Kind::Heartbeat, 0, out, |_| Ok(())),
        }
    }
}

/// Something that is sent as one frame on a channel.
pub trait Encode {
    /// Appends the whole frame. On error `out` is unchanged.
    fn encode(&self, channel: u16, out: &mut Vec<u8>) -> Result<(), EncodeError>;
}

/// The type of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// See [`Frame::Method`].
    Method = 1,
    /// See [`Frame::Header`].
    Header = 2,
    /// See [`Frame::Body`].
    Body = 3,
    /// See [`Frame::Heartbeat`].
    Heartbeat = 8,
}

/// The start of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// What the payload is.
    pub kind: Kind,
    /// The channel, or 0 for the connection itself.
    pub channel: u16,
    /// The length of the payload.
    pub size: u32,
}

impl Head {
    /// Parses the head at the start of `input`, or gives `None` while that is too short.
    #[inline(always)]
    pub fn parse(input: &[u8]) -> Result<Option<Self>, DecodeError> {
        let Some(head) = input.first_chunk::<HEAD_LEN>() else {
            return Ok(None);
        };
        let mut reader = Reader::new(head);
        let kind = match reader.octet("frame type")? {
            1 => Kind::Method,
            2 => Kind::Header,
            3 => Kind::Body,
            8 => Kind::Heartbeat,
            other => return Err(DecodeError::UnknownFrameType(other)),
        };
        let channel = reader.short("frame channel")?;
        let size = reader.long("frame size")?;
        Ok(Some(Self {
            kind,
            channel,
            size,
        }))
    }

    /// The payload of the frame that starts `input` with this head, once the end marker is there.
    #[inline]
    pub fn payload(self, input: &[u8]) -> Result<Option<&[u8]>, DecodeError> {
        let rest = input.get(HEAD_LEN..).unwrap_or_default();
        match rest.split_at_checked(self.size as usize) {
            Some((payload, [FRAME_END, ..])) => Ok(Some(payload)),
            Some((_, [other, ..])) => Err(DecodeError::BadFrameEnd(*other)),
            _ => Ok(None),
        }
    }

    /// The head as it is sent.
    #[inline]
    pub fn to_bytes(self) -> [u8; HEAD_LEN] {
        let [c0, c1] = self.channel.to_be_bytes();
        let [s0, s1, s2, s3] = self.size.to_be_bytes();
        [self.kind as u8, c0, c1, s0, s1, s2, s3]
    }
}

/// What comes between a message's method and its body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    /// The length of the body. No body frame follows if it is 0.
    pub body_size: u64,
    /// The properties, still encoded.
    pub properties: PropertiesRef<'a>,
}

impl<'a> ContentHeader<'a> {
    /// Parses a header frame's payload, without looking inside the properties: a fault there
    /// concerns one message and not the connection.
    #[inline(always)]
    pub fn parse(payload: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(payload);
        match reader.short("content header class")? {
            BASIC_CLASS => {}
            other => return Err(DecodeError::UnknownContentClass(other)),
        }
        reader.short("content header weight")?;
        let body_size = reader.longlong("content header body size")?;
        Ok(Self {
            body_size,
            properties: PropertiesRef::new(reader.rest()),
        })
    }
}

impl Encode for ContentHeader<'_> {
    #[inline]
    fn encode(&self, channel: u16, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        write(Kind::Header, channel, out, |w| {
            w.short("class", BASIC_CLASS)?;
            w.short("weight", 0)?;
            w.longlong("body size", self.body_size)?;
            w.raw(self.properties.as_bytes())
        })
    }
}

/// Appends a frame around whatever `payload` writes.
#[inline]
pub(super) fn write(
    kind: Kind,
    channel: u16,
    out: &mut Vec<u8>,
    payload: impl FnOnce(&mut Writer<'_>) -> Result<(), EncodeError>,
) -> Result<(), EncodeError> {
    Writer::atomically(out, |w| {
        let [high, low] = channel.to_be_bytes();
        w.raw(&[kind as u8, high, low])?;
        let size = w.open_length();
        payload(w)?;
        w.close_length("frame payload", size)?;
        w.raw(&[FRAME_END])
    })
}
