//! Workers: a handler that says ack, retry or dead-letter, and the rest done for it.
//!
//! Each protocol's client makes its own. What they decide is in [`exuvia_link::work`].

mod backend;
mod run;
mod stop;
mod threads;

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::task::Context;

pub(crate) use backend::{Next, WorkerBackend};
use exuvia_link::work::Outcome;
pub use exuvia_link::work::{Policy, Report, Verdict};
use futures_util::FutureExt;
pub use stop::Stopper;
use threads::Threads;

/// Takes messages from `S`, and has a handler deal with each.
///
/// A message is settled only after its verdict, and a dead letter only once its copy is confirmed.
/// A panic counts as a retry. Delays are timed by the client, so any executor will do.
#[derive(Debug)]
#[must_use = "nothing happens until it is run"]
pub struct Worker<S> {
    pub(crate) backend: S,
    policy: Policy,
    stopper: Stopper,
}

impl<S: WorkerBackend> Worker<S> {
    pub(crate) fn new(backend: S) -> Self {
        Self {
            backend,
            policy: Policy::default(),
            stopper: Stopper::new(),
        }
    }

    /// Replaces the default policy.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = policy;
        self
    }

    /// What stops this worker gracefully.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Runs an async handler until the worker is stopped or its client ends. It waits out an
    /// outage, also at the start. It fails if the broker refuses it, or its consumer fails
    /// permanently.
    ///
    /// The handlers run side by side within this future. Dropping it drops them, and their
    /// messages come again.
    pub async fn run<F: Future<Output = Verdict>>(
        self,
        handler: impl Fn(S::Job) -> F,
    ) -> Result<Report, S::Error> {
        let attempt = |job| {
            let verdict = AssertUnwindSafe(async { handler(job).await });
            verdict.catch_unwind().map(to_outcome)
        };
        run::run(&self.backend, self.policy, &self.stopper, attempt).await
    }

    /// Like [`run`](Self::run), blocking this thread, with a thread for each running handler.
    ///
    /// A handler that misses the stop's deadline runs on, but its verdict is ignored.
    pub fn run_blocking(
        self,
        handler: impl Fn(S::Job) -> Verdict + Send + Sync + 'static,
    ) -> Result<Report, S::Error> {
        let threads = Threads::start(self.policy.max_handlers(), handler)?;
        let attempt = |job| threads.handle(job);
        let mut run = pin!(run::run(&self.backend, self.policy, &self.stopper, attempt));
        (self.backend.handle()).block_on(|waker| run.poll_unpin(&mut Context::from_waker(waker)))?
    }
}

fn to_outcome(result: Result<Verdict, Box<dyn Any + Send>>) -> Outcome {
    let panicked = |panic: Box<dyn Any + Send>| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let text = formatted.or_else(|| panic.downcast_ref().copied());
        Outcome::Panicked(text.unwrap_or("no message").into())
    };
    result.map_or_else(panicked, Outcome::Handled)
}
