//! The messages of a consumer.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;

use super::{Delivery, Error, Handle, Machine, proto};
use crate::handle::{Attached, Items};

/// The messages of a consumer, as a [`Stream`] and as a blocking iterator.
///
/// See [`proto::Messages`] for how it ends. Dropping it gives the unread messages back to the server.
#[derive(Debug)]
#[must_use = "dropping it stops consuming"]
pub struct Messages(Items<Machine, Attached<Machine, proto::Messages>>);

impl Messages {
    pub(super) fn new(handle: Handle, source: proto::Messages) -> Self {
        Self(Attached::items(handle, source))
    }

    /// The next message, or `None` at the end. Dropping the future loses nothing.
    #[inline]
    #[expect(clippy::should_implement_trait, reason = "as on any async stream")]
    pub fn next(&mut self) -> impl Future<Output = Option<Result<Delivery, Error>>> + Unpin {
        self.0.next()
    }

    /// The messages as an iterator that blocks this thread.
    #[inline]
    pub fn blocking(&mut self) -> impl Iterator<Item = Result<Delivery, Error>> {
        self.0.blocking()
    }

    /// Asks for no more, and ends it after every message that the server has sent: go on reading
    /// until `None`.
    pub fn drain(&self) {
        (self.0.handle()).update(|client| self.0.source().bare.drain(client));
    }

    /// As [`proto::Messages::demand`].
    pub fn demand(&self, count: usize) {
        (self.0.handle()).update(|client| self.0.source().bare.demand(client, count));
    }

    /// How many messages were waiting when an ordered consumer was created, or when the
    /// information about any other was read.
    pub fn initial_pending(&self) -> u64 {
        self.0.source().bare.initial_pending()
    }
}

impl Stream for Messages {
    type Item = Result<Delivery, Error>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().0.poll_next(cx.waker())
    }
}
