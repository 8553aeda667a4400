//! What an engine needs from its runtime.

use std::future::{poll_fn, ready};
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Poll, Waker};
use std::thread;

use exuvia_link::Endpoint;

/// Work that an [`Engine`](crate::Engine) polls at each of its turns, and cancels by dropping.
pub type Task<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Whether a runtime wakes for a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    /// It does, as it must for a new one.
    On,
    /// It does not, during a [rest](exuvia_link::Machine::poll_rest).
    Off,
}

/// How a runtime makes sockets.
pub trait Network {
    /// A connected, non-blocking socket. After it has returned `WouldBlock`, the runtime gives the
    /// engine a turn when it is ready again.
    type Socket: Read + Write + 'static;

    /// Starts a TCP connect. Several may be under way at once.
    fn connect(&mut self, address: SocketAddr) -> Task<io::Result<Self::Socket>>;

    /// A way to `endpoint` that replaces both the name lookup and TCP, if there is one.
    fn custom_transport(&mut self, _endpoint: &Endpoint) -> Option<Task<io::Result<Self::Socket>>> {
        None
    }

    /// Stops the socket's readiness from giving the engine turns, or starts that again. Meanwhile,
    /// reads and writes are tried without it. Returns false if the runtime cannot stop it.
    fn set_watch(&mut self, _socket: &mut Self::Socket, _watch: Watch) -> bool {
        false
    }

    /// Runs `job` where it may block: a name lookup, or reading files. By default that is a thread
    /// of its own.
    fn run_blocking(&mut self, job: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        let thread = thread::Builder::new().name("exuvia-setup".into());
        thread.spawn(job).map(drop)
    }
}

/// The result of `job`, which runs off the driver's thread. If it never ends, the client's attempt
/// times out.
pub(super) fn offload<T: Send + 'static>(
    network: &mut impl Network,
    job: impl FnOnce() -> T + Send + 'static,
) -> Task<io::Result<T>> {
    let slot = Arc::new(Mutex::new((None, Waker::noop().clone())));
    let sender = Arc::downgrade(&slot);
    let started = network.run_blocking(Box::new(move || {
        let result = job();
        if let Some(slot) = sender.upgrade() {
            let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
            slot.0 = Some(result);
            slot.1.wake_by_ref();
        }
    }));
    if let Err(error) = started {
        return Box::pin(ready(Err(error)));
    }
    Box::pin(poll_fn(move |cx| {
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        slot.1.clone_from(cx.waker());
        slot.0.take().map(Ok).map_or(Poll::Pending, Poll::Ready)
    }))
}
