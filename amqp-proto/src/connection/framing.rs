//! Finding whole frames and whole messages, within limits.

use alloc::format;

use exuvia_link::Cause;

use super::content::properties_in;
use super::violation;
use crate::codec::frame::{ContentHeader, FRAME_END, HEAD_LEN, Head, Kind, OVERHEAD};
use crate::message::Layout;

/// The least that a method frame may take, since `connection.start` comes before any tuning.
const METHOD_FRAME_MIN: usize = 128 << 10;

/// The result of looking for something in the bytes that have arrived.
pub(super) enum Found<T> {
    It(T),
    /// Nothing can be done until there are this many bytes.
    Needs(usize),
}

#[derive(Clone, Copy)]
pub(super) struct FrameLimits {
    pub(super) frame_max: usize,
    pub(super) header_max: usize,
    pub(super) message_max: usize,
}

impl FrameLimits {
    /// The frame at the start of `bytes`. One past its limit is refused at its head.
    #[inline(always)]
    pub(super) fn frame(self, bytes: &[u8]) -> Result<Found<(Head, &[u8])>, Cause> {
        let Some(head) = Head::parse(bytes).map_err(violation)? else {
            return Ok(Found::Needs(OVERHEAD));
        };
        let (limit, name) = self.limit(head.kind);
        if head.size as usize > limit {
            return Err(oversize(head, name, limit));
        }
        Ok(match head.payload(bytes).map_err(violation)? {
            Some(payload) => Found::It((head, payload)),
            None => Found::Needs(head.size as usize + OVERHEAD),
        })
    }

    /// The payload of the frame at the start of `bytes`, if it is a sound one of this `kind` and
    /// `channel`. Any other is left for [`frame`](Self::frame) to judge.
    #[inline(always)]
    pub(super) fn payload_of(self, kind: Kind, channel: u16, bytes: &[u8]) -> Found<Option<&[u8]>> {
        let Some(&[first, c0, c1, ref size @ ..]) = bytes.first_chunk::<HEAD_LEN>() else {
            return Found::Needs(OVERHEAD);
        };
        let size = u32::from_be_bytes(*size);
        if (first, u16::from_be_bytes([c0, c1])) != (kind as u8, channel)
            || size as usize > self.limit(kind).0
        {
            return Found::It(None);
        }
        match bytes[HEAD_LEN..].split_at_checked(size as usize) {
            Some((payload, [end, ..])) => Found::It((*end == FRAME_END).then_some(payload)),
            _ => Found::Needs(size as usize + OVERHEAD),
        }
    }

    /// The length of the message whose method ends at `at`, if its frames are sound and lie side by
    /// side. Waiting for them holds nothing up, as they are the next bytes either way.
    #[inline(always)]
    pub(super) fn side_by_side(
        self,
        bytes: &[u8],
        (channel, mut at): (u16, usize),
        layout: &mut Layout,
    ) -> Found<Option<usize>> {
        let payload = match self.payload_of(Kind::Header, channel, &bytes[at..]) {
            Found::It(Some(payload)) => payload,
            Found::It(None) => return Found::It(None),
            Found::Needs(length) => return Found::Needs(at + length),
        };
        let Ok(ContentHeader { body_size, .. }) = ContentHeader::parse(payload) else {
            return Found::It(None);
        };
        layout.properties = properties_in(at, payload.len());
        at += payload.len() + OVERHEAD;
        if body_size == 0 {
            return Found::It(Some(at));
        }
        if body_size > self.frame_max.min(self.message_max) as u64 {
            return Found::It(None);
        }
        let body = match self.payload_of(Kind::Body, channel, &bytes[at..]) {
            Found::It(Some(body)) if body.len() as u64 == body_size => body,
            Found::It(_) => return Found::It(None),
            Found::Needs(length) => return Found::Needs(at + length),
        };
        at += body.len() + OVERHEAD;
        layout.body = ((at - 1 - body.len()) as u32, (at - 1) as u32);
        Found::It(Some(at))
    }

    /// The largest payload of a frame, and the name of that limit.
    #[inline(always)]
    fn limit(self, kind: Kind) -> (usize, &'static str) {
        match kind {
            Kind::Header => (self.header_max, "max_header_frame"),
            Kind::Method => (self.frame_max.max(METHOD_FRAME_MIN), "frame_max"),
            Kind::Body | Kind::Heartbeat => (self.frame_max, "frame_max"),
        }
    }
}

#[cold]
fn oversize(head: Head, name: &str, limit: usize) -> Cause {
    let (kind, size) = (head.kind, head.size);
    violation(format!(
        "a {kind:?} frame of {size} bytes was announced, and the limit {name} is {limit}"
    ))
}
