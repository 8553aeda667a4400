//! Executing a [`Scheduler`]'s commands.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, ready};
use std::time::Duration;

use exuvia_link::work::{
    Command, DeadLetterReason, Outcome, Policy, Report, Scheduler, SleepId, Ticket,
};
use exuvia_link::{Backoff, Cause, Sleep, Woken};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::{Stopper, WorkerBackend};

/// A [`Command`] that takes time.
enum Task<D> {
    Isolate(Ticket<D>),
    Handle(Ticket<D>),
    Delay(Ticket<D>, Duration),
    DeadLetter(Ticket<D>, DeadLetterReason),
    Sleep(SleepId, Duration),
}

/// The result of a [`Task`].
enum Completion<D> {
    Resumed(Ticket<D>, Outcome),
    Slept(SleepId, Woken),
}

pub(super) async fn run<B: WorkerBackend, F: Future<Output = Outcome>>(
    backend: &B,
    policy: Policy,
    stopper: &Stopper,
    handler: impl Fn(B::Job) -> F,
) -> Result<Report, B::Error> {
    let seed = crate::seed().map_err(|error| Cause::Io(error.to_string()))?;
    let mut consumer = {
        let mut starting = pin!(start_consumer(backend, policy));
        poll_fn(|context| {
            if stopper.is_stopped(context.waker()) {
                return Poll::Ready(Ok(None));
            }
            starting.poll_unpin(context).map_ok(Some)
        })
        .await?
    };

    let mut scheduler = Scheduler::new(policy, seed);
    let mut tasks = FuturesUnordered::new();
    let mut to_requeue = Vec::new();
    let (mut stop_deadline, mut failure) = (None, None);
    poll_fn(|context| {
        loop {
            if stop_deadline.is_none() && stopper.is_stopped(context.waker()) {
                consumer = (consumer.take()).and_then(|consumer| backend.stop_consumer(consumer));
                stop_deadline = Some(backend.handle().call(Sleep::new(scheduler.stop())));
            }
            if consumer.is_none() {
                scheduler.requeue_kept();
            }
            while let Some(command) = scheduler.poll_command() {
                let task = Task::start(backend, command, &mut to_requeue);
                tasks.extend(task.map(|task| task.run(backend, &policy, &handler)));
            }
            // Any sooner, the broker could deliver them to this consumer again.
            if consumer.is_none() {
                (to_requeue.drain(..)).for_each(|delivery| backend.requeue(delivery));
                if let Some(report) = scheduler.get_final_report() {
                    return Poll::Ready(failure.take().map_or(Ok(report), Err));
                }
            }
            if (stop_deadline.as_mut()).is_some_and(|sleep| sleep.poll_unpin(context).is_ready()) {
                consumer = None;
                scheduler.expire();
                continue;
            }

            // Each completion is acted on before the consumer is polled, so its ack goes first and
            // nothing is requested after a stop.
            match tasks.poll_next_unpin(context) {
                Poll::Ready(Some(Completion::Resumed(ticket, outcome))) => {
                    let is_kept = outcome == Outcome::Kept && stop_deadline.is_none();
                    scheduler.resume(ticket, outcome);
                    if let Some(consumer) = consumer.as_mut().filter(|_| is_kept)
                        && let Err(error) = backend.handle_kept(consumer, &mut scheduler)
                    {
                        failure = Some(error);
                        stopper.stop();
                    }
                }
                Poll::Ready(Some(Completion::Slept(id, Woken::Elapsed))) => scheduler.wake(id),
                Poll::Ready(Some(Completion::Slept(_, Woken::ClientEnded))) => stopper.stop(),
                Poll::Ready(None) | Poll::Pending => {
                    let Some(active) = &mut consumer else {
                        return Poll::Pending;
                    };
                    let demand = scheduler.get_demand();
                    match ready!(backend.poll_next(active, &policy, demand, context.waker())) {
                        Some(Ok((delivery, arrival))) => scheduler.accept(delivery, arrival),
                        ended => {
                            consumer = None;
                            failure = failure.take().or(ended.and_then(Result::err));
                            stopper.stop();
                        }
                    }
                }
            }
        }
    })
    .await
}

/// Starts the consumer, however long an outage lasts.
async fn start_consumer<B: WorkerBackend>(
    backend: &B,
    policy: Policy,
) -> Result<B::Consumer, B::Error> {
    let mut failure_count = 0_u32;
    loop {
        match backend.start(policy).await {
            Err(error) if B::is_outage(&error) => {
                tracing::warn!("the worker cannot start yet, and will try again: {error}");
            }
            result => return result,
        }
        failure_count = failure_count.saturating_add(1);
        let sleep = Sleep::new(Backoff::default().delay(failure_count));
        if backend.handle().call(sleep).await == Woken::ClientEnded {
            // This fails with the reason why the client ended.
            return backend.start(policy).await;
        }
    }
}

impl<D> Task<D> {
    /// Executes `command` if that takes no time, and otherwise returns its task.
    fn start(
        backend: &impl WorkerBackend<Delivery = D>,
        command: Command<D>,
        to_requeue: &mut Vec<D>,
    ) -> Option<Self> {
        match command {
            Command::Ack(delivery) => backend.ack(delivery),
            Command::Reject(delivery) => backend.reject(delivery),
            Command::Requeue(delivery) => to_requeue.push(delivery),
            Command::Isolate(ticket) => return Some(Self::Isolate(ticket)),
            Command::Handle(ticket) => return Some(Self::Handle(ticket)),
            Command::Delay(ticket, delay) => return Some(Self::Delay(ticket, delay)),
            Command::DeadLetter(ticket, reason) => return Some(Self::DeadLetter(ticket, reason)),
            Command::Sleep(id, delay) => return Some(Self::Sleep(id, delay)),
        }
        None
    }

    async fn run<B: WorkerBackend<Delivery = D>, F: Future<Output = Outcome>>(
        self,
        backend: &B,
        policy: &Policy,
        handler: &impl Fn(B::Job) -> F,
    ) -> Completion<D> {
        let (outcome, ticket) = match self {
            Self::Sleep(id, delay) => {
                return Completion::Slept(id, backend.handle().call(Sleep::new(delay)).await);
            }
            Self::Isolate(ticket) => (backend.isolate(&ticket).await, ticket),
            Self::Handle(ticket) => {
                let outcome = match backend.build_job(&ticket) {
                    Some(job) => handler(job).await,
                    None => Outcome::Stale,
                };
                if ticket.is_at_limit {
                    backend.remove_crash_record(&ticket, &outcome).await;
                }
                (outcome, ticket)
            }
            Self::Delay(ticket, delay) => (backend.delay(&ticket, policy, delay).await, ticket),
            Self::DeadLetter(ticket, reason) => {
                (backend.dead_letter(&ticket, &reason).await, ticket)
            }
        };
        Completion::Resumed(ticket, outcome)
    }
}
