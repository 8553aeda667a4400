//! When to dial, when to hang up, and when to give up.
//!
//! ```text
//! Waiting -> Dialing -> (Securing) -> Greeting <-> (Securing)
//!    ^                                   |
//!    +------ any loss ------------------ Up          any state -> Ended
//! ```

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use crate::parts::Pool;
use crate::{
    Action, Backoff, Cause, ConnectError, Endpoint, Generation, Instant, Security, Step, Token,
    Wire, earliest,
};

/// How a client connects and reconnects.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reconnect {
    /// The time for one attempt, handshake included. Default: 10 s.
    pub attempt_timeout: Duration,
    /// The time for the TCP connect alone, when there is another server to try. Default: 2 s.
    pub dial_timeout: Duration,
    /// Whether the first connect goes on after every server has failed once. Default: no.
    pub retry_first_connect: bool,
    /// How many attempts in a row may fail before the client ends. Default: no limit.
    pub max_attempts: Option<u32>,
    /// The delay between rounds of attempts, with jitter. The first round starts at once.
    /// Default: from 50 ms up to 2 s.
    pub backoff: Backoff,
    /// How long a connection must last for the backoff to start afresh. Default: 5 s.
    pub stable_after: Duration,
    /// The delay after a round in which a login was refused, or `None` to end the client at such
    /// a refusal. Default: 5 s.
    pub refused_login_delay: Option<Duration>,
    /// Whether to take the servers in random order, to spread clients. Default: no.
    pub shuffle: bool,
}

impl Default for Reconnect {
    fn default() -> Self {
        Self {
            attempt_timeout: Duration::from_secs(10),
            dial_timeout: Duration::from_secs(2),
            retry_first_connect: false,
            max_attempts: None,
            backoff: Backoff::default(),
            stable_after: Duration::from_secs(5),
            refused_login_delay: Some(Duration::from_secs(5)),
            shuffle: false,
        }
    }
}

/// What the end of a socket meant.
#[derive(Debug)]
pub struct Loss {
    /// The server that it led to.
    pub endpoint: Endpoint,
    /// Whether it was an established connection rather than an attempt.
    pub was_up: bool,
    /// Set if there will be no further attempt. The client then calls [`Supervisor::exit`].
    pub gave_up: Option<ConnectError>,
}

/// Hands out one socket generation after another.
#[derive(Debug)]
pub struct Supervisor<T> {
    pool: Pool<T>,
    policy: Reconnect,
    rng: fastrand::Rng,
    state: State,
    actions: VecDeque<Action>,
    connections: u64,
    /// Sockets lost since the last stable connection.
    losses: u32,
    /// Attempts that failed since the last connection.
    failed_attempts: u32,
    failures: Vec<(Endpoint, Cause)>,
    last_cause: Cause,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Waiting {
        until: Instant,
    },
    Live {
        generation: Generation,
        phase: Phase,
        since: Instant,
    },
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Dialing,
    Securing,
    Greeting,
    Up,
}

impl<T> Supervisor<T> {
    /// A supervisor that dials at its first [`handle_timeout`](Self::handle_timeout).
    pub fn new(mut pool: Pool<T>, policy: Reconnect, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        if policy.shuffle {
            pool.shuffle(&mut rng);
        }
        Self {
            pool,
            policy,
            rng,
            state: State::Waiting {
                until: Instant::ZERO,
            },
            actions: VecDeque::new(),
            connections: 0,
            losses: 0,
            failed_attempts: 0,
            failures: Vec::new(),
            last_cause: Cause::NotYetConnected,
        }
    }

    /// Notes that the socket is connected or secured. Returns whether the protocol may now speak.
    pub fn handle_connected(&mut self, generation: Generation) -> bool {
        let tls_first = self.pool.current().endpoint.security == Security::First;
        match self.phase(generation) {
            Some(Phase::Dialing) if tls_first => self.start_tls(),
            Some(Phase::Dialing | Phase::Securing) => {
                self.enter(Phase::Greeting);
                return true;
            }
            _ => {}
        }
        false
    }

