//! Buffering deliveries and handing them over.

use alloc::boxed::Box;
use core::ops::{Deref, Range};

use exuvia_link::parts::push_in_place;
use exuvia_link::{Cause, Inbound, Step};

use super::consumer::{Consumer, ConsumerKey, Consuming, Control, Phase};
use super::queue_type::QueueType;
use super::{AckToken, Client, Kind};
use crate::connection::Life;
use crate::{AckMode, ConsumeError, Error, Received};

/// No prefetch allows this many, even with the whole chunk that a stream may add to it.
const MAX_BUFFERED: usize = 2 * u16::MAX as usize;

/// A message, with the token that settles it. It dereferences to the message.
#[derive(Debug)]
#[must_use = "settle its token, or the broker waits for it until the channel closes"]
pub struct Delivery {
    message: Received,
    token: AckToken,
}

/// What a consumer's buffer holds.
#[derive(Debug)]
pub(super) enum Item {
    Delivery(Delivery),
    Missed(Missed),
}

/// Messages that the reader does not get. Nesting these keeps an [`Item`] as small as a delivery.
#[derive(Debug)]
pub(super) enum Missed {
    Dropped(u64),
    Gap(Range<u64>),
}

impl Delivery {
    #[inline]
    pub(super) fn new(message: Received, token: AckToken) -> Self {
        Self { message, token }
    }

    pub(super) fn token(&self) -> &AckToken {
        &self.token
    }

    /// The message and its token.
    #[inline]
    pub fn into_parts(self) -> (Received, AckToken) {
        (self.message, self.token)
    }

    /// The delivery as the application gets it: an error if its body was skipped.
    #[inline(always)]
    pub(crate) fn checked(self) -> Result<Self, ConsumeError> {
        match self.skipped() {
            None => Ok(self),
            Some(size) => Err(ConsumeError::TooLarge {
                size,
                delivery: Box::new(self),
            }),
        }
    }
}

impl Deref for Delivery {
    type Target = Received;

    #[inline]
    fn deref(&self) -> &Received {
        &self.message
    }
}

impl Client {
    #[inline]
    pub(super) fn delivered(
        &mut self,
        key: ConsumerKey,
        life: Life,
        (tag, message): (u64, Received),
        inbound: &mut Inbound,
    ) -> Result<(), Cause> {
        self.stats.messages_received += 1;
        let Some(consumer) = self.consumers.get_mut(key) else {
            return Ok(());
        };
        let is_plain = consumer.is_plain() && !message.is_redelivered();
        if !is_plain {
            return self.handle_special_delivery(key, life, (tag, message), inbound);
        }
        self.track(life, tag)?;
        let delivery = Delivery::new(message, AckToken::new(life, tag));
        self.buffer(key, Item::Delivery(delivery));
        self.take_run(key, life, inbound);
        Ok(())
    }

    /// Deals with a delivery that needs more than buffering.
    #[inline(never)]
    fn handle_special_delivery(
        &mut self,
        key: ConsumerKey,
        life: Life,
        (tag, message): (u64, Received),
        inbound: &mut Inbound,
    ) -> Result<(), Cause> {
        let consumer = &self.consumers[key];
        if consumer.spec.ack_mode == AckMode::NoAck {
            self.buffer_unacked(key, Delivery::new(message, AckToken::settled(life)));
            return Ok(());
        }
        // The broker is about to requeue it, or will when the connection closes.
        if let Phase::Recovering(Control::Sent) | Phase::Ended(_) = consumer.phase {
            return Ok(());
        }
        if consumer.buffer.len() + consumer.verification_tags.len() >= MAX_BUFFERED {
            return Err(Cause::Protocol("the broker ignores the prefetch".into()));
        }
        let queue_type = consumer.traits.queue_type;
        self.record_arrival(key, life);
        self.track(life, tag)?;
        match queue_type {
            QueueType::Stream => {
                self.handle_stream_delivery(key, (life, tag), message);
                return Ok(());
            }
            QueueType::Unknown => self.infer_queue_type(key, &message),
            _ => {}
        }
        let failure_count = message.get_failure_count();
        let token = match failure_count {
            0 => AckToken::new(life, tag),
            _ => AckToken::for_redelivery((life, tag), key, &message),
        };
        self.buffer(key, Item::Delivery(Delivery::new(message, token)));
        let run_length = self.take_run(key, life, inbound);
        self.record_deliveries(key, failure_count, run_length);
        Ok(())
    }

