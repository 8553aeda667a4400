//! The input and output of a [`Scheduler`](super::Scheduler).

use alloc::string::{String, ToString};
use core::fmt::Display;
use core::time::Duration;

use super::{DeadLetterReason, History, Verdict};

slotmap::new_key_type! {
    /// Identifies one [`Command::Sleep`].
    pub struct SleepId;
}

/// What is known about a delivery when it arrives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arrival {
    /// Its history, including the interruption that caused this delivery.
    pub history: History,
    /// The size of its body, if that was too large to read.
    pub skipped_size: Option<u64>,
    /// Whether dead-lettering it has routed it straight back to its queue.
    pub is_looping: bool,
    /// Whether the broker may discard it instead of delivering it again.
    pub is_last_delivery: bool,
}

/// A delivery while a command about it is executed. Pass it to
/// [`Scheduler::resume`](super::Scheduler::resume) afterwards.
#[derive(Debug)]
#[must_use]
pub struct Ticket<D> {
    /// The delivery.
    pub delivery: D,
    /// Its history up to this command.
    pub history: History,
    /// Whether one more interruption would exceed the policy's limit. See [`Command::Isolate`].
    pub is_at_limit: bool,
    pub(super) is_looping: bool,
    pub(super) is_last_delivery: bool,
    /// How much of the policy's concurrency it occupies.
    pub(super) slot_count: usize,
    pub(super) stage: Stage,
}

#[derive(Debug)]
pub(super) enum Stage {
    Ready,
    Isolating,
    Running,
    /// Waits in the worker for its next attempt, after failing for this reason.
    Backoff(String),
    Delaying {
        delay: Duration,
        reason: String,
        failure_count: u32,
    },
    DeadLettering {
        reason: DeadLetterReason,
        failure_count: u32,
    },
}

/// Something to do for a [`Scheduler`](super::Scheduler).
#[derive(Debug)]
#[must_use]
pub enum Command<D> {
    /// Prepare a suspect message to run alone: wait until earlier acks have reached the broker,
    /// and answer with [`Outcome::Isolated`].
    ///
    /// If it [is at the limit](Ticket::is_at_limit), also look for a [`CrashRecord`], and store
    /// one that the end of the following [`Handle`](Self::Handle) removes.
    Isolate(Ticket<D>),
    /// Run the handler.
    Handle(Ticket<D>),
    /// Have the broker deliver the message again after this delay, with the ticket's history.
    Delay(Ticket<D>, Duration),
    /// Publish a copy to the dead-letter target.
    DeadLetter(Ticket<D>, DeadLetterReason),
    /// Call [`Scheduler::wake`](super::Scheduler::wake) after this long.
    Sleep(SleepId, Duration),
    /// Acknowledge it.
    Ack(D),
    /// Tell the broker that it has failed permanently.
    Reject(D),
    /// Have the broker deliver it again.
    Requeue(D),
}

/// Whether a message's previous delivery was interrupted while it ran alone.
///
/// A delivery count cannot tell: it also rises for messages that were only prefetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CrashRecord {
    /// It was.
    Found,
    /// There is no sign of that.
    NotFound,
    /// No record can be stored on this broker.
    Unsupported,
}

/// How a command with a [`Ticket`] ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The result of [`Command::Isolate`].
    Isolated(CrashRecord),
    /// The handler returned.
    Handled(Verdict),
    /// The handler panicked with this text.
    Panicked(String),
    /// The broker has confirmed the copy.
    Copied,
    /// The copy failed for this reason, and can be tried again.
    CopyFailed(String),
    /// The delivery has been returned to the broker with its delay.
    Deferred,
    /// The broker cannot hold a delayed retry of this message, for this reason.
    DelayUnsupported(String),
    /// There is no dead-letter target, by choice.
    NoTarget,
    /// Settling the message could lose its body. The scheduler holds it until
    /// [`retain_kept`](super::Scheduler::retain_kept) or
    /// [`requeue_kept`](super::Scheduler::requeue_kept) releases it.
    Kept,
    /// Nothing was done, since the broker has taken the delivery back.
    Stale,
}

impl Outcome {
    /// The outcome of publishing a copy.
    pub fn of_copy<T>(published: Result<T, impl Display>) -> Self {
        published.map_or_else(
            |error| Self::CopyFailed(error.to_string()),
            |_| Self::Copied,
        )
    }
}
