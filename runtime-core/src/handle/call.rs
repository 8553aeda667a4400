//! Running an operation, async or blocking.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use exuvia_link::{Deadlock, Lifecycle, Operation};

use super::{Handle, State, Waiting};

/// An operation on a client of type `C` whose own type does not matter.
pub type Boxed<'a, C, T> = Box<dyn Operation<C, Output = T> + Send + 'a>;

/// An operation that starts when you `.await` it, on any executor, or [`wait`](Self::wait) for it.
///
/// Dropping it before it is done cancels it.
#[must_use = "nothing happens until you `.await` or `.wait()`"]
pub struct Call<'a, C: Lifecycle, O: Operation<C>> {
    handle: &'a Handle<C>,
    operation: O,
    waiting: Waiting,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    New,
    /// It will start at the next poll, however much is queued.
    Due,
    Started,
    Done,
}

impl<'a, C: Lifecycle, O: Operation<C>> Call<'a, C, O> {
    #[inline]
    pub(super) fn new(handle: &'a Handle<C>, operation: O) -> Self {
        Self {
            handle,
            operation,
            waiting: Waiting::default(),
            stage: Stage::New,
        }
    }

    /// Blocks this thread until the operation is done. On the thread that drives the client, it
    /// fails with [`Deadlock`] without having started.
    #[inline]
    pub fn wait<T, E: From<Deadlock>>(mut self) -> Result<T, E>
    where
        O: Operation<C, Output = Result<T, E>>,
    {
        self.handle.wait(
            #[inline(always)]
            |state, waker| self.step(state, waker),
        )?
    }

    #[inline(always)]
    fn step(&mut self, state: &mut State<C>, waker: &Waker) -> Poll<O::Output> {
        // Yielding before the start, not after it, keeps a dropped call from having an effect.
        if self.stage == Stage::New && state.flow.is_ahead() && !state.relay.has_ended() {
            state.flow.hold(waker);
            self.stage = Stage::Due;
            return Poll::Pending;
        }
        if self.stage != Stage::Started {
            state.flow.count(self.operation.weight());
        }
        self.stage = Stage::Started;
        let poll = state.poll(
            &mut self.waiting,
            waker,
            #[inline(always)]
            |client| self.operation.advance(client),
        );
        if poll.is_ready() {
            self.stage = Stage::Done;
        }
        poll
    }
}

impl<C: Lifecycle, O: Operation<C>> Unpin for Call<'_, C, O> {}

impl<C: Lifecycle, O: Operation<C>> Future for Call<'_, C, O> {
    type Output = O::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<O::Output> {
        let this = self.get_mut();
        (this.handle.0.shared).step(
            #[inline(always)]
            |state| this.step(state, cx.waker()),
        )
    }
}

impl<C: Lifecycle, O: Operation<C>> Drop for Call<'_, C, O> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.stage == Stage::Started {
            let cancel = |client: &mut C| self.operation.cancel(client);
            self.handle.leave(&mut self.waiting, cancel);
        }
    }
}

impl<C: Lifecycle, O: Operation<C>> fmt::Debug for Call<'_, C, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Call").field(&self.stage).finish()
    }
}
