//! The consumers of one queue: which are active, and which receives the next message.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::channel::ChannelId;
use super::queue::Queue;
use super::{Broker, Name, QueueKind};

/// What a quorum queue sends to a consumer that has set no limit.
const QUORUM_PREFETCH: usize = 2000;

#[derive(Clone, Debug)]
pub(super) struct Consumer {
    /// Unlike the tag, this is never used again.
    pub(super) serial: u64,
    pub(super) channel: ChannelId,
    pub(super) tag: Name,
    pub(super) no_ack: bool,
    pub(super) exclusive: bool,
    /// The value of `x-priority`.
    pub(super) priority: i64,
    pub(super) prefetch: u16,
    pub(super) unacked: usize,
    /// Its deliveries that a consumer timeout has requeued and the client has not settled.
    pub(super) timed_out_count: usize,
    pub(super) status: ConsumerStatus,
}

/// Without `x-single-active-consumer`, every consumer is `Active`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ConsumerStatus {
    Active,
    /// Preempted by a higher priority. No consumer is served until its deliveries are settled.
    Quiescing,
    Standby,
}

impl Consumer {
    pub(super) fn is_timed_out(&self) -> bool {
        self.timed_out_count > 0
    }

    /// Whether it is sent messages while it is below its prefetch limit.
    pub(super) fn is_active(&self) -> bool {
        self.status == ConsumerStatus::Active && !self.is_timed_out()
    }

    fn get_prefetch_limit(&self, kind: QueueKind) -> usize {
        match (self.prefetch, kind) {
            (0, QueueKind::Classic) => usize::MAX,
            (0, QueueKind::Quorum) => QUORUM_PREFETCH,
            (limit, _) => limit.into(),
        }
    }
}

impl Queue {
    pub(super) fn is_single_active(&self) -> bool {
        self.single_active_consumer == Some(true)
    }

    /// Finds a consumer by its serial, unless it has been cancelled.
    pub(super) fn find_consumer_mut(&mut self, serial: u64) -> Option<&mut Consumer> {
        (self.consumers.iter_mut()).find(|consumer| consumer.serial == serial)
    }

    /// Returns the index of the active consumer of highest priority that is below its prefetch
    /// limit. Consumers of equal priority are served round-robin.
    pub(super) fn find_next_consumer(&self) -> Option<usize> {
        (self.consumers.iter().enumerate())
            .filter(|(_, consumer)| {
                consumer.is_active() && consumer.unacked < consumer.get_prefetch_limit(self.kind)
            })
            .min_by_key(|(_, consumer)| Reverse(consumer.priority))
            .map(|(index, _)| index)
    }

    /// Applies the hand-over rules of `x-single-active-consumer`.
    ///
    /// A cancelled or timed-out consumer is replaced at once, even with unsettled deliveries. Only
    /// a quorum queue lets a higher priority preempt the active consumer.
    pub(super) fn update_active_consumer(&mut self) {
        use ConsumerStatus::{Active, Quiescing, Standby};

        if !self.is_single_active() {
            return;
        }
        for consumer in &mut self.consumers {
            if consumer.status == Quiescing && consumer.unacked == 0 {
                consumer.status = Standby;
            }
        }
        let Some(next_index) = self.find_next_standby() else {
            return;
        };
        let next_priority = self.consumers[next_index].priority;
        let current = (self.consumers.iter_mut())
            .filter(|consumer| consumer.status != Standby && !consumer.is_timed_out())
            .min_by_key(|consumer| consumer.serial);
        if let Some(current) = current {
            if self.kind == QueueKind::Classic || current.priority >= next_priority {
                return;
            }
            if current.unacked > 0 {
                current.status = Quiescing;
                return;
            }
            current.status = Standby;
        }
        self.consumers[next_index].status = Active;
    }

    /// Returns the index of the standby consumer to activate: the highest priority, then on a
    /// quorum queue the highest prefetch limit, then the oldest.
    fn find_next_standby(&self) -> Option<usize> {
        (self.consumers.iter().enumerate())
            .filter(|(_, consumer)| {
                consumer.status == ConsumerStatus::Standby && !consumer.is_timed_out()
            })
            .min_by_key(|(_, consumer)| {
                let credit = (self.kind == QueueKind::Quorum)
                    .then(|| consumer.get_prefetch_limit(self.kind));
                (Reverse((consumer.priority, credit)), consumer.serial)
            })
            .map(|(index, _)| index)
    }

    /// Moves the timed-out consumers that hold no message to standby.
    pub(super) fn deactivate_timed_out_consumers(&mut self) {
        if !self.is_single_active() {
            return;
        }
        for consumer in &mut self.consumers {
            if consumer.is_timed_out() && consumer.unacked == 0 {
                consumer.status = ConsumerStatus::Standby;
            }
        }
    }
}

impl Broker {
    /// Returns the consumer count of queue.declare-ok for the queue `name`.
    ///
    /// A quorum queue omits standby consumers. It includes each cancelled consumer and each
    /// basic.get that holds an unsettled message.
    pub(super) fn count_reported_consumers(&self, name: &str) -> usize {
        let Some(queue) = self.queues.get(name) else {
            return 0;
        };
        if queue.kind == QueueKind::Classic {
            return queue.consumers.len();
        }
        let registered = (queue.consumers.iter())
            .filter(|consumer| consumer.status != ConsumerStatus::Standby)
            .map(|consumer| consumer.serial);
        // Serials are unique across consumers and messages, so a message's identifies its basic.get.
        let holding = (self.peers.values())
            .flat_map(|peer| peer.channels.values())
            .filter_map(|channel| channel.session.as_ref())
            .flat_map(|session| session.unacked.values())
            .filter(|delivery| !delivery.timed_out && queue.unacked.contains_key(&delivery.message))
            .map(|delivery| delivery.consumer.unwrap_or(delivery.message));
        registered.chain(holding).collect::<BTreeSet<_>>().len()
    }
}
