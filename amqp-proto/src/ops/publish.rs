//! Operations on publishers.

use exuvia_link::parts::Place;
use exuvia_link::{Operation, Step, done};

use crate::{Client, Confirm, Confirmed, Error, Message, PublishError, PublisherId};

/// About what a message's frames add to its body.
const FRAMING: usize = 64;

/// Queues a message, waiting only for room, and gives its [`Confirm`].
#[inline]
pub fn enqueue(publisher: PublisherId, message: Message<'_>) -> Enqueue<'_> {
    Enqueue {
        publisher,
        message,
        place: None,
    }
}

/// Publishes a message, and waits for its outcome.
#[inline]
pub fn publish(publisher: PublisherId, message: Message<'_>) -> Publish<'_> {
    Publish {
        enqueue: enqueue(publisher, message),
        confirm: None,
    }
}

/// Waits for every publish so far. It fails with [`Error::Unpublished`] for those that failed and
/// whose outcome nobody has collected; each is reported by one flush only.
pub fn flush(publisher: PublisherId) -> Flush {
    Flush {
        publisher,
        end: None,
    }
}

/// The result of [`enqueue`]. Cancelling it means that the message is never sent.
#[derive(Debug)]
#[must_use = "nothing happens until it is advanced"]
pub struct Enqueue<'a> {
    publisher: PublisherId,
    message: Message<'a>,
    place: Option<Place>,
}

/// The result of [`publish`]. Cancelling it withdraws the message if that has never reached a
/// socket.
#[derive(Debug)]
#[must_use = "nothing happens until it is advanced"]
pub struct Publish<'a> {
    enqueue: Enqueue<'a>,
    confirm: Option<Confirm>,
}

/// The result of [`flush`].
#[derive(Debug)]
#[must_use = "nothing happens until it is advanced"]
pub struct Flush {
    publisher: PublisherId,
    end: Option<u64>,
}

impl Operation<Client> for Enqueue<'_> {
    type Output = Result<Confirm, PublishError>;

    #[inline(always)]
    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        client.admit(self.publisher, &self.message, Some(&mut self.place))
    }

    fn cancel(&mut self, client: &mut Client) {
        if let Some(place) = self.place.take() {
            client.leave_place(self.publisher, place);
        }
    }

    #[inline]
    fn weight(&self) -> usize {
        self.message.body.weight() + FRAMING
    }
}

impl Operation<Client> for Publish<'_> {
    type Output = Result<Confirmed, PublishError>;

    #[inline]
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
        if let Some(confirm) = &mut self.confirm {
            confirm.withdraw(client);
        }
    }
}

impl Operation<Client> for Flush {
    type Output = Result<(), Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        client.poll_flush(self.publisher, &mut self.end)
    }

    fn cancel(&mut self, _: &mut Client) {}
}
