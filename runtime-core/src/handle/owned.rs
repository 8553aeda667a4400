//! An operation that holds its client.

use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use exuvia_link::{Deadlock, Lifecycle, Operation};

use super::{Handle, Waiting};

/// Like a [`Call`](super::Call) that borrows nothing, for an operation that is under way already.
/// Dropping it before it is done cancels it, whether or not it was polled.
#[must_use = "dropping it cancels the operation"]
pub struct Owned<C: Lifecycle, O: Operation<C>, H: Borrow<Handle<C>> = Handle<C>> {
    handle: H,
    operation: O,
    waiting: Waiting,
    stage: Stage,
    client: PhantomData<fn() -> C>,
}

/// A whole word, since copying the padding beside a byte stalls the processor.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(usize)]
enum Stage {
    Started,
    Done,
}

impl<C: Lifecycle, O: Operation<C>, H: Borrow<Handle<C>>> Owned<C, O, H> {
    /// Wraps an operation that belongs to the client behind `handle`.
    #[inline]
    pub fn new(handle: H, operation: O) -> Self {
        Self {
            handle,
            operation,
            waiting: Waiting::default(),
            stage: Stage::Started,
            client: PhantomData,
        }
    }

    /// The operation.
    pub fn operation(&self) -> &O {
        &self.operation
    }

    /// The result, if `find` has it without the client. The operation then counts as done.
    #[cfg(feature = "amqp")]
    #[inline(always)]
    pub(crate) fn shortcut<T>(&mut self, find: impl FnOnce(&H, &O) -> Option<T>) -> Option<T> {
        let found = find(&self.handle, &self.operation)?;
        self.stage = Stage::Done;
        Some(found)
    }

    /// Blocks this thread until the operation is done.
    #[inline]
    pub fn wait<T, E: From<Deadlock>>(mut self) -> Result<T, E>
    where
        O: Operation<C, Output = Result<T, E>>,
    {
        let (handle, operation, waiting) =
            (self.handle.borrow(), &mut self.operation, &mut self.waiting);
        let result =
            handle.wait(|state, waker| state.poll(waiting, waker, |it| operation.advance(it)))?;
        self.stage = Stage::Done;
        result
    }

    #[inline(never)]
    fn cancel(&mut self) {
        let cancel = |client: &mut C| self.operation.cancel(client);
        self.handle.borrow().leave(&mut self.waiting, cancel);
    }
}

impl<C: Lifecycle, O: Operation<C>, H: Borrow<Handle<C>>> Unpin for Owned<C, O, H> {}

impl<C: Lifecycle, O: Operation<C>, H: Borrow<Handle<C>>> Future for Owned<C, O, H> {
    type Output = O::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<O::Output> {
        let this = self.get_mut();
        let handle: &Handle<C> = this.handle.borrow();
        let poll = handle.poll(
            &mut this.waiting,
            cx.waker(),
            #[inline(always)]
            |client| this.operation.advance(client),
        );
        if poll.is_ready() {
            this.stage = Stage::Done;
        }
        poll
    }
}

impl<C: Lifecycle, O: Operation<C>, H: Borrow<Handle<C>>> Drop for Owned<C, O, H> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.stage == Stage::Started {
            self.cancel();
        }
    }
}

impl<C: Lifecycle, O: Operation<C>, H: Borrow<Handle<C>>> fmt::Debug for Owned<C, O, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owned").finish_non_exhaustive()
    }
}
