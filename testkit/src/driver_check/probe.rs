//! A machine that obeys its server, and notes what its driver does.
//!
//! It says `hello` on each socket, and then takes one command from each line:
//!
//! | Line | Effect |
//! |---|---|
//! | `echo TEXT`, `note TEXT` | writes the text back, or notes it |
//! | `flood`, `stop` | starts or stops writing [`block`] after block |
//! | `after MILLIS LINE` | obeys the line when a timer fires |
//! | `pause`, `resume` | changes `wants_read` |
//! | `redial`, `detour PORT` | hangs up and dials again, or dials another port once |
//! | `tls`, `exit` | asks for that action |

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::str::FromStr;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use exuvia_link::parts::Ready;
use exuvia_link::{
    Action, Cause, Deadlock, Endpoint, EventCursor, Generation, Inbound, Instant, Lifecycle,
    Machine, Outbound, Stats, Step, Token, Wire,
};

/// What a flood is made of. It is more than a socket holds, so some write is short. No part of it
/// is like another, so a lost or repeated stretch shows.
pub(super) fn block() -> &'static Bytes {
    static BLOCK: LazyLock<Bytes> = LazyLock::new(|| {
        let mut block = vec![0; 8_000_009];
        fastrand::Rng::with_seed(1).fill(&mut block);
        block.into()
    });
    &BLOCK
}

/// The `Config` of a [`Probe`], which ties it to one case. Only the check makes one.
#[derive(Clone, Debug)]
pub struct Script {
    pub(super) port: u16,
    pub(super) record: Arc<Mutex<Record>>,
}

/// What the probe has seen.
#[derive(Debug, Default)]
pub(super) struct Record {
    pub(super) notes: Vec<String>,
    /// The first thing that the driver did against the contract.
    pub(super) breach: Option<String>,
    pub(super) dials: usize,
    pub(super) flooded_blocks: usize,
    pub(super) looks_at_the_timer: usize,
    pub(super) reads_while_paused: usize,
    /// The case is over, so a probe that loses its socket exits.
    pub(super) over: bool,
}

