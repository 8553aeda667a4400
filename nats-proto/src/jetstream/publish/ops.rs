//! Publishing, as operations.

use exuvia_link::parts::Place;
use exuvia_link::{Failures, Halt, Operation, Step, done};

use super::outcome::Copies;
use super::{Confirmed, Message, PublishError, Publisher, Reason};
use crate::Client;

/// Puts a message in a publisher's window, once there is room. Cancelled, it publishes nothing.
#[derive(Debug)]
#[must_use]
pub struct Enqueue<'a> {
    publisher: Publisher,
    message: Message<'a>,
    place: Option<Place>,
}

impl<'a> Enqueue<'a> {
    #[inline]
    pub(super) fn new(publisher: Publisher, message: Message<'a>) -> Self {
        Self {
            publisher,
            message,
            place: None,
        }
    }

    #[cold]
    fn failure(&self, reason: Reason) -> PublishError {
        PublishError::new(reason, Some(self.message.clone()), Copies::Accounted)
    }
}

impl Operation<Client> for Enqueue<'_> {
    type Output = Result<Confirm, PublishError>;

    #[inline(always)]
    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        let ((state, mut io), publisher) = (client.jetstream(), self.publisher);
        let step = state.sender(
            publisher.0,
            #[inline(always)]
            |it| it.enqueue(&self.message, &mut self.place, &mut io),
        );
        let result = done!(step.unwrap_or(Step::Done(Err(Reason::NotSent(Halt::Closed)))));
        Step::Done(match result {
            Ok(id) => Ok(Confirm {
                publisher,
                id: Some(id),
            }),
            Err(reason) => Err(self.failure(reason)),
        })
    }

    fn cancel(&mut self, client: &mut Client) {
        if let Some(place) = self.place.take() {
            (client.jetstream().0).sender(self.publisher.0, |it| it.window.leave(place, None));
        }
    }

    #[inline]
    fn weight(&self) -> usize {
        self.message.weight()
    }
}

/// The outcome of an enqueued publish, as an operation.
///
/// Cancelling it does not stop the publish, and leaves a failure for the next [`Flush`].
#[derive(Debug)]
#[must_use = "the client keeps the outcome until this is done or cancelled"]
pub struct Confirm {
    publisher: Publisher,
    /// `None` once the outcome is collected or given up.
    id: Option<u64>,
}

impl Operation<Client> for Confirm {
    type Output = Result<Confirmed, PublishError>;

    #[inline(always)]
    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        let (state, _) = client.jetstream();
        let Some((id, sender)) = self.id.zip(state.sender_mut(self.publisher.0)) else {
            let reason = Reason::Unknown(Halt::Closed);
            return Step::Done(Err(PublishError::new(reason, None, Copies::InDoubt)));
        };
        let outcome = done!(sender.window.poll_outcome(id));
        self.id = None;
        if sender.is_spent() {
            // This gives it the turn at which it is removed.
            state.sender(self.publisher.0, |_| ());
        }
        Step::Done(outcome)
    }

    #[inline]
    fn cancel(&mut self, client: &mut Client) {
        let Some(id) = self.id.take() else { return };
        let (state, mut io) = client.jetstream();
        state.sender(self.publisher.0, |sender| {
            sender.window.release(id);
            sender.announce_unnoticed(&mut io);
        });
    }
}

/// Publishes a message, and waits until a stream has it.
///
/// Cancelling it takes the message back only if it has not reached a socket.
#[derive(Debug)]
#[must_use]
pub struct Publish<'a> {
    enqueue: Enqueue<'a>,
    confirm: Option<Confirm>,
}

impl<'a> Publish<'a> {
    #[inline]
    pub(super) fn new(enqueue: Enqueue<'a>) -> Self {
        Self {
            enqueue,
            confirm: None,
        }
    }
}

impl Operation<Client> for Publish<'_> {
    type Output = Result<Confirmed, PublishError>;

    #[inline(always)]
    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        let confirm = match &mut self.confirm {
            Some(confirm) => confirm,
            None => match done!(self.enqueue.advance(client)) {
                Ok(confirm) => self.confirm.insert(confirm),
                Err(error) => return Step::Done(Err(error)),
            },
        };
        confirm.advance(client)
    }

    fn cancel(&mut self, client: &mut Client) {
        self.enqueue.cancel(client);
        let Some(id) = self.confirm.take().and_then(|confirm| confirm.id) else {
            return;
        };
        let (state, mut io) = client.jetstream();
        state.sender(self.enqueue.publisher.0, |sender| {
            sender.window.withdraw(id, io.ready);
            sender.announce_unnoticed(&mut io);
            sender.changed = true;
        });
    }

    #[inline]
    fn weight(&self) -> usize {
        self.enqueue.weight()
    }
}

/// Waits for the outcome of a publisher's earlier publishes, and reports the failures that have
/// not been collected. Each is reported once.
#[derive(Debug)]
#[must_use]
pub struct Flush {
    publisher: Publisher,
    end: Option<u64>,
}

impl Flush {
    pub(super) fn new(publisher: Publisher) -> Self {
        Self {
            publisher,
            end: None,
        }
    }
}

impl Operation<Client> for Flush {
    type Output = Result<(), Failures<PublishError>>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        let step = client.jetstream().0.sender(self.publisher.0, |sender| {
            let end = *self.end.get_or_insert(sender.window.next_id());
            sender.window.poll_flush(end)
        });
        step.unwrap_or(Step::Done(Ok(())))
    }

    fn cancel(&mut self, _: &mut Client) {}
}
