//! A client with no protocol: it passes bytes through, and records what its driver tells it.

use std::collections::VecDeque;
use std::str::FromStr;
use std::task::Poll;
use std::thread::{self, ThreadId};

use bytes::Bytes;
use exuvia_runtime::link::parts::{Pool, Ready, Server, Supervisor};
use exuvia_runtime::link::*;
use exuvia_runtime::{Handle, Waiting};

const RECEIVED: Token = Token::new(0, 0);
const SENT: Token = Token::new(1, 0);

/// A server that sends this asks for TLS.
pub(crate) const UPGRADE: &[u8] = b"UPGRADE";

pub(crate) struct Raw {
    supervisor: Supervisor<()>,
    ready: Ready,
    asks: bool,
    outbox: VecDeque<Bytes>,
    pub(crate) received: Vec<u8>,
    pub(crate) losses: Vec<Cause>,
    pub(crate) logins: Vec<String>,
    pub(crate) paused: bool,
    /// How often it has been told the time.
    pub(crate) ticks: usize,
    pub(crate) rest: Option<Instant>,
    /// The thread of the latest read.
    pub(crate) reader: Option<ThreadId>,
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(crate) endpoint: Endpoint,
    pub(crate) reconnect: Reconnect,
    asks: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Error {
    Deadlock,
    Failed(Cause),
}

impl Raw {
    pub(crate) fn send(&mut self, bytes: impl Into<Bytes>) {
        self.outbox.push_back(bytes.into());
    }

    pub(crate) fn is_up(&self) -> bool {
        self.supervisor.is_up()
    }

    /// The next `count` bytes, once there are that many.
    pub(crate) fn take(&mut self, count: usize) -> Step<Vec<u8>> {
        if self.received.len() < count {
            return Step::Wait(RECEIVED);
        }
        let rest = self.received.split_off(count);
        Step::Done(std::mem::replace(&mut self.received, rest))
    }

    /// Done once everything has gone to a socket.
    pub(crate) fn poll_sent(&self) -> Step<()> {
        match self.outbox.is_empty() {
            true => Step::Done(()),
            false => Step::Wait(SENT),
        }
    }

    fn establish(&mut self, now: Instant) {
        self.supervisor.established(now);
        self.ready.signal(Token::LIFECYCLE);
    }

    fn lose(&mut self, now: Instant, cause: Cause) {
        self.losses.push(cause.clone());
        let loss = self.supervisor.lose(now, cause);
        if loss.is_some_and(|loss| loss.gave_up.is_some()) {
            self.abort();
        }
    }
}

pub(crate) async fn receive(client: &Handle<Raw>, count: usize) -> Vec<u8> {
    let mut waiting = Waiting::default();
    std::future::poll_fn(|cx| client.poll(&mut waiting, cx.waker(), |it| it.take(count))).await
}

pub(crate) fn wait_for(client: &Handle<Raw>, count: usize) -> Result<Vec<u8>, Deadlock> {
    let mut waiting = Waiting::default();
    client.block_on(|waker| -> Poll<_> { client.poll(&mut waiting, waker, |it| it.take(count)) })
}

impl Machine for Raw {
    type Event = String;
    type Credentials = String;

    fn handle_connected(&mut self, now: Instant, generation: Generation) {
        match self.supervisor.handle_connected(generation) {
            true if self.asks => self.supervisor.need_credentials(b"nonce".to_vec()),
            true => self.establish(now),
            false => {}
        }
    }

    fn handle_read(&mut self, _: Instant, inbound: &mut Inbound) {
        if inbound.bytes().starts_with(UPGRADE) {
            inbound.consume(UPGRADE.len());
            return self.supervisor.start_tls();
        }
        self.reader = Some(thread::current().id());
        self.received.extend(inbound.bytes());
        inbound.consume(usize::MAX);
        self.ready.signal(RECEIVED);
    }

