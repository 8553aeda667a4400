//! Keeping publishers and their driver in step, so that writes are large and bytes are written
//! while they are still in the processor's cache.

use std::task::Waker;
use std::time::Duration;

use exuvia_link::Instant;

/// A caller that finds this much queued since the driver's last turn waits for the next.
const MAX_AHEAD: usize = 192 << 10;
/// A fast socket that is full has room again within this time, so such callers wait for that too.
const BRIEFLY: Duration = Duration::from_millis(2);
/// This many calls between two steps of the driver come faster than a thread can be woken.
const FLOOD: u32 = 32;
/// The longest that a flood's last publishes wait for more.
const GATHER: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Flow {
    /// The weight and the number of the calls since the driver's latest turn began.
    queued: usize,
    calls: u32,
    /// The callers that wait for a turn.
    ahead: Vec<Waker>,
    socket: Socket,
    /// When the driver last wrote.
    wrote: Instant,
    /// Whether a flood ran beside the driver's last turn, or has gone on since one that did.
    flooded: bool,
    /// Calls do not wake the driver unless they wait. It comes back by itself.
    pub(super) gathering: bool,
}

#[derive(Clone, Copy, Default)]
enum Socket {
    #[default]
    KeepsUp,
    /// Callers that are ahead wait until then.
    Full(Instant),
    /// It has been full for longer, so they go on until the client is.
    Stalled,
}

impl Flow {
    #[inline]
    pub(super) fn count(&mut self, weight: usize) {
        self.queued += weight;
        self.calls = self.calls.saturating_add(1);
    }

    #[inline]
    pub(super) fn is_ahead(&self) -> bool {
        self.queued > MAX_AHEAD
    }

    #[inline]
    pub(super) fn is_flood(&self) -> bool {
        self.calls >= FLOOD
    }

    /// Has `waker` woken after a turn. A task that only woke itself would keep its runtime from
    /// ever looking at the socket.
    #[cold]
    pub(super) fn hold(&mut self, waker: &Waker) {
        if !self.ahead.last().is_some_and(|it| it.will_wake(waker)) {
            self.ahead.push(waker.clone());
        }
    }

    pub(super) fn holds_any(&self) -> bool {
        !self.ahead.is_empty()
    }

    pub(super) fn start_turn(&mut self) {
        (self.queued, self.calls, self.gathering) = (0, 0, self.flooded);
    }

    /// The client has transmitted, and the socket's buffer is `empty` or not.
    pub(super) fn transmitted(&mut self, now: Instant, empty: bool) {
        self.wrote = now;
        self.socket = match self.socket {
            _ if empty => Socket::KeepsUp,
            Socket::KeepsUp => Socket::Full(now + BRIEFLY),
            other => other,
        };
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        match self.socket {
            _ if self.gathering => Some(self.wrote + GATHER),
            Socket::Full(until) if self.holds_any() => Some(until),
            _ => None,
        }
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        self.wrote = now;
        if matches!(self.socket, Socket::Full(until) if until <= now) {
            self.socket = Socket::Stalled;
        }
    }

    /// Adds the callers that may go on to `woken`.
    pub(super) fn end_turn(&mut self, woken: &mut Vec<Waker>) {
        self.flooded = self.is_flood() || (self.flooded && self.holds_any());
        self.gathering &= self.flooded;
        if !matches!(self.socket, Socket::Full(_)) {
            woken.append(&mut self.ahead);
        }
    }

    /// There will be no more turns.
    pub(super) fn end(&mut self) {
        self.socket = Socket::KeepsUp;
    }
}
