//! The life of a consumer.
//!
//! ```text
//! Starting -> Running <-> Recovering        Running outlasts any number of channels
//!    |           +------> Cancelling -> Ended
//!    +-- refused or timed out ------------^
//! ```

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use exuvia_link::parts::{Ready, Timer};
use exuvia_link::{Instant, Source, Step, Token};

use super::deliveries::Item;
use super::lease::Lease;
use super::loan::{Borrowed, Loan};
use super::prefetch::{BrokerTraits, Prefetch, adapts_only_on_quorum};
use super::queue_type::{QueueTraits, QueueType};
use super::stream_offset::StreamPosition;
use super::subscription::build_consume;
use super::{Client, Delivery, Due, Kind, Owner};
use crate::connection::Life;
use crate::{AckMode, Consume, ConsumeError, Error, Invalid};

slotmap::new_key_type! {
    pub(super) struct ConsumerKey;
}

/// A running consumer, as a [`Source`] of deliveries. It outlasts channels and connections.
///
/// It ends after a [`cancel`](crate::ops::cancel), or with the client.
#[derive(Debug)]
#[must_use = "the client keeps consuming until this is closed"]
pub struct Consumer {
    pub(super) key: ConsumerKey,
    pub(super) borrowed: Borrowed,
}

#[derive(Debug)]
pub(super) struct Consuming {
    pub(super) spec: Consume,
    pub(super) traits: QueueTraits,
    pub(super) lease: Lease,
    pub(super) phase: Phase,
    /// The deadline of starting, recovering or cancelling.
    timer: Timer,
    /// Connections in a row that its `basic.consume` may have closed.
    pub(super) strikes: u8,
    /// Whether the broker is being asked for the queue's type. Nothing is handed over meanwhile.
    pub(super) is_probing: bool,

    pub(super) buffer: VecDeque<Item>,
    pub(super) bytes: usize,
    pub(super) loan: Loan,
    /// Dropped deliveries that are offered again, ahead of the buffer.
    pub(super) retries: VecDeque<Delivery>,
    /// A channel whose consumer the broker has cancelled. Its buffered deliveries wait until the
    /// next subscription shows whether the queue still exists.
    pub(super) cancelled_life: Option<Life>,
    pub(super) is_reader_waiting: bool,

    pub(super) prefetch: Prefetch,
    pub(super) prefetch_timer: Timer,
    /// How much of the prefetch the reader held when it began to wait, until that is reviewed.
    pub(super) unsettled_at_wait: usize,
    pub(super) subscribe_sent_at: Instant,

    pub(super) position: StreamPosition,
    /// Whether the next subscription has already waited for the position's resume delay.
    pub(super) was_delayed: bool,
    /// Whether the channel has the second consumer that verifies the position.
    pub(super) has_verifier: bool,
    /// The delivery tags of that consumer.
    pub(super) verification_tags: Vec<u64>,
}

#[derive(Debug)]
pub(super) enum Phase {
    Starting,
    Running,
    Recovering(Control),
    Cancelling(Control),
    /// With the error that the application has yet to be given.
    Ended(Option<Error>),
}

/// The state of a call that the application has asked for. It waits while the prefetch changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Control {
    Unsent,
    Sent,
}

impl Consumer {
    /// The token that names this consumer when it has something new.
    pub fn token(&self) -> Token {
        Kind::Consumer.token(self.key)
    }

    /// A second name for it, for an operation to hold.
    pub(crate) fn alias(&self) -> Self {
        Self {
            key: self.key,
            borrowed: Borrowed::default(),
        }
    }
}

impl Source<Client> for Consumer {
    type Item = Result<Delivery, ConsumeError>;

    #[inline(always)]
    fn next(&mut self, client: &mut Client) -> Step<Option<Self::Item>> {
        match self.next_buffered() {
            None => client.next_delivery(self),
            item => Step::Done(item),
        }
    }

    #[inline(always)]
    fn next_buffered(&mut self) -> Option<Self::Item> {
        self.borrowed.pop().map(Ok)
    }

    /// Deliveries that were not handed over go back to the queue. The others can still be settled.
    fn close(&mut self, client: &mut Client) {
        client.close_consumer(self);
    }
}

