//! The messages of an ordered consumer, read as changes to a bucket.

use exuvia_link::{Operation, Source, Step, Token, done};

use super::{Error, Job, Place};
use crate::Client;
use crate::jetstream::{self, Delivery, Ordered, Replay, Replayed};

/// The changes to a bucket in their order, as a [`Source`].
///
/// It goes on across reconnects and restarts with no gap or repeat, whether or not it is being
/// read. It also goes on after a change that cannot be read. Any other error is its last item.
#[derive(Debug)]
#[must_use = "the client keeps watching until `Source::close`"]
pub struct Watch<T> {
    replay: Replay,
    decode: Decode<T>,
}

type Decode<T> = fn(&Delivery) -> Result<T, Error>;

/// An item of a [`Watch`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Watched<T> {
    /// Something was written or deleted.
    Change(T),
    /// The initial values are complete. It comes once, and first if there are none.
    CaughtUp,
}

impl Place {
    pub(crate) fn watch<T: 'static>(&self, ordered: Ordered, decode: Decode<T>) -> Job<Watch<T>> {
        let open = self.context.ordered(&self.stream, ordered);
        self.ask(open, move |messages| Watch {
            replay: messages.replay(),
            decode,
        })
    }
}

impl<T> Watch<T> {
    /// Becomes ready when it has items again, or has ended.
    pub fn token(&self) -> Token {
        self.replay.messages().token()
    }

    /// `None` for what is only news about the transfer.
    fn convert(
        &self,
        item: Result<Replayed, jetstream::Error>,
    ) -> Option<Result<Watched<T>, Error>> {
        match item {
            Ok(Replayed::Message(delivery)) => Some((self.decode)(&delivery).map(Watched::Change)),
            Ok(Replayed::CaughtUp) => Some(Ok(Watched::CaughtUp)),
            Err(jetstream::Error::OverBudget { .. }) => None,
            Err(error) => Some(Err(error.into())),
        }
    }
}

impl<T> Source<Client> for Watch<T> {
    type Item = Result<Watched<T>, Error>;

    fn next(&mut self, client: &mut Client) -> Step<Option<Self::Item>> {
        while let Some(item) = done!(self.replay.next(client)) {
            if let Some(item) = self.convert(item) {
                return Step::Done(Some(item));
            }
        }
        Step::Done(None)
    }

    fn close(&mut self, client: &mut Client) {
        self.replay.close(client);
    }

    fn next_buffered(&mut self) -> Option<Self::Item> {
        let item = self.replay.next_buffered()?;
        self.convert(item)
    }
}

impl<T: 'static> Job<Watch<T>> {
    /// Folds the initial values, and stops watching.
    pub(crate) fn gather<A: Default + Send + 'static>(self, add: fn(&mut A, T)) -> Job<A> {
        self.and_then(move |watch| {
            let gather = Gather {
                watch,
                gathered: A::default(),
                add,
            };
            Job::after(gather, |result, _| Job::ready(result))
        })
    }
}

struct Gather<T, A> {
    watch: Watch<T>,
    gathered: A,
    add: fn(&mut A, T),
}

impl<T, A: Default> Operation<Client> for Gather<T, A> {
    type Output = Result<A, Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        let result = loop {
            match done!(self.watch.next(client)) {
                Some(Ok(Watched::Change(item))) => (self.add)(&mut self.gathered, item),
                Some(Ok(Watched::CaughtUp)) => break Ok(core::mem::take(&mut self.gathered)),
                Some(Err(error)) => break Err(error),
                None => break Err(jetstream::Error::Core(crate::Error::Closed).into()),
            }
        };
        self.cancel(client);
        Step::Done(result)
    }

    fn cancel(&mut self, client: &mut Client) {
        self.watch.close(client);
    }
}
