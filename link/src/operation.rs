//! Operations as plain values, which async, blocking and hand-written loops all run alike.

use alloc::boxed::Box;

use crate::Token;

/// How far an operation got.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub enum Step<T> {
    /// It is finished.
    Done(T),
    /// Try again when [`Machine::poll_ready`](crate::Machine::poll_ready) names this token. Trying
    /// earlier is harmless.
    Wait(Token),
}

impl<T> Step<T> {
    /// Converts the result, if there is one.
    #[inline]
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Step<U> {
        match self {
            Self::Done(value) => Step::Done(convert(value)),
            Self::Wait(token) => Step::Wait(token),
        }
    }

    /// The result, if there is one.
    #[inline]
    pub fn done(self) -> Option<T> {
        match self {
            Self::Done(value) => Some(value),
            Self::Wait(_) => None,
        }
    }
}

/// Unwraps a [`Step::Done`], or returns the [`Step::Wait`] to the caller.
#[macro_export]
macro_rules! done {
    ($step:expr) => {
        match $step {
            $crate::Step::Done(value) => value,
            $crate::Step::Wait(token) => return $crate::Step::Wait(token),
        }
    };
}

/// Something to do on a client of type `C` that has one result.
///
/// Nothing happens before the first [`advance`](Self::advance). Advance it until it is done, or
/// [`cancel`](Self::cancel) it: until then the client keeps its result for it.
pub trait Operation<C> {
    /// The result.
    type Output;

    /// Does as much as can be done now.
    fn advance(&mut self, client: &mut C) -> Step<Self::Output>;

    /// Gives up on an operation that is not done, and frees what the client holds for it.
    fn cancel(&mut self, client: &mut C);

    /// Roughly how many bytes it copies without having to wait. A runtime adds these up to decide
    /// when a busy publisher should let the driver run.
    fn weight(&self) -> usize {
        0
    }

    /// The same operation with its result converted.
    fn map<T, F: FnMut(Self::Output) -> T>(self, convert: F) -> Map<Self, F>
    where
        Self: Sized,
    {
        Map(self, convert)
    }
}

impl<C, O: Operation<C> + ?Sized> Operation<C> for Box<O> {
    type Output = O::Output;

    fn advance(&mut self, client: &mut C) -> Step<Self::Output> {
        (**self).advance(client)
    }

    fn cancel(&mut self, client: &mut C) {
        (**self).cancel(client);
    }

    fn weight(&self) -> usize {
        (**self).weight()
    }
}

/// The result of [`Operation::map`].
#[derive(Debug)]
pub struct Map<O, F>(O, F);

impl<C, T, O: Operation<C>, F: FnMut(O::Output) -> T> Operation<C> for Map<O, F> {
    type Output = T;

    #[inline]
    fn advance(&mut self, client: &mut C) -> Step<T> {
        self.0.advance(client).map(&mut self.1)
    }

    fn cancel(&mut self, client: &mut C) {
        self.0.cancel(client);
    }

    #[inline]
    fn weight(&self) -> usize {
        self.0.weight()
    }
}

/// Something long-lived on a client of type `C` that yields items: a consumer, a watch.
pub trait Source<C> {
    /// What it yields.
    type Item;

    /// The next item, or `None` at the end.
    fn next(&mut self, client: &mut C) -> Step<Option<Self::Item>>;

    /// Stops it, and frees what the client holds for it. Needed even after the end.
    fn close(&mut self, client: &mut C);

    /// An item that an earlier [`next`](Self::next) took along in a batch, for which the client is
    /// not needed.
    #[inline]
    fn next_buffered(&mut self) -> Option<Self::Item> {
        None
    }
}

/// A blocking call was made on the thread that drives its client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a blocking call on the thread that drives the client would never return; use `.await`")]
pub struct Deadlock;