    /// Buffers the first-time deliveries that follow one from a queue, and returns their number.
    fn take_run(&mut self, key: ConsumerKey, life: Life, inbound: &mut Inbound) -> usize {
        let Some((connection, consumer)) =
            self.connection.as_mut().zip(self.consumers.get_mut(key))
        else {
            return 0;
        };
        let count_before = consumer.buffer.len();
        let capacity = MAX_BUFFERED.saturating_sub(count_before);
        connection.take_deliveries(inbound, life, capacity, |tag, message| {
            consumer.bytes += message.footprint();
            let delivery = Delivery::new(message, AckToken::new(life, tag));
            push_in_place(&mut consumer.buffer, Item::Delivery(delivery));
        });
        let run_length = consumer.buffer.len() - count_before;
        self.stats.messages_received += run_length as u64;
        run_length
    }

    #[cold]
    fn infer_queue_type(&mut self, key: ConsumerKey, message: &Received) {
        let consumer = &mut self.consumers[key];
        if consumer.is_probing {
            return;
        }
        if message.stream_offset().is_none() {
            consumer.traits.queue_type = QueueType::ClassicOrQuorum;
        } else {
            // Messages that were copied from a stream to a queue have offsets too.
            consumer.position.handle_arrival(self.now, message);
            self.start_probe(key);
        }
    }

    /// The next delivery, with those after it lent to `reader` if they need no care.
    pub(super) fn next_delivery(
        &mut self,
        reader: &mut Consumer,
    ) -> Step<Option<Result<Delivery, ConsumeError>>> {
        let key = reader.key;
        let wait = Step::Wait(Kind::Consumer.token(key));
        loop {
            let Some(consumer) = self.consumers.get_mut(key) else {
                return Step::Done(None);
            };
            consumer.take_back(reader);
            if let Some(delivery) = consumer.retries.pop_front() {
                if self.is_live(&delivery.token) {
                    return Step::Done(Some(delivery.checked()));
                }
                continue;
            }
            let front_life = consumer.buffer.front().and_then(Item::life);
            if front_life.is_some()
                && (consumer.is_probing || front_life == consumer.cancelled_life)
            {
                return wait;
            }
            let mut delivery = match (consumer.buffer.pop_front(), &mut consumer.phase) {
                (Some(Item::Delivery(delivery)), _) => delivery,
                (Some(Item::Missed(Missed::Dropped(count))), _) => {
                    return Step::Done(Some(Err(ConsumeError::Dropped(count))));
                }
                (Some(Item::Missed(Missed::Gap(offsets))), _) => {
                    return Step::Done(Some(Err(ConsumeError::Gap(offsets))));
                }
                (None, Phase::Ended(error)) => {
                    return Step::Done(error.take().map(|error: Error| Err(error.into())));
                }
                (None, _) => {
                    let was_waiting = core::mem::replace(&mut consumer.is_reader_waiting, true);
                    if !was_waiting && consumer.prefetch.can_grow() {
                        self.schedule_prefetch_review(key);
                    }
                    return wait;
                }
            };
            consumer.bytes -= delivery.footprint();
            let Some(life) = front_life else {
                self.note_room(key);
                return Step::Done(Some(delivery.checked()));
            };
            if !(self.connection.as_ref()).is_some_and(|connection| connection.is_alive(life)) {
                continue;
            }
            if delivery.token.is_from_stream() {
                consumer.position.handle_hand_over(&delivery);
            } else if consumer.spec.ack_mode == AckMode::Manual
                && consumer.lease.ready() == Some(life)
            {
                consumer.lend(life, reader);
            }
            // One that cannot be handed over is left for the application to decide about.
            if consumer.spec.ack_mode == AckMode::OnHandOver && delivery.skipped().is_none() {
                let token = core::mem::replace(&mut delivery.token, AckToken::settled(life));
                // Its channel is alive, so the token is not stale.
                let _ = self.ack(token);
            }
            return Step::Done(Some(delivery.checked()));
        }
    }

