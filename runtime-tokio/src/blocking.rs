//! Whether blocking this thread could keep a runtime's tasks from running.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};

/// A current-thread runtime that runs no task for this long is taken to have no thread.
const PATIENCE: Duration = Duration::from_secs(2);

/// Knows which thread last ran a runtime's tasks.
#[derive(Clone, Default)]
pub(crate) struct Runner(Arc<AtomicUsize>);

impl Runner {
    pub(crate) fn note_this_thread(&self) {
        self.0.store(this_thread(), Relaxed);
    }

    pub(crate) fn needs_this_thread(&self, runtime: &Handle) -> bool {
        if runs_tasks() {
            return true;
        }
        // A current-thread runtime stands still between two calls of `block_on`.
        runtime.runtime_flavor() == RuntimeFlavor::CurrentThread
            && [0, this_thread()].contains(&self.0.load(Relaxed))
            && self.stands_still(runtime)
    }

    #[cold]
    fn stands_still(&self, runtime: &Handle) -> bool {
        let (alive, ended) = mpsc::channel::<()>();
        let runner = self.clone();
        runtime.spawn(async move {
            runner.note_this_thread();
            drop(alive);
        });
        ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout)
    }
}

/// Whether a scheduler is running on this thread. Even one of many workers must not block, since
/// the task that it woke last waits in a slot that no other worker may take from.
///
/// tokio has no call that says so, and its context looks the same inside `spawn_blocking`. But
/// `yield_now` leaves its waker with the scheduler if there is one, and otherwise wakes it at once.
fn runs_tasks() -> bool {
    let probe = |(woken, waker): &(Arc<Woken>, Waker)| {
        woken.0.store(false, Relaxed);
        let _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(waker));
        !woken.0.load(Relaxed)
    };
    PROBE.try_with(probe).unwrap_or(false)
}

/// Differs between any two living threads, and is cheaper to get than a `ThreadId`.
fn this_thread() -> usize {
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

thread_local! {
    static MARK: u8 = const { 0 };
    static PROBE: (Arc<Woken>, Waker) = {
        let woken = Arc::new(Woken(AtomicBool::new(false)));
        (Arc::clone(&woken), woken.into())
    };
}
