//! Getting a consumer going again after it has lost its subscription, channel or connection.

use super::consumer::{ConsumerKey, Consuming, Phase};
use super::queue_type::{QueueTraits, QueueType};
use super::replay::MAX_STRIKES;
use super::stream::is_missing_replica;
use super::{Client, Owner};
use crate::codec::method::BasicConsume;
use crate::{AckMode, BrokerError, Error, Event, Resource};

impl Client {
    /// Deals with a consumer whose channel has failed. One that is running gets another.
    pub(super) fn consumer_failed(&mut self, key: ConsumerKey, error: &Error) {
        let Some(consumer) = self.consumers.get(key) else {
            return;
        };
        match (&consumer.phase, error) {
            _ if is_missing_replica(error) => self.handle_missing_replica(consumer.lease.failures),
            (Phase::Starting, _) => self.end_consumer(key, Some(error.clone())),
            (Phase::Running, Error::Broker(error))
                if error.method == BasicConsume::IDS && error.code == BrokerError::NOT_FOUND =>
            {
                self.handle_missing_queue(key, error);
            }
            _ => {}
        }
        self.handle_channel_loss(key);
    }

    /// Drops what the broker will deliver again, and finishes a call that the loss has made moot.
    pub(super) fn handle_channel_loss(&mut self, key: ConsumerKey) {
        self.discard_stale(key);
        match self.consumers[key].phase {
            Phase::Cancelling(_) => self.end_consumer(key, None),
            Phase::Recovering(_) => self.enter(key, Phase::Running),
            Phase::Ended(_) => self.release(Owner::Consumer(key)),
            Phase::Starting | Phase::Running => {}
        }
    }

    /// The broker has ended the subscription, and left its channel open. Either the queue is gone,
    /// or a quorum queue on RabbitMQ 4.3 has taken its deliveries back after a consumer timeout.
    pub(super) fn cancelled_by_broker(&mut self, key: ConsumerKey) {
        let owner = Owner::Consumer(key);
        let Some(consumer) = self.consumers.get_mut(key) else {
            return;
        };
        let life = consumer.lease.ready().filter(|_| consumer.is_delivering());
        let has_no_timeout = consumer.spec.ack_mode == AckMode::NoAck
            || consumer.traits.queue_type == QueueType::Classic;
        if consumer.traits.queue_type == QueueType::Stream {
            // Only the deletion of a stream cancels its consumers. Its buffer is not redelivered.
            self.stats.drops += consumer.keep_orphans();
            self.reset_stream_position(key);
        } else if life.is_some() && has_no_timeout {
            self.retire_consumer_channel(key, false, alloc::vec::Vec::new());
            return self.announce_trouble(owner, Error::Cancelled, true);
        } else if life.is_some() {
            consumer.cancelled_life = life;
        }
        self.channel_failed(owner, Error::Cancelled);
    }

    pub(super) fn resume_consumers(&mut self) {
        for key in self.consumer_keys() {
            match self.consumers.get(key).filter(|slot| slot.needs_channel()) {
                Some(consumer) if consumer.strikes == 0 => self.acquire(Owner::Consumer(key)),
                // Suspects start at different times, so that the faulty one is found alone.
                Some(consumer) => {
                    self.acquire_later(Owner::Consumer(key), u32::from(consumer.strikes) + 2);
                }
                None => {}
            }
        }
    }

    pub(super) fn consumers_lost(&mut self, closed_with: Option<&BrokerError>) {
        let blamed = closed_with.filter(|error| error.may_blame(BasicConsume::IDS));
        if blamed.is_some_and(|error| error.text.contains("of consumers per channel")) {
            self.broker.allows_two_consumers = false;
        }
        let is_suspect = |consumer: &Consuming| blamed.is_some() && consumer.is_subscribing();
        let suspect_count = self
            .consumers
            .values()
            .filter(|slot| is_suspect(slot))
            .count();
        for key in self.consumer_keys() {
            let consumer = &mut self.consumers[key];
            let suspect = is_suspect(consumer);
            consumer.strikes = consumer.strikes.saturating_add(suspect.into());
            let is_starting = matches!(consumer.phase, Phase::Starting);
            let is_faulty =
                suspect && suspect_count == 1 && (is_starting || consumer.strikes >= MAX_STRIKES);
            let declared = self.topology.queue(&consumer.spec.queue);
            if declared.is_some_and(|queue| queue.exclusive) {
                self.stats.drops += consumer.keep_orphans();
            }
            consumer.was_delayed = false;
            self.forget_lease(Owner::Consumer(key));
            self.handle_channel_loss(key);
            if let Some(error) = blamed.filter(|_| is_faulty) {
                self.give_up_consumer(key, error.clone().into());
            }
        }
    }

    fn handle_missing_queue(&mut self, key: ConsumerKey, error: &BrokerError) {
        if self.consumers[key].cancelled_life.take().is_some() {
            self.stats.drops += self.consumers[key].keep_orphans();
            self.wake_reader(key);
        }
        let consumer = &mut self.consumers[key];
        // A queue whose node is down gives the same code.
        if !error.text.contains("no queue") {
            return;
        }
        let name = consumer.spec.queue.clone();
        let declared = self.topology.queue(&name);
        // The queue that takes the name may be of another kind.
        let traits = QueueTraits::new(&consumer.spec, declared.as_ref());
        if core::mem::replace(&mut consumer.traits, traits).queue_type == QueueType::Stream {
            self.reset_stream_position(key);
        } else {
            consumer.position.reset();
        }
        if declared.is_some_and(|queue| queue.auto_delete || queue.get_expiry().is_some()) {
            self.restore_queue(&name);
        }
    }

    fn give_up_consumer(&mut self, key: ConsumerKey, error: Error) {
        let consumer = &self.consumers[key];
        if !matches!(consumer.phase, Phase::Starting) {
            self.emit(Event::RestoreFailed {
                resource: Resource::Consumer(consumer.spec.queue.clone()),
                error: error.clone(),
                retrying: false,
            });
        }
        self.end_consumer(key, Some(error));
    }
}

impl Consuming {
    /// Whether the setup of its channel waits for the answer to its own `basic.consume`.
    fn is_subscribing(&self) -> bool {
        self.lease.is_at_step(if self.has_verifier { 4 } else { 2 })
    }
}
