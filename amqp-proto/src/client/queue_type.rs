//! What a consumer knows about its queue, and how it finds out more.
//!
//! AMQP has no call that gives a queue's type. But RabbitMQ refuses a `basic.consume` with an offset
//! and no prefetch on every type of queue, and the refusal names the type. This probe has a channel
//! of its own, and is made only where the type decides something.

use super::calls::Origin;
use super::consumer::ConsumerKey;
use super::stream_offset::OFFSET_ARGUMENT;
use super::{Answer, Client, Command, Owner};
use crate::{BrokerError, Consume, Error, Queue};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum QueueType {
    Unknown,
    ClassicOrQuorum,
    Classic,
    Quorum,
    Stream,
}

/// The properties of a queue that matter to its consumers.
#[derive(Clone, Copy, Debug)]
pub(super) struct QueueTraits {
    pub(super) queue_type: QueueType,
    /// `None` until a declaration or a delivery shows it.
    pub(super) has_single_active_consumer: Option<bool>,
    pub(super) is_declared: bool,
}

impl QueueType {
    pub(super) fn from_declaration(queue: Option<&Queue>) -> Self {
        let Some(queue) = queue else {
            return Self::Unknown;
        };
        match (queue.arguments.get("x-queue-type")).and_then(|value| value.as_str()) {
            Some("classic") => Self::Classic,
            Some("quorum") => Self::Quorum,
            Some("stream") => Self::Stream,
            None if queue.exclusive || queue.auto_delete || !queue.durable => Self::Classic,
            _ => Self::Unknown,
        }
    }

    pub(super) fn may_be_quorum(self) -> bool {
        !matches!(self, Self::Classic | Self::Stream)
    }

    /// Reads the broker's answer to the probe.
    fn from_probe(result: Result<Answer, Error>) -> Result<Self, Error> {
        let text = match &result {
            // A broker with a default prefetch accepts the probe on a stream.
            Ok(_) => return Ok(Self::Stream),
            Err(Error::Broker(error)) if error.code == BrokerError::PRECONDITION_FAILED => {
                &error.text
            }
            Err(error) => return Err(error.clone()),
        };
        let reason = text.trim_start_matches("PRECONDITION_FAILED - ");
        Ok(
            if reason.starts_with("consumer prefetch count is not set") {
                Self::Stream
            } else if reason.ends_with("rabbit_quorum_queue") {
                Self::Quorum
            } else if reason.ends_with("rabbit_classic_queue") {
                Self::Classic
            } else {
                Self::ClassicOrQuorum
            },
        )
    }
}

impl QueueTraits {
    pub(super) fn new(spec: &Consume, declared: Option<&Queue>) -> Self {
        let has_offset =
            spec.stream_start.is_some() || spec.arguments.get(OFFSET_ARGUMENT).is_some();
        let single_active =
            declared.and_then(|queue| queue.arguments.get("x-single-active-consumer"));
        let is_single_active = single_active.and_then(|value| value.as_bool()) == Some(true);
        Self {
            queue_type: match QueueType::from_declaration(declared) {
                _ if has_offset => QueueType::Stream,
                queue_type => queue_type,
            },
            has_single_active_consumer: declared.map(|_| is_single_active),
            is_declared: declared.is_some(),
        }
    }
}

impl Client {
    /// Starts the probe if the consumer cannot subscribe without it. Returns whether it has to wait.
    pub(super) fn probe_before_subscribing(&mut self, key: ConsumerKey) -> bool {
        if self.consumers[key].needs_queue_type(self.broker) {
            self.start_probe(key);
        }
        self.consumers[key].is_probing
    }

    pub(super) fn start_probe(&mut self, key: ConsumerKey) {
        let consumer = &mut self.consumers[key];
        if !core::mem::replace(&mut consumer.is_probing, true) {
            let command = Command::ProbeQueueType(consumer.spec.queue.clone());
            self.enqueue_call(command, Origin::Probe(key), self.config.call_timeout);
        }
    }

    pub(super) fn finish_probe(&mut self, key: ConsumerKey, result: Result<Answer, Error>) {
        let (owner, is_connected) = (Owner::Consumer(key), self.is_connected());
        let Some(consumer) = self.consumers.get_mut(key) else {
            return;
        };
        consumer.is_probing = false;
        if !consumer.needs_channel() {
            return;
        }
        match QueueType::from_probe(result) {
            Ok(queue_type) => consumer.traits.queue_type = queue_type,
            Err(error) if is_connected => return self.channel_failed(owner, error),
            Err(_) => return,
        }
        if consumer.traits.queue_type == QueueType::Stream {
            // Nothing has been handed over, so it can start again as a stream's consumer.
            consumer.was_delayed = consumer.lease.ready().is_some();
            self.release(owner);
            self.discard_stale(key);
        } else {
            consumer.position.clear();
            self.wake_reader(key);
        }
        self.acquire(owner);
    }
}
