//! Staying under a channel limit that the broker does not announce.
//!
//! RabbitMQ can limit the channels of a user or a node, and closes the whole connection at one too
//! many. So the client keeps to the number that it had then. Since such a limit is shared with other
//! connections and can be raised, it is lifted again after a growing delay.

use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::Backoff;
use exuvia_link::parts::Timer;

use super::{Client, Due, Owner};
use crate::BrokerError;

/// Each try costs a reconnect if the limit still holds.
const LIFT_DELAY: Backoff = Backoff {
    first: Duration::from_secs(30),
    max: Duration::from_hours(1),
};

/// The owners that had a channel get theirs before the refused ones try, after this backoff step.
const REFUSED_OWNER_BACKOFF_STEP: u32 = 5;

#[derive(Debug, Default)]
pub(super) struct ChannelLimit {
    pub(super) max_count: Option<u16>,
    lift_count: u32,
    timer: Timer,
    refused_owners: Vec<Owner>,
}

impl BrokerError {
    /// Whether the broker has closed the connection over one channel too many.
    pub(super) fn is_channel_limit(&self) -> bool {
        self.code == Self::NOT_ALLOWED && self.text.contains("number of channels opened")
    }
}

impl Client {
    /// Learns the limit from a connection that had `open_count` channels, and was opening more for
    /// `refused_owners`.
    pub(super) fn learn_channel_limit(&mut self, open_count: u16, refused_owners: Vec<Owner>) {
        let limit = &mut self.channel_limit;
        // For a moment, the broker still counts the channels of the previous connection.
        let lowered = limit.max_count.map_or(0, |count| count.saturating_sub(1));
        limit.max_count = Some(open_count.max(lowered));
        limit.refused_owners = refused_owners;
        // With no channel at all, a reconnect interrupts nothing.
        let delay = match limit.max_count {
            Some(0) => self.config.restore_backoff.max,
            _ => LIFT_DELAY.delay(limit.lift_count.saturating_add(1)),
        };
        self.timers.cancel(limit.timer);
        limit.timer = self.timers.after(delay, Due::ChannelLimit);
    }

    pub(super) fn lift_channel_limit(&mut self) {
        let limit = &mut self.channel_limit;
        if limit.max_count.take() != Some(0) {
            limit.lift_count = limit.lift_count.saturating_add(1);
        }
    }

    /// Leaves the channels of a new connection to the owners that had one on the last.
    pub(super) fn delay_refused_owners(&mut self) {
        for owner in core::mem::take(&mut self.channel_limit.refused_owners) {
            if !matches!(owner, Owner::Lane(_)) {
                self.acquire_later(owner, REFUSED_OWNER_BACKOFF_STEP);
            }
        }
    }
}