    /// Dials if it is time to. Returns a cause if the attempt has timed out, which the client
    /// treats like any other loss.
    pub fn handle_timeout(&mut self, now: Instant) -> Option<Cause> {
        if self.poll_timeout()? > now {
            return None;
        }
        if let State::Live { phase, since, .. } = self.state {
            let allowed = self.poll_timeout()? - since;
            return Some(match phase {
                Phase::Dialing => Cause::DialTimeout(allowed),
                _ => Cause::HandshakeTimeout(allowed),
            });
        }
        let wire = Wire::new();
        self.state = State::Live {
            generation: wire.generation(),
            phase: Phase::Dialing,
            since: now,
        };
        let endpoint = self.pool.current().endpoint.clone();
        self.actions.push_back(Action::Dial { endpoint, wire });
        None
    }

    /// When [`handle_timeout`](Self::handle_timeout) is next needed.
    #[inline]
    pub fn poll_timeout(&self) -> Option<Instant> {
        match self.state {
            State::Waiting { until } => Some(until),
            State::Live { phase, since, .. } if phase != Phase::Up => {
                let hurry = phase == Phase::Dialing && self.pool.servers().len() > 1;
                earliest([
                    Some(since + self.policy.attempt_timeout),
                    hurry.then(|| since + self.policy.dial_timeout),
                ])
            }
            _ => None,
        }
    }

    /// The next thing for the driver to do.
    #[inline]
    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Whether there is something for the driver to do.
    #[inline]
    pub fn has_action(&self) -> bool {
        !self.actions.is_empty()
    }

    /// Asks the driver for TLS on the current socket.
    pub fn start_tls(&mut self) {
        self.enter(Phase::Securing);
        self.actions.extend(self.generation().map(Action::StartTls));
    }

    /// Asks the driver for credentials for the current socket.
    pub fn need_credentials(&mut self, challenge: Vec<u8>) {
        if let Some(generation) = self.generation() {
            self.actions.push_back(Action::NeedCredentials {
                generation,
                challenge,
            });
        }
    }

    /// Notes that the protocol's handshake is complete.
    pub fn established(&mut self, now: Instant) {
        if let State::Live { phase, since, .. } = &mut self.state {
            (*phase, *since) = (Phase::Up, now);
            self.connections += 1;
            self.failed_attempts = 0;
            self.failures.clear();
        }
    }

    /// Hangs up the current socket, if there is one, and plans the next attempt.
    pub fn lose(&mut self, now: Instant, cause: Cause) -> Option<Loss> {
        let State::Live {
            generation,
            phase,
            since,
        } = self.state
        else {
            return None;
        };
        self.actions.push_back(Action::Hangup(generation));
        let endpoint = self.pool.current().endpoint.clone();
        self.pool.advance();

        let was_up = phase == Phase::Up;
        let chosen = cause == Cause::Forced || (was_up && cause == Cause::LameDuck);
        let stable = now - since >= self.policy.stable_after || cause == Cause::Forced;
        // Nothing has flapped before the first connection ends, however short it was.
        self.losses = if was_up && (stable || self.connections == 1) {
            0
        } else {
            self.losses.saturating_add(1)
        };
        if self.failed_attempts == 0 {
            // What ended the last connection says nothing about the attempts that follow it.
            self.failures.clear();
        }
        self.failed_attempts = self.failed_attempts.saturating_add(u32::from(!was_up));
        self.failures.retain(|(at, _)| {
            let listed = self.pool.servers().iter().any(|it| it.endpoint == *at);
            listed && *at != endpoint
        });
        self.failures.push((endpoint.clone(), cause.clone()));
        self.last_cause = cause;

        let delay = self.next_delay().or(chosen.then_some(Duration::ZERO));
        self.state = State::Waiting {
            until: delay.map_or(Instant::NEVER, |delay| now + delay),
        };
        let gave_up = delay.is_none().then(|| ConnectError {
            attempts: self.failures.clone(),
        });
        Some(Loss {
            endpoint,
            was_up,
            gave_up,
        })
    }

