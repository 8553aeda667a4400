//! Applying a [`CreditController`]'s window as a consumer's prefetch.
//!
//! AMQP 0-9-1 cannot change a running consumer's prefetch, so the consumer is replaced on its
//! channel. A quorum queue keeps its order across two consumers only if the old one has no credit.
//! So settlements are withheld from the start of a change until its `basic.cancel`.
//!
//! ```text
//! Steady --basic.qos--> Filling --basic.consume--> Overlapping --basic.cancel--> Steady
//!    ^                     |
//!    +---------------------+  the old prefetch did not fill in time
//! ```
//!
//! If the queue has a single active consumer, the cancel gives a standby its turn. So unless the
//! queue is known not to, the old consumer stays until the standby could overtake nothing.

use core::time::Duration;

use exuvia_link::Instant;
use exuvia_link::parts::CreditController;

use super::queue_type::{QueueTraits, QueueType};
use crate::connection::DeliveryCounts;
use crate::{AckMode, Consume};

/// The prefetch where changing it has a cost. A message that is returned unseen while this many
/// others are taken one at a time stays under RabbitMQ's default delivery limit.
const CAUTIOUS_PREFETCH: u16 = 16;

/// How long two consumers overlap if nothing shows that the queue serves both.
const OVERLAP_TIMEOUT: Duration = Duration::from_secs(1);

/// The properties of a broker that matter to its consumers.
#[derive(Clone, Copy, Debug)]
pub(super) struct BrokerTraits {
    /// False once it has closed a connection over a second consumer on one channel.
    pub(super) allows_two_consumers: bool,
    /// Only RabbitMQ answers the [probe](super::queue_type), and needs settlements flushed.
    pub(super) is_rabbitmq: bool,
    /// On RabbitMQ 3, a classic queue with a backlog stalls when its single active consumer is
    /// cancelled, and crashes at the next publish.
    pub(super) is_rabbitmq_3: bool,
}

/// The prefetch of one channel's consumer.
#[derive(Debug, Default)]
pub(super) struct Prefetch {
    /// `None` if the prefetch is fixed.
    controller: Option<CreditController>,
    count: u16,
    state: State,
    /// Which of the channel's consumers is the current one, from zero.
    index: u32,
    last_index: u32,
    /// Deliveries up to this tag went to earlier consumers.
    boundary_tag: u64,
}

#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    Steady,
    Filling {
        count: u16,
        deadline: Instant,
    },
    Overlapping {
        count: u16,
        boundary_tag: u64,
        /// Set once the new consumer is confirmed.
        deadline: Option<Instant>,
    },
}

/// The state of the channel and its reader.
#[derive(Clone, Copy, Debug)]
pub(super) struct Situation {
    /// The deliveries after [`Prefetch::boundary_tag`].
    pub(super) current: DeliveryCounts,
    /// Those of earlier consumers included.
    pub(super) unsettled_count: usize,
    pub(super) has_buffered: bool,
    pub(super) has_new_delivery: bool,
    pub(super) is_idle: bool,
    /// Whether the channel is needed for another call.
    pub(super) is_interrupted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Withhold settlements, and send `basic.qos`.
    SetQos(u16),
    /// Start the consumer with this index.
    Subscribe(u32),
    /// Cancel the consumer with this index, and then resume settlements.
    Cancel(u32),
    ResumeSettlements,
}

impl Prefetch {
    /// The prefetch for a new channel.
    pub(super) fn new(spec: &Consume, traits: &QueueTraits, broker: BrokerTraits) -> Self {
        let (max_count, is_quorum) = (
            spec.prefetch_limit(),
            traits.queue_type == QueueType::Quorum,
        );
        let fixed = |count| Self {
            count,
            ..Self::default()
        };
        if spec.prefetch.is_some()
            || spec.ack_mode == AckMode::NoAck
            || traits.queue_type == QueueType::Stream
            || (!is_quorum && adapts_only_on_quorum(spec, traits, broker))
        {
            return fixed(max_count);
        }
        if !broker.allows_two_consumers {
            return fixed(CAUTIOUS_PREFETCH);
        }
        // Any standby of a classic queue would take over at a change, and no delivery limit calls
        // for one. A quorum queue prefers the standby with the largest prefetch, which is ours.
        let (count, speed_limit) = match traits.has_single_active_consumer {
            Some(true) if !is_quorum => (CAUTIOUS_PREFETCH, CAUTIOUS_PREFETCH),
            _ => (1, max_count),
        };
        let controller = CreditController::new(count.into(), max_count.into());
        Self {
            controller: Some(controller.with_speed_limit(speed_limit.into())),
            ..fixed(count)
        }
    }

