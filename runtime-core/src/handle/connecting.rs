//! Waiting for the first connection.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use exuvia_link::Lifecycle;

use super::{Handle, Waiting};

/// A client that is making its first connection. `.await` it or [`wait`](Self::wait) for it.
///
/// Dropping it closes the client.
#[must_use = "dropping it closes the client"]
pub struct Connecting<C: Lifecycle, T> {
    launched: Result<Handle<C>, C::Error>,
    waiting: Waiting,
    client: PhantomData<fn() -> T>,
}

impl<C: Lifecycle, T: From<Handle<C>>> Connecting<C, T> {
    /// Wraps the result of [`Handle::launch`].
    pub fn new(launched: Result<Handle<C>, C::Error>) -> Self {
        Self {
            launched,
            waiting: Waiting::default(),
            client: PhantomData,
        }
    }

    /// Blocks this thread until the client is connected or has given up.
    pub fn wait(mut self) -> Result<T, C::Error> {
        let handle = self.launched.clone()?;
        handle.block_on(|waker| self.step(waker))?
    }

    /// Returns the client at once, while it goes on connecting. Calls on it wait as they would
    /// during an outage.
    pub fn in_background(self) -> Result<T, C::Error> {
        self.launched.map(T::from)
    }

    fn step(&mut self, waker: &Waker) -> Poll<Result<T, C::Error>> {
        let handle = self.launched.clone()?;
        let connected = handle.poll(&mut self.waiting, waker, C::poll_connected);
        connected.map_ok(|()| handle.into())
    }
}

impl<C: Lifecycle, T> Unpin for Connecting<C, T> {}

impl<C: Lifecycle, T: From<Handle<C>>> Future for Connecting<C, T> {
    type Output = Result<T, C::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.get_mut().step(cx.waker())
    }
}

impl<C: Lifecycle, T> fmt::Debug for Connecting<C, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connecting").finish_non_exhaustive()
    }
}
