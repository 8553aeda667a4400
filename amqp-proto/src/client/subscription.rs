//! The calls on a consumer's channel: subscribing, changing the prefetch, and cancelling.

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::parts::Occupancy;
use exuvia_link::{Instant, earliest};

use super::command::{checked, entries};
use super::consumer::{ConsumerKey, Consuming, Control, Phase};
use super::prefetch::{Action, BrokerTraits, Prefetch, Situation};
use super::queue_type::QueueType;
use super::stream::build_verification;
use super::stream_offset::OFFSET_ARGUMENT;
use super::{Client, Due, Owner};
use crate::codec::method::{BasicCancel, BasicConsume, BasicQos, BasicRecover};
use crate::codec::table::TableRef;
use crate::connection::{ClosePlan, Life, Request};
use crate::{AckMode, Consume, Invalid};

/// A tag has at most 255 bytes, of which a dot and an index take up to 11.
const MAX_TAG_PREFIX: usize = 244;

impl Client {
    /// Whether a consumer that has no channel has to wait before it opens one.
    pub(super) fn delay_subscription(&mut self, key: ConsumerKey) -> bool {
        if self.probe_before_subscribing(key) {
            return true;
        }
        let consumer = &mut self.consumers[key];
        let delay = consumer.position.get_resume_delay(self.now);
        // The timer fires a little late, which must not lead to another delay.
        let is_delayed = !core::mem::take(&mut consumer.was_delayed) && !delay.is_zero();
        consumer.was_delayed = is_delayed;
        if is_delayed {
            self.acquire_after(Owner::Consumer(key), delay);
        }
        is_delayed
    }

    /// The request for one step of a channel's setup, or `None` when that is complete.
    pub(super) fn consumer_setup(
        &mut self,
        key: ConsumerKey,
        step: u8,
    ) -> Option<Result<Request, Invalid>> {
        let consumer = self.consumers.get_mut(key)?;
        let queue = self.topology.current_name(&consumer.spec.queue);
        if step == 0 {
            consumer.prepare_channel(self.now, self.broker);
        }
        let verification_start = consumer.position.get_verification_start(self.now);
        match (step, consumer.has_verifier) {
            (0, true) => Some(build_qos(1)),
            (1, true) => verification_start.map(|start| build_verification(&queue, start)),
            (0, false) | (2, true) => Some(build_qos(consumer.prefetch.count())),
            (1, false) | (3, true) => {
                consumer.subscribe_sent_at = self.now;
                let mut spec = Cow::Borrowed(&consumer.spec);
                if consumer.traits.queue_type == QueueType::Stream
                    && let Some(start) = consumer.position.begin_subscription(self.now)
                {
                    spec.to_mut().arguments.insert(OFFSET_ARGUMENT, start);
                }
                Some(build_consume(&spec, &queue, &spec.tag))
            }
            _ => None,
        }
    }

    /// Tells an adaptive prefetch that deliveries are about to be buffered.
    pub(super) fn record_arrival(&mut self, key: ConsumerKey, life: Life) {
        let (consumer, connection) = (&mut self.consumers[key], self.connection.as_ref());
        let occupancy = if consumer.bytes + consumer.loan.bytes() > 0 {
            Occupancy::Buffered
        } else if connection.is_some_and(|connection| connection.unsettled(life) > 0) {
            Occupancy::Unsettled
        } else {
            Occupancy::Empty
        };
        if let Some(controller) = consumer.prefetch.controller_mut() {
            controller.handle_arrival(self.now, occupancy);
        }
    }

    /// Tells it of one delivery with `delivery_count`, and `run_length` first-time ones behind it.
    pub(super) fn record_deliveries(
        &mut self,
        key: ConsumerKey,
        delivery_count: u32,
        run_length: usize,
    ) {
        let prefetch = &mut self.consumers[key].prefetch;
        if let Some(controller) = prefetch.controller_mut() {
            controller.record_delivery(delivery_count);
            (0..run_length).for_each(|_| controller.record_delivery(0));
        }
        if prefetch.needs_change() {
            self.advance_consumer_after(key, true);
        }
    }

    /// Has the driver's next turn see whether a reader that waits needs a larger prefetch. The
    /// reader's own call has no clock.
    #[cold]
    pub(super) fn schedule_prefetch_review(&mut self, key: ConsumerKey) {
        let consumer = &mut self.consumers[key];
        // A reader that commits a batch when nothing more is there may settle it before that turn.
        if let Some((connection, life)) = self.connection.as_ref().zip(consumer.lease.ready()) {
            let counts = connection.count_deliveries_after(life, consumer.prefetch.boundary_tag());
            consumer.unsettled_at_wait = counts.unsettled;
        }
        self.timers.cancel(consumer.prefetch_timer);
        consumer.prefetch_timer = self.timers.after(Duration::ZERO, Due::Prefetch(key));
    }

