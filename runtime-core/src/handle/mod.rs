//! One client, shared between the application's handles and the driver under one short lock.

#[cfg(any(feature = "amqp", feature = "jetstream"))]
mod attached;
mod call;
mod connecting;
mod driver;
mod flow;
mod items;
mod lag;
mod owned;
mod park;
mod relay;
mod waiters;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::{fmt, io};

#[cfg(any(feature = "amqp", feature = "jetstream"))]
pub(crate) use attached::{Attach, Attached};
pub use call::{Boxed, Call};
pub use connecting::Connecting;
pub use driver::Driver;
use exuvia_link::{Cause, Deadlock, Lifecycle, Operation, Step};
use flow::Flow;
pub use items::{Events, Items};
use lag::Lag;
pub use owned::Owned;
use relay::Relay;
pub use relay::{EventLoop, Turned};
use waiters::Waiters;
pub use waiters::Waiting;

/// What an adapter does for the handles of a client.
pub trait Host<C: Lifecycle>: Send + Sync + 'static {
    /// Runs `driver` in the background until its client exits.
    fn launch(&self, driver: Driver<C>) -> io::Result<()>;

    /// Whether the calling thread is the one that would have to run the driver.
    fn drives_here(&self) -> bool;
}

/// The application's side of a client. When the last clone is dropped, the client closes.
pub struct Handle<C: Lifecycle>(Arc<Owner<C>>);

struct Owner<C: Lifecycle> {
    shared: Arc<Shared<C>>,
    config: C::Config,
    host: Arc<dyn Host<C>>,
}

struct Shared<C: Lifecycle>(Mutex<State<C>>);

struct State<C: Lifecycle> {
    client: C,
    waiters: Waiters,
    /// Taken by the first change after the driver last looked, so one wake-up serves many calls.
    driver: Option<Waker>,
    flow: Flow,
    lag: Lag,
    relay: Relay<C>,
}

impl<C: Lifecycle> Handle<C> {
    /// Makes a client and has `host` drive it. It connects in the background.
    pub fn launch(config: C::Config, host: Arc<dyn Host<C>>) -> Result<Self, C::Error> {
        Self::launch_with(config, host, C::new)
    }

    /// Launches a [sibling](Lifecycle::create_sibling) with the same settings and host.
    pub fn launch_sibling(&self) -> Result<Self, C::Error> {
        let create = |config, seed| self.inspect(|client| client.create_sibling(config, seed));
        Self::launch_with(self.0.config.clone(), Arc::clone(&self.0.host), create)
    }

    fn launch_with(
        config: C::Config,
        host: Arc<dyn Host<C>>,
        create: impl FnOnce(C::Config, u64) -> C,
    ) -> Result<Self, C::Error> {
        let failed = |error: io::Error| Cause::Io(format!("cannot start the client: {error}"));
        let client = create(config.clone(), seed().map_err(failed)?);
        let shared = Arc::new(Shared(Mutex::new(State::new(client))));
        let driver = Driver::new(Arc::clone(&shared));
        host.launch(driver).map_err(failed)?;
        Ok(Self(Arc::new(Owner {
            shared,
            config,
            host,
        })))
    }

