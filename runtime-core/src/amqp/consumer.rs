//! Consumers.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use futures_core::Stream;

use super::proto::{self, ops};
use super::{Call, ConsumeError, Delivery, Handle};
use crate::handle::{Attached, Items};

type Item = Result<Delivery, ConsumeError>;

/// The deliveries of a queue, as a [`Stream`] and as a blocking iterator. It outlasts channels and
/// connections, and ends after a [`cancel`](Self::cancel) or with the client.
///
/// Dropping it requeues what it has not handed over. The rest can still be settled.
#[derive(Debug)]
#[must_use = "dropping it stops consuming"]
pub struct Consumer(Items<proto::Client, Attached<proto::Client, proto::Consumer>>);

impl Consumer {
    pub(super) fn new(handle: Handle, consumer: proto::Consumer) -> Self {
        Self(Attached::items(handle, consumer))
    }

    /// The next delivery, or `None` at the end. Dropping the future loses nothing.
    #[inline]
    #[expect(clippy::should_implement_trait, reason = "as on any async stream")]
    pub fn next(&mut self) -> impl Future<Output = Option<Item>> + Unpin {
        self.0.next()
    }

    /// The deliveries as an iterator that blocks this thread.
    #[inline]
    pub fn blocking(&mut self) -> impl Iterator<Item = Item> {
        self.0.blocking()
    }

    /// Stops the broker's deliveries. Those that have arrived are still yielded, and then it ends.
    pub fn cancel(&self) -> Call<'_, ops::Control> {
        self.0.handle().call(ops::cancel(&self.0.source().bare))
    }

    /// Has the broker requeue every unsettled delivery. Those that you hold become stale.
    pub fn recover(&self) -> Call<'_, ops::Control> {
        self.0.handle().call(ops::recover(&self.0.source().bare))
    }

    #[inline(always)]
    pub(super) fn step(&mut self, waker: &Waker) -> Poll<Option<Item>> {
        self.0.poll_next(waker)
    }
}

impl Stream for Consumer {
    type Item = Item;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        self.get_mut().step(cx.waker())
    }
}
