//! Telling a worker to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use futures_util::task::AtomicWaker;

/// Stops one [`Worker`](super::Worker), from any thread or task. Dropping it does nothing.
#[derive(Clone, Debug)]
pub struct Stopper(Arc<(AtomicBool, AtomicWaker)>);

impl Stopper {
    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    /// Has the worker take no more messages, hand back those that wait, and return once its
    /// running handlers are done or its [stop timeout](super::Policy::stop_timeout) has passed.
    pub fn stop(&self) {
        let (stopped, worker) = &*self.0;
        stopped.store(true, Ordering::Release);
        worker.wake();
    }

    /// Whether [`stop`](Self::stop) was called. If not, that will wake `waker`.
    pub(super) fn is_stopped(&self, waker: &Waker) -> bool {
        let (stopped, worker) = &*self.0;
        worker.register(waker);
        stopped.load(Ordering::Acquire)
    }
}
