//! A worker's consumer, which ends only once the server has forgotten its last pull.
//!
//! ```text
//! Reading -> Draining, after a stop -> Leaving
//! ```
//!
//! nats-server 2.9 picks a message before it notices that nobody listens to a pull. If that one was
//! handed back, it waits out `ack_wait`, and the newest message is sent again in its place. Asking
//! for the consumer's information makes the server drop such pulls.

use std::fmt;
use std::mem;
use std::task::{Context, Poll, Waker, ready};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};

use super::{ConsumerInfo, Delivery, Error, JetStream, Machine, Messages, Pull};

pub struct WorkerConsumer {
    messages: Messages,
    stage: Stage,
}

enum Stage {
    Reading,
    /// With the request that follows, not yet sent.
    Draining(BoxFuture<'static, ()>),
    Leaving(BoxFuture<'static, ()>),
}

impl WorkerConsumer {
    pub(super) async fn start(
        jetstream: &JetStream,
        consumer: &ConsumerInfo,
        pull: Pull,
    ) -> Result<Self, Error> {
        // No pull is open while every handler is busy, so only progress acks show the server that
        // the consumer is in use. They follow `ack_wait`.
        let mut consumer = consumer.clone();
        let config = &mut consumer.config;
        config.ack_wait = config
            .ack_wait
            .into_iter()
            .chain(config.inactive_threshold)
            .min();
        let pull = pull.auto_progress().on_demand();
        Ok(Self {
            messages: jetstream.consume(&consumer, pull).await?,
            stage: Stage::Reading,
        })
    }

    pub(super) fn set_demand(&self, count: usize) {
        self.messages.demand(count);
    }

    /// Has it end after the deliveries that are on their way.
    pub(super) fn cancel(&mut self, jetstream: &JetStream, consumer: &ConsumerInfo) {
        self.messages.drain();
        let jetstream = jetstream.clone();
        let (stream, name) = (consumer.stream_name.clone(), consumer.name.clone());
        let request = async move {
            if jetstream.handle.inspect(Machine::is_connected) {
                // A failure only delays what is handed back.
                let _ = jetstream.consumer_info(&stream, &name).await;
            }
        };
        self.stage = Stage::Draining(request.boxed());
    }

    pub(super) fn poll_next(&mut self, waker: &Waker) -> Poll<Option<Result<Delivery, Error>>> {
        let cx = &mut Context::from_waker(waker);
        loop {
            if let Stage::Leaving(request) = &mut self.stage {
                return request.poll_unpin(cx).map(|()| None);
            }
            if let Some(item) = ready!(self.messages.poll_next_unpin(cx)) {
                return Poll::Ready(Some(item));
            }
            match mem::replace(&mut self.stage, Stage::Reading) {
                Stage::Draining(request) => self.stage = Stage::Leaving(request),
                _ => return Poll::Ready(None),
            }
        }
    }
}

impl fmt::Debug for WorkerConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("WorkerConsumer")
            .field("messages", &self.messages))
        .finish_non_exhaustive()
    }
}
