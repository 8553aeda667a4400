//! Publishers and their confirms.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use exuvia_link::{Operation, Step};

use super::{
    Call, Confirmed, Context, Handle, Machine, Message, PublishError, PublisherOptions, proto,
};
use crate::Owned;

/// A window of publishes that streams acknowledge. It outlasts connections and leaders.
///
/// Clones share it. Dropping the last one cancels nothing that was queued.
#[derive(Clone, Debug)]
pub struct Publisher(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    handle: Handle,
    id: proto::Publisher,
}

impl Publisher {
    pub(super) fn new(handle: Handle, context: &Context, options: PublisherOptions) -> Self {
        let id = handle.update(|client| context.publisher(client, options));
        Self(Arc::new(Inner { handle, id }))
    }

    /// Publishes a message, and waits until a stream has it. Dropping the call withdraws the
    /// message if that has never reached a socket.
    #[inline]
    pub fn publish<'a>(&'a self, message: Message<'a>) -> Call<'a, proto::Publish<'a>> {
        self.0.handle.call(self.0.id.publish(message))
    }

    /// Queues a message, waiting only for room, so that many can be on their way at once.
    ///
    /// ```
    /// # use exuvia_runtime::nats::jetstream::*;
    /// # async fn example(js: JetStream) -> Result<(), Box<dyn std::error::Error>> {
    /// let publisher = js.publisher_with(PublisherOptions::with_ids());
    /// for body in ["one", "two", "three"] {
    ///     publisher.enqueue(Message::new("jobs", body)).await?;
    /// }
    /// publisher.flush().await?;
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn enqueue<'a>(&'a self, message: Message<'a>) -> Call<'a, Enqueue<'a>> {
        let Inner { handle, id } = &*self.0;
        handle.call(Enqueue(id.enqueue(message), handle))
    }

    /// Waits for every publish so far, and reports those that failed and were not awaited.
    pub fn flush(&self) -> Call<'_, proto::Flush> {
        self.0.handle.call(self.0.id.flush())
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.handle.update(|client| self.id.close(client));
    }
}

/// The operation of [`Publisher::enqueue`].
#[derive(Debug)]
pub struct Enqueue<'a>(proto::Enqueue<'a>, &'a Handle);

impl Operation<Machine> for Enqueue<'_> {
    type Output = Result<Confirm, PublishError>;

    #[inline(always)]
    fn advance(&mut self, client: &mut Machine) -> Step<Self::Output> {
        let wrap = |confirm| Confirm(Owned::new(self.1.clone(), confirm));
        self.0.advance(client).map(|result| result.map(wrap))
    }

    fn cancel(&mut self, client: &mut Machine) {
        self.0.cancel(client);
    }

    #[inline]
    fn weight(&self) -> usize {
        self.0.weight()
    }
}

/// The outcome of a queued publish. `.await` it or [`wait`](Self::wait) for it.
///
/// Dropping it cancels nothing: a failure is then reported by the next flush or the close.
#[derive(Debug)]
pub struct Confirm(Owned<Machine, proto::Confirm>);

impl Confirm {
    /// Blocks this thread until the publish has its outcome.
    #[inline]
    pub fn wait(self) -> Result<Confirmed, PublishError> {
        self.0.wait()
    }
}

impl Future for Confirm {
    type Output = Result<Confirmed, PublishError>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.get_mut().0).poll(cx)
    }
}
