//! A message that has arrived.

use core::fmt;
use core::num::NonZeroU32;

use bytes::Bytes;
use exuvia_link::View;

use super::Death;
use crate::codec::DecodeError;
use crate::codec::properties::{PropertiesRef, PropertyFields};
use crate::codec::table::ValueRef;

/// A message that has arrived. Cloning it is cheap, and its properties are decoded on demand, so
/// a fault in them concerns only whoever reads them.
#[derive(Clone)]
pub struct Received {
    view: View,
    layout: Layout,
}

/// Where the parts of a message are among its bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Layout {
    /// The exchange's length byte. The routing key follows the exchange.
    pub(crate) exchange: u32,
    pub(crate) properties: (u32, u32),
    pub(crate) body: (u32, u32),
    /// The size of a body that was left out.
    pub(crate) skipped: Option<NonZeroU32>,
}

impl Layout {
    #[inline]
    pub(crate) fn is_redelivered(&self, bytes: &[u8]) -> bool {
        bytes[self.get_redelivered_index()] == 1
    }

    /// The flag precedes the exchange, except in a return, where the end of a text does.
    #[inline]
    fn get_redelivered_index(&self) -> usize {
        self.exchange as usize - 1
    }
}

impl Received {
    #[inline]
    pub(crate) fn new(view: View, layout: Layout) -> Self {
        Self { view, layout }
    }

    /// The body.
    #[inline]
    pub fn body(&self) -> &[u8] {
        let (start, end) = self.layout.body;
        &self.view[start as usize..end as usize]
    }

    /// The body as [`Bytes`], without a copy.
    pub fn body_bytes(&self) -> Bytes {
        let (start, end) = self.layout.body;
        self.view.to_bytes(start as usize..end as usize)
    }

    /// The exchange that it was published to.
    #[inline]
    pub fn exchange(&self) -> &[u8] {
        short_string(&self.view, self.layout.exchange as usize)
    }

    /// The routing key. It is bytes because publishers need not send UTF-8.
    #[inline]
    pub fn routing_key(&self) -> &[u8] {
        let at = self.layout.exchange as usize + 1 + self.exchange().len();
        short_string(&self.view, at)
    }

    /// Whether the broker may have delivered it before.
    #[inline]
    pub fn is_redelivered(&self) -> bool {
        self.layout.is_redelivered(&self.view)
    }

    /// The properties, borrowed. The headers are not walked until you do so.
    #[inline]
    pub fn properties(&self) -> Result<PropertyFields<'_>, DecodeError> {
        self.raw_properties().decode()
    }

    /// The properties, still encoded.
    #[inline]
    pub fn raw_properties(&self) -> PropertiesRef<'_> {
        let (start, end) = self.layout.properties;
        PropertiesRef::new(&self.view[start as usize..end as usize])
    }

    /// The first header called `name`, if there is one that can be read.
    #[inline]
    pub fn header(&self, name: impl AsRef<[u8]>) -> Option<ValueRef<'_>> {
        self.properties().ok()?.headers?.get(name)
    }

    /// How often a quorum queue has delivered it before without success. Zero on other queues.
    pub fn delivery_count(&self) -> u64 {
        self.count("x-delivery-count").unwrap_or(0)
    }

    /// Its position in a stream.
    #[inline]
    pub fn stream_offset(&self) -> Option<u64> {
        self.count("x-stream-offset")
    }

    /// Where and why it was dead-lettered, the latest first.
    pub fn deaths(&self) -> impl Iterator<Item = Death<'_>> {
        let entries = self.header("x-death").and_then(|it| it.as_array());
        let entries = entries.unwrap_or_default().iter().flatten();
        entries.filter_map(|entry| entry.as_table().map(Death::new))
    }

    /// The size of the body, if that was past the limit and [`body`](Self::body) is empty instead.
    #[inline]
    pub fn skipped(&self) -> Option<u64> {
        self.layout.skipped.map(|size| size.get().into())
    }

    /// Its [`delivery_count`](Self::delivery_count), unless a publisher has only copied the header.
    #[inline]
    pub(crate) fn get_failure_count(&self) -> u32 {
        #[cold]
        fn read_header(message: &Received) -> u32 {
            message.delivery_count().try_into().unwrap_or(u32::MAX)
        }
        if self.is_redelivered() {
            return read_header(self);
        }
        0
    }

    /// The tag of the consumer that it was delivered to. Only a delivery has one.
    pub(crate) fn consumer_tag(&self) -> &[u8] {
        /// The frame's head, and the class and method ids.
        const TAG_OFFSET: usize = crate::codec::frame::HEAD_LEN + 4;
        short_string(&self.view, TAG_OFFSET)
    }

    /// The same delivery, marked as redelivered.
    pub(crate) fn to_redelivered(&self) -> Self {
        if self.is_redelivered() {
            return self.clone();
        }
        let mut bytes = self.view.to_vec();
        bytes[self.layout.get_redelivered_index()] = 1;
        Self::new(bytes.into(), self.layout)
    }

    /// The memory that it takes in a queue.
    #[inline]
    pub(crate) fn footprint(&self) -> usize {
        /// Its slot, and the allocations of a copied message.
        const OVERHEAD: usize = 160;
        self.view.len() + OVERHEAD
    }

    #[inline]
    fn count(&self, header: &str) -> Option<u64> {
        self.header(header)?.as_i64()?.try_into().ok()
    }
}

impl fmt::Debug for Received {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Received")
            .field("exchange", &super::Name::from(self.exchange()))
            .field("routing_key", &super::Name::from(self.routing_key()))
            .field("body_len", &self.body().len())
            .finish_non_exhaustive()
    }
}

#[inline]
pub(super) fn short_string(bytes: &[u8], at: usize) -> &[u8] {
    &bytes[at + 1..][..bytes[at].into()]
}
