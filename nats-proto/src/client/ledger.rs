//! What became of the accepted publishes.
//!
//! ```text
//! queued --to a socket--> unconfirmed --PONG--> received
//!    |                       |-- -ERR --> denied
//!    +--> unsent             +-- loss --> in doubt
//! ```

use alloc::boxed::Box;
use core::fmt;

use crate::Error;

/// Accepted publishes that failed, or may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Losses {
    /// Given to a socket that ended before the server had answered a later `PING`.
    pub in_doubt: u64,
    /// Refused by the server, for lack of permission.
    pub denied: u64,
    /// Dropped before they reached a socket. It is safe to publish them again.
    pub unsent: u64,
}

impl Losses {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    pub(super) fn raise_to(&mut self, other: Self) {
        *self = self.combine(other, u64::max);
    }

    fn combine(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            in_doubt: join(self.in_doubt, other.in_doubt),
            denied: join(self.denied, other.denied),
            unsent: join(self.unsent, other.unsent),
        }
    }
}

impl fmt::Display for Losses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in doubt, {} denied, ", self.in_doubt, self.denied)?;
        write!(f, "{} unsent", self.unsent)
    }
}

/// The fate of every publish since the client was made. The other fields add up to `accepted`.
/// Requests have their own results, and are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// Publishes whose call succeeded.
    pub accepted: u64,
    /// Still in the outbox.
    pub queued: u64,
    /// Given to the current socket, and waiting for a `PONG`.
    pub unconfirmed: u64,
    /// Known to have reached the server.
    pub received: u64,
    /// The rest.
    pub losses: Losses,
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    pub(super) tally: Tally,
    /// How many publishes were ever given to a socket.
    pub(super) handed: u64,
    /// The losses that a flush has told the application of.
    pub(super) reported: Losses,
    latest: Option<Error>,
}

impl Ledger {
    #[inline]
    pub(super) fn accept(&mut self) {
        self.tally.accepted += 1;
        self.tally.queued += 1;
    }

    pub(super) fn hand_over(&mut self, count: u64) {
        self.tally.queued -= count;
        self.tally.unconfirmed += count;
        self.handed += count;
    }

    /// The server has dealt with the first `handed` publishes.
    pub(super) fn confirm(&mut self, handed: u64) {
        let count = self.unconfirmed_before(handed);
        self.tally.unconfirmed -= count;
        self.tally.received += count;
    }

    /// The server refused one of the first `handed` publishes, if any of them is unconfirmed.
    pub(super) fn deny(&mut self, handed: u64, reason: Error) {
        if self.unconfirmed_before(handed) > 0 {
            self.tally.unconfirmed -= 1;
            self.tally.losses.denied += 1;
            self.latest = Some(reason);
        }
    }

    /// The socket has ended. Returns how many publishes that leaves in doubt.
    pub(super) fn doubt(&mut self, reason: Error) -> u64 {
        let count = core::mem::take(&mut self.tally.unconfirmed);
        if count > 0 {
            self.tally.losses.in_doubt += count;
            self.latest = Some(reason);
        }
        count
    }

    pub(super) fn discard(&mut self, count: u64, reason: Error) {
        if count > 0 {
            self.tally.queued -= count;
            self.tally.losses.unsent += count;
            self.latest = Some(reason);
        }
    }

    /// The error for the losses after `earlier`, if there are any.
    pub(super) fn failure_since(&self, earlier: Losses) -> Option<Error> {
        let losses = self.tally.losses.since(earlier);
        let latest = self.latest.as_ref().filter(|_| !losses.is_empty())?;
        let latest = Box::new(latest.clone());
        Some(Error::Lost { losses, latest })
    }

    fn unconfirmed_before(&self, handed: u64) -> u64 {
        self.tally.unconfirmed.saturating_sub(self.handed - handed)
    }
}
