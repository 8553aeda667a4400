//! The threads of a blocking handler.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use exuvia_link::Cause;
use exuvia_link::work::{Outcome, Verdict};
use futures_channel::oneshot;

/// Each thread ends when this is dropped and its handler has returned.
pub(super) struct Threads<J>(mpsc::Sender<(J, oneshot::Sender<Outcome>)>);

impl<J: Send + 'static> Threads<J> {
    pub(super) fn start(
        count: usize,
        handler: impl Fn(J) -> Verdict + Send + Sync + 'static,
    ) -> Result<Self, Cause> {
        let (sender, receiver) = mpsc::channel();
        let threads = Self(sender);
        let shared = Arc::new((Mutex::new(receiver), handler));
        for _ in 0..count {
            let shared = Arc::clone(&shared);
            let serve = move || {
                let (jobs, handler) = &*shared;
                let next = || jobs.lock().ok()?.recv().ok();
                while let Some((job, answer)) = next() {
                    let verdict = panic::catch_unwind(AssertUnwindSafe(|| handler(job)));
                    // Nobody listens once the stop's deadline has passed.
                    let _ = answer.send(super::to_outcome(verdict));
                }
            };
            (thread::Builder::new().name("exuvia-worker".into()))
                .spawn(serve)
                .map_err(|error| Cause::Io(format!("cannot start a worker's thread: {error}")))?;
        }
        Ok(threads)
    }

    pub(super) async fn handle(&self, job: J) -> Outcome {
        let (answer, outcome) = oneshot::channel();
        // If this fails the answer is dropped, which is dealt with below.
        let _ = self.0.send((job, answer));
        let gone = |_| Outcome::Panicked("its thread has ended".into());
        outcome.await.unwrap_or_else(gone)
    }
}
