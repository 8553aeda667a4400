//! Settling deliveries: acknowledging, discarding and requeueing.

use exuvia_amqp_proto::codec::method::{BasicRecover, BasicRecoverOk};
use exuvia_link::Instant;

use super::channel::ChannelId;
use super::consumers::Consumer;
use super::queue::{Entry, RequeueCause};
use super::refusal::{Code, Outcome};
use super::{Broker, Name};

/// What a delivery tag stands for.
#[derive(Clone, Debug)]
pub(super) struct Unacked {
    pub(super) queue: Name,
    /// The message's serial.
    pub(super) message: u64,
    /// The consumer's serial, or `None` for basic.get.
    pub(super) consumer: Option<u64>,
    pub(super) consumer_tag: Option<Name>,
    pub(super) delivered_at: Instant,
    /// A consumer timeout has requeued the message. The delivery tag is still valid.
    pub(super) timed_out: bool,
}

impl Unacked {
    pub(super) fn new(
        queue: Name,
        entry: &Entry,
        consumer: Option<&Consumer>,
        now: Instant,
    ) -> Self {
        Self {
            queue,
            message: entry.serial,
            consumer: consumer.map(|consumer| consumer.serial),
            consumer_tag: consumer.map(|consumer| consumer.tag.clone()),
            delivered_at: now,
            timed_out: false,
        }
    }

    /// Returns the sort key for the requeues that a quorum queue makes itself: by consumer, oldest
    /// first, and basic.get last.
    pub(super) fn get_requeue_order(&self) -> u64 {
        self.consumer.unwrap_or(u64::MAX)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Verdict {
    Ack,
    Requeue(RequeueCause),
    Discard,
}

impl Verdict {
    pub(super) fn refuse(requeue: bool, cause: RequeueCause) -> Self {
        if requeue {
            Self::Requeue(cause)
        } else {
            Self::Discard
        }
    }
}

impl Broker {
    pub(super) fn recover(&mut self, at: ChannelId, recover: BasicRecover) -> Outcome {
        if !recover.requeue {
            return Err(Code::NotImplemented.because("requeue=false"));
        }
        self.send(at, BasicRecoverOk {});
        self.settle(at, 0, true, Verdict::Requeue(RequeueCause::Nack))
    }

    pub(super) fn settle(
        &mut self,
        at: ChannelId,
        tag: u64,
        multiple: bool,
        verdict: Verdict,
    ) -> Outcome {
        let unacked = &mut self.session(at)?.unacked;
        let tags = match (tag, multiple) {
            (0, true) => 0..=u64::MAX,
            _ if !unacked.contains_key(&tag) => {
                let refusal =
                    Code::PreconditionFailed.because(format_args!("unknown delivery tag {tag}"));
                self.note_violation(at.peer, format_args!("channel {}: {refusal}", at.number));
                return Err(refusal);
            }
            (_, true) => 0..=tag,
            (_, false) => tag..=tag,
        };
        let mut settled = Vec::from_iter(
            unacked
                .extract_if(tags, |_, _| true)
                .map(|(_, delivery)| delivery),
        );
        if matches!(verdict, Verdict::Requeue(_)) {
            // A channel sends its queue one command for each consumer tag, in tag order.
            settled.sort_by(|left, right| left.consumer_tag.cmp(&right.consumer_tag));
        }
        for delivery in settled {
            self.apply_verdict(&delivery, verdict);
        }
        Ok(())
    }

    /// Does nothing if the queue that made the delivery is gone, even if another has its name.
    pub(super) fn apply_verdict(&mut self, unacked: &Unacked, verdict: Verdict) {
        let Some(queue) = self.queues.get_mut(&unacked.queue) else {
            return;
        };
        self.stirred.push(unacked.queue.clone());
        if let Some(consumer) =
            (unacked.consumer).and_then(|serial| queue.find_consumer_mut(serial))
        {
            if unacked.timed_out {
                consumer.timed_out_count -= 1;
            } else {
                consumer.unacked -= 1;
            }
        }
        // The message of a timed-out delivery may have been delivered again under another tag.
        if unacked.timed_out {
            return;
        }
        let Some(entry) = queue.unacked.remove(&unacked.message) else {
            return;
        };
        let (log, message) = match verdict {
            Verdict::Ack => (&mut self.history.acked, Some(entry.message)),
            Verdict::Discard => (&mut self.history.discarded, Some(entry.message)),
            Verdict::Requeue(cause) => (
                &mut self.history.discarded,
                queue.requeue(
                    entry,
                    cause,
                    self.config.release,
                    self.config.delivery_limit,
                ),
            ),
        };
        log.entry(unacked.queue.clone())
            .or_default()
            .extend(message);
    }
}
