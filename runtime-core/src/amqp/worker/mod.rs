//! The worker on a queue.

mod consumer;
mod publisher;

use std::ops::Deref;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use consumer::WorkerConsumer;
use publisher::CopyPublisher;

pub use super::proto::work::DeadLetter;
use super::proto::work::{
    CrashMarker, CrashRecord, DeadLetterReason, DelayTopology, History, Outcome, Route, Scheduler,
    Ticket,
};
use super::{
    BrokerError, Client, Consume, ConsumeError, DeleteIf, Delivery, Error, Handle, Invalid, Reason,
    Received, proto,
};
use crate::worker::{Next, WorkerBackend};
pub use crate::worker::{Policy, Report, Stopper, Verdict};

/// A worker on a queue. [`Client::worker`] makes one.
pub type Worker = crate::worker::Worker<FromQueue>;

/// One attempt at a message. It dereferences to the [`Received`] message.
#[derive(Clone, Debug)]
pub struct Job {
    message: Received,
    history: History,
    route: Arc<Route>,
}

#[derive(Debug)]
pub struct FromQueue {
    client: Client,
    route: Arc<Route>,
    publisher: CopyPublisher,
}

#[derive(Debug)]
pub struct HeldDelivery {
    delivery: Delivery,
    /// Whether it was handed over after its exclusive queue went with the connection. It needs no
    /// ack, and will not be delivered again.
    is_orphan: bool,
}

impl Client {
    /// Makes a worker on a queue, given its name or a [`Consume`].
    ///
    /// ```
    /// # use exuvia_runtime::amqp::*;
    /// # async fn example(client: Client) -> Result<(), Error> {
    /// let worker = client.worker("jobs", DeadLetter::queue("jobs.dead"));
    /// let handler = |job: Job| async move {
    ///     match str::from_utf8(job.body()) {
    ///         Ok(_) => Verdict::Ack,
    ///         Err(error) => Verdict::dead_letter(error),
    ///     }
    /// };
    /// worker.run(handler).await?;
    /// # Ok(()) }
    /// ```
    pub fn worker(&self, consume: impl Into<Consume>, dead_letter: DeadLetter) -> Worker {
        Worker::new(FromQueue {
            client: self.clone(),
            route: Arc::new(Route::new(consume.into(), dead_letter)),
            publisher: CopyPublisher::new(self.clone()),
        })
    }
}

impl Worker {
    /// Rejects a message that is too large to read, instead of keeping it in its queue. It is for
    /// a queue with a dead-letter exchange that this client has not declared: without one, the
    /// body is lost.
    pub fn reject_too_large(mut self) -> Self {
        Arc::make_mut(&mut self.backend.route).reject_too_large();
        self
    }
}

impl Job {
    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.history.next_attempt()
    }

    /// Whether the message may have been handled before, here or elsewhere.
    pub fn is_redelivered(&self) -> bool {
        self.message.is_redelivered() || !self.history.is_empty()
    }

    /// The exchange that it was first published to, also after a delayed retry.
    pub fn exchange(&self) -> &[u8] {
        self.route.get_origin(&self.message).0
    }

    /// The routing key that it was first published with.
    pub fn routing_key(&self) -> &[u8] {
        self.route.get_origin(&self.message).1
    }
}

impl Deref for Job {
    type Target = Received;

    fn deref(&self) -> &Received {
        &self.message
    }
}

impl FromQueue {
    async fn check_target(&self) -> Result<(), Error> {
        if self.route.is_circular() {
            return Err(Invalid::Rule("a worker's dead letters cannot go to its own queue").into());
        }
        let inspected = match self.route.target() {
            DeadLetter::Queue(name) => self.client.inspect_queue(name).await.map(drop),
            DeadLetter::Exchange(name, _) if !name.is_empty() => {
                self.client.inspect_exchange(name).await
            }
            _ => Ok(()),
        };
        match get_reply_code(&inspected) {
            // From RabbitMQ 4.2.6 a passive declare needs a permission that publishing does not.
            Some(BrokerError::ACCESS_REFUSED) => Ok(()),
            _ => inspected,
        }
    }

    /// Removes the marker of the previous delivery if there is one, and otherwise declares the
    /// marker of this one.
    async fn exchange_crash_marker(&self, marker: &CrashMarker) -> Result<CrashRecord, Error> {
        let inspected = self.client.inspect_queue(marker.previous_name()).await;
        if get_reply_code(&inspected) == Some(BrokerError::NOT_FOUND) {
            self.client.declare(marker.build_queue()).await?;
            return Ok(CrashRecord::NotFound);
        }
        inspected?;
        self.delete_crash_marker(marker.previous_name()).await;
        Ok(CrashRecord::Found)
    }

    async fn delete_crash_marker(&self, name: &str) {
        if let Err(error) = self.client.delete_queue(name, DeleteIf::Always).await {
            tracing::debug!("the crash marker {name:?} is left to expire: {error}");
        }
    }
}

// Settling fails only for a delivery that the broker has taken back.
impl WorkerBackend for FromQueue {
    type Client = proto::Client;
    type Consumer = WorkerConsumer;
    type Delivery = HeldDelivery;
    type Job = Job;
    type Error = Error;

    fn handle(&self) -> &Handle {
        &self.client.0
    }

    async fn start(&self, _: Policy) -> Result<WorkerConsumer, Error> {
        self.check_target().await?;
        WorkerConsumer::start(self.client.clone(), Arc::clone(&self.route)).await
    }