impl Script {
    pub(super) fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl FromStr for Script {
    type Err = ProbeError;

    fn from_str(_: &str) -> Result<Self, ProbeError> {
        Err(ProbeError::Url)
    }
}

/// Why a [`Probe`] could not be started or waited for.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProbeError {
    /// It was given a URL.
    #[error("a probe takes the script that the check hands out, not a URL")]
    Url,
    /// The driver could not start.
    #[error(transparent)]
    Link(#[from] Cause),
    /// A blocking call was made on the driver's thread.
    #[error(transparent)]
    Deadlock(#[from] Deadlock),
}

/// The client that a driver runs during the check. It has no events; their stream ends at its exit.
#[derive(Debug)]
pub struct Probe {
    script: Script,
    state: State,
    actions: VecDeque<Action>,
    ready: Ready,
    now: Instant,
    timer: Option<(Instant, String)>,
}

#[derive(Debug)]
enum State {
    New,
    Dialing(Generation),
    Securing(Generation),
    Open(Session),
    Ended,
}

#[derive(Debug)]
struct Session {
    generation: Generation,
    output: Vec<u8>,
    flooding: bool,
    paused: bool,
}

impl Probe {
    fn generation(&self) -> Option<Generation> {
        match self.state {
            State::Dialing(generation)
            | State::Securing(generation)
            | State::Open(Session { generation, .. }) => Some(generation),
            State::New | State::Ended => None,
        }
    }

    fn breach(&self, problem: impl Into<String>) {
        self.script.record().breach.get_or_insert(problem.into());
    }

    fn tell_time(&mut self, now: Instant) {
        if now < self.now {
            self.breach("time went backwards");
        }
        self.now = now;
    }

    fn dial(&mut self, port: u16) {
        if self.script.record().over {
            return self.abort();
        }
        self.actions.extend(self.generation().map(Action::Hangup));
        let endpoint = Endpoint::new(Ipv4Addr::LOCALHOST.to_string(), port);
        let wire = Wire::new();
        self.state = State::Dialing(wire.generation());
        self.actions.push_back(Action::Dial { endpoint, wire });
        self.script.record().dials += 1;
    }

    fn obey(&mut self, line: &str) {
        let State::Open(session) = &mut self.state else {
            return;
        };
        let (command, rest) = line.split_once(' ').unwrap_or((line, ""));
        let (number, later) = rest.split_once(' ').unwrap_or((rest, ""));
        match (command, number.parse::<u16>()) {
            ("echo", _) => session.output.extend(format!("{rest}\n").bytes()),
            ("note", _) => self.script.record().notes.push(rest.into()),
            ("flood" | "stop", _) => session.flooding = command == "flood",
            ("pause" | "resume", _) => session.paused = command == "pause",
            ("after", Ok(millis)) => {
                let span = Duration::from_millis(millis.into());
                self.timer = Some((self.now + span, later.into()));
            }
            ("redial", _) => self.dial(self.script.port),
            ("detour", Ok(port)) => self.dial(port),
            ("tls", _) => {
                self.actions.push_back(Action::StartTls(session.generation));
                self.state = State::Securing(session.generation);
            }
            ("exit", _) => self.abort(),
            _ => self.breach(format!("input was lost, repeated or mixed: {line:.60?}")),
        }
    }
}

impl Machine for Probe {
    type Event = String;
    type Credentials = ();

    fn handle_connected(&mut self, now: Instant, generation: Generation) {
        self.tell_time(now);
        match self.state {
            _ if self.generation() != Some(generation) => {}
            State::Dialing(_) => {
                self.state = State::Open(Session {
                    generation,
                    output: b"hello\n".into(),
                    flooding: false,
                    paused: false,
                });
            }
            State::Securing(_) => self.breach("TLS was reported as up without a handshake"),
            _ => self.breach("a socket was reported as connected twice"),
        }
    }

    fn handle_read(&mut self, now: Instant, inbound: &mut Inbound) {
        self.tell_time(now);
        if self.generation() != Some(inbound.generation()) || inbound.bytes().is_empty() {
            return;
        }
        match &self.state {
            State::Open(it) => self.script.record().reads_while_paused += usize::from(it.paused),
            _ => return self.breach("input came for a socket that is not connected"),
        }
        while self.generation() == Some(inbound.generation())
            && let Some(end) = inbound.bytes().iter().position(|byte| *byte == b'\n')
        {
            let line = String::from_utf8_lossy(&inbound.bytes()[..end]).into_owned();
            inbound.consume(end + 1);
            self.obey(&line);
        }
    }

    fn handle_closed(&mut self, now: Instant, generation: Generation, _: Cause) {
        self.tell_time(now);
        if self.generation() == Some(generation) {
            self.dial(self.script.port);
        }
    }

    fn handle_credentials(&mut self, _: Instant, _: Generation, _: Result<(), String>) {
        self.breach("credentials came that were not asked for");
    }

    fn handle_timeout(&mut self, now: Instant) {
        self.tell_time(now);
        if let State::New = self.state {
            self.dial(self.script.port);
        } else if let Some((_, line)) = self.timer.take_if(|(at, _)| *at <= now) {
            self.obey(&line);
        }
    }

    fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    fn poll_transmit(&mut self, now: Instant, outbound: &mut Outbound) {
        self.tell_time(now);
        if let State::Open(session) = &mut self.state
            && session.generation == outbound.generation()
        {
            if !session.output.is_empty() {
                outbound.tail().bytes().append(&mut session.output);
            }
            while session.flooding && outbound.room() > 0 {
                // Part copied and part chained, as a message with a large body is.
                outbound.tail().bytes().extend_from_slice(&block()[..999]);
                outbound.tail().chain(block().slice(999..));
                self.script.record().flooded_blocks += 1;
            }
        }
    }

    fn poll_ready(&mut self) -> Option<Token> {
        self.ready.pop()
    }

    fn poll_event(&mut self) -> Option<String> {
        None
    }

    fn poll_timeout(&self) -> Option<Instant> {
        self.script.record().looks_at_the_timer += 1;
        match self.state {
            State::New => Some(Instant::ZERO),
            State::Ended => None,
            _ => Some(self.timer.as_ref().map_or(Instant::NEVER, |(at, _)| *at)),
        }
    }

    fn wants_read(&self) -> bool {
        !matches!(self.state, State::Open(Session { paused: true, .. }))
    }
}

impl Lifecycle for Probe {
    type Config = Script;
    type Error = ProbeError;

    fn new(script: Script, _: u64) -> Self {
        Self {
            script,
            state: State::New,
            actions: VecDeque::new(),
            ready: Ready::default(),
            now: Instant::ZERO,
            timer: None,
        }
    }

    fn ask_for_credentials(_: &mut Script) {}

    fn poll_connected(&mut self) -> Step<Result<(), ProbeError>> {
        Step::Done(Ok(()))
    }

    fn next_event(&mut self, _: &mut EventCursor) -> Step<Option<String>> {
        match self.state {
            State::Ended => Step::Done(None),
            _ => Step::Wait(Token::EVENTS),
        }
    }

    fn needs_driver(&self) -> bool {
        !self.actions.is_empty() || !self.ready.is_empty()
    }

    fn stats(&self) -> Stats {
        Stats::default()
    }

    fn reconnect(&mut self) {
        self.obey("redial");
    }

    fn shut_down(&mut self) {
        self.abort();
    }

    fn abort(&mut self) {
        if !matches!(self.state, State::Ended) {
            self.actions.extend(self.generation().map(Action::Hangup));
            self.actions.push_back(Action::Exit);
            self.state = State::Ended;
            self.ready.signal(Token::EVENTS);
        }
    }
}
