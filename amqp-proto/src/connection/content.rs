//! Turning a method, a header and body frames into a message.
//!
//! A message whose frames lie side by side, with at most one body frame, becomes a view of the read
//! buffer. Any other is copied together in an [`Assembly`].
//!
//! ```text
//! method -> Header -> Body -> complete        an empty body completes at the header
//!              +----> Skip                    a body past the limit is reported at the header
//! ```

use alloc::format;
use alloc::vec::Vec;
use core::num::NonZeroU32;

use exuvia_link::Cause;
use exuvia_link::parts::Stock;

use super::violation;
use crate::codec::DecodeError;
use crate::codec::frame::{ContentHeader, HEAD_LEN};
use crate::codec::method::{BasicDeliver, BasicGetOk, BasicReturn};
use crate::message::Layout;
use crate::{Limits, Received};

/// The class and method ids that start a method's payload.
const IDS_LEN: usize = 4;
/// What a header's payload holds before the properties.
const HEADER_PREFIX: usize = 12;

/// Why a message is being sent.
#[derive(Clone, Copy, Debug)]
pub(super) enum Purpose {
    Deliver(u64),
    Get(u64),
    Return,
}

impl Purpose {
    /// Parses a method that content follows, or gives `None` for any other. The layout counts from
    /// the start of the method's frame.
    #[inline(always)]
    pub(super) fn parse(
        ids: (u16, u16),
        args: &[u8],
    ) -> Result<Option<(Self, Layout)>, DecodeError> {
        let (purpose, before_exchange) = match ids {
            BasicDeliver::IDS => {
                let it = BasicDeliver::parse(args)?;
                let before = 1 + it.consumer_tag.len() + 9;
                (Self::Deliver(it.delivery_tag), before)
            }
            BasicGetOk::IDS => {
                let it = BasicGetOk::parse(args)?;
                (Self::Get(it.delivery_tag), 9)
            }
            BasicReturn::IDS => {
                let it = BasicReturn::parse(args)?;
                (Self::Return, 3 + it.reply_text.len())
            }
            _ => return Ok(None),
        };
        let layout = Layout {
            exchange: (HEAD_LEN + IDS_LEN + before_exchange) as u32,
            ..Layout::default()
        };
        Ok(Some((purpose, layout)))
    }
}

/// Where the properties are, for a header frame at `at` with a payload of `size` bytes.
#[inline]
pub(super) fn properties_in(at: usize, size: usize) -> (u32, u32) {
    let payload = at + HEAD_LEN;
    ((payload + HEADER_PREFIX) as u32, (payload + size) as u32)
}

/// A message that is being copied together.
#[derive(Debug)]
pub(super) struct Assembly {
    purpose: Purpose,
    layout: Layout,
    bytes: Vec<u8>,
    stage: Stage,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Header,
    Body { missing: usize },
    Skip { missing: usize },
}

impl Assembly {
    pub(super) fn new(purpose: Purpose, layout: Layout, method_frame: &[u8]) -> Self {
        Self {
            purpose,
            layout,
            bytes: method_frame.to_vec(),
            stage: Stage::Header,
        }
    }

    pub(super) fn header(
        &mut self,
        payload: &[u8],
        limits: &Limits,
        stock: &mut Stock,
    ) -> Result<Option<(Purpose, Received)>, Cause> {
        if !matches!(self.stage, Stage::Header) {
            return Err(violation("a second content header for one message"));
        }
        let header = ContentHeader::parse(payload).map_err(violation)?;
        let (size, limit) = (header.body_size, limits.max_skipped_message.min(1 << 31));
        if size > limit as u64 {
            return Err(violation(format!(
                "a body of {size} bytes was announced, and the limit max_skipped_message is {limit}"
            )));
        }
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(header.properties.as_bytes());
        let end = self.bytes.len() as u32;
        (self.layout.properties, self.layout.body) = ((start, end), (end, end));
        let missing = size as usize;
        if missing > limits.max_message {
            self.stage = Stage::Skip { missing };
            self.layout.skipped = NonZeroU32::new(size as u32);
            return Ok(Some(self.finish(stock)));
        }
        self.stage = Stage::Body { missing };
        if let Some(mut used) = stock.take(self.bytes.len() + missing) {
            used.clone_from(&self.bytes);
            self.bytes = used;
        }
        Ok((missing == 0).then(|| self.finish(stock)))
    }

    pub(super) fn body(
        &mut self,
        piece: &[u8],
        stock: &mut Stock,
    ) -> Result<Option<(Purpose, Received)>, Cause> {
        let (Stage::Body { missing } | Stage::Skip { missing }) = &mut self.stage else {
            return Err(violation("a body frame before its content header"));
        };
        let overrun = || violation("more body bytes than the content header announced");
        let left = missing.checked_sub(piece.len()).ok_or_else(overrun)?;
        *missing = left;
        if matches!(self.stage, Stage::Skip { .. }) {
            return Ok(None);
        }
        if self.bytes.capacity() - self.bytes.len() < piece.len() {
            // Doubling follows what has arrived; the announced size only caps it.
            let ahead = left.min(self.bytes.len() + piece.len());
            self.bytes.reserve_exact(piece.len() + ahead);
        }
        self.bytes.extend_from_slice(piece);
        self.layout.body.1 = self.bytes.len() as u32;
        Ok((left == 0).then(|| self.finish(stock)))
    }

    /// Whether no further frame belongs to the message.
    pub(super) fn is_complete(&self) -> bool {
        matches!(
            self.stage,
            Stage::Body { missing: 0 } | Stage::Skip { missing: 0 }
        )
    }

    fn finish(&mut self, stock: &mut Stock) -> (Purpose, Received) {
        let view = stock.lend(core::mem::take(&mut self.bytes));
        (self.purpose, Received::new(view, self.layout))
    }
}
