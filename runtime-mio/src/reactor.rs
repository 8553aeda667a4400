//! An engine on a mio `Poll`. Both ways of running a client are loops around this.

use std::future::{poll_fn, ready};
use std::io::{self, ErrorKind};
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{self, Duration};

use exuvia_runtime::link::{Instant, Machine};
use exuvia_runtime::{Access, EdgeTriggered, Engine, Network, Task, Turn, Watch};
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

type Socket = EdgeTriggered<TcpStream>;

const INTEREST: Interest = Interest::READABLE.add(Interest::WRITABLE);

pub(crate) struct Reactor<T> {
    engine: Engine<Socket, T>,
    token: Token,
    waker: Waker,
    origin: time::Instant,
}

impl<T: Send + 'static> Reactor<T> {
    pub(crate) fn new(access: Access<T>, token: Token, waker: Arc<mio::Waker>) -> Self {
        Self {
            engine: Engine::new(access),
            token,
            waker: Arc::new(WakePoll(waker)).into(),
            origin: time::Instant::now(),
        }
    }

    /// Does everything but reading, and returns the timeout for the next poll.
    pub(crate) fn advance(
        &mut self,
        machine: &mut impl Machine<Credentials = T>,
        registry: &Registry,
        now: Instant,
    ) -> Option<Duration> {
        let token = self.token;
        let mut sockets = Sockets { registry, token };
        let mut cx = Context::from_waker(&self.waker);
        match self.engine.advance(machine, &mut sockets, now, &mut cx) {
            Turn::Yield => Some(Duration::ZERO),
            Turn::Sleep(deadline) => deadline.map(|deadline| deadline - now),
            Turn::Exit => None,
        }
    }

    /// All sockets of a client share its token. An event is only a hint to try the current one, so
    /// one that is meant for an earlier socket does no harm.
    pub(crate) fn receive<'a>(
        &mut self,
        machine: &mut impl Machine,
        events: impl IntoIterator<Item = &'a Event>,
        now: Instant,
    ) {
        if let Some(socket) = self.engine.socket_mut() {
            for event in events.into_iter().filter(|it| it.token() == self.token) {
                if event.is_readable() {
                    socket.note_readable();
                }
                if event.is_writable() {
                    socket.note_writable();
                }
                if event.is_read_closed() || event.is_write_closed() || event.is_error() {
                    socket.note_closed();
                }
            }
        }
        self.engine.receive(machine, now);
    }

    pub(crate) fn now(&self) -> Instant {
        Instant::ZERO + self.origin.elapsed()
    }

    pub(crate) fn waker(&self) -> &Waker {
        &self.waker
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.engine.is_settled()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.engine.has_ended()
    }
}

struct WakePoll(Arc<mio::Waker>);

impl Wake for WakePoll {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // This fails only when there is no poller left to wake.
        let _ = self.0.wake();
    }
}

struct Sockets<'a> {
    registry: &'a Registry,
    token: Token,
}

impl Network for Sockets<'_> {
    type Socket = Socket;

    /// The task needs no waker: the socket's event ends the poll, and each turn polls the task.
    /// Closing a socket takes it off the poller.
    fn connect(&mut self, address: SocketAddr) -> Task<io::Result<Socket>> {
        let started = TcpStream::connect(address).and_then(|mut stream| {
            self.registry.register(&mut stream, self.token, INTEREST)?;
            Ok(stream)
        });
        let stream = match started {
            Ok(stream) => stream,
            Err(error) => return Box::pin(ready(Err(error))),
        };
        Box::pin(async move {
            poll_fn(|_| poll_connected(&stream)).await?;
            stream.set_nodelay(true)?;
            Ok(EdgeTriggered::new(stream))
        })
    }

    fn set_watch(&mut self, socket: &mut Socket, watch: Watch) -> bool {
        let stream = socket.get_mut();
        match watch {
            Watch::Off if self.registry.deregister(stream).is_err() => return false,
            Watch::On
                if self
                    .registry
                    .register(stream, self.token, INTEREST)
                    .is_err() =>
            {
                // The next read then ends the connection, which would otherwise hang.
                let _ = stream.shutdown(Shutdown::Both);
            }
            _ => {}
        }
        socket.note_watch(watch);
        true
    }
}

fn poll_connected(stream: &TcpStream) -> Poll<io::Result<()>> {
    match stream.peer_addr() {
        Ok(_) => Poll::Ready(Ok(())),
        Err(error) => match stream.take_error()? {
            Some(failure) => Poll::Ready(Err(failure)),
            None if error.kind() == ErrorKind::NotConnected => Poll::Pending,
            None => Poll::Ready(Err(error)),
        },
    }
}
