//! Blocking the calling thread.

use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::thread::{self, Thread};

use exuvia_link::{Deadlock, Lifecycle};

use super::Host;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub(super) fn unparker() -> Waker {
    Arc::new(Unpark(thread::current())).into()
}

thread_local! {
    static UNPARKER: Waker = unparker();
}

/// Polls until there is a result, sleeping in between.
#[inline]
pub(super) fn block_on<C: Lifecycle, T>(
    host: &dyn Host<C>,
    mut poll: impl FnMut(&Waker) -> Poll<T>,
) -> Result<T, Deadlock> {
    repeat(host, |waker| {
        let poll = poll(waker);
        if poll.is_pending() {
            thread::park();
        }
        poll
    })
}

/// Repeats `attempt` with a waker that unparks this thread, unless blocking it would keep `host`
/// from driving the client.
#[inline(always)]
pub(super) fn repeat<C: Lifecycle, T>(
    host: &dyn Host<C>,
    mut attempt: impl FnMut(&Waker) -> Poll<T>,
) -> Result<T, Deadlock> {
    if host.drives_here() {
        return Err(Deadlock);
    }
    loop {
        // The thread's own waker is gone if this runs in the destructor of a thread-local value.
        let poll = UNPARKER.try_with(&mut attempt);
        if let Poll::Ready(value) = poll.unwrap_or_else(|_| attempt(&unparker())) {
            return Ok(value);
        }
    }
}
