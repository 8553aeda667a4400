//! A running broker that clients can connect to.

mod loopback;
#[cfg(feature = "tokio")]
mod memory;

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Poll, Waker};
use std::time::Duration;
use std::{fmt, future, mem, time};

use exuvia_link::Instant;

use crate::network::Network;
use crate::{Direction, Double};

/// A broker of type `B` behind links whose faults a test controls.
///
/// Dropping it cuts every connection and refuses new ones.
///
/// ```
/// use exuvia_testkit::{Server, nats::Broker};
///
/// let server = Server::loopback(Broker::new())?;
/// assert!(server.url().starts_with("nats://127.0.0.1:"));
/// assert!(server.broker(|broker| broker.published().is_empty()));
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Server<B: Double> {
    shared: Arc<Shared<B>>,
    listener: Option<loopback::Listener>,
}

struct Shared<B> {
    state: Mutex<State<B>>,
    clock: fn() -> time::Instant,
    origin: time::Instant,
}

struct State<B> {
    network: Network<B>,
    /// Everybody who waits for anything. There are few, so each change wakes them all.
    waiting: Vec<Waker>,
}

impl<B: Double> Server<B> {
    fn new(broker: B, clock: fn() -> time::Instant) -> Self {
        let state = State {
            network: Network::new(broker),
            waiting: Vec::new(),
        };
        let shared = Shared {
            state: Mutex::new(state),
            clock,
            origin: clock(),
        };
        Self {
            shared: Arc::new(shared),
            listener: None,
        }
    }

    /// The URL to give a client. That of an in-memory server has a host that cannot be resolved.
    pub fn url(&self) -> String {
        match &self.listener {
            Some(listener) => format!("{}://{}", B::SCHEME, listener.address),
            None => format!("{}://testkit.invalid", B::SCHEME),
        }
    }

    /// Inspects the broker, sets it up or provokes its faults. `visit` must not use this server.
    pub fn broker<T>(&self, visit: impl FnOnce(&mut B) -> T) -> T {
        self.shared.change(|network| visit(&mut network.broker))
    }

    /// Waits until `condition` holds. Use it after a call that only queues, such as an ack.
    pub async fn until(&self, mut condition: impl FnMut(&B) -> bool) {
        future::poll_fn(|cx| self.poll_until(cx.waker(), &mut condition)).await;
    }

    /// Blocks this thread until `condition` holds, and says whether it did within `limit`.
    #[must_use]
    pub fn wait_until(&self, limit: Duration, mut condition: impl FnMut(&B) -> bool) -> bool {
        let (started, waker) = (time::Instant::now(), loopback::unparker());
        while self.poll_until(&waker, &mut condition).is_pending() {
            match limit.checked_sub(started.elapsed()) {
                Some(left) => std::thread::park_timeout(left),
                None => return false,
            }
        }
        true
    }

    /// Cuts every connection, and makes the broker forget what a real one would over a restart.
    pub fn restart(&self) {
        self.shared.change(Network::restart);
    }

    /// Cuts every connection. Bytes on their way are lost.
    pub fn cut(&self) {
        self.shared.change(Network::cut_all);
    }

    /// Lets exactly `bytes` more pass in `direction`, counted over all connections, and then cuts
    /// the connection that carried the last of them. It works once.
    pub fn cut_after(&self, direction: Direction, bytes: usize) {
        (self.shared).change(|network| network.cut_after(direction, bytes));
    }

    /// Makes the open connections pass nothing, not even a close. New connections work.
    pub fn go_silent(&self) {
        self.shared.change(Network::go_silent);
    }

    /// Passes at most `bytes` at a time (and at least one) in each direction, with `pause` between.
    pub fn dribble(&self, bytes: usize, pause: Duration) {
        (self.shared).change(|network| network.dribble = Some((bytes.max(1), pause)));
    }

    /// Refuses new connections. On a loopback port they are accepted and closed at once.
    pub fn refuse(&self) {
        self.shared.change(|network| network.refusing = true);
    }

    /// Ends silence, dribbling and refusing, and withdraws a cut that has not happened yet.
    pub fn heal(&self) {
        self.shared.change(Network::heal);
    }

    fn poll_until(&self, waker: &Waker, condition: &mut impl FnMut(&B) -> bool) -> Poll<()> {
        self.shared.access(|state| {
            if condition(&state.network.broker) {
                return (Poll::Ready(()), false);
            }
            state.enlist(waker);
            (Poll::Pending, false)
        })
    }
}

impl<B: Double> Drop for Server<B> {
    fn drop(&mut self) {
        self.refuse();
        self.cut();
    }
}

impl<B: Double> fmt::Debug for Server<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(&self.url()).finish()
    }
}

/// A read or a write that has to wait, at most until the network's next timer.
struct Blocked(Option<time::Instant>);

impl<B: Double> Shared<B> {
    fn change<T>(&self, change: impl FnOnce(&mut Network<B>) -> T) -> T {
        self.access(|state| (change(&mut state.network), true))
    }

    /// Tries a read or a write. If it would block, `waker` is woken at the next change.
    fn attempt(
        &self,
        waker: &Waker,
        transfer: impl FnOnce(&mut Network<B>) -> io::Result<usize>,
    ) -> Result<io::Result<usize>, Blocked> {
        self.access(|state| match transfer(&mut state.network) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                state.enlist(waker);
                let timeout = state.network.poll_timeout();
                let deadline = timeout.and_then(|at| self.origin.checked_add(at.since_origin()));
                (Err(Blocked(deadline)), false)
            }
            result => (Ok(result), true),
        })
    }

    /// Brings the broker up to date before and after `visit`, which says if it changed anything.
    fn access<T>(&self, visit: impl FnOnce(&mut State<B>) -> (T, bool)) -> T {
        // An assertion that fails inside `broker` must not also break the server's drop.
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::ZERO + (self.clock)().saturating_duration_since(self.origin);
        state.network.now = state.network.now.max(now);
        let caught_up = state.serve();
        let (result, changed) = visit(&mut state);
        if changed || caught_up {
            state.serve();
            let waiting = mem::take(&mut state.waiting);
            drop(state);
            waiting.into_iter().for_each(Waker::wake);
        }
        result
    }
}

impl<B: Double> State<B> {
    fn serve(&mut self) -> bool {
        let mut busy = false;
        while self.network.serve(usize::MAX) {
            busy = true;
        }
        busy
    }

    fn enlist(&mut self, waker: &Waker) {
        if !self.waiting.iter().any(|known| known.will_wake(waker)) {
            self.waiting.push(waker.clone());
        }
    }
}
