//! Publishers and their confirms.

use std::borrow::Borrow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use exuvia_link::{Operation, Step};

use super::proto::{self, ConfirmMark, PublisherId, ops};
use super::{Call, Confirmed, Handle, Message, PublishError, PublishLimits};
use crate::Owned;

/// An ordered stream of confirmed publishes. It outlasts channels and connections.
///
/// Clones share it. Dropping the last one cancels nothing that was queued.
#[derive(Clone, Debug)]
pub struct Publisher(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    handle: Handle,
    id: PublisherId,
    mark: ConfirmMark,
}

impl Publisher {
    pub(super) fn new(handle: Handle, limits: Option<PublishLimits>) -> Self {
        let id = handle.update(|client| client.publisher(limits));
        let mark = handle.inspect(|client| client.confirm_mark(id));
        Self(Arc::new(Inner { handle, id, mark }))
    }

    /// Publishes a message, and waits until the broker has confirmed it. Dropping the call
    /// withdraws the message if that has never reached a socket.
    ///
    /// ```
    /// # use exuvia_runtime::amqp::*;
    /// # async fn example(publisher: Publisher) {
    /// match publisher.publish(Message::to("shop", "order.new", "one pizza")).await {
    ///     Ok(confirmed) => println!("stored; maybe twice: {}", confirmed.may_be_duplicate),
    ///     Err(error) => println!("{error}: {:?}", error.message()),
    /// }
    /// # }
    /// ```
    #[inline]
    pub fn publish<'a>(&'a self, message: Message<'a>) -> Call<'a, ops::Publish<'a>> {
        self.0.handle.call(ops::publish(self.0.id, message))
    }

    /// Queues a message, waiting only for room, so that many can be on their way at once.
    ///
    /// ```
    /// # use exuvia_runtime::amqp::*;
    /// # async fn example(publisher: Publisher) -> Result<(), Error> {
    /// for body in ["one", "two", "three"] {
    ///     publisher.enqueue(Message::to_queue("jobs", body)).await?;
    /// }
    /// publisher.flush().await?;
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn enqueue<'a>(&'a self, message: Message<'a>) -> Call<'a, Enqueue<'a>> {
        self.0.handle.call(Enqueue {
            operation: ops::enqueue(self.0.id, message),
            publisher: &self.0,
        })
    }

    /// Waits for every publish so far, and reports those that failed and were not awaited.
    pub fn flush(&self) -> Call<'_, ops::Flush> {
        self.0.handle.call(ops::flush(self.0.id))
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.handle
            .update(|client| client.close_marked_publisher(self.id));
    }
}

/// The operation of [`Publisher::enqueue`].
#[derive(Debug)]
pub struct Enqueue<'a> {
    operation: ops::Enqueue<'a>,
    publisher: &'a Arc<Inner>,
}

impl Operation<proto::Client> for Enqueue<'_> {
    type Output = Result<Confirm, PublishError>;

    #[inline(always)]
    fn advance(&mut self, client: &mut proto::Client) -> Step<Self::Output> {
        let wrap = |confirm| Confirm(Owned::new(Held(Arc::clone(self.publisher)), confirm));
        self.operation
            .advance(client)
            .map(|result| result.map(wrap))
    }

    fn cancel(&mut self, client: &mut proto::Client) {
        self.operation.cancel(client);
    }

    #[inline]
    fn weight(&self) -> usize {
        self.operation.weight()
    }
}

/// The outcome of a queued publish. `.await` it or [`wait`](Self::wait) for it.
///
/// Dropping it cancels nothing: a failure is then reported by the next flush or the close.
#[derive(Debug)]
pub struct Confirm(Owned<proto::Client, proto::Confirm, Held>);

/// Keeps the publisher from closing.
struct Held(Arc<Inner>);

impl Borrow<Handle> for Held {
    #[inline]
    fn borrow(&self) -> &Handle {
        &self.0.handle
    }
}

impl Confirm {
    /// The number of the publish. A publisher counts from zero, and never starts again.
    pub fn id(&self) -> u64 {
        self.0.operation().id()
    }

    /// Blocks this thread until the publish has its outcome.
    #[inline]
    pub fn wait(mut self) -> Result<Confirmed, PublishError> {
        self.marked().map_or_else(|| self.0.wait(), Ok)
    }

    #[inline(always)]
    fn marked(&mut self) -> Option<Confirmed> {
        (self.0).shortcut(|publisher, confirm| publisher.0.mark.outcome(confirm))
    }
}

impl Future for Confirm {
    type Output = Result<Confirmed, PublishError>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.marked() {
            Some(confirmed) => Poll::Ready(Ok(confirmed)),
            None => Pin::new(&mut self.0).poll(cx),
        }
    }
}
