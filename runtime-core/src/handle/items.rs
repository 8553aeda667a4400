//! Taking items from something long-lived, async or blocking.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::{fmt, future};

use exuvia_link::{Deadlock, EventCursor, Lifecycle, Source};
use futures_core::Stream;

use super::{Handle, Shared, Waiting};

/// The items of a [`Source`], as a [`Stream`] and as a blocking iterator. Dropping it closes the
/// source.
pub struct Items<C: Lifecycle, S: Source<C>> {
    handle: Handle<C>,
    source: S,
    waiting: Waiting,
}

impl<C: Lifecycle, S: Source<C>> Items<C, S> {
    /// Wraps a source that belongs to the client behind `handle`.
    pub fn new(handle: Handle<C>, source: S) -> Self {
        Self {
            handle,
            source,
            waiting: Waiting::default(),
        }
    }

    /// The next item, or `None` at the end. Dropping the future loses nothing.
    #[inline]
    #[expect(clippy::should_implement_trait, reason = "as on any async stream")]
    pub fn next(&mut self) -> impl Future<Output = Option<S::Item>> + Unpin {
        Next(self)
    }

    /// Blocks this thread until there is an item, or `None` at the end.
    #[inline]
    pub fn wait_next(&mut self) -> Result<Option<S::Item>, Deadlock> {
        if let Some(item) = self.source.next_buffered() {
            return Ok(Some(item));
        }
        let (handle, source, waiting) = (&self.handle, &mut self.source, &mut self.waiting);
        handle.wait(|state, waker| {
            let poll = state.poll(waiting, waker, |client| source.next(client));
            state.keep_seat();
            poll
        })
    }

    /// The items as a blocking iterator. A [`Deadlock`] is its last item.
    pub fn blocking<T, E: From<Deadlock>>(&mut self) -> impl Iterator<Item = Result<T, E>>
    where
        S: Source<C, Item = Result<T, E>>,
    {
        let mut stuck = false;
        std::iter::from_fn(move || match self.wait_next() {
            Ok(item) => item,
            Err(deadlock) => (!std::mem::replace(&mut stuck, true)).then(|| Err(deadlock.into())),
        })
    }

    /// The next item if there is one. Otherwise `waker` is woken when there may be.
    #[inline(always)]
    pub fn poll_next(&mut self, waker: &Waker) -> Poll<Option<S::Item>> {
        if let Some(item) = self.source.next_buffered() {
            return Poll::Ready(Some(item));
        }
        let mut item = None;
        self.poll_client(waker, &mut item).map(|()| item)
    }

    /// If this returned the item, a buffered one would have to go through the same memory.
    #[inline(never)]
    fn poll_client(&mut self, waker: &Waker, item: &mut Option<S::Item>) -> Poll<()> {
        let next = |client: &mut C| self.source.next(client).map(|next| *item = next);
        self.handle.poll(&mut self.waiting, waker, next)
    }

    /// The client.
    #[inline]
    pub fn handle(&self) -> &Handle<C> {
        &self.handle
    }

    /// The source.
    pub fn source(&self) -> &S {
        &self.source
    }
}

/// Unlike a `poll_fn`, this is always inlined, so that an item is built where it is used.
struct Next<'a, C: Lifecycle, S: Source<C>>(&'a mut Items<C, S>);

impl<C: Lifecycle, S: Source<C>> Future for Next<'_, C, S> {
    type Output = Option<S::Item>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.get_mut().0.poll_next(cx.waker())
    }
}

impl<C: Lifecycle, S: Source<C>> Unpin for Items<C, S> {}

impl<C: Lifecycle, S: Source<C>> Stream for Items<C, S> {
    type Item = S::Item;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        Items::poll_next(self.get_mut(), cx.waker())
    }
}

impl<C: Lifecycle, S: Source<C>> Drop for Items<C, S> {
    fn drop(&mut self) {
        let close = |client: &mut C| self.source.close(client);
        self.handle.leave(&mut self.waiting, close);
    }
}

impl<C: Lifecycle, S: Source<C>> fmt::Debug for Items<C, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Items").finish_non_exhaustive()
    }
}

/// A client's lifecycle events, starting with the oldest of the 1,024 that it keeps.
///
/// Each `Events` sees all of them. It does not keep the client open, and ends when the client has.
pub struct Events<C: Lifecycle> {
    shared: Arc<Shared<C>>,
    host: Arc<dyn super::Host<C>>,
    cursor: EventCursor,
    waiting: Waiting,
}

impl<C: Lifecycle> Events<C> {
    /// The events of the client behind `handle`.
    pub fn new(handle: &Handle<C>) -> Self {
        Self {
            shared: Arc::clone(&handle.0.shared),
            host: Arc::clone(&handle.0.host),
            cursor: EventCursor::default(),
            waiting: Waiting::default(),
        }
    }

    /// The next event, or `None` once the client has ended.
    #[expect(clippy::should_implement_trait, reason = "as on any async stream")]
    pub fn next(&mut self) -> impl Future<Output = Option<C::Event>> + Unpin {
        future::poll_fn(|cx| self.step(cx.waker()))
    }

    /// Blocks this thread until there is an event, or `None` once the client has ended.
    pub fn wait_next(&mut self) -> Result<Option<C::Event>, Deadlock> {
        let host = Arc::clone(&self.host);
        super::park::block_on(&*host, |waker| self.step(waker))
    }

    /// The next event, if there is one already.
    pub fn try_next(&mut self) -> Option<C::Event> {
        let step = self.shared.lock().client.next_event(&mut self.cursor);
        step.done().flatten()
    }

    fn step(&mut self, waker: &Waker) -> Poll<Option<C::Event>> {
        let next = |client: &mut C| client.next_event(&mut self.cursor);
        (self.shared).step(|state| state.poll(&mut self.waiting, waker, next))
    }
}

impl<C: Lifecycle> Stream for Events<C> {
    type Item = C::Event;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<C::Event>> {
        self.get_mut().step(cx.waker())
    }
}

impl<C: Lifecycle> Drop for Events<C> {
    fn drop(&mut self) {
        self.shared.lock().waiters.forget(&mut self.waiting);
    }
}

impl<C: Lifecycle> fmt::Debug for Events<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}
