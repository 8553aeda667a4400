//! A worker's settings, verdicts and counters.

use alloc::string::{String, ToString};
use core::fmt::Display;
use core::time::Duration;

use crate::Backoff;

/// What a handler says about a message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    /// It is processed.
    Ack,
    /// It failed for this reason. The worker holds it for the policy's backoff, and tries again.
    Retry(String),
    /// It failed for this reason. The broker holds it for this delay, and delivers it again.
    RetryAfter(Duration, String),
    /// It failed for this reason, and always will.
    DeadLetter(String),
}

impl Verdict {
    /// A [`Retry`](Self::Retry) because of `reason`.
    pub fn retry(reason: impl Display) -> Self {
        Self::Retry(reason.to_string())
    }

    /// A [`RetryAfter`](Self::RetryAfter) because of `reason`. It counts against
    /// [`Policy::attempts`], frees the message's prefetch slot, and survives a restart.
    ///
    /// Where the broker cannot hold the message, as on a RabbitMQ stream, the worker holds it for
    /// `delay` and logs a warning.
    pub fn retry_after(delay: Duration, reason: impl Display) -> Self {
        Self::RetryAfter(delay, reason.to_string())
    }

    /// A [`DeadLetter`](Self::DeadLetter) because of `reason`.
    pub fn dead_letter(reason: impl Display) -> Self {
        Self::DeadLetter(reason.to_string())
    }
}

/// How a worker runs its handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Policy {
    pub(super) concurrency: usize,
    pub(super) attempts: u32,
    pub(super) backoff: Backoff,
    pub(super) interruptions: u32,
    pub(super) stop_timeout: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            concurrency: 16,
            attempts: 5,
            backoff: Backoff {
                first: Duration::from_secs(1),
                max: Duration::from_secs(60),
            },
            // Below the 20 redeliveries at which RabbitMQ 4 drops a message.
            interruptions: 15,
            // Below the 30 s that process supervisors commonly allow after SIGTERM.
            stop_timeout: Duration::from_secs(15),
        }
    }
}

impl Policy {
    /// Sets how many handlers run at once: 16 by default, and at least one.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.concurrency = handlers.max(1);
        self
    }

    /// Sets how often a message is handled before it is dead-lettered: 5 by default, and at least
    /// once.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.attempts = attempts.max(1);
        self
    }

    /// Sets the delays between attempts, of which jitter takes up to half. By default they double
    /// from 1 s to 60 s.
    pub fn backoff(mut self, first: Duration, max: Duration) -> Self {
        self.backoff = Backoff { first, max };
        self
    }

    /// Sets how often a message may come back without a verdict, as after a crash or a lost
    /// connection, and still be handled: 15 by default.
    pub fn interruptions(mut self, interruptions: u32) -> Self {
        self.interruptions = interruptions;
        self
    }

    /// Sets how long a stop waits for the running handlers: 15 s by default.
    pub fn stop_timeout(mut self, timeout: Duration) -> Self {
        self.stop_timeout = timeout;
        self
    }

    /// The most handlers that run at once.
    pub fn max_handlers(&self) -> usize {
        self.concurrency
    }

    /// The most delayed retries that one message can have.
    pub fn max_retries(&self) -> u32 {
        self.attempts - 1
    }

    /// The deliveries that a broker has to allow, if the worker is to give up on a message first.
    pub fn deliveries_needed(&self) -> u64 {
        u64::from(self.interruptions) + 2
    }
}

/// What has happened to a message so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// How often a handler has failed on it.
    pub attempts: u32,
    /// How often it came back without a verdict.
    pub interruptions: u32,
    /// Earlier deliveries that ended in either a delayed retry or an interruption, on a broker
    /// that has one count for both. They count as attempts against delayed retries only.
    pub unclassified: u32,
}

impl History {
    /// The number of the next attempt, from 1.
    pub fn next_attempt(self) -> u32 {
        (self.attempts.saturating_add(self.unclassified)).saturating_add(1)
    }

    /// Whether nothing has happened to the message yet.
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }
}

/// Why a message is dead-lettered. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DeadLetterReason {
    /// The handler said so, for this reason.
    #[error("refused by the handler: {0}")]
    Refused(String),
    /// Its attempts are used up, and the last failed for this reason.
    #[error("out of attempts: {0}")]
    Exhausted(String),
    /// It came back without a verdict this many times.
    #[error("interrupted {0} times")]
    Interrupted(u32),
    /// Its body, of this size, is past the client's limit and was not read.
    #[error("its {0} bytes are more than the client accepts")]
    TooLarge(u64),
}

/// What a worker has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Messages that a handler acked.
    pub acked: u64,
    /// Failed attempts after which another was planned.
    pub retries: u64,
    /// Those of the `retries` that the broker holds.
    pub delayed: u64,
    /// Attempts that panicked.
    pub panics: u64,
    /// Messages that the dead-letter target has confirmed.
    pub dead_lettered: u64,
    /// Messages that were given up with no dead-letter target.
    pub discarded: u64,
    /// Oversize messages that were left with the broker, because settling them would have lost
    /// their body. One that is delivered again counts again.
    pub kept: u64,
    /// Messages that were too large to read. They are also among the three counts above.
    pub too_large: u64,
    /// Messages that were waiting in the worker at the stop, and went back to the broker.
    pub returned: u64,
    /// Messages whose handler or copy was not done by the stop's deadline. They come again.
    pub unfinished: u64,
}