    pub(super) fn count(&self) -> u16 {
        self.count
    }

    pub(super) fn index(&self) -> u32 {
        self.index
    }

    /// An index that no consumer of the channel has had.
    pub(super) fn unused_index(&self) -> u32 {
        self.last_index.wrapping_add(1)
    }

    pub(super) fn boundary_tag(&self) -> u64 {
        self.boundary_tag
    }

    #[inline]
    pub(super) fn controller_mut(&mut self) -> Option<&mut CreditController> {
        self.controller.as_mut()
    }

    #[inline]
    pub(super) fn can_grow(&self) -> bool {
        (self.controller.as_ref()).is_some_and(CreditController::can_grow)
    }

    pub(super) fn is_steady(&self) -> bool {
        matches!(self.state, State::Steady)
    }

    /// Whether [`poll_action`](Self::poll_action) can have anything to do.
    #[inline]
    pub(super) fn needs_change(&self) -> bool {
        let is_outdated = |controller: &CreditController| controller.window() != self.count.into();
        !self.is_steady() || self.controller.as_ref().is_some_and(is_outdated)
    }

    /// When [`poll_action`](Self::poll_action) is next needed, if nothing else happens.
    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        match self.state {
            State::Steady => None,
            State::Filling { deadline, .. } => Some(deadline),
            State::Overlapping { deadline, .. } => deadline,
        }
    }

    pub(super) fn poll_action(
        &mut self,
        now: Instant,
        situation: Situation,
        traits: &mut QueueTraits,
    ) -> Option<Action> {
        let controller = self.controller.as_mut()?;
        let is_full = situation.current.outstanding >= self.count.into();
        let is_shared = traits.has_single_active_consumer == Some(false);
        let action = match &mut self.state {
            State::Steady => {
                let count = u16::try_from(controller.window()).unwrap_or(u16::MAX);
                if count < self.count && !is_shared {
                    controller.set_window(self.count.into());
                    return None;
                }
                let can_fill = is_full || situation.has_new_delivery;
                if count == self.count
                    || !can_fill
                    || !situation.is_idle
                    || situation.is_interrupted
                {
                    return None;
                }
                let deadline = now + controller.fast_window_time();
                self.state = State::Filling { count, deadline };
                return Some(Action::SetQos(count));
            }
            State::Filling { count, .. } if is_full && !situation.is_interrupted => {
                if !situation.is_idle {
                    return None;
                }
                self.state = State::Overlapping {
                    count: *count,
                    boundary_tag: situation.current.last_tag,
                    deadline: None,
                };
                self.last_index = self.unused_index();
                return Some(Action::Subscribe(self.last_index));
            }
            State::Filling { deadline, .. } if now < *deadline && !situation.is_interrupted => {
                return None;
            }
            State::Filling { .. } => Action::ResumeSettlements,
            State::Overlapping { .. } if !situation.is_idle => return None,
            State::Overlapping {
                count,
                boundary_tag,
                deadline,
            } => {
                // The old consumer has no credit, so a later delivery is the new one's.
                let serves_both = situation.current.last_tag > *boundary_tag;
                if serves_both {
                    traits.has_single_active_consumer.get_or_insert(false);
                }
                let is_overdue = now >= *deadline.get_or_insert(now + OVERLAP_TIMEOUT);
                let is_safe = is_shared || serves_both || situation.unsettled_count == 0;
                // A reader that holds all that it has seen and asks for more must not starve.
                if is_safe || (is_overdue && !situation.has_buffered) {
                    (self.count, self.boundary_tag) = (*count, *boundary_tag);
                    Action::Cancel(core::mem::replace(&mut self.index, self.last_index))
                } else if is_overdue || situation.is_interrupted {
                    Action::Cancel(self.last_index)
                } else {
                    return None;
                }
            }
        };
        self.state = State::Steady;
        controller.set_window(self.count.into());
        Some(action)
    }
}

/// Whether the consumer could not be replaced on a classic queue. That has no delivery limit, so a
/// fixed prefetch loses nothing there. A quorum queue ignores the exclusive flag.
pub(super) fn adapts_only_on_quorum(
    spec: &Consume,
    traits: &QueueTraits,
    broker: BrokerTraits,
) -> bool {
    spec.exclusive || (broker.is_rabbitmq_3 && traits.has_single_active_consumer != Some(false))
}
