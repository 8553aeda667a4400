//! The worker on a pull consumer.

use std::ops::Deref;
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use super::intake::WorkerConsumer;
pub use super::proto::work::DeadLetter;
use super::proto::work::{
    self, Arrival, CrashRecord, DeadLetterReason, History, Outcome, Scheduler, Ticket,
};
use super::proto::{self, AckToken};
use super::{ConsumerInfo, Error, Handle, JetStream, Machine, Pull};
use crate::nats::{self, Received};
use crate::worker::{Next, WorkerBackend};
pub use crate::worker::{Policy, Report, Stopper, Verdict};

/// A worker on a pull consumer. [`JetStream::worker`] makes one.
pub type Worker = crate::worker::Worker<FromConsumer>;

/// One attempt at a message. It dereferences to the [`Received`] message.
#[derive(Clone, Debug)]
pub struct Job {
    message: Received,
    history: History,
}

#[derive(Debug)]
pub struct FromConsumer {
    jetstream: JetStream,
    consumer: ConsumerInfo,
    pull: Pull,
    target: DeadLetter,
}

#[derive(Debug)]
pub struct HeldDelivery {
    /// Absent if it was too large to read.
    message: Option<Received>,
    token: AckToken,
}

impl JetStream {
    /// Makes a worker on a pull consumer with explicit acks. It keeps the messages that it holds
    /// from timing out, as [`Pull::auto_progress`] does, and pulls only for idle handlers.
    ///
    /// ```
    /// # use exuvia_runtime::nats::jetstream::*;
    /// # async fn example(js: JetStream) -> Result<(), Error> {
    /// let billing = js.consumer_info("ORDERS", "billing").await?;
    /// let worker = js.worker(&billing, Pull::new(), DeadLetter::subject("dead.orders"));
    /// worker.run(|_job| async { Verdict::Ack }).await?;
    /// # Ok(()) }
    /// ```
    pub fn worker(&self, consumer: &ConsumerInfo, pull: Pull, dead_letter: DeadLetter) -> Worker {
        Worker::new(FromConsumer {
            jetstream: self.clone(),
            consumer: consumer.clone(),
            pull,
            target: dead_letter,
        })
    }
}

impl Job {
    /// Which attempt this is, from 1. An earlier delivery counts as one attempt, since it may
    /// have ended in a delayed retry.
    pub fn attempt(&self) -> u32 {
        self.history.next_attempt()
    }

    /// Whether the message may have been handled before, here or elsewhere.
    pub fn is_redelivered(&self) -> bool {
        !self.history.is_empty()
    }

    /// Its sequences, and where it comes from.
    pub fn metadata(&self) -> Option<proto::Metadata<'_>> {
        proto::Metadata::parse(self.message.reply()?)
    }
}

impl Deref for Job {
    type Target = Received;

    fn deref(&self) -> &Received {
        &self.message
    }
}

impl FromConsumer {
    /// If this fails the client has ended, and the server delivers the message again.
    fn settle(&self, held: &HeldDelivery, settlement: proto::Settlement<'_>) {
        let _ = (self.handle()).update(|client| held.token.settle(client, settlement));
    }
}

impl WorkerBackend for FromConsumer {
    type Client = Machine;
    type Consumer = WorkerConsumer;
    type Delivery = HeldDelivery;
    type Job = Job;
    type Error = Error;

    fn handle(&self) -> &Handle {
        &self.jetstream.handle
    }

    async fn start(&self, policy: Policy) -> Result<WorkerConsumer, Error> {
        work::check_consumer(&self.consumer, &policy)?;
        if let DeadLetter::Subject(subject) = &self.target {
            let streams = self.jetstream.stream_names_for(subject).await?;
            work::check_target(&self.consumer, subject, &streams)?;
            if let Some(limit) = self.handle().inspect(Machine::skips_above) {
                let name = &self.consumer.stream_name;
                work::check_sizes(&self.jetstream.stream_info(name).await?.config, limit)?;
            }
        }
        WorkerConsumer::start(&self.jetstream, &self.consumer, self.pull.clone()).await
    }

    fn is_outage(error: &Error) -> bool {
        work::is_outage(error)
    }