    fn is_outage(error: &Error) -> bool {
        is_outage(error)
    }

    fn poll_next(
        &self,
        consumer: &mut WorkerConsumer,
        _: &Policy,
        demand: usize,
        waker: &Waker,
    ) -> Poll<Next<Self>> {
        let delivery = loop {
            match ready!(consumer.poll_next(demand, waker)) {
                Some(Ok(delivery)) => break delivery,
                Some(Err(ConsumeError::TooLarge { delivery, .. })) => break *delivery,
                Some(Err(ConsumeError::Failed(error))) => return Poll::Ready(Some(Err(error))),
                Some(Err(error)) => tracing::warn!("the worker's consumer reported: {error}"),
                None => return Poll::Ready(None),
            }
        };
        let arrival = self.route.read_arrival(&delivery);
        let held = HeldDelivery {
            is_orphan: !delivery.is_live(),
            delivery,
        };
        Poll::Ready(Some(Ok((held, arrival))))
    }

    fn stop_consumer(&self, consumer: WorkerConsumer) -> Option<WorkerConsumer> {
        consumer.stop()
    }

    fn handle_kept(
        &self,
        consumer: &mut WorkerConsumer,
        scheduler: &mut Scheduler<HeldDelivery>,
    ) -> Result<(), Error> {
        let kept_count = scheduler.retain_kept(|held| held.delivery.is_live());
        self.route.check_kept_count(kept_count)?;
        consumer.count_kept_message();
        Ok(())
    }

    async fn isolate(&self, ticket: &Ticket<HeldDelivery>) -> Outcome {
        if ticket.delivery.is_stale() {
            return Outcome::Stale;
        }
        // Any reply, a refusal too, shows that the broker has read the earlier acks.
        if !ticket.is_at_limit {
            let _ = self.client.inspect_queue(self.route.queue()).await;
            return Outcome::Isolated(CrashRecord::NotFound);
        }
        let marker = CrashMarker::new(self.route.queue(), &ticket.delivery.delivery);
        Outcome::Isolated(match self.exchange_crash_marker(&marker).await {
            Ok(record) => record,
            Err(error) if is_outage(&error) => CrashRecord::NotFound,
            Err(error) => {
                tracing::warn!(
                    "cannot declare the crash marker {:?}: {error}",
                    marker.name()
                );
                CrashRecord::Unsupported
            }
        })
    }

    fn build_job(&self, ticket: &Ticket<HeldDelivery>) -> Option<Job> {
        (!ticket.delivery.is_stale()).then(|| Job {
            message: Received::clone(&ticket.delivery.delivery),
            history: ticket.history,
            route: Arc::clone(&self.route),
        })
    }

    async fn remove_crash_record(&self, ticket: &Ticket<HeldDelivery>, outcome: &Outcome) {
        // A run that outlasted its channel, as at a consumer timeout, was interrupted.
        if *outcome == Outcome::Stale || !ticket.delivery.is_stale() {
            let marker = CrashMarker::new(self.route.queue(), &ticket.delivery.delivery);
            self.delete_crash_marker(marker.name()).await;
        }
    }

    async fn delay(&self, ticket: &Ticket<HeldDelivery>, _: &Policy, delay: Duration) -> Outcome {
        let message = &ticket.delivery.delivery;
        if ticket.delivery.is_stale() {
            return Outcome::Stale;
        }
        if message.stream_offset().is_some() {
            let cause = "every reader of a stream would receive the copy";
            return Outcome::DelayUnsupported(cause.into());
        }
        let topology = DelayTopology::new(self.route.queue(), delay);
        let copy = (self.route).build_delayed_copy(message, ticket.history, &topology);
        self.publisher.publish_delayed(copy, &topology).await
    }

    async fn dead_letter(
        &self,
        ticket: &Ticket<HeldDelivery>,
        reason: &DeadLetterReason,
    ) -> Outcome {
        let message = &ticket.delivery.delivery;
        if ticket.delivery.is_stale() {
            return Outcome::Stale;
        }
        let copies = (self.route).build_dead_letters(message, ticket.history, reason);
        let Some([complete, bare]) = copies else {
            return Outcome::NoTarget;
        };
        let published = match self.publisher.publish(complete).await {
            Err(Error::Publish(error)) if matches!(error.reason(), Reason::Invalid(_)) => {
                self.publisher.publish(bare).await
            }
            result => result,
        };
        if published.is_err() {
            return Outcome::of_copy(published);
        }
        (self.handle()).inspect(|client| self.route.get_outcome_after_copy(message, client))
    }

    fn ack(&self, held: HeldDelivery) {
        let _ = held.delivery.ack();
    }

    fn reject(&self, held: HeldDelivery) {
        let _ = held.delivery.reject();
    }

    fn requeue(&self, held: HeldDelivery) {
        let _ = held.delivery.requeue();
    }
}

impl HeldDelivery {
    fn is_stale(&self) -> bool {
        !self.is_orphan && !self.delivery.is_live()
    }
}

/// Whether a call failed for lack of a connection or of a reply, so that it may succeed later.
fn is_outage(error: &Error) -> bool {
    match error {
        Error::Broker(error) => error.code == BrokerError::CONNECTION_FORCED,
        error => matches!(
            error,
            Error::Timeout { .. } | Error::Link(_) | Error::InDoubt { .. }
        ),
    }
}

fn get_reply_code<T>(result: &Result<T, Error>) -> Option<u16> {
    match result {
        Err(Error::Broker(error)) => Some(error.code),
        _ => None,
    }
}