    /// Drops the buffered deliveries that the broker will deliver again.
    pub(super) fn discard_stale(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.consumers.get_mut(key) {
            let (connection, cancelled_life) = (self.connection.as_ref(), consumer.cancelled_life);
            let is_alive = |life| connection.is_some_and(|connection| connection.is_alive(life));
            consumer.retain(|life| life == cancelled_life || life.is_none_or(is_alive));
        }
    }

    /// Resumes reading if this consumer had paused it and has room again.
    #[inline]
    pub(super) fn note_room(&mut self, key: ConsumerKey) {
        if self.full_consumers.is_empty() {
            return;
        }
        let half = self.config.limits.max_no_ack_buffer / 2;
        let consumer = self.consumers.get(key);
        if !consumer.is_some_and(|consumer| consumer.bytes > half && consumer.needs_channel()) {
            self.full_consumers.retain(|full| *full != key);
            self.resumed |= self.full_consumers.is_empty();
        }
    }

    #[inline]
    pub(super) fn buffer(&mut self, key: ConsumerKey, item: Item) {
        let consumer = &mut self.consumers[key];
        if consumer.buffer.is_empty() {
            consumer.wake_reader(key, &mut self.ready);
        }
        consumer.bytes += item.footprint();
        consumer.buffer.push_back(item);
    }

    /// Buffers a delivery that no prefetch limits.
    fn buffer_unacked(&mut self, key: ConsumerKey, delivery: Delivery) {
        let consumer = &mut self.consumers[key];
        let full = consumer.bytes + delivery.footprint() > self.config.limits.max_no_ack_buffer;
        if full && self.config.pause_reads && consumer.needs_channel() {
            if !self.full_consumers.contains(&key) {
                self.full_consumers.push(key);
            }
        } else if full && consumer.bytes > 0 {
            self.stats.drops += 1;
            return match consumer.buffer.back_mut() {
                Some(Item::Missed(Missed::Dropped(count))) => *count += 1,
                _ => self.buffer(key, Item::Missed(Missed::Dropped(1))),
            };
        }
        self.buffer(key, Item::Delivery(delivery));
    }
}

impl Consuming {
    /// Whether a first-time delivery only has to be buffered.
    #[inline]
    fn is_plain(&self) -> bool {
        matches!(self.phase, Phase::Running)
            && self.spec.prefetch.is_some()
            && self.spec.ack_mode != AckMode::NoAck
            && !matches!(
                self.traits.queue_type,
                QueueType::Unknown | QueueType::Stream
            )
            && self.buffer.len() < MAX_BUFFERED
    }

    /// Lets the buffered deliveries outlive their queue, since nobody will deliver them again.
    /// Only one channel's are kept, so that they cannot pile up. Returns how many are not.
    pub(super) fn keep_orphans(&mut self) -> u64 {
        self.loan.keep_orphans();
        if (self.buffer.front()).is_some_and(|item| item.life().is_none()) {
            return self.buffer.iter().filter_map(Item::life).count() as u64;
        }
        self.buffer.iter_mut().for_each(Item::orphan);
        0
    }

    /// Keeps the buffered items for which `keep` is true of the channel that they wait on.
    pub(super) fn retain(&mut self, keep: impl Fn(Option<Life>) -> bool) {
        self.loan.retain(&keep);
        self.buffer.retain(|item| keep(item.life()));
        self.bytes = self.buffer.iter().map(Item::footprint).sum();
    }
}

impl Item {
    /// The channel on which it has to be settled, if it has to.
    pub(super) fn life(&self) -> Option<Life> {
        match self {
            Self::Delivery(delivery) => delivery.token.life(),
            Self::Missed(_) => None,
        }
    }

    pub(super) fn orphan(&mut self) {
        if let Self::Delivery(delivery) = self {
            delivery.token.mark_settled();
        }
    }

    #[inline]
    pub(super) fn into_delivery(self) -> Option<Delivery> {
        match self {
            Self::Delivery(delivery) => Some(delivery),
            Self::Missed(_) => None,
        }
    }

    #[inline]
    pub(super) fn footprint(&self) -> usize {
        match self {
            Self::Delivery(delivery) => delivery.footprint(),
            Self::Missed(_) => 0,
        }
    }
}
