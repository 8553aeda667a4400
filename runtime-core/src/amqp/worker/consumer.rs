//! A worker's consumer, which is replaced when kept messages occupy half of its prefetch.
//!
//! ```text
//! Reading -> Transitioning -> Draining the cancelled consumer -> Reading
//! ```
//!
//! A cancelled consumer's channel stays open for as long as it has unsettled deliveries.

use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, mem};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};

use crate::amqp::proto::work::Route;
use crate::amqp::{Client, ConsumeError, Consumer, Delivery, Error};

pub struct WorkerConsumer {
    client: Client,
    route: Arc<Route>,
    /// Messages kept since the latest consumer was requested.
    kept_count: usize,
    has_replaced: bool,
    state: State,
}

enum State {
    Reading(Consumer),
    /// Waits for the broker's replies, which lead to the next state.
    Transitioning(BoxFuture<'static, Result<State, Error>>),
    /// Dropping `cancelled` would add an interruption to the deliveries in its buffer.
    Draining {
        cancelled: Consumer,
        successor: Consumer,
    },
    Ended,
}

impl WorkerConsumer {
    pub(super) async fn start(client: Client, route: Arc<Route>) -> Result<Self, Error> {
        Ok(Self {
            state: State::Reading(client.consume(route.consume()).await?),
            client,
            route,
            kept_count: 0,
            has_replaced: false,
        })
    }

    pub(super) fn count_kept_message(&mut self) {
        self.kept_count += 1;
    }

    /// Stops the deliveries, and returns the consumer if it has to be polled to its end.
    ///
    /// Unlike a cancel, a drop keeps the active role on a single-active-consumer queue until the
    /// running handlers are done, and then returns the other messages in order. But a consumer
    /// that is only dropped could still receive the kept messages of its predecessors.
    pub(super) fn stop(mut self) -> Option<Self> {
        if !self.has_replaced {
            return None;
        }
        let state = mem::replace(&mut self.state, State::Ended);
        self.state = State::Transitioning(cancel_consumer(state).boxed());
        Some(self)
    }

    pub(super) fn poll_next(
        &mut self,
        demand: usize,
        waker: &Waker,
    ) -> Poll<Option<Result<Delivery, ConsumeError>>> {
        let context = &mut Context::from_waker(waker);
        let max_count = self.route.get_max_kept_per_consumer();
        loop {
            match &mut self.state {
                // Polling a consumer whose deliveries are all held would raise its prefetch.
                State::Reading(_) | State::Draining { .. } if demand == 0 => return Poll::Pending,
                State::Reading(_) if max_count.is_some_and(|max| self.kept_count >= max) => {}
                State::Reading(consumer) => return consumer.poll_next_unpin(context),
                State::Transitioning(transition) => {
                    let result = ready!(transition.poll_unpin(context));
                    self.state = State::Ended;
                    self.state = result?;
                    continue;
                }
                State::Draining { cancelled, .. } => {
                    if let Some(item) = ready!(cancelled.poll_next_unpin(context)) {
                        return Poll::Ready(Some(item));
                    }
                }
                State::Ended => return Poll::Ready(None),
            }
            self.state = match mem::replace(&mut self.state, State::Ended) {
                State::Reading(consumer) => {
                    (self.kept_count, self.has_replaced) = (0, true);
                    let (client, route) = (self.client.clone(), Arc::clone(&self.route));
                    State::Transitioning(replace_consumer(client, route, consumer).boxed())
                }
                State::Draining { successor, .. } => State::Reading(successor),
                state => state,
            };
        }
    }
}

async fn replace_consumer(
    client: Client,
    route: Arc<Route>,
    consumer: Consumer,
) -> Result<State, Error> {
    // The successor comes first, or an auto-delete queue would be left without a consumer.
    let successor = match client.consume(route.consume()).await {
        Ok(successor) => successor,
        Err(error) if client.is_connected() => return Err(error),
        // The broker has taken the kept messages back, so the consumer recovers with capacity.
        Err(_) => return Ok(State::Reading(consumer)),
    };
    consumer.cancel().await?;
    Ok(State::Draining {
        cancelled: consumer,
        successor,
    })
}

async fn cancel_consumer(mut state: State) -> Result<State, Error> {
    if let State::Transitioning(transition) = state {
        state = transition.await?;
    }
    if let State::Reading(active)
    | State::Draining {
        successor: active, ..
    } = state
    {
        active.cancel().await?;
    }
    Ok(State::Ended)
}

impl fmt::Debug for WorkerConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("WorkerConsumer").field("route", &self.route)).finish_non_exhaustive()
    }
}
