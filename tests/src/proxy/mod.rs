//! A TCP proxy that breaks connections on command.

mod link;

use std::collections::VecDeque;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use self::link::Link;
use crate::{Port, wait_for};

/// Which way bytes travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// What the client writes.
    ToBroker,
    /// What the broker writes.
    ToClient,
}

/// What goes wrong with one connection. Byte counts start when the fault is applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Closes both sides. On a new connection this is accept-then-close.
    Cut,
    /// Closes the client's side. The broker still sees a connection, and keeps what that one holds.
    CutClientSide,
    /// Delivers exactly this many more bytes one way, then closes both sides.
    CutAfter(Direction, usize),
    /// Holds back bytes and closes in both directions.
    Silence,
    /// Delivers exactly this many more bytes one way, then holds back the rest of that direction.
    SilenceAfter(Direction, usize),
    /// Delivers at most this many bytes at a time, both ways, with a pause between pieces.
    Dribble(usize),
}

/// The bytes that one connection was allowed to deliver.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transcript {
    /// From the client.
    pub to_broker: Vec<u8>,
    /// From the broker.
    pub to_client: Vec<u8>,
}

/// Listens on a loopback port and forwards each connection to another. Dropping it cuts them all.
#[derive(Debug)]
pub struct Proxy {
    state: Arc<Mutex<State>>,
    port: Port,
}

#[derive(Debug)]
struct State {
    /// Absent while connections are refused.
    listener: Option<TcpListener>,
    target: u16,
    next: VecDeque<Fault>,
    each: Option<Fault>,
    recording: bool,
    links: Vec<Arc<Link>>,
}

impl Proxy {
    /// Starts forwarding to this port on 127.0.0.1.
    #[must_use]
    pub fn start(target: u16) -> Self {
        let state = Arc::new(Mutex::new(State {
            listener: None,
            target,
            next: VecDeque::new(),
            each: None,
            recording: true,
            links: Vec::new(),
        }));
        let weak = Arc::downgrade(&state);
        // Polling lets `refuse` close the listener, which a blocked `accept` would keep open.
        thread::spawn(move || {
            while let Some(state) = weak.upgrade() {
                lock(&state).accept_waiting();
                thread::sleep(Duration::from_millis(2));
            }
        });
        let proxy = Self {
            state,
            port: Port::reserve(),
        };
        proxy.heal();
        proxy
    }

    /// The port that clients connect to.
    #[must_use]
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// `amqp://guest:guest@127.0.0.1:PORT`
    #[must_use]
    pub fn amqp_url(&self) -> String {
        format!("amqp://guest:guest@{}", self.port)
    }

    /// `nats://127.0.0.1:PORT`
    #[must_use]
    pub fn nats_url(&self) -> String {
        format!("nats://{}", self.port)
    }

    /// Applies `fault` to the connections that are open now.
    pub fn inject(&self, fault: Fault) {
        let mut state = lock(&self.state);
        state.accept_waiting();
        state.links.iter().for_each(|link| link.apply(fault));
    }

    /// Cuts the connections that are open now.
    pub fn cut(&self) {
        self.inject(Fault::Cut);
    }

    /// Applies `fault` to the next connection. Further calls line up for the ones after it.
    pub fn on_next(&self, fault: Fault) {
        lock(&self.state).next.push_back(fault);
    }

    /// Applies `fault` to every new connection that [`on_next`](Self::on_next) has none for.
    pub fn on_each(&self, fault: Fault) {
        lock(&self.state).each = Some(fault);
    }

    /// Stops listening, so that new connections are refused. Open ones carry on.
    pub fn refuse(&self) {
        // A child process holds a copy of the socket until its exec, so closing ours is not enough.
        if let Some(listener) = lock(&self.state).listener.take() {
            let socket = TcpStream::from(OwnedFd::from(listener));
            socket.shutdown(Shutdown::Both).expect("stop listening");
        }
    }

    /// Refuses new connections and cuts the open ones, until [`heal`](Self::heal).
    pub fn outage(&self) {
        self.refuse();
        self.cut();
    }

    /// Listens again, forgets every planned fault, and delivers what silence held back.
    pub fn heal(&self) {
        let mut state = lock(&self.state);
        state.next.clear();
        state.each = None;
        state.links.iter().for_each(|link| link.heal());
        state.listener.get_or_insert_with(|| {
            let listener = wait_for("the proxy's port", || {
                TcpListener::bind(self.port.address()).ok()
            });
            listener
                .set_nonblocking(true)
                .expect("a non-blocking listener");
            listener
        });
    }

    /// Sends new connections to another port.
    pub fn retarget(&self, target: u16) {
        lock(&self.state).target = target;
    }

    /// How many connections have been accepted in all.
    #[must_use]
    pub fn accepted(&self) -> usize {
        lock(&self.state).links.len()
    }

    /// How many connections are neither cut nor closed at both ends.
    #[must_use]
    pub fn open(&self) -> usize {
        lock(&self.state)
            .links
            .iter()
            .filter(|link| link.is_open())
            .count()
    }

    /// What each connection has carried so far, oldest first.
    #[must_use]
    pub fn transcripts(&self) -> Vec<Transcript> {
        lock(&self.state)
            .links
            .iter()
            .map(|link| link.transcript())
            .collect()
    }

    /// Leaves the transcripts of new connections empty, so that a long run's memory stays flat.
    pub fn stop_recording(&self) {
        lock(&self.state).recording = false;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.outage();
    }
}

impl State {
    fn accept_waiting(&mut self) {
        while let Some(Ok((client, _))) = self.listener.as_ref().map(TcpListener::accept) {
            let fault = self.next.pop_front().or(self.each);
            let broker = match fault {
                Some(Fault::Cut) => None,
                _ => TcpStream::connect((Ipv4Addr::LOCALHOST, self.target)).ok(),
            };
            let transcript = self.recording.then(Transcript::default);
            self.links
                .push(Link::start(client, broker, fault, transcript));
        }
    }
}

/// Ignores poisoning, so that a failed test can still drop its proxy.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
