//! Operations on consumers.

use exuvia_link::{Operation, Source, Step, done};

use crate::{Client, Consume, Consumer, Error};

/// Starts a consumer. It fails if the broker refuses it now; from then on it recovers by itself.
pub fn consume(consume: impl Into<Consume>) -> StartConsumer {
    StartConsumer {
        spec: Some(consume.into()),
        consumer: None,
    }
}

/// Stops the broker's deliveries to a consumer. It still yields those that have arrived, and then
/// ends. All of them can be settled as usual.
pub fn cancel(consumer: &Consumer) -> Control {
    Control {
        consumer: consumer.alias(),
        start: Some(|client, consumer| {
            client.cancel_consumer(consumer);
            Ok(())
        }),
    }
}

/// Has the broker requeue all of a consumer's unsettled deliveries, whose tokens become stale.
pub fn recover(consumer: &Consumer) -> Control {
    Control {
        consumer: consumer.alias(),
        start: Some(Client::recover_consumer),
    }
}

/// The result of [`consume`]. Cancelling it leaves no consumer behind.
#[derive(Debug)]
#[must_use = "nothing happens until it is advanced"]
pub struct StartConsumer {
    spec: Option<Consume>,
    consumer: Option<Consumer>,
}

/// The result of [`cancel`] or [`recover`]. Once it has started, it takes effect in any case.
#[derive(Debug)]
#[must_use = "nothing happens until it is advanced"]
pub struct Control {
    consumer: Consumer,
    start: Option<Start>,
}

type Start = fn(&mut Client, &Consumer) -> Result<(), Error>;

impl Operation<Client> for StartConsumer {
    type Output = Result<Consumer, Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        match self.spec.take().map(|spec| client.start_consumer(spec)) {
            Some(Ok(consumer)) => self.consumer = Some(consumer),
            Some(Err(error)) => return Step::Done(Err(error)),
            None => {}
        }
        if let Some(consumer) = &self.consumer
            && let Err(error) = done!(client.poll_consumer(consumer))
        {
            self.cancel(client);
            return Step::Done(Err(error));
        }
        Step::Done(self.consumer.take().ok_or(Error::Closed))
    }

    fn cancel(&mut self, client: &mut Client) {
        if let Some(mut consumer) = self.consumer.take() {
            consumer.close(client);
        }
    }
}

impl Operation<Client> for Control {
    type Output = Result<(), Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        if let Some(Err(error)) = self.start.take().map(|start| start(client, &self.consumer)) {
            return Step::Done(Err(error));
        }
        client.poll_consumer(&self.consumer)
    }

    fn cancel(&mut self, _: &mut Client) {}
}
