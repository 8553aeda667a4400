//! The protocol's part of a worker.

use std::task::{Poll, Waker};
use std::time::Duration;

use exuvia_link::work::{Arrival, DeadLetterReason, Outcome, Policy, Scheduler, Ticket};
use exuvia_link::{Cause, Deadlock, Lifecycle, Timekeeper};

use crate::Handle;

/// What a protocol does for a worker. Only this crate can name it.
#[expect(async_fn_in_trait, reason = "callers see each implementation's types")]
pub trait WorkerBackend {
    /// The client that provides timers.
    type Client: Lifecycle + Timekeeper;
    /// A running consumer. Dropping it stops the deliveries.
    type Consumer;
    /// A message and the right to settle it. Dropping it leaves the message with the broker.
    type Delivery;
    /// What a handler gets.
    type Job: Send + 'static;
    /// What the worker fails with.
    type Error: From<Deadlock> + From<Cause> + std::fmt::Display;

    /// The client that consumes.
    fn handle(&self) -> &Handle<Self::Client>;

    /// Checks the dead-letter target, and starts to consume.
    async fn start(&self, policy: Policy) -> Result<Self::Consumer, Self::Error>;

    /// Whether `start` is to be tried again after `error`.
    fn is_outage(error: &Self::Error) -> bool;

    /// The next delivery, or how the consumer ended. `demand` is how many could be handled at once,
    /// and the worker polls again when that changes.
    fn poll_next(
        &self,
        consumer: &mut Self::Consumer,
        policy: &Policy,
        demand: usize,
        waker: &Waker,
    ) -> Poll<Next<Self>>;

    /// Stops the deliveries. It returns the consumer if that has to be polled to its end.
    fn stop_consumer(&self, consumer: Self::Consumer) -> Option<Self::Consumer>;

    /// Ensures that the delivery which `scheduler` has just [kept](Outcome::Kept) blocks no other.
    fn handle_kept(
        &self,
        consumer: &mut Self::Consumer,
        scheduler: &mut Scheduler<Self::Delivery>,
    ) -> Result<(), Self::Error>;

    /// Prepares a suspect message to run alone.
    async fn isolate(&self, ticket: &Ticket<Self::Delivery>) -> Outcome;

    /// What the handler gets for one attempt, unless the broker has taken the delivery back.
    fn build_job(&self, ticket: &Ticket<Self::Delivery>) -> Option<Self::Job>;

    /// Removes the crash record of a message at the limit, after its attempt ended in `outcome`.
    async fn remove_crash_record(&self, _ticket: &Ticket<Self::Delivery>, _outcome: &Outcome) {}

    /// Has the broker deliver the message again after `delay`.
    async fn delay(
        &self,
        ticket: &Ticket<Self::Delivery>,
        policy: &Policy,
        delay: Duration,
    ) -> Outcome;

    /// Publishes a copy to the dead-letter target.
    async fn dead_letter(
        &self,
        ticket: &Ticket<Self::Delivery>,
        reason: &DeadLetterReason,
    ) -> Outcome;

    /// Acknowledges `delivery`.
    fn ack(&self, delivery: Self::Delivery);

    /// Tells the broker that `delivery` has failed permanently.
    fn reject(&self, delivery: Self::Delivery);

    /// Has the broker deliver `delivery` again.
    fn requeue(&self, delivery: Self::Delivery);
}

/// What a backend's consumer yields.
pub(crate) type Next<B> =
    Option<Result<(<B as WorkerBackend>::Delivery, Arrival), <B as WorkerBackend>::Error>>;
