//! Keeping pace with a server that works through a backlog.
//!
//! It sends a few dozen messages at a time, and waking for each lot costs more than the messages
//! do. So the socket is given a rest whenever the server is known to have enough to do meanwhile.
//! A message with no backlog behind it never waits.

use core::time::Duration;

use exuvia_link::Instant;

use super::backlog::Amount;
use crate::jetstream::{AckPolicy, ConsumerConfig};

/// How long the socket is left alone. Most timers offer nothing shorter.
const REST: Duration = Duration::from_millis(1);
/// The least time over which the flow is measured.
const WINDOW: Duration = Duration::from_millis(4);
/// Fewer messages on their way are no backlog.
const LEAST_MESSAGES: usize = 64;
/// The messages in a rest, until that has been measured.
const USUAL_FLOW: usize = 400;
/// A faster flow makes large reads by itself, and could fill the socket's buffer during a rest.
const MOST_BYTES: usize = 128 << 10;

#[derive(Debug)]
pub(super) struct Pace {
    /// How many messages the server sends before it needs an ack.
    max_unacked: usize,
    /// How many it has yet to send.
    stored: usize,
    /// When a read last brought a delivery.
    read: Instant,
    /// What has come since when.
    window: (Amount, Instant),
    /// What comes during a rest.
    flow: Amount,
}

impl Pace {
    pub(super) fn new(config: &ConsumerConfig) -> Self {
        let limit = usize::try_from(config.max_ack_pending).ok();
        let limit = limit.filter(|_| config.ack_policy != AckPolicy::None);
        Self {
            max_unacked: limit.unwrap_or(usize::MAX),
            stored: 0,
            read: Instant::ZERO,
            window: (Amount::default(), Instant::ZERO),
            flow: Amount::default(),
        }
    }

    /// Counts a delivery. `pending` tells how many follow it, and is asked once for each read.
    #[inline(always)]
    pub(super) fn count(&mut self, now: Instant, amount: Amount, pending: impl FnOnce() -> u64) {
        if now == self.read {
            self.stored = self.stored.saturating_sub(1);
        } else {
            self.start_read(now, amount, pending());
        }
        self.window.0.add(amount);
    }

    /// Until when reads can wait, if pulls ask for `credit` and the open one has `left` to come.
    pub(super) fn rest_until(&self, credit: Amount, left: usize) -> Option<Instant> {
        let coming = credit.messages.min(self.stored).min(self.max_unacked);
        let flow = self.flow;
        // Without the margin, rests could hold the flow at one pull each, and so justify themselves.
        let outlasts = |have: usize, flow: usize| have >= flow.saturating_add(flow / 2);
        let may_rest = coming >= LEAST_MESSAGES
            // The server would be done with the last of a pull early in a rest.
            && left >= flow.messages / 2
            && flow.bytes <= MOST_BYTES
            && outlasts(coming, flow.messages)
            && outlasts(credit.bytes, flow.bytes);
        may_rest.then_some(self.read + REST)
    }

    fn start_read(&mut self, now: Instant, first: Amount, pending: u64) {
        let ((amount, since), before) = (self.window, self.read);
        let had_backlog = self.stored > 0;
        self.stored = usize::try_from(pending).unwrap_or(usize::MAX);
        self.read = now;
        if !had_backlog {
            self.flow = Amount {
                messages: USUAL_FLOW,
                bytes: USUAL_FLOW.saturating_mul(first.bytes),
            };
            self.window = (Amount::default(), now);
        } else if before - since >= WINDOW {
            let rests = (before - since).div_duration_f32(REST);
            let share = |count: usize| (count as f32 / rests) as usize;
            self.flow = Amount {
                messages: share(amount.messages),
                bytes: share(amount.bytes),
            };
            self.window = (Amount::default(), before);
        }
    }
}
