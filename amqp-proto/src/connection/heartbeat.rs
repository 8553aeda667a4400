//! Heartbeats, and finding a dead link.

use core::time::Duration;

use exuvia_link::{Cause, Instant};

#[derive(Debug)]
pub(super) struct Heartbeat {
    /// Zero means off.
    pub(super) timeout: Duration,
    pub(super) heard: Instant,
    pub(super) spoke: Instant,
    due: bool,
}

impl Heartbeat {
    pub(super) fn off(now: Instant) -> Self {
        Self {
            timeout: Duration::ZERO,
            heard: now,
            spoke: now,
            due: false,
        }
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) -> Result<(), Cause> {
        if self.timeout.is_zero() {
            return Ok(());
        }
        if now >= self.heard + self.patience() {
            return Err(Cause::Silent(self.patience()));
        }
        if now >= self.spoke + self.timeout / 2 {
            (self.due, self.spoke) = (true, now);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let next = || (self.heard + self.patience()).min(self.spoke + self.timeout / 2);
        (!self.timeout.is_zero()).then(next)
    }

    #[inline]
    pub(super) fn take_due(&mut self) -> bool {
        core::mem::take(&mut self.due)
    }

    /// A live broker is silent for at most one timeout, and a dead one is found within two.
    #[inline]
    fn patience(&self) -> Duration {
        self.timeout * 7 / 4
    }
}
