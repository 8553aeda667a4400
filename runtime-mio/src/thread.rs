//! A client on a background thread of its own, which lets blocked callers take turns at driving.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use exuvia_runtime::link::{Instant, Lifecycle};
use exuvia_runtime::{Access, Driver, EventLoop, Handle, Host, Options, Turned};
use mio::{Events, Poll, Token, Waker};

use crate::reactor::Reactor;

const SOCKET: Token = Token(0);
const WAKER: Token = Token(1);
/// A turn looks for new events if the last ones are this old.
const STALE: Duration = Duration::from_micros(250);

thread_local! {
    /// Providers, resolvers and wakers are the application's code, and run on a driver's thread.
    static IS_DRIVER: Cell<bool> = const { Cell::new(false) };
}

/// Starts a client of any protocol on a new thread. Each `connect` is this and a wait.
pub fn launch<C>(options: Options<C>) -> Result<Handle<C>, C::Error>
where
    C: Lifecycle<Credentials: Send> + Send,
{
    let (config, access) = options.split()?;
    Handle::launch(config, Arc::new(OnThread(access)))
}

struct OnThread<T>(Access<T>);

impl<C: Lifecycle<Credentials: Send> + Send> Host<C> for OnThread<C::Credentials> {
    fn launch(&self, driver: Driver<C>) -> io::Result<()> {
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), WAKER)?);
        let event_loop = Poller {
            reactor: Reactor::new(self.0.clone(), SOCKET, waker),
            poll,
            events: Events::with_capacity(16),
            polled: None,
            timeout: None,
            should_yield: false,
        };
        let drive = || {
            IS_DRIVER.set(true);
            driver.run(event_loop);
        };
        let thread = thread::Builder::new().name("exuvia".into());
        thread.spawn(drive).map(drop)
    }

    fn drives_here(&self) -> bool {
        IS_DRIVER.get()
    }
}

struct Poller<C: Lifecycle> {
    reactor: Reactor<C::Credentials>,
    poll: Poll,
    events: Events,
    /// When the events are from. `None` if that is just now.
    polled: Option<Instant>,
    timeout: Option<Duration>,
    should_yield: bool,
}

impl<C: Lifecycle<Credentials: Send>> EventLoop<C> for Poller<C> {
    fn turn(&mut self, driver: &mut Driver<C>) -> ControlFlow<(), Turned> {
        let now = self.reactor.now();
        if now - *self.polled.get_or_insert(now) >= STALE {
            self.polled = Some(now);
            self.poll(Some(Duration::ZERO))?;
        }
        let (reactor, _driving) = (&mut self.reactor, Driving(IS_DRIVER.replace(true)));
        driver.listen(reactor.waker());
        reactor.receive(driver, &self.events, now);
        self.events.clear();
        self.timeout = reactor.advance(driver, self.poll.registry(), now);
        let (woke_any, settled) = (driver.wake(), reactor.is_settled());
        self.should_yield = woke_any && self.timeout == Some(Duration::ZERO);
        match reactor.has_ended() {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(Turned { woke_any, settled }),
        }
    }

    fn sleep(&mut self) -> ControlFlow<()> {
        if self.should_yield {
            // A consumer that shares this core gets to take what was read before more is.
            thread::yield_now();
        }
        self.polled = None;
        self.poll(self.timeout)
    }
}

impl<C: Lifecycle> Poller<C> {
    /// If the poller fails, the driver is dropped, which fails whatever was waiting.
    fn poll(&mut self, timeout: Option<Duration>) -> ControlFlow<()> {
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() != ErrorKind::Interrupted => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    }
}

/// Puts [`IS_DRIVER`] back as it was, after a panic too.
struct Driving(bool);

impl Drop for Driving {
    fn drop(&mut self) {
        IS_DRIVER.set(self.0);
    }
}
