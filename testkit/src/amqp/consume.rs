//! Starting and cancelling consumers, and making deliveries.

use exuvia_amqp_proto::codec::Encode;
use exuvia_amqp_proto::codec::method::{
    BasicCancel, BasicCancelOk, BasicConsume, BasicConsumeOk, BasicDeliver, BasicGet,
    BasicGetEmpty, BasicGetOk, BasicQos, BasicQosOk,
};

use super::arguments::{check_arguments, parse_priority};
use super::channel::ChannelId;
use super::consumers::{Consumer, ConsumerStatus};
use super::queue::Entry;
use super::refusal::{Code, Outcome, Refusal, utf8};
use super::settle::Unacked;
use super::{Broker, Message, Name, QueueKind, Release};

pub(super) const DIRECT_REPLY_TO: &[u8] = b"amq.rabbitmq.reply-to";

impl Broker {
    pub(super) fn qos(&mut self, at: ChannelId, qos: BasicQos) -> Outcome {
        if qos.prefetch_size != 0 {
            let size = qos.prefetch_size;
            return Err(Code::NotImplemented.because(format_args!("prefetch_size!=0 ({size})")));
        }
        if qos.global {
            return Err(Refusal::not_modelled("channel-wide prefetch"));
        }
        self.session(at)?.prefetch = qos.prefetch_count;
        self.send(at, BasicQosOk {});
        Ok(())
    }

    pub(super) fn consume(&mut self, at: ChannelId, consume: BasicConsume<'_>) -> Outcome {
        if consume.queue == DIRECT_REPLY_TO {
            return Err(Refusal::not_modelled("direct reply-to"));
        }
        check_arguments(consume.arguments, &[b"x-priority", b"x-stream-offset"])?;
        let tag: Name = match utf8(consume.consumer_tag)? {
            "" => self.generate_name("amq.ctag-").into(),
            tag => tag.into(),
        };
        let session = self.session(at)?;
        if session.consumers.contains_key(&tag) {
            let reason = format_args!("attempt to reuse consumer tag '{tag}'");
            return Err(Code::NotAllowed.because(reason));
        }
        let (prefetch, serial) = (session.prefetch, self.next_serial());
        let queue = self.use_queue(at, consume.queue)?;
        let (name, kind) = (queue.name.clone(), queue.kind);
        let subject = self.describe("queue", &name);
        let priority = parse_priority(consume.arguments, &subject)?;
        if consume.arguments.get("x-stream-offset").is_some() {
            return Err(Code::PreconditionFailed.because(format_args!(
                "invalid arg 'x-stream-offset' for {subject} of queue type rabbit_{}_queue",
                kind.name()
            )));
        }
        let queue = self.queue_mut(&name)?;
        let exclusive = consume.exclusive && kind == QueueKind::Classic;
        let in_use = (queue.consumers.front()).is_some_and(|other| exclusive || other.exclusive);
        if in_use || (exclusive && queue.is_single_active()) {
            return Err(Code::AccessRefused.because(format_args!("{subject} in exclusive use")));
        }
        let status = if queue.is_single_active() {
            ConsumerStatus::Standby
        } else {
            ConsumerStatus::Active
        };
        queue.consumers.push_back(Consumer {
            serial,
            channel: at,
            tag: tag.clone(),
            no_ack: consume.no_ack,
            exclusive,
            priority,
            prefetch,
            unacked: 0,
            timed_out_count: 0,
            status,
        });
        self.session(at)?
            .consumers
            .insert(tag.clone(), name.clone());
        self.stirred.push(name);
        self.reply(
            at,
            consume.no_wait,
            BasicConsumeOk {
                consumer_tag: tag.as_bytes(),
            },
        )
    }

    pub(super) fn cancel(&mut self, at: ChannelId, cancel: BasicCancel<'_>) -> Outcome {
        let tag = utf8(cancel.consumer_tag)?;
        if let Some(queue) = self.session(at)?.consumers.remove(tag) {
            self.remove_consumer(at, tag, &queue);
        }
        self.reply(
            at,
            cancel.no_wait,
            BasicCancelOk {
                consumer_tag: cancel.consumer_tag,
            },
        )
    }

    /// Handles a client's answer to basic.cancel, which only 4.3 accepts.
    pub(super) fn handle_cancel_ok(&mut self, at: ChannelId, answer: BasicCancelOk<'_>) -> Outcome {
        if self.config.release == Release::V4_2 {
            return Err(Code::CommandInvalid.because("unimplemented method"));
        }
        let tag = utf8(answer.consumer_tag)?;
        // For an unknown tag, 4.3.5 passes its writer process a reply that is not a method.
        let queue = self.session(at)?.consumers.remove(tag).ok_or_else(|| {
            Code::InternalError.because(format_args!(
                "basic.cancel-ok for unknown consumer tag '{tag}'"
            ))
        })?;
        self.remove_consumer(at, tag, &queue);
        Ok(())
    }

