//! One way to use a client, whichever of the three drivers runs it.

use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Instant;

use exuvia_mio::link::{Lifecycle, Operation};
use exuvia_mio::mio::{Events, Poll, Token, Waker};
use exuvia_mio::{Attached, Options};
use exuvia_runtime::Handle;
use exuvia_tests::{PATIENCE, wait_for};
use exuvia_tokio::Transport;
use tokio::runtime::{Builder, Runtime};

/// It has few threads, since their stacks count against the memory of an isolated test.
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(2).enable_all().build().unwrap()
});

#[derive(Clone, Copy, Debug)]
pub(crate) enum Driver {
    Tokio,
    MioThread,
    OwnPoll,
}

/// Runs `test` on every driver at once. A failing thread is named after its driver.
pub(crate) fn on_each_driver(test: impl Fn(Driver) + Sync) {
    let test = &test;
    thread::scope(|scope| {
        for driver in [Driver::Tokio, Driver::MioThread, Driver::OwnPoll] {
            let thread = thread::Builder::new().name(format!("{driver:?}"));
            thread.spawn_scoped(scope, move || test(driver)).unwrap();
        }
    });
}

impl Driver {
    pub(crate) fn start<C: Lifecycle<Credentials: Send> + Send>(
        self,
        options: Options<C>,
    ) -> Result<Driven<C>, C::Error> {
        let mut client = match self {
            Self::Tokio => {
                let _context = RUNTIME.enter();
                Driven::Handle(exuvia_tokio::launch(options, Transport::default())?)
            }
            Self::MioThread => Driven::Handle(exuvia_mio::launch(options)?),
            Self::OwnPoll => {
                let poll = Poll::new().unwrap();
                let waker = Arc::new(Waker::new(poll.registry(), Token(0)).unwrap());
                let client = Box::new(Attached::new(options, Token(1), &waker)?);
                Driven::OwnPoll(client, poll, Events::with_capacity(8))
            }
        };
        client.until(|client| client.poll_connected().done())?;
        Ok(client)
    }
}

pub(crate) enum Driven<C: Lifecycle> {
    Handle(Handle<C>),
    OwnPoll(Box<Attached<C>>, Poll, Events),
}

impl<C: Lifecycle<Credentials: Send>> Driven<C> {
    /// Lets the client run until `attempt` gives a value.
    #[track_caller]
    pub(crate) fn until<T>(&mut self, mut attempt: impl FnMut(&mut C) -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        match self {
            Self::Handle(handle) => wait_for("the client", || handle.update(&mut attempt)),
            Self::OwnPoll(client, poll, events) => loop {
                if let Some(value) = attempt(client) {
                    return value;
                }
                let left = deadline.checked_duration_since(Instant::now());
                let left = left.expect("waited in vain for the client");
                let timeout = client.before_poll(poll.registry());
                let timeout = timeout.map_or(left, |timeout| timeout.min(left));
                poll.poll(events, Some(timeout)).unwrap();
                client.after_poll(&*events);
            },
        }
    }

    pub(crate) fn with<T>(&mut self, call: impl FnOnce(&mut C) -> T) -> T {
        match self {
            Self::Handle(handle) => handle.update(call),
            Self::OwnPoll(client, ..) => call(client),
        }
    }

    #[track_caller]
    pub(crate) fn run<O: Operation<C>>(&mut self, mut operation: O) -> O::Output {
        self.until(|client| operation.advance(client).done())
    }

    /// Passes over events until `pick` takes one.
    #[track_caller]
    pub(crate) fn event<T>(&mut self, mut pick: impl FnMut(C::Event) -> Option<T>) -> T {
        self.until(|client| std::iter::from_fn(|| client.poll_event()).find_map(&mut pick))
    }
}