    /// Prepares `operation` to be awaited or waited for.
    #[inline]
    pub fn call<O: Operation<C>>(&self, operation: O) -> Call<'_, C, O> {
        Call::new(self, operation)
    }

    /// Like [`call`](Self::call), with the operation's type erased.
    pub fn boxed<'a, O>(&'a self, operation: O) -> Call<'a, C, Boxed<'a, C, O::Output>>
    where
        O: Operation<C> + Send + 'a,
    {
        self.call(Box::new(operation))
    }

    /// Changes the client under its lock, and wakes the driver if that gave it work. `change` must
    /// not use or drop a handle of the same client.
    #[inline]
    pub fn update<T>(&self, change: impl FnOnce(&mut C) -> T) -> T {
        self.0.shared.update(|state| change(&mut state.client))
    }

    /// Like [`update`](Self::update), for settling a delivery. A reader that drives the client
    /// writes that when it comes back for more, so no other thread is woken for it.
    #[cfg(any(feature = "amqp", feature = "jetstream"))]
    #[inline(always)]
    pub(crate) fn settle<T>(&self, change: impl FnOnce(&mut C) -> T) -> T {
        let mut state = self.0.shared.lock();
        let result = change(&mut state.client);
        if !state.relay.is_vacant() {
            Shared::unlock(state);
        }
        result
    }

    /// Reads the client under its lock.
    pub fn inspect<T>(&self, read: impl FnOnce(&C) -> T) -> T {
        read(&self.0.shared.lock().client)
    }

    /// Runs `step` under the lock. If it has to wait, `waker` is woken when it can go on.
    #[inline(always)]
    pub fn poll<T>(
        &self,
        waiting: &mut Waiting,
        waker: &Waker,
        step: impl FnOnce(&mut C) -> Step<T>,
    ) -> Poll<T> {
        (self.0.shared).step(
            #[inline(always)]
            |state| state.poll(waiting, waker, step),
        )
    }

    /// Like [`update`](Self::update), for somebody who has stopped waiting.
    #[inline]
    pub fn leave(&self, waiting: &mut Waiting, change: impl FnOnce(&mut C)) {
        self.0.shared.update(|state| {
            state.waiters.forget(waiting);
            change(&mut state.client);
        });
    }

    /// Polls on this thread until there is a result, sleeping in between.
    #[inline]
    pub fn block_on<T>(&self, poll: impl FnMut(&Waker) -> Poll<T>) -> Result<T, Deadlock> {
        park::block_on(&*self.0.host, poll)
    }

    /// Repeats `step` until it is done, driving the client on this thread where that is possible.
    #[inline(always)]
    fn wait<T>(
        &self,
        mut step: impl FnMut(&mut State<C>, &Waker) -> Poll<T>,
    ) -> Result<T, Deadlock> {
        let shared = &self.0.shared;
        park::repeat(
            &*self.0.host,
            #[inline(always)]
            |waker| shared.step_blocking(|state| step(state, waker)),
        )
    }
}

impl<C: Lifecycle> Clone for Handle<C> {
    #[inline]
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<C: Lifecycle> fmt::Debug for Handle<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}

impl<C: Lifecycle> Drop for Owner<C> {
    fn drop(&mut self) {
        self.shared.update(|state| state.client.shut_down());
    }
}

impl<C: Lifecycle> Shared<C> {
    /// Handles take the lock when they are dropped, so refusing a poisoned one would turn one
    /// panic into an abort.
    #[inline]
    fn lock(&self) -> MutexGuard<'_, State<C>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Unlocks, and then wakes the driver if it has been given work.
    #[inline(always)]
    fn unlock(mut state: MutexGuard<'_, State<C>>) {
        let flow = &state.flow;
        if state.driver.is_some()
            && (flow.is_ahead()
                || state.lag.resumed
                || (!flow.gathering && state.client.needs_driver()))
        {
            let driver = state.driver.take();
            drop(state);
            driver.into_iter().for_each(Waker::wake);
        }
    }

    #[inline(always)]
    fn update<T>(&self, change: impl FnOnce(&mut State<C>) -> T) -> T {
        let mut state = self.lock();
        let result = change(&mut state);
        Self::unlock(state);
        result
    }
}

impl<C: Lifecycle> State<C> {
    fn new(client: C) -> Self {
        Self {
            client,
            waiters: Waiters::default(),
            driver: None,
            flow: Flow::default(),
            lag: Lag::default(),
            relay: Relay::default(),
        }
    }

    #[inline(always)]
    fn poll<T>(
        &mut self,
        waiting: &mut Waiting,
        waker: &Waker,
        step: impl FnOnce(&mut C) -> Step<T>,
    ) -> Poll<T> {
        self.waiters.forget(waiting);
        match step(&mut self.client) {
            Step::Done(value) => Poll::Ready(value),
            Step::Wait(token) => {
                self.waiters.register(waiting, token, waker);
                self.flow.gathering = false;
                self.lag.waits();
                Poll::Pending
            }
        }
    }
}

/// A seed for [`Lifecycle::new`], from the operating system.
pub fn seed() -> io::Result<u64> {
    getrandom::u64().map_err(io::Error::other)
}