    pub(super) fn remove_consumer(&mut self, at: ChannelId, tag: &str, name: &str) {
        let Some(queue) = self.queues.get_mut(name) else {
            return;
        };
        queue
            .consumers
            .retain(|consumer| (consumer.channel, &*consumer.tag) != (at, tag));
        self.stirred.push(queue.name.clone());
        if queue.auto_delete && queue.consumers.is_empty() {
            self.delete_queue(name);
        }
    }

    /// Tells a consumer that its queue has let it go. Its deliveries can still be settled.
    pub(super) fn send_cancel(&mut self, consumer: &Consumer) {
        let at = consumer.channel;
        let Ok(session) = self.session(at) else {
            return;
        };
        session.consumers.remove(&consumer.tag);
        if self
            .peers
            .get(&at.peer)
            .is_some_and(|peer| peer.capabilities.cancel)
        {
            self.send(
                at,
                BasicCancel {
                    consumer_tag: consumer.tag.as_bytes(),
                    no_wait: true,
                },
            );
        }
    }

    pub(super) fn get(&mut self, at: ChannelId, get: BasicGet<'_>) -> Outcome {
        let now = self.now;
        let queue = self.use_queue(at, get.queue)?;
        if queue.kind == QueueKind::Quorum && queue.is_single_active() {
            let name = queue.name.clone();
            return Err(Code::ResourceLocked.because(format_args!(
                "cannot obtain access to locked {}. basic.get operations are not supported by \
                 <<\"quorum\">> queues with single active consumer",
                self.describe("queue", &name)
            )));
        }
        let Some(entry) = queue.pop(now) else {
            self.send(at, BasicGetEmpty {});
            return Ok(());
        };
        let message_count = count(queue.ready.len());
        let unacked = Unacked::new(queue.name.clone(), &entry, None, now);
        let Message {
            exchange,
            routing_key,
            redelivered,
            ..
        } = &entry.message;
        let delivery_tag = self.next_delivery_tag(at);
        let redelivered = *redelivered;
        let method = BasicGetOk {
            delivery_tag,
            redelivered,
            exchange,
            routing_key,
            message_count,
        };
        self.send_message(at, method, &entry.message);
        self.await_verdict(at, unacked, entry, get.no_ack);
        Ok(())
    }

    /// Makes every delivery that has become possible.
    pub(super) fn deliver(&mut self) {
        for name in std::mem::take(&mut self.stirred) {
            if let Some(queue) = self.queues.get_mut(&name) {
                queue.update_active_consumer();
            }
            while let Some((consumer, entry)) = self
                .queues
                .get_mut(&name)
                .and_then(|queue| queue.pop_for_consumer(self.now))
            {
                let at = consumer.channel;
                let method = BasicDeliver {
                    consumer_tag: consumer.tag.as_bytes(),
                    delivery_tag: self.next_delivery_tag(at),
                    redelivered: entry.message.redelivered,
                    exchange: &entry.message.exchange,
                    routing_key: &entry.message.routing_key,
                };
                self.send_message(at, method, &entry.message);
                let unacked = Unacked::new(name.clone(), &entry, Some(&consumer), self.now);
                self.await_verdict(at, unacked, entry, consumer.no_ack);
            }
            if let Some(queue) = self.queues.get_mut(&name) {
                queue.expire(self.now);
            }
        }
    }

    fn next_delivery_tag(&mut self, at: ChannelId) -> u64 {
        self.session(at).map_or(0, |session| {
            session.last_delivery_tag += 1;
            session.last_delivery_tag
        })
    }

    fn send_message(&mut self, at: ChannelId, method: impl Encode, message: &Message) {
        if let Some(peer) = self.peers.get_mut(&at.peer) {
            peer.out.send(at.number, method);
            peer.out.send_content(at.number, message);
        }
    }

    /// Files a delivery under the channel's latest tag.
    fn await_verdict(&mut self, at: ChannelId, unacked: Unacked, entry: Entry, no_ack: bool) {
        if no_ack {
            return self
                .history
                .acked
                .entry(unacked.queue)
                .or_default()
                .push(entry.message);
        }
        if let Some(queue) = self.queues.get_mut(&unacked.queue) {
            queue.unacked.insert(unacked.message, entry);
        }
        if let Ok(session) = self.session(at) {
            session.unacked.insert(session.last_delivery_tag, unacked);
        }
    }
}

/// A count as the wire carries it.
pub(super) fn count(len: usize) -> u32 {
    len.try_into().unwrap_or(u32::MAX)
}
