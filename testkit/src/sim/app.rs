//! The application's side of a run: tasks that use the client, as async code would.

use std::cell::{RefCell, RefMut};
use std::fmt::{self, Write};
use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use exuvia_link::{Instant, Lifecycle, Operation, Source, Step, Token};

use super::dice::Dice;
use super::{Coverage, Mode};

/// What a run leaves behind, even if it panics.
#[derive(Debug, Default)]
pub(super) struct Journal {
    pub(super) coverage: Coverage,
    pub(super) trace: Option<String>,
}

/// What the tasks and the driver share.
pub(super) struct Stage<C> {
    pub(super) client: C,
    pub(super) dice: Dice,
    pub(super) mode: Mode,
    pub(super) now: Instant,
    /// The time for which the whole process was suspended. No deadline can hold against that.
    pub(super) suspended: Duration,
    /// A call has left work for the driver.
    pub(super) woken: bool,
    /// Faults have stopped, and tasks no longer dawdle.
    pub(super) calm: bool,
    /// How many steps of tasks have been done.
    pub(super) progress: u64,
    /// What the task that ran last waits for.
    pub(super) wait: Wait,
    pub(super) spawned: Vec<Task>,
    pub(super) journal: Rc<RefCell<Journal>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    Nothing,
    /// It is busy elsewhere, and comes back when the dice say so.
    Whim,
    /// With the deadline of the call, not counting suspensions.
    Token(Token, Instant),
}

pub(super) struct Task {
    pub(super) name: &'static str,
    pub(super) future: Pin<Box<dyn Future<Output = ()>>>,
    pub(super) wait: Wait,
}

impl<C> Stage<C> {
    pub(super) fn awake_time(&self) -> Instant {
        Instant::ZERO + (self.now.since_origin() - self.suspended)
    }

    pub(super) fn note(&self, line: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.journal.borrow_mut().trace {
            let _ = writeln!(
                trace,
                "{:>9.3} {line}",
                self.now.since_origin().as_secs_f64()
            );
        }
    }
}

/// A task's handle.
pub(super) struct App<C>(pub(super) Rc<RefCell<Stage<C>>>);

impl<C> Clone for App<C> {
    fn clone(&self) -> Self {
        Self(Rc::clone(&self.0))
    }
}

impl<C: Lifecycle> App<C> {
    pub(super) fn stage(&self) -> RefMut<'_, Stage<C>> {
        self.0.borrow_mut()
    }

    pub(super) fn roll<T>(&self, roll: impl FnOnce(&mut Dice) -> T) -> T {
        roll(&mut self.stage().dice)
    }

    /// True once in `times` while faults go on.
    pub(super) fn feels_like(&self, times: usize) -> bool {
        let mut stage = self.stage();
        !stage.calm && stage.dice.one_in(times)
    }

    /// Whether what the server says is true, so that outcomes can be checked against the broker.
    pub(super) fn is_honest(&self) -> bool {
        self.stage().mode == Mode::Honest
    }

    pub(super) fn note(&self, line: fmt::Arguments<'_>) {
        self.stage().note(line);
    }

    /// Counts a situation that runs are meant to reach.
    pub(super) fn reach(&self, situation: &'static str) {
        let stage = self.stage();
        stage.note(format_args!("{situation}"));
        *(stage.journal.borrow_mut().coverage.entry(situation)).or_default() += 1;
    }

    /// Uses the client as a handle does, which wakes the driver only if the client asks for it.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut C) -> T) -> T {
        let mut stage = self.stage();
        let result = change(&mut stage.client);
        stage.woken |= stage.client.needs_driver();
        result
    }

    pub(super) fn spawn(&self, name: &'static str, future: impl Future<Output = ()> + 'static) {
        self.stage().spawned.push(Task {
            name,
            future: Box::pin(future),
            wait: Wait::Nothing,
        });
    }

    /// Runs `operation`, which must end within `limit`. Dropping the future cancels it.
    pub(super) async fn call<O: Operation<C>>(&self, limit: Duration, operation: O) -> O::Output {
        let mut running = Guard::new(self, operation, O::cancel);
        let output = self.step(limit, |client| running.advance(client)).await;
        running.release = |_, _| {};
        output
    }

    pub(super) async fn next<S: Source<C>>(
        &self,
        limit: Duration,
        from: &mut S,
    ) -> Option<S::Item> {
        if let Some(item) = from.next_buffered() {
            return Some(item);
        }
        self.step(limit, |client| from.next(client)).await
    }

    /// Tries `step` now, and again each time that its token is ready.
    pub(super) async fn step<T>(
        &self,
        limit: Duration,
        mut step: impl FnMut(&mut C) -> Step<T>,
    ) -> T {
        let deadline = self.stage().awake_time() + limit;
        poll_fn(|_| match self.update(&mut step) {
            Step::Done(output) => {
                self.stage().progress += 1;
                Poll::Ready(output)
            }
            Step::Wait(token) => {
                self.stage().wait = Wait::Token(token, deadline);
                Poll::Pending
            }
        })
        .await
    }

    /// Once in `times`, does something else for a while.
    pub(super) async fn dawdle(&self, times: usize) {
        let mut away = self.feels_like(times);
        poll_fn(|_| {
            if std::mem::take(&mut away) {
                self.stage().wait = Wait::Whim;
                return Poll::Pending;
            }
            Poll::Ready(())
        })
        .await;
    }
}

/// Something that the client must be told about when it is dropped.
pub(super) struct Guard<C: Lifecycle, T> {
    app: App<C>,
    value: T,
    release: fn(&mut T, &mut C),
}

impl<C: Lifecycle, T> Guard<C, T> {
    pub(super) fn new(app: &App<C>, value: T, release: fn(&mut T, &mut C)) -> Self {
        Self {
            app: app.clone(),
            value,
            release,
        }
    }
}

impl<C: Lifecycle, T> Deref for Guard<C, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<C: Lifecycle, T> DerefMut for Guard<C, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<C: Lifecycle, T> Drop for Guard<C, T> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            (self.app).update(|client| (self.release)(&mut self.value, client));
        }
    }
}
