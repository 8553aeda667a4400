//! A driver that works by hand in virtual time, for either client. It checks the client's side of
//! the contract as it goes.

use std::collections::HashSet;
use std::fmt::Display;
use std::time::Duration;

use exuvia_link::{
    Action, Cause, Endpoint, Generation, Instant, Lifecycle, Operation, Step, Token, Wire, earliest,
};
use exuvia_testkit::{Double, PeerId};

pub(crate) const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub(crate) const MILLI: Duration = Duration::from_millis(1);

/// What is at the other end of the socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Net {
    Broker,
    /// The test writes the server's side, and reads `sent`.
    Script,
    /// Dials are refused.
    Down,
    /// Nothing is written or read.
    Stuck,
}

pub(crate) struct Driver<C, B> {
    pub(crate) client: C,
    pub(crate) broker: B,
    pub(crate) net: Net,
    pub(crate) now: Instant,
    pub(crate) wire: Option<Wire>,
    pub(crate) peer: Option<PeerId>,
    pub(crate) dials: Vec<Endpoint>,
    /// The actions that the rig leaves to the test.
    pub(crate) asked: Vec<Action>,
    pub(crate) exited: bool,
    /// The socket is cut after this many more bytes to the server, or from it.
    pub(crate) write_budget: usize,
    pub(crate) read_budget: usize,
    /// How many frames the test means the broker to object to.
    pub(crate) provoked: usize,
    pub(crate) sent: Vec<u8>,
    pub(crate) ready: HashSet<Token>,
    /// The deadline that the driver last went to sleep with.
    alarm: Option<Option<Instant>>,
}

impl<C: Lifecycle<Event: Display>, B: Double + Default> Driver<C, B> {
    pub(crate) fn new(net: Net, config: C::Config) -> Self {
        Self {
            client: C::new(config, 1),
            broker: B::default(),
            net,
            now: Instant::ZERO + secs(1),
            wire: None,
            peer: None,
            dials: Vec::new(),
            asked: Vec::new(),
            exited: false,
            write_budget: usize::MAX,
            read_budget: usize::MAX,
            provoked: 0,
            sent: Vec::new(),
            ready: HashSet::new(),
            alarm: None,
        }
    }

    pub(crate) fn feed(&mut self, bytes: impl AsRef<[u8]>) {
        self.run();
        let inbound = &mut self.wire.as_mut().unwrap().inbound;
        inbound.push(bytes.as_ref());
        self.client.handle_read(self.now, inbound);
        self.turn();
    }

    pub(crate) fn generation(&self) -> Generation {
        self.wire.as_ref().unwrap().generation()
    }

    /// Ends the socket. The next one leads to `net`.
    pub(crate) fn cut(&mut self, net: Net) {
        self.net = net;
        (self.client).handle_closed(self.now, self.generation(), Cause::Eof);
        self.turn();
    }

    /// Lets dials reach `net`, and waits for the next.
    pub(crate) fn restore(&mut self, net: Net) {
        self.net = net;
        while self.wire.is_none() {
            self.next_deadline();
        }
    }

    /// Runs the driver only if the client asks, as a sleeping one would.
    pub(crate) fn run(&mut self) {
        if !self.client.needs_driver()
            && let Some(alarm) = self.alarm
        {
            let never = |at: Option<Instant>| at.unwrap_or(Instant::NEVER);
            assert!(never(self.client.poll_timeout()) >= never(alarm));
            if let Some(wire) = self.wire.as_mut().filter(|it| it.outbound.is_empty()) {
                self.client.poll_transmit(self.now, &mut wire.outbound);
                assert!(wire.outbound.is_empty(), "output without a wake-up");
            }
        }
        self.turn();
    }

    /// Runs the driver until nothing is left to do at this instant.
    pub(crate) fn turn(&mut self) {
        for _ in 0..10_000 {
            let due = self.client.poll_timeout().is_some_and(|at| at <= self.now);
            if due {
                self.client.handle_timeout(self.now);
            }
            if self.broker.poll_timeout().is_some_and(|at| at <= self.now) {
                self.broker.handle_timeout(self.now);
            }
            if !(due | self.act() | self.exchange()) {
                self.ready
                    .extend(std::iter::from_fn(|| self.client.poll_ready()));
                let stalled = self.wire.as_ref().is_some_and(|it| it.outbound.room() == 0);
                assert!(stalled || !self.client.needs_driver());
                let violations = self.broker.violations();
                assert!(violations.len() <= self.provoked, "{violations:?}");
                self.alarm = Some(self.client.poll_timeout());
                return;
            }
        }
        panic!("the client spins");
    }