    fn handle_closed(&mut self, now: Instant, generation: Generation, cause: Cause) {
        if self.supervisor.is_current(generation) {
            self.lose(now, cause);
        }
    }

    fn handle_credentials(&mut self, now: Instant, of: Generation, login: Result<String, String>) {
        assert!(self.supervisor.is_current(of));
        match login {
            Ok(login) => {
                self.logins.push(login);
                self.establish(now);
            }
            Err(error) => self.lose(now, Cause::Credentials(error)),
        }
    }

    fn handle_timeout(&mut self, now: Instant) {
        self.ticks += 1;
        if let Some(cause) = self.supervisor.handle_timeout(now) {
            self.lose(now, cause);
        }
    }

    fn poll_action(&mut self) -> Option<Action> {
        self.supervisor.poll_action()
    }

    fn poll_transmit(&mut self, _: Instant, outbound: &mut Outbound) {
        while (self.is_up() || self.supervisor.has_ended())
            && let Some(bytes) = self.outbox.pop_front_if(|_| outbound.room() > 0)
        {
            outbound.tail().chain(bytes);
            self.ready.signal(SENT);
        }
    }

    fn poll_ready(&mut self) -> Option<Token> {
        self.ready.pop()
    }

    fn poll_event(&mut self) -> Option<String> {
        None
    }

    fn poll_timeout(&self) -> Option<Instant> {
        self.supervisor.poll_timeout()
    }

    fn wants_read(&self) -> bool {
        !self.paused
    }

    fn poll_rest(&self) -> Option<Instant> {
        self.rest
    }
}

impl Lifecycle for Raw {
    type Config = Config;
    type Error = Error;

    fn new(config: Config, seed: u64) -> Self {
        let (endpoint, detail) = (config.endpoint, ());
        let pool = Pool::new(Server { endpoint, detail }, []);
        Self {
            supervisor: Supervisor::new(pool, config.reconnect, seed),
            ready: Ready::default(),
            asks: config.asks,
            outbox: VecDeque::new(),
            received: Vec::new(),
            losses: Vec::new(),
            logins: Vec::new(),
            paused: false,
            ticks: 0,
            rest: None,
            reader: None,
        }
    }

    fn ask_for_credentials(config: &mut Config) {
        config.asks = true;
    }

    fn poll_connected(&mut self) -> Step<Result<(), Error>> {
        let failure = || Error::Failed(self.supervisor.last_cause().clone());
        let connected = self.supervisor.poll_connected();
        connected.map(|connected| connected.then_some(()).ok_or_else(failure))
    }

    fn next_event(&mut self, _: &mut EventCursor) -> Step<Option<String>> {
        match self.supervisor.has_ended() {
            true => Step::Done(None),
            false => Step::Wait(Token::EVENTS),
        }
    }

    fn needs_driver(&self) -> bool {
        !self.outbox.is_empty() || self.supervisor.has_action()
    }

    fn stats(&self) -> Stats {
        Stats::default()
    }

    fn reconnect(&mut self) {
        self.lose(Instant::ZERO, Cause::Forced);
    }

    fn shut_down(&mut self) {
        self.send("bye");
        self.abort();
    }

    fn abort(&mut self) {
        self.supervisor.exit();
        self.ready.signal(Token::LIFECYCLE);
    }
}

impl From<Endpoint> for Config {
    fn from(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            reconnect: Reconnect::default(),
            asks: false,
        }
    }
}

impl FromStr for Config {
    type Err = Cause;

    fn from_str(address: &str) -> Result<Self, Cause> {
        let parts = address.rsplit_once(':');
        let endpoint = parts.and_then(|(host, port)| Some(Endpoint::new(host, port.parse().ok()?)));
        endpoint.map(Self::from).ok_or(Cause::Io("no port".into()))
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self::Failed(cause)
    }
}

impl From<Deadlock> for Error {
    fn from(_: Deadlock) -> Self {
        Self::Deadlock
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

impl std::error::Error for Error {}