    fn poll_next(
        &self,
        consumer: &mut WorkerConsumer,
        policy: &Policy,
        demand: usize,
        waker: &Waker,
    ) -> Poll<Next<Self>> {
        consumer.set_demand(demand);
        let (message, token, skipped_size) = loop {
            match ready!(consumer.poll_next(waker)) {
                Some(Ok(delivery)) => {
                    let (message, token) = delivery.inner.into_parts();
                    break (Some(message), token, None);
                }
                Some(Err(Error::Core(nats::Error::TooLarge { size, reply, .. }))) => {
                    if let Some(Ok(token)) = reply.as_deref().map(AckToken::from_subject) {
                        break (None, token, Some(size as u64));
                    }
                }
                Some(Err(Error::OverBudget { .. } | Error::Core(nats::Error::Dropped(_)))) => {}
                Some(Err(Error::Core(nats::Error::Closed))) | None => return Poll::Ready(None),
                Some(Err(error)) => return Poll::Ready(Some(Err(error))),
            }
        };
        let arrival = token.metadata().map(|metadata| Arrival {
            skipped_size,
            ..work::read_arrival(&metadata, &self.consumer, policy)
        });
        let held = HeldDelivery { message, token };
        Poll::Ready(Some(arrival.map(|arrival| (held, arrival))))
    }

    fn stop_consumer(&self, mut consumer: WorkerConsumer) -> Option<WorkerConsumer> {
        consumer.cancel(&self.jetstream, &self.consumer);
        Some(consumer)
    }

    fn handle_kept(
        &self,
        _: &mut WorkerConsumer,
        scheduler: &mut Scheduler<HeldDelivery>,
    ) -> Result<(), Error> {
        scheduler.retain_kept(|held| {
            self.settle(held, proto::Settlement::Nak(work::KEPT_DELAY));
            false
        });
        Ok(())
    }

    async fn isolate(&self, _: &Ticket<HeldDelivery>) -> Outcome {
        // This fails only in an outage, and the acks then stay queued.
        let _ = self.handle().call(nats::proto::ops::Rtt::new()).await;
        Outcome::Isolated(CrashRecord::Unsupported)
    }

    fn build_job(&self, ticket: &Ticket<HeldDelivery>) -> Option<Job> {
        Some(Job {
            message: ticket.delivery.message.clone()?,
            history: ticket.history,
        })
    }

    async fn delay(
        &self,
        ticket: &Ticket<HeldDelivery>,
        policy: &Policy,
        delay: Duration,
    ) -> Outcome {
        let metadata = ticket.delivery.token.metadata();
        if !metadata.is_ok_and(|metadata| work::can_delay(&metadata, &self.consumer, policy)) {
            let cause = "the consumer's `max_deliver` is below `interruptions` + `attempts` + 1";
            return Outcome::DelayUnsupported(cause.into());
        }
        self.settle(&ticket.delivery, proto::Settlement::Nak(delay));
        Outcome::Deferred
    }

    async fn dead_letter(
        &self,
        ticket: &Ticket<HeldDelivery>,
        reason: &DeadLetterReason,
    ) -> Outcome {
        let HeldDelivery { message, token } = &ticket.delivery;
        let (DeadLetter::Subject(subject), Ok(metadata)) = (&self.target, token.metadata()) else {
            return Outcome::NoTarget;
        };
        let mut published = Ok(());
        for copy in
            work::build_dead_letters(subject, message.as_ref(), &metadata, ticket.history, reason)
        {
            published = self.jetstream.publish(copy).await.map(drop);
            if !published.as_ref().is_err_and(work::is_unfit) {
                break;
            }
        }
        if published.is_ok() && message.is_none() {
            let stream = self.jetstream.stream_info(&self.consumer.stream_name).await;
            return work::get_outcome_after_notice(stream.as_ref().ok().map(|info| &info.config));
        }
        Outcome::of_copy(published)
    }

    fn ack(&self, held: HeldDelivery) {
        self.settle(&held, proto::Settlement::Ack);
    }

    fn reject(&self, held: HeldDelivery) {
        self.settle(&held, proto::Settlement::Term(""));
    }

    fn requeue(&self, held: HeldDelivery) {
        self.settle(&held, proto::Settlement::Nak(Default::default()));
    }
}