    /// Lets the consumers whose settlements are withheld go on, if those allow it.
    #[inline]
    pub(super) fn advance_resizing_consumers(&mut self) {
        if !self.resizing_consumers.is_empty() {
            for key in core::mem::take(&mut self.resizing_consumers) {
                self.advance_consumer(key);
            }
        }
    }

    /// Makes the next call on a consumer's channel, if one is due.
    pub(super) fn advance_consumer(&mut self, key: ConsumerKey) {
        self.advance_consumer_after(key, false);
    }

    fn advance_consumer_after(&mut self, key: ConsumerKey, has_new_delivery: bool) {
        let Some(life) = (self.consumers.get(key)).and_then(|consumer| consumer.lease.ready())
        else {
            return;
        };
        self.advance_prefetch(key, life, has_new_delivery);
        self.finish_verification(key, life);
        self.send_control(key, life);
    }

    /// Takes a consumer's channel from it. The channel closes once the application has settled
    /// the deliveries that it holds, apart from those whose tags are in `returned`. If it
    /// `needs_cancel`, those go back only after that or with the channel.
    pub(super) fn retire_consumer_channel(
        &mut self,
        key: ConsumerKey,
        needs_cancel: bool,
        returned: Vec<u64>,
    ) {
        let (owner, consumer) = (Owner::Consumer(key), &self.consumers[key]);
        let Some(life) = consumer.lease.ready() else {
            return self.release(owner);
        };
        let (spec, traits) = (&consumer.spec, consumer.traits);
        let tag = format_tag(&spec.tag, consumer.prefetch.index());
        let may_cancel = traits.has_single_active_consumer == Some(false)
            || traits.queue_type == QueueType::Stream
            || !self.broker.allows_two_consumers;
        let needs_flush = self.broker.is_rabbitmq
            && traits.queue_type.may_be_quorum()
            && (!spec.exclusive || traits.queue_type == QueueType::Quorum);
        let queue = self.topology.current_name(&spec.queue);
        let flush_tag = format_tag(&spec.tag, consumer.prefetch.unused_index());
        let mut flush = Vec::new();
        if needs_flush {
            flush.extend(
                build_cancel(&tag)
                    .ok()
                    .filter(|_| !self.broker.allows_two_consumers),
            );
            flush.extend(build_flush(&queue, &flush_tag));
        }
        let plan = ClosePlan {
            cancel: build_cancel(&tag).ok().filter(|_| needs_cancel),
            may_cancel,
            flush,
        };
        self.retire(owner, plan, returned);
        let is_open = (self.connection.as_ref()).is_some_and(|open| open.is_alive(life));
        if is_open && needs_cancel && traits.has_single_active_consumer.is_none() {
            // The queue may have a single active consumer, but must not be held up for long.
            self.timers
                .after(self.config.close_timeout, Due::Cancel(life));
        }
    }

    pub(super) fn send_for_consumer(
        &mut self,
        key: ConsumerKey,
        life: Life,
        request: Result<Request, Invalid>,
    ) {
        if let Err(invalid) = self.send(life, request) {
            self.channel_failed(Owner::Consumer(key), invalid.into());
        }
    }

