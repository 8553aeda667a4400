//! Operations of any kind, one after the other.

use alloc::boxed::Box;
use core::{fmt, mem};

use exuvia_link::{Operation, Step, done};

use super::Error;
use crate::{Client, jetstream};

/// A call on a bucket that gives a `T`. It is an [`Operation`] that borrows nothing.
#[must_use = "nothing happens until it is advanced"]
pub struct Job<T>(State<T>);

enum State<T> {
    Ready(Result<T, Error>),
    Running(Box<dyn Operation<Client, Output = Job<T>> + Send>),
}

impl<T: Send + 'static> Job<T> {
    pub(crate) fn ready(result: Result<T, Error>) -> Self {
        Self(State::Ready(result))
    }

    /// Runs `operation`, and then the job that `next` makes of its result.
    pub(crate) fn after<O: Operation<Client> + Send + 'static>(
        operation: O,
        next: impl FnOnce(O::Output, &mut Client) -> Self + Send + 'static,
    ) -> Self {
        Self(State::Running(Box::new(After(operation, Some(next)))))
    }

    /// The job that `prepare` gives, or else its failure.
    pub(crate) fn checked(prepare: impl FnOnce() -> Result<Self, Error>) -> Self {
        prepare().unwrap_or_else(|error| Self::ready(Err(error)))
    }

    pub(crate) fn then<U: Send + 'static>(
        self,
        next: impl FnOnce(Result<T, Error>) -> Job<U> + Send + 'static,
    ) -> Job<U> {
        Job::after(self, |result, _| next(result))
    }

    pub(crate) fn and_then<U: Send + 'static>(
        self,
        next: impl FnOnce(T) -> Job<U> + Send + 'static,
    ) -> Job<U> {
        self.then(|result| Job::checked(|| result.map(next)))
    }

    pub(crate) fn try_map<U: Send + 'static>(
        self,
        convert: impl FnOnce(T) -> Result<U, Error> + Send + 'static,
    ) -> Job<U> {
        self.then(|result| Job::ready(result.and_then(convert)))
    }
}

impl<T> Job<T> {
    fn spent() -> Self {
        let closed = jetstream::Error::Core(crate::Error::Closed);
        Self(State::Ready(Err(closed.into())))
    }
}

impl<T> Operation<Client> for Job<T> {
    type Output = Result<T, Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        loop {
            if let State::Running(operation) = &mut self.0 {
                *self = done!(operation.advance(client));
            } else if let State::Ready(result) = mem::replace(self, Self::spent()).0 {
                return Step::Done(result);
            }
        }
    }

    fn cancel(&mut self, client: &mut Client) {
        if let State::Running(mut operation) = mem::replace(self, Self::spent()).0 {
            operation.cancel(client);
        }
    }
}

impl<T> fmt::Debug for Job<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").finish_non_exhaustive()
    }
}

struct After<O, F>(O, Option<F>);

impl<T, O, F> Operation<Client> for After<O, F>
where
    O: Operation<Client>,
    F: FnOnce(O::Output, &mut Client) -> Job<T>,
{
    type Output = Job<T>;

    fn advance(&mut self, client: &mut Client) -> Step<Job<T>> {
        let output = done!(self.0.advance(client));
        Step::Done((self.1.take()).map_or_else(Job::spent, |next| next(output, client)))
    }

    fn cancel(&mut self, client: &mut Client) {
        self.0.cancel(client);
    }
}
