//! The queues in which the broker holds delayed retries.
//!
//! ```text
//! exchange jobs.delay.64s -> queue jobs.delay.64s -> expiry -> exchange jobs.delay -> queue jobs
//! ```
//!
//! Both exchanges are fanouts, so a message keeps its routing key. Only the head of a queue can
//! expire, so each power of two has its own queue: a delay is never more than doubled.

use alloc::format;
use alloc::string::{String, ToString};
use core::time::Duration;

use crate::{Binding, Exchange, Overflow, Queue};

/// A longer delay is cut to this, which bounds the delay queues of one queue at 23.
const MAX_DELAY: Duration = Duration::from_hours(30 * 24);

const RETURN_SUFFIX: &str = ".delay";

/// What has to be declared to hold one delayed retry.
#[derive(Clone, Debug)]
pub struct DelayTopology {
    work_queue: String,
    return_exchange: String,
    name: String,
    delay_millis: u128,
}

impl DelayTopology {
    /// The topology that returns a message to `work_queue` after `delay`.
    pub fn new(work_queue: &str, delay: Duration) -> Self {
        let delay_millis = delay.min(MAX_DELAY).as_nanos().div_ceil(1_000_000);
        let max_seconds = delay_millis.div_ceil(1000).next_power_of_two();
        Self {
            work_queue: work_queue.into(),
            return_exchange: format!("{work_queue}{RETURN_SUFFIX}"),
            name: format!("{work_queue}{RETURN_SUFFIX}.{max_seconds}s"),
            delay_millis,
        }
    }

    /// The name of the delay queue, and of the exchange that routes to it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of the queue that messages return to.
    pub fn work_queue(&self) -> &str {
        &self.work_queue
    }

    /// The exchanges into and out of the delay queue.
    pub fn build_exchanges(&self) -> [Exchange; 2] {
        [&self.name, &self.return_exchange].map(Exchange::fanout)
    }

    /// The delay queue. It retains an expired message until the work queue has confirmed it.
    pub fn build_queue(&self) -> Queue {
        Queue::quorum(&self.name)
            .dead_letter_exchange(&self.return_exchange)
            .argument("x-dead-letter-strategy", "at-least-once")
            // With the default, `drop-head`, the broker falls back to at-most-once.
            .overflow(Overflow::RejectPublish)
    }

    /// The bindings, the return path first, so that no copy is routed before that exists.
    pub fn build_bindings(&self) -> [Binding; 2] {
        [
            Binding::queue(&self.work_queue, &self.return_exchange),
            Binding::queue(&self.name, &self.name),
        ]
    }

    pub(super) fn format_expiration(&self) -> String {
        self.delay_millis.to_string()
    }

    pub(super) fn is_return_exchange(work_queue: &str, exchange: &[u8]) -> bool {
        exchange.strip_suffix(RETURN_SUFFIX.as_bytes()) == Some(work_queue.as_bytes())
    }
}