    fn advance_prefetch(&mut self, key: ConsumerKey, life: Life, has_new_delivery: bool) {
        let (consumer, now) = (&mut self.consumers[key], self.now);
        let Some(connection) = &mut self.connection else {
            return;
        };
        let current = connection.count_deliveries_after(life, consumer.prefetch.boundary_tag());
        let situation = Situation {
            current,
            unsettled_count: connection.unsettled(life),
            has_buffered: !consumer.is_reader_waiting,
            has_new_delivery,
            is_idle: connection.is_idle(life),
            is_interrupted: !matches!(consumer.phase, Phase::Running),
        };
        let unsettled_count =
            core::mem::take(&mut consumer.unsettled_at_wait).max(current.unsettled);
        let mut review_at = None;
        if consumer.is_reader_waiting
            && consumer.prefetch.is_steady()
            && let Some(controller) = consumer.prefetch.controller_mut()
        {
            let unsettled_count = u32::try_from(unsettled_count).unwrap_or(u32::MAX);
            review_at = controller.handle_wait(now, unsettled_count);
        }
        let action = (consumer.prefetch).poll_action(now, situation, &mut consumer.traits);
        self.timers.cancel(consumer.prefetch_timer);
        if let Some(time) = earliest([review_at, consumer.prefetch.poll_timeout()])
            && time > now
        {
            consumer.prefetch_timer = self.timers.at(time, Due::Prefetch(key));
        }
        if !consumer.prefetch.is_steady() && !self.resizing_consumers.contains(&key) {
            self.resizing_consumers.push(key);
        }
        let spec = &consumer.spec;
        let request = match action {
            None => return,
            Some(Action::ResumeSettlements) => return connection.resume_settlements(life),
            Some(Action::SetQos(count)) => {
                connection.defer_settlements(life);
                build_qos(count)
            }
            Some(Action::Subscribe(index)) => {
                let queue = self.topology.current_name(&spec.queue);
                build_consume(spec, &queue, &format_tag(&spec.tag, index))
            }
            Some(Action::Cancel(index)) => build_cancel(&format_tag(&spec.tag, index)),
        };
        self.send_for_consumer(key, life, request);
        if let (Some(Action::Cancel(_)), Some(connection)) = (action, &mut self.connection) {
            connection.resume_settlements(life);
        }
    }

    /// Sends the application's cancel or recover, once the channel is free for it.
    fn send_control(&mut self, key: ConsumerKey, life: Life) {
        let Some((consumer, connection)) =
            self.consumers.get_mut(key).zip(self.connection.as_mut())
        else {
            return;
        };
        if !connection.is_idle(life) || !consumer.prefetch.is_steady() {
            return;
        }
        match &mut consumer.phase {
            Phase::Cancelling(control @ Control::Unsent) => {
                *control = Control::Sent;
                let tag = format_tag(&consumer.spec.tag, consumer.prefetch.index());
                self.send_for_consumer(key, life, build_cancel(&tag));
            }
            Phase::Recovering(control @ Control::Unsent) => {
                *control = Control::Sent;
                let life = connection.renew_channel(life).unwrap_or(life);
                consumer.lease.renew(life);
                self.discard_stale(key);
                self.send_for_consumer(key, life, Request::new(BasicRecover { requeue: true }));
            }
            _ => {}
        }
    }
}

impl Consuming {
    fn prepare_channel(&mut self, now: Instant, broker: BrokerTraits) {
        self.prefetch = Prefetch::new(&self.spec, &self.traits, broker);
        self.has_verifier = self.traits.queue_type == QueueType::Stream
            && self.position.begin_verification(now)
            && broker.allows_two_consumers;
        self.verification_tags.clear();
        self.unsettled_at_wait = 0;
    }
}

pub(super) fn build_consume(spec: &Consume, queue: &str, tag: &str) -> Result<Request, Invalid> {
    if tag.is_empty() {
        return Err(Invalid::Rule("the consumer tag is empty"));
    }
    Request::new(BasicConsume {
        queue: checked(queue)?,
        consumer_tag: tag.as_bytes(),
        no_ack: spec.ack_mode == AckMode::NoAck,
        exclusive: spec.exclusive,
        arguments: TableRef::new(&entries(&spec.arguments)?),
        ..Default::default()
    })
}

pub(super) fn build_cancel(tag: &str) -> Result<Request, Invalid> {
    Request::new(BasicCancel {
        consumer_tag: tag.as_bytes(),
        no_wait: false,
    })
}

/// The calls for [`ClosePlan::flush`]: a consumer that takes at most one message, and only if no
/// other consumer could. A cancel would also do, but it would activate a standby, and the broker
/// would requeue the deliveries in transit ahead of the earlier ones.
pub(super) fn build_flush(queue: &str, tag: &str) -> Vec<Request> {
    let spec = Consume::queue(queue).priority(i32::MIN);
    let requests = [build_qos(1), build_consume(&spec, queue, tag)];
    requests.into_iter().flatten().collect()
}

fn build_qos(prefetch_count: u16) -> Result<Request, Invalid> {
    Request::new(BasicQos {
        prefetch_count,
        ..Default::default()
    })
}

/// The tag of a channel's consumer. RabbitMQ 3 would count the unsettled deliveries of a cancelled
/// consumer against a new one with the same tag, so none is used twice.
fn format_tag(tag: &str, index: u32) -> String {
    match index {
        0 => tag.into(),
        _ => format!(
            "{}.{index}",
            &tag[..tag.floor_char_boundary(MAX_TAG_PREFIX)]
        ),
    }
}
