//! Keeping a driver from reading far ahead of a reader that is about to run.
//!
//! A woken thread may wait for the very core on which the driver goes on reading. What piles up
//! meanwhile leaves the processor's cache, and needs new memory whose page faults cost more than
//! the reads do. The socket holds it for less.

use std::time::Duration;

use exuvia_link::Instant;

/// Reading pauses once this much has come in since a reader was woken.
const MAX_UNREAD: usize = 512 << 10;
/// A reader that has not caught up this long after being woken is slow, and is not waited for.
const PATIENCE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Lag {
    /// Set from a wake-up until anybody waits on the client again.
    away: Option<Away>,
    read_at: Instant,
    /// A pause has ended since the driver's latest turn began.
    pub(super) resumed: bool,
}

#[derive(Clone, Copy)]
struct Away {
    until: Instant,
    unread: usize,
}

impl Lag {
    /// The client has consumed `bytes` from the socket.
    pub(super) fn read(&mut self, now: Instant, bytes: usize) {
        self.read_at = now;
        self.away.take_if(|away| away.until <= now);
        if let Some(away) = &mut self.away {
            away.unread += bytes;
        }
    }

    /// Somebody has been woken, perhaps by the latest read.
    pub(super) fn woke(&mut self) {
        let until = self.read_at + PATIENCE;
        self.away.get_or_insert(Away { until, unread: 0 });
    }

    /// Somebody has to wait, so the driver must read.
    #[inline]
    pub(super) fn waits(&mut self) {
        self.resumed |= self.pause().is_some();
        self.away = None;
    }

    /// When the pause ends at the latest, if there is one.
    #[inline]
    pub(super) fn pause(&self) -> Option<Instant> {
        let away = self.away.filter(|away| away.unread > MAX_UNREAD);
        away.map(|away| away.until)
    }

    /// Ends a pause, and returns whether there was one.
    pub(super) fn end_pause(&mut self) -> bool {
        self.pause().is_some() && self.away.take().is_some()
    }
}
