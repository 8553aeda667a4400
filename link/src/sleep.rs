//! Waiting on the client's own time, so that no executor has to supply a timer.

use core::time::Duration;

use hashbrown::HashMap;

use crate::ready::Ready;
use crate::timers::{Timer, Timers};
use crate::{Instant, Operation, Step, Token};

/// A client that can run a [`Sleep`].
pub trait Timekeeper {
    /// Its sleeps.
    fn sleeps(&mut self) -> &mut Sleeps;
}

/// An operation that is done when a span of time has passed.
#[derive(Debug)]
#[must_use = "nothing happens until it is advanced"]
pub struct Sleep {
    span: Duration,
    token: Option<Token>,
}

/// Why a [`Sleep`] is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Woken {
    /// Its time has passed.
    Elapsed,
    /// The client has ended, and keeps time no more.
    ClientEnded,
}

/// The sleeps of one client.
#[derive(Debug, Default)]
pub struct Sleeps {
    timers: Timers<Token>,
    pending: HashMap<Token, Timer>,
    started: u64,
    ended: bool,
}

impl Sleep {
    /// A sleep of `span`, counted from when it is first advanced.
    pub fn new(span: Duration) -> Self {
        Self { span, token: None }
    }
}

impl<C: Timekeeper> Operation<C> for Sleep {
    type Output = Woken;

    fn advance(&mut self, client: &mut C) -> Step<Woken> {
        let sleeps = client.sleeps();
        if sleeps.ended {
            return Step::Done(Woken::ClientEnded);
        }
        let token = *self.token.get_or_insert_with(|| sleeps.start(self.span));
        if sleeps.pending.contains_key(&token) {
            return Step::Wait(token);
        }
        Step::Done(Woken::Elapsed)
    }

    fn cancel(&mut self, client: &mut C) {
        let sleeps = client.sleeps();
        if let Some(timer) = self.token.and_then(|it| sleeps.pending.remove(&it)) {
            sleeps.timers.cancel(timer);
        }
    }
}

impl Sleeps {
    /// Ends the sleeps that are due.
    #[inline]
    pub fn handle_timeout(&mut self, now: Instant, ready: &mut Ready) {
        while let Some(token) = self.timers.pop(now) {
            self.pending.remove(&token);
            ready.signal(token);
        }
    }

    /// When [`handle_timeout`](Self::handle_timeout) is next needed.
    #[inline]
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.timers.next()
    }

    /// Whether a sleep has yet to be told the time.
    #[inline]
    pub fn needs_driver(&self) -> bool {
        self.timers.next() == Some(Instant::ZERO)
    }

    /// Ends every sleep, present and future, with the client.
    pub fn end(&mut self, ready: &mut Ready) {
        (self.ended, self.timers) = (true, Timers::default());
        for (token, _) in self.pending.drain() {
            ready.signal(token);
        }
    }

    fn start(&mut self, span: Duration) -> Token {
        self.started += 1;
        let token = Token::SLEEP.part(self.started);
        self.pending.insert(token, self.timers.after(span, token));
        token
    }
}
