//! Growing delays.

use core::time::Duration;

/// Delays that double from `first` up to `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    /// The delay after the first failure.
    pub first: Duration,
    /// The longest delay.
    pub max: Duration,
}

impl Default for Backoff {
    /// From 50 ms up to 2 s.
    fn default() -> Self {
        Self {
            first: Duration::from_millis(50),
            max: Duration::from_secs(2),
        }
    }
}

impl Backoff {
    /// The delay after `failures` failures in a row, which is zero after none.
    pub fn delay(&self, failures: u32) -> Duration {
        let Some(doublings) = failures.checked_sub(1) else {
            return Duration::ZERO;
        };
        let factor = 1 << doublings.min(31);
        self.first.saturating_mul(factor).min(self.max)
    }

    /// Between half of [`delay`](Self::delay) and all of it, as `random` decides, so that clients
    /// which failed together do not retry together.
    pub fn jittered(&self, failures: u32, random: u8) -> Duration {
        let delay = self.delay(failures);
        delay - delay / 512 * u32::from(random)
    }
}
