//! Subscriptions and gathered replies.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;

use super::{Error, Received, proto};
use crate::Items;

/// The messages of a subscription, as a [`Stream`] and as a blocking iterator. Dropping it
/// unsubscribes.
///
/// It goes on after [`Error::Dropped`] and [`Error::TooLarge`]. Any other error is its last item.
#[derive(Debug)]
#[must_use = "dropping it unsubscribes"]
pub struct Subscription(pub(super) Items<proto::Client, proto::Subscription>);

impl Subscription {
    /// Ends it after the messages that have arrived. Those still on their way are lost.
    pub fn unsubscribe(&self) {
        (self.0.handle()).update(|client| client.unsubscribe(self.0.source()));
    }

    /// Ends it once it has had `count` messages since it was made.
    pub fn unsubscribe_after(&self, count: u64) {
        (self.0.handle()).update(|client| client.unsubscribe_after(self.0.source(), count));
    }

    /// Ends it after every message that the server has sent for it: go on reading until `None`.
    /// If the link or the deadline cuts that short, the last item says so.
    pub fn drain(&self) {
        (self.0.handle()).update(|client| client.drain_subscription(self.0.source()));
    }
}

/// The replies to one request, as a [`Stream`] and as a blocking iterator. See
/// [`proto::Replies`] for how it ends.
#[derive(Debug)]
#[must_use = "dropping it gives up on the replies"]
pub struct Replies(pub(super) Items<proto::Client, proto::Replies>);

macro_rules! message_streams {
    ($($stream:ident),*) => {$(
        impl $stream {
            /// The next message, or `None` at the end. Dropping the future loses nothing.
            #[inline]
            #[expect(clippy::should_implement_trait, reason = "as on any async stream")]
            pub fn next(&mut self) -> impl Future<Output = Option<Result<Received, Error>>> + Unpin {
                self.0.next()
            }

            /// The messages as an iterator that blocks this thread.
            #[inline]
            pub fn blocking(&mut self) -> impl Iterator<Item = Result<Received, Error>> {
                self.0.blocking()
            }
        }

        impl Stream for $stream {
            type Item = Result<Received, Error>;

            #[inline]
            fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
                self.get_mut().0.poll_next(cx.waker())
            }
        }
    )*};
}

message_streams!(Subscription, Replies);