    pub(crate) fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        self.run();
        while self.deadline().is_some_and(|at| at <= end) {
            self.next_deadline();
        }
        self.now = end;
    }

    /// Advances `operation` each time that its token is ready, and gives its result.
    pub(crate) fn finish<O: Operation<C>>(&mut self, mut operation: O) -> O::Output {
        loop {
            match operation.advance(&mut self.client) {
                Step::Done(result) => return result,
                Step::Wait(token) => self.wait_for(token),
            }
        }
    }

    /// Advances an operation that must not be done yet.
    pub(crate) fn start<O: Operation<C>>(&mut self, mut operation: O) -> O {
        assert!(operation.advance(&mut self.client).done().is_none());
        self.run();
        operation
    }

    pub(crate) fn events(&mut self) -> Vec<String> {
        let events = std::iter::from_fn(|| self.client.poll_event());
        events.map(|event| event.to_string()).collect()
    }

    pub(crate) fn assert_event(&mut self, expected: &str) {
        let events = self.events();
        assert!(events.iter().any(|it| it.contains(expected)), "{events:#?}");
    }

    pub(crate) fn wait_for(&mut self, token: Token) {
        self.ready.remove(&token);
        self.run();
        let limit = self.now + secs(120);
        while !self.ready.remove(&token) {
            self.next_deadline();
            assert!(self.now < limit, "the waiter is never woken");
        }
    }

    fn next_deadline(&mut self) {
        self.now = self.now.max(self.deadline().unwrap());
        self.turn();
    }

    fn deadline(&self) -> Option<Instant> {
        earliest([self.client.poll_timeout(), self.broker.poll_timeout()])
    }

    fn act(&mut self) -> bool {
        let Some(action) = self.client.poll_action() else {
            return false;
        };
        assert!(!self.exited);
        match action {
            Action::Dial { endpoint, wire } => {
                let generation = wire.generation();
                assert!(self.wire.replace(wire).is_none());
                self.dials.push(endpoint);
                if self.net == Net::Down {
                    let refused = Cause::Io("refused".into());
                    self.client.handle_closed(self.now, generation, refused);
                } else {
                    self.peer = (self.net == Net::Broker).then(|| self.broker.accept(self.now));
                    self.client.handle_connected(self.now, generation);
                }
            }
            Action::Hangup(generation) => {
                assert_eq!(self.wire.take().unwrap().generation(), generation);
                if let Some(peer) = self.peer.take() {
                    self.broker.handle_closed(self.now, peer);
                }
            }
            Action::Exit => self.exited = true,
            other => self.asked.push(other),
        }
        true
    }

    fn exchange(&mut self) -> bool {
        let Some(wire) = &mut self.wire else {
            return false;
        };
        self.client.poll_transmit(self.now, &mut wire.outbound);
        if self.net == Net::Stuck {
            return false;
        }
        let mut output = match self.peer {
            Some(peer) if !self.broker.wants_read(peer) => Vec::new(),
            _ => wire.outbound.take(),
        };
        let Some(peer) = self.peer else {
            self.sent.extend(&output);
            return !output.is_empty();
        };
        let mut input = Vec::new();
        let mut cut = spend(&mut self.write_budget, &mut output);
        self.broker.handle_read(self.now, peer, &output);
        if self.client.wants_read() && !cut {
            self.broker.poll_transmit(self.now, peer, &mut input);
            cut = spend(&mut self.read_budget, &mut input);
        }
        for piece in input.chunks(64 << 10) {
            wire.inbound.push(piece);
            self.client.handle_read(self.now, &mut wire.inbound);
        }
        cut |= self.broker.has_hung_up(peer);
        if cut {
            (self.client).handle_closed(self.now, wire.generation(), Cause::Eof);
        }
        cut || !output.is_empty() || !input.is_empty()
    }
}

/// Shortens `bytes` to the budget, and says whether that ran out. It then has no limit.
fn spend(budget: &mut usize, bytes: &mut Vec<u8>) -> bool {
    let left = budget.checked_sub(bytes.len());
    bytes.truncate(*budget);
    *budget = left.unwrap_or(usize::MAX);
    left.is_none()
}
