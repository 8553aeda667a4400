//! A message as it is kept until it is confirmed.
//!
//! That is its method and header frames on channel 0, then the bare body unless that is chained.
//! The channel and the body frames are filled in at each send, since both can change.

use alloc::vec::Vec;

use bytes::Bytes;
use exuvia_link::Batch;
use exuvia_link::parts::Stored;

use super::outgoing::Held;
use crate::codec::frame::{FRAME_END, HEAD_LEN, Head, Kind, OVERHEAD};
use crate::codec::method::{BasicPublish, Encode};
use crate::codec::properties::{PERSISTENT, PropertiesRef};
use crate::{Invalid, Message, Received, ValueRef};

/// The head, the class and method ids, and a reserved field.
const EXCHANGE_AT: usize = HEAD_LEN + 6;
/// The head, the class, the weight and the body size.
const PROPERTIES_AT: usize = HEAD_LEN + 12;

const CONTENT_TYPE: u8 = 0x80;
const CONTENT_ENCODING: u8 = 0x40;
const HEADERS: u8 = 0x20;
const DELIVERY_MODE: u8 = 0x10;

impl Message<'_> {
    /// The body, if it is to be kept by reference rather than encoded.
    #[inline]
    pub fn chained(&self) -> Option<Bytes> {
        self.body.chained()
    }

    /// Validates the message and appends it in the form that [`Encoded`] reads, leaving out the
    /// body if it `is_chained`. On error, `out` may end in a part of it.
    #[inline]
    pub fn encode(
        &self,
        is_chained: bool,
        frame_max: u32,
        out: &mut Vec<u8>,
    ) -> Result<(), Invalid> {
        let publish = BasicPublish {
            exchange: &self.exchange.0,
            routing_key: &self.routing_key.0,
            mandatory: self.mandatory,
            immediate: false,
        };
        publish.encode(0, out)?;

        let header_at = out.len();
        let mut header = [0; PROPERTIES_AT];
        (header[0], header[HEAD_LEN + 1]) = (Kind::Header as u8, BasicPublish::IDS.0 as u8);
        header[HEAD_LEN + 4..].copy_from_slice(&(self.body.len() as u64).to_be_bytes());
        out.extend_from_slice(&header);
        match &self.properties {
            Held::None => out.extend_from_slice(&[DELIVERY_MODE, 0, self.delivery_mode]),
            _ => self.encode_properties(out)?,
        }
        out.push(FRAME_END);
        let size = out.len() - header_at;
        check_frame(size, frame_max)?;
        let payload = (size - OVERHEAD) as u32;
        out[header_at + 3..header_at + HEAD_LEN].copy_from_slice(&payload.to_be_bytes());

        if !is_chained {
            out.extend_from_slice(&self.body);
        }
        Ok(())
    }

    fn encode_properties(&self, out: &mut Vec<u8>) -> Result<(), Invalid> {
        let start = out.len();
        match &self.properties {
            Held::Borrowed(properties) => properties.encode(out)?,
            Held::Owned(properties) => properties.encode(out)?,
            Held::Encoded(bytes) if PropertiesRef::new(bytes).decode().is_ok() => {
                out.extend_from_slice(bytes);
            }
            _ => return Err(Invalid::Rule("the copied properties cannot be decoded")),
        }
        let flags = out[start];
        if flags & DELIVERY_MODE == 0 {
            // Patching the bytes spares a copy of properties that many messages share.
            let mut at = start + 2;
            for short_string in [CONTENT_TYPE, CONTENT_ENCODING] {
                if flags & short_string != 0 {
                    at += 1 + usize::from(out[at]);
                }
            }
            if flags & HEADERS != 0 {
                at += 4 + length_at(out, at);
            }
            out[start] |= DELIVERY_MODE;
            out.insert(at, self.delivery_mode);
        }
        Ok(())
    }
}

/// What [`Message::encode`] wrote.
#[derive(Clone, Copy, Debug)]
pub struct Encoded<'a> {
    frames: &'a [u8],
    header_at: usize,
    inline: &'a [u8],
    chained: Option<&'a Bytes>,
}

