//! Sizing a consumer's read-ahead.
//!
//! A broker's timers and delivery counts run while messages wait in the client's buffer. So the
//! window starts small, and grows only as far as the reader shows that it needs.
//!
//! | Observation | Window |
//! |---|---|
//! | The reader took a whole window quickly and waits | Up to four times larger |
//! | The reader holds a whole window unsettled and waits | Four times larger, and never smaller again |
//! | The buffer holds four times more than a second of work | A second of work |
//! | The latest delivery has a delivery count | No growth for speed |
//! | A whole window had delivery counts | One |

use core::time::Duration;

use crate::{Backoff, Instant};

const GROWTH_FACTOR: u32 = 4;

/// How much work the window may hold, besides one round trip.
const WORK_HORIZON: Duration = Duration::from_secs(1);

/// A window that lasts the reader longer than this and two round trips does not limit its rate.
const FAST_WINDOW_MARGIN: Duration = Duration::from_millis(100);

/// Restarts and reconnects explain a delivery count up to this one.
const BENIGN_DELIVERY_COUNT: u32 = 2;

/// How long a delivery with a higher count stays alone with a reader that asks for more. The delay
/// doubles with the count, so it soon exceeds the time that a poison message takes to crash.
const ISOLATION_DELAY: Backoff = Backoff {
    first: Duration::from_millis(100),
    max: Duration::from_secs(10),
};

/// Decides how many unsettled deliveries a consumer may have. The protocol applies the result.
#[derive(Clone, Debug)]
pub struct CreditController {
    window: u32,
    max_window: u32,
    max_speed_window: u32,
    /// What the reader has shown that it holds at once.
    min_window: u32,
    round_trip: Duration,
    sample_start: Option<Instant>,
    /// Deliveries since `sample_start`.
    sample_count: u32,
    /// How many of the latest deliveries in a row had a delivery count.
    redelivery_run: u32,
    /// The highest delivery count since the reader last had everything settled.
    max_delivery_count: u32,
    /// Since when the reader has been waiting with the whole window unsettled.
    starved_since: Option<Instant>,
}

/// What a consumer has in the client when more deliveries arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupancy {
    /// Every earlier delivery is settled.
    Empty,
    /// The reader has taken every earlier delivery, and not settled all of them.
    Unsettled,
    /// Some deliveries still wait for the reader.
    Buffered,
}

impl CreditController {
    /// A controller that starts at `initial_window`, which is raised to one if it is zero.
    pub fn new(initial_window: u32, max_window: u32) -> Self {
        let max_window = max_window.max(1);
        Self {
            window: initial_window.clamp(1, max_window),
            max_window,
            max_speed_window: max_window,
            min_window: 1,
            round_trip: Duration::ZERO,
            sample_start: None,
            sample_count: 0,
            redelivery_run: 0,
            max_delivery_count: 0,
            starved_since: None,
        }
    }

    /// Lets the window pass `limit` only for a reader that would otherwise starve.
    #[must_use]
    pub fn with_speed_limit(mut self, limit: u32) -> Self {
        self.max_speed_window = limit.min(self.max_window);
        self
    }

    /// How many unsettled deliveries the consumer should be allowed.
    #[inline]
    pub fn window(&self) -> u32 {
        self.window
    }

    /// Whether [`handle_wait`](Self::handle_wait) could change the window.
    #[inline]
    pub fn can_grow(&self) -> bool {
        self.window < self.max_window
    }

    /// Sets the window that is in effect, once a change has been applied or has failed.
    pub fn set_window(&mut self, window: u32) {
        self.window = window.clamp(1, self.max_window);
        self.min_window = self.min_window.min(self.window);
        self.starved_since = None;
    }

    /// Sets the measured round-trip time to the broker.
    pub fn set_round_trip(&mut self, round_trip: Duration) {
        self.round_trip = round_trip;
    }

    /// The longest time in which a whole window arrives if the window limits the reader's rate.
    pub fn fast_window_time(&self) -> Duration {
        FAST_WINDOW_MARGIN.saturating_add(self.round_trip.saturating_mul(2))
    }

    /// Notes that deliveries are arriving. Follow it with
    /// [`record_delivery`](Self::record_delivery) for each of them.
    #[inline]
    pub fn handle_arrival(&mut self, now: Instant, occupancy: Occupancy) {
        self.starved_since = None;
        if occupancy == Occupancy::Empty {
            self.max_delivery_count = 0;
        }
        let elapsed = now - *self.sample_start.get_or_insert(now);
        if elapsed / 2 < self.horizon() {
            return;
        }
        let sustainable = self.estimate_sustainable_window(elapsed);
        if occupancy == Occupancy::Buffered && sustainable <= self.window / GROWTH_FACTOR {
            self.window = sustainable.max(self.min_window);
        }
        (self.sample_start, self.sample_count) = (Some(now), 0);
    }

    /// Counts one delivery, whose earlier failed deliveries the broker gives as `delivery_count`.
    #[inline]
    pub fn record_delivery(&mut self, delivery_count: u32) {
        self.sample_count = self.sample_count.wrapping_add(1);
        if delivery_count == 0 {
            self.redelivery_run = 0;
            return;
        }
        self.max_delivery_count = self.max_delivery_count.max(delivery_count);
        self.redelivery_run = self.redelivery_run.saturating_add(1);
        if self.redelivery_run >= self.window {
            self.window = self.min_window;
        }
    }

    /// Notes that the reader waits for a delivery, while it holds `unsettled_count` of the current
    /// window. Returns when to call this again if it is still waiting then.
    pub fn handle_wait(&mut self, now: Instant, unsettled_count: u32) -> Option<Instant> {
        let larger_window = self.window.saturating_mul(GROWTH_FACTOR);
        if unsettled_count >= self.window {
            let excess_count = (self.max_delivery_count).saturating_sub(BENIGN_DELIVERY_COUNT);
            let deadline =
                *self.starved_since.get_or_insert(now) + ISOLATION_DELAY.delay(excess_count);
            if now < deadline {
                return Some(deadline);
            }
            self.set_window(larger_window);
            self.min_window = self.window;
        } else if self.sample_count >= self.window {
            let elapsed = now - self.sample_start.take().unwrap_or(now);
            let sustainable = self.estimate_sustainable_window(elapsed);
            let window_time = (elapsed / self.sample_count).saturating_mul(self.window);
            self.sample_count = 0;
            if self.redelivery_run == 0 && window_time <= self.fast_window_time() {
                let window = larger_window.min(sustainable).min(self.max_speed_window);
                self.window = self.window.max(window);
            }
        }
        None
    }

    fn horizon(&self) -> Duration {
        WORK_HORIZON.saturating_add(self.round_trip)
    }

    /// How many deliveries arrive within the horizon, at the rate of a sample of length `elapsed`.
    fn estimate_sustainable_window(&self, elapsed: Duration) -> u32 {
        let work = u128::from(self.sample_count) * self.horizon().as_nanos();
        u32::try_from(work / elapsed.as_nanos().max(1)).unwrap_or(u32::MAX)
    }
}