    /// Hangs up an attempt and repeats it at once on the same server. It does not count as failed.
    pub fn redial(&mut self, now: Instant) {
        if let Some(generation) = self.generation() {
            self.actions.push_back(Action::Hangup(generation));
            self.state = State::Waiting { until: now };
        }
    }

    /// Hangs up and ends for good.
    pub fn exit(&mut self) {
        if !self.has_ended() {
            self.actions.extend(self.generation().map(Action::Hangup));
            self.actions.push_back(Action::Exit);
            self.state = State::Ended;
        }
    }

    /// Waits on [`Token::LIFECYCLE`] for the first connection, and says whether it was made.
    pub fn poll_connected(&self) -> Step<bool> {
        if self.connections > 0 || self.has_ended() {
            Step::Done(self.connections > 0)
        } else {
            Step::Wait(Token::LIFECYCLE)
        }
    }

    /// The current socket.
    #[inline]
    pub fn generation(&self) -> Option<Generation> {
        match self.state {
            State::Live { generation, .. } => Some(generation),
            _ => None,
        }
    }

    /// Whether `generation` is the current socket. Input from any other is ignored.
    #[inline]
    pub fn is_current(&self, generation: Generation) -> bool {
        self.generation() == Some(generation)
    }

    /// Whether the protocol's handshake is complete on the current socket.
    #[inline]
    pub fn is_up(&self) -> bool {
        matches!(self.state, State::Live { phase, .. } if phase == Phase::Up)
    }

    /// Whether the current socket is connected, and secured if that was asked for.
    pub fn may_speak(&self) -> bool {
        matches!(self.state, State::Live { phase, .. } if matches!(phase, Phase::Greeting | Phase::Up))
    }

    /// Whether [`exit`](Self::exit) was called.
    #[inline]
    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Ended)
    }

    /// How many connections were made after the first.
    pub fn reconnects(&self) -> u64 {
        self.connections.saturating_sub(1)
    }

    /// Why the latest socket was lost.
    pub fn last_cause(&self) -> &Cause {
        &self.last_cause
    }

    /// The servers.
    pub fn pool(&self) -> &Pool<T> {
        &self.pool
    }

    /// The servers, for discovery.
    pub fn pool_mut(&mut self) -> &mut Pool<T> {
        &mut self.pool
    }

    /// The client's source of randomness.
    pub fn rng(&mut self) -> &mut fastrand::Rng {
        &mut self.rng
    }

    /// The wait before the next attempt, or `None` to give up.
    fn next_delay(&mut self) -> Option<Duration> {
        let limit = self.policy.max_attempts;
        if limit.is_some_and(|limit| self.failed_attempts >= limit) {
            return None;
        }
        let servers = u32::try_from(self.pool.servers().len()).unwrap_or(u32::MAX);
        if !self.losses.is_multiple_of(servers) {
            return Some(Duration::ZERO);
        }
        let refused = |(_, cause): &(Endpoint, Cause)| matches!(cause, Cause::LoginRefused(_));
        // A login that ends an established connection has expired, and a fresh one may do.
        let refused = self.failed_attempts > 0 && self.failures.iter().any(refused);
        if self.connections == 0 && (refused || !self.policy.retry_first_connect) {
            return None;
        }
        if refused {
            return self.policy.refused_login_delay;
        }
        let rounds = self.losses / servers;
        Some(self.policy.backoff.jittered(rounds, self.rng.u8(..)))
    }

    fn phase(&self, of: Generation) -> Option<Phase> {
        match self.state {
            State::Live { phase, .. } if self.is_current(of) => Some(phase),
            _ => None,
        }
    }

    fn enter(&mut self, next: Phase) {
        if let State::Live { phase, .. } = &mut self.state {
            *phase = next;
        }
    }
}