impl<'a> Encoded<'a> {
    /// Reads one message, with its body if that was chained.
    ///
    /// # Panics
    /// If `bytes` is not what [`Message::encode`] wrote.
    #[inline]
    pub fn new(bytes: &'a [u8], chained: Option<&'a Bytes>) -> Self {
        let header_at = length_at(bytes, 3) + OVERHEAD;
        let (frames, inline) =
            bytes.split_at(header_at + length_at(bytes, header_at + 3) + OVERHEAD);
        Self {
            frames,
            header_at,
            inline,
            chained,
        }
    }

    /// Appends the message's frames for `channel`, unless its header does not fit `frame_max`.
    #[inline(always)]
    pub fn write(&self, channel: u16, frame_max: u32, out: &mut Batch) -> Result<(), Invalid> {
        check_frame(self.frames.len() - self.header_at, frame_max)?;
        let bytes = out.bytes();
        let start = bytes.len();
        bytes.extend_from_slice(self.frames);
        for frame in [start, start + self.header_at] {
            bytes[frame + 1..frame + 3].copy_from_slice(&channel.to_be_bytes());
        }
        let mut rest = self.body();
        while !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(rest.len().min(frame_max as usize - OVERHEAD));
            let head = Head {
                kind: Kind::Body,
                channel,
                size: piece.len() as u32,
            };
            out.bytes().extend_from_slice(&head.to_bytes());
            match self.chained {
                Some(body) => out.chain(body.slice_ref(piece)),
                None => out.bytes().extend_from_slice(piece),
            }
            out.bytes().push(FRAME_END);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn exchange(&self) -> &'a [u8] {
        super::received::short_string(self.frames, EXCHANGE_AT)
    }

    pub(crate) fn routing_key(&self) -> &'a [u8] {
        super::received::short_string(self.frames, EXCHANGE_AT + 1 + self.exchange().len())
    }

    #[inline]
    pub(crate) fn is_mandatory(&self) -> bool {
        self.frames[self.header_at - 2] & 1 != 0
    }

    /// Whether its route may depend on something that a return leaves out. A return could then be
    /// taken for that of another message, so it has to be in flight alone.
    #[inline]
    pub(crate) fn has_hidden_route(&self) -> bool {
        self.frames[self.header_at + PROPERTIES_AT] & HEADERS != 0
            && self.is_mandatory()
            && self.get_header("BCC").is_some()
    }

    pub(crate) fn get_header(&self, name: &str) -> Option<ValueRef<'a>> {
        self.properties().decode().ok()?.headers?.get(name)
    }

    /// Everything that is sent. It is equal for identical messages, chained or not.
    pub(crate) fn get_content(&self) -> [&'a [u8]; 2] {
        [self.frames, self.body()]
    }

    /// Whether `returned` has this message's address and body.
    pub(crate) fn may_be(&self, returned: &Received) -> bool {
        self.is_mandatory()
            && self.routing_key() == returned.routing_key()
            && self.exchange() == returned.exchange()
            && match returned.skipped() {
                Some(size) => size == self.body().len() as u64,
                None => self.body() == returned.body(),
            }
    }

    pub(crate) fn to_message(self) -> Message<'a> {
        Message {
            exchange: self.exchange().into(),
            routing_key: self.routing_key().into(),
            body: self.chained.map_or(self.inline.into(), Into::into),
            properties: Held::Encoded(self.properties().as_bytes().into()),
            delivery_mode: PERSISTENT,
            mandatory: self.is_mandatory(),
        }
    }

    pub(crate) fn properties(&self) -> PropertiesRef<'a> {
        PropertiesRef::new(&self.frames[self.header_at + PROPERTIES_AT..self.frames.len() - 1])
    }

    #[inline]
    pub(crate) fn body(&self) -> &'a [u8] {
        self.chained.map_or(self.inline, |body| body)
    }
}

impl<'a> From<&Stored<'a>> for Encoded<'a> {
    #[inline]
    fn from(stored: &Stored<'a>) -> Self {
        Self::new(stored.bytes, stored.chained)
    }
}

/// Refuses a frame of `size` bytes in all if the broker would close the connection for it.
#[inline]
pub(crate) fn check_frame(size: usize, max: u32) -> Result<(), Invalid> {
    if size > max as usize {
        return Err(Invalid::FrameTooLarge { size, max });
    }
    Ok(())
}

#[inline]
fn length_at(bytes: &[u8], at: usize) -> usize {
    let bytes = &bytes[at..at + 4];
    u32::from_be_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]) as usize
}