impl Consuming {
    fn new(spec: Consume, traits: QueueTraits) -> Self {
        Self {
            position: StreamPosition::new(&spec),
            spec,
            traits,
            lease: Lease::default(),
            phase: Phase::Running,
            timer: Timer::default(),
            strikes: 0,
            is_probing: false,
            buffer: VecDeque::new(),
            bytes: 0,
            loan: Loan::default(),
            retries: VecDeque::new(),
            cancelled_life: None,
            is_reader_waiting: false,
            prefetch: Prefetch::default(),
            prefetch_timer: Timer::default(),
            unsettled_at_wait: 0,
            subscribe_sent_at: Instant::ZERO,
            was_delayed: false,
            has_verifier: false,
            verification_tags: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn wake_reader(&mut self, key: ConsumerKey, ready: &mut Ready) {
        self.is_reader_waiting = false;
        ready.signal(Kind::Consumer.token(key));
    }

    pub(super) fn needs_channel(&self) -> bool {
        matches!(
            self.phase,
            Phase::Starting | Phase::Running | Phase::Recovering(_)
        )
    }

    /// Whether it is running on a channel whose deliveries are handed over.
    pub(super) fn is_delivering(&self) -> bool {
        matches!(self.phase, Phase::Running)
            && self.lease.ready().is_some()
            && !self.is_probing
            && !self.position.is_verifying()
    }

    /// Whether the next subscription depends on a queue type that is not known.
    pub(super) fn needs_queue_type(&self, broker: BrokerTraits) -> bool {
        // On a stream, it would skip what was written since the last one.
        let may_skip = self.position.has_subscribed() && !self.traits.is_declared;
        let decides_prefetch = self.spec.prefetch.is_none()
            && (self.traits.has_single_active_consumer == Some(true)
                || adapts_only_on_quorum(&self.spec, &self.traits, broker));
        self.traits.queue_type == QueueType::Unknown
            && self.spec.ack_mode != AckMode::NoAck
            && (self.position.has_anchor()
                || (broker.is_rabbitmq && (may_skip || decides_prefetch)))
    }
}

impl Client {
    pub(crate) fn start_consumer(&mut self, mut spec: Consume) -> Result<Consumer, Error> {
        if !self.is_running() {
            return Err(self.refusal());
        }
        self.topology.stabilise(&mut spec.queue);
        let traits = QueueTraits::new(&spec, self.topology.queue(&spec.queue).as_ref());
        if spec.prefetch == Some(0) {
            return Err(Invalid::Rule("a prefetch of zero would leave memory unbounded").into());
        }
        if traits.queue_type == QueueType::Stream && spec.ack_mode == AckMode::NoAck {
            return Err(Invalid::Rule("a stream cannot be consumed without acks").into());
        }
        build_consume(&spec, &spec.queue, &spec.tag)?;
        self.topology.add_consumer(&spec.queue);
        let key = self.consumers.insert(Consuming::new(spec, traits));
        self.enter(key, Phase::Starting);
        self.acquire(Owner::Consumer(key));
        let borrowed = self.consumers[key].loan.borrower();
        Ok(Consumer { key, borrowed })
    }

    /// Waits until a consumer has started, recovered or been cancelled.
    pub(crate) fn poll_consumer(&mut self, consumer: &Consumer) -> Step<Result<(), Error>> {
        match self.consumers.get(consumer.key).map(|slot| &slot.phase) {
            Some(Phase::Running | Phase::Ended(None)) | None => Step::Done(Ok(())),
            Some(Phase::Ended(Some(error))) => Step::Done(Err(error.clone())),
            Some(_) => Step::Wait(consumer.token()),
        }
    }

    pub(crate) fn cancel_consumer(&mut self, &Consumer { key, .. }: &Consumer) {
        let Some(consumer) = self.consumers.get(key).filter(|slot| slot.needs_channel()) else {
            return;
        };
        let keeps_turn = consumer.traits.has_single_active_consumer == Some(true)
            && consumer.spec.ack_mode != AckMode::NoAck;
        if !consumer.is_delivering() {
            // A cancel must not pass another call, and closing the channel does as well.
            self.end_consumer(key, None);
        } else if keeps_turn {
            // A cancel would let the standby overtake the deliveries that are yet to be settled.
            self.retire_consumer_channel(key, true, Vec::new());
            self.end_consumer(key, None);
        } else {
            self.enter(key, Phase::Cancelling(Control::Unsent));
            self.advance_consumer(key);
        }
    }

    pub(crate) fn recover_consumer(
        &mut self,
        &Consumer { key, .. }: &Consumer,
    ) -> Result<(), Error> {
        let Some(consumer) = self.consumers.get(key) else {
            return Ok(());
        };
        if consumer.traits.queue_type == QueueType::Stream {
            return Err(Invalid::Rule("a stream cannot requeue messages").into());
        }
        // Without a channel, everything is being requeued anyway.
        if consumer.is_delivering() {
            self.enter(key, Phase::Recovering(Control::Unsent));
            self.advance_consumer(key);
        }
        Ok(())
    }

    pub(super) fn consumer_started(&mut self, key: ConsumerKey) {
        let Some(consumer) = (self.consumers.get_mut(key)).filter(|slot| slot.needs_channel())
        else {
            return;
        };
        consumer.strikes = 0;
        consumer.position.handle_subscribed(self.now);
        if let Some(controller) = consumer.prefetch.controller_mut() {
            controller.set_round_trip(self.now - consumer.subscribe_sent_at);
        }
        // The queue exists, so it has taken back the deliveries of a cancelled subscription.
        consumer.cancelled_life = None;
        self.discard_stale(key);
        self.enter(key, Phase::Running);
    }

    pub(super) fn consumer_answered(&mut self, key: ConsumerKey) {
        match self.consumers.get(key).map(|consumer| &consumer.phase) {
            Some(Phase::Recovering(Control::Sent)) => self.enter(key, Phase::Running),
            Some(Phase::Cancelling(Control::Sent)) => {
                self.retire_consumer_channel(key, false, Vec::new());
                self.end_consumer(key, None);
            }
            _ => self.advance_consumer(key),
        }
    }

    pub(super) fn consumer_due(&mut self, key: ConsumerKey) {
        let Some(consumer) = self.consumers.get(key) else {
            return;
        };
        let operation = match consumer.phase {
            Phase::Cancelling(_) => "basic.cancel",
            Phase::Recovering(_) => "basic.recover",
            _ => "basic.consume",
        };
        let error = self.timeout(operation, self.config.call_timeout);
        match consumer.phase {
            Phase::Starting => {
                let refusal = consumer.lease.refusal.clone();
                self.end_consumer(key, Some(refusal.unwrap_or(error)));
            }
            _ => self.channel_failed(Owner::Consumer(key), error),
        }
    }

    /// Ends every consumer with the client. Their channels stay, for the acks that are yet to come.
    pub(super) fn end_consumers(&mut self, error: Option<Error>) {
        for key in self.consumer_keys() {
            let consumer = &mut self.consumers[key];
            consumer.retain(|life| life.is_none());
            consumer.retries.clear();
            match consumer.phase {
                Phase::Starting => {
                    self.enter(key, Phase::Ended(error.clone().or(Some(Error::Closed))));
                }
                Phase::Ended(_) => {}
                _ => self.enter(key, Phase::Ended(error.clone())),
            }
            if self.consumers[key].lease.ready().is_none() {
                self.release(Owner::Consumer(key));
            }
            self.note_room(key);
        }
    }

    /// Ends a consumer, and closes its channel at once if it still has one.
    pub(super) fn end_consumer(&mut self, key: ConsumerKey, error: Option<Error>) {
        self.release(Owner::Consumer(key));
        self.consumers[key].cancelled_life = None;
        self.discard_stale(key);
        if !matches!(self.consumers[key].phase, Phase::Ended(_)) {
            self.enter(key, Phase::Ended(error));
        }
        self.note_room(key);
    }

    /// Changes the phase, gives it a deadline if it waits for the broker, and tells who waits.
    pub(super) fn enter(&mut self, key: ConsumerKey, phase: Phase) {
        let consumer = &mut self.consumers[key];
        self.timers.cancel(consumer.timer);
        if !matches!(phase, Phase::Running | Phase::Ended(_)) {
            consumer.timer = (self.timers).after(self.config.call_timeout, Due::Consumer(key));
        }
        let has_ended = matches!(phase, Phase::Ended(_));
        let previous = core::mem::replace(&mut consumer.phase, phase);
        if has_ended && !matches!(previous, Phase::Ended(_)) {
            let queue = consumer.spec.queue.clone();
            self.handle_consumer_end(&queue, !matches!(previous, Phase::Starting));
        }
        self.wake_reader(key);
    }

    pub(super) fn wake_reader(&mut self, key: ConsumerKey) {
        self.consumers[key].wake_reader(key, &mut self.ready);
    }

    pub(super) fn consumer_keys(&self) -> Vec<ConsumerKey> {
        self.consumers.keys().collect()
    }

    fn close_consumer(&mut self, reader: &mut Consumer) {
        let key = reader.key;
        let Some(consumer) = self.consumers.get_mut(key) else {
            return;
        };
        consumer.take_back(reader);
        let buffered = consumer.buffer.drain(..).filter_map(Item::into_delivery);
        let tokens = buffered.chain(consumer.retries.drain(..));
        let tokens: Vec<_> = tokens.map(|delivery| delivery.into_parts().1).collect();
        match consumer.lease.ready() {
            // No delivery of a stream, or of what may be one, depends on its channel.
            _ if consumer.is_probing || consumer.traits.queue_type == QueueType::Stream => {
                tokens.into_iter().for_each(|token| self.give_back(token));
            }
            Some(life) => {
                let is_subscribed = !matches!(consumer.phase, Phase::Cancelling(Control::Sent));
                let returned = tokens.iter().filter_map(|token| token.get_tag_on(life));
                self.retire_consumer_channel(key, is_subscribed, returned.collect());
            }
            None => tokens.into_iter().for_each(|token| self.give_back(token)),
        }
        self.end_consumer(key, None);
        if let Some(consumer) = self.consumers.remove(key) {
            self.timers.cancel(consumer.prefetch_timer);
        }
    }
}
