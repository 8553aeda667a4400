//! Subscribing, and reading a subscription.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicUsize, Ordering};

use exuvia_link::{Operation, Source, Step, Token};

use super::mailbox::{Item, unbox};
use super::{Client, Kind};
use crate::codec::Sid;
use crate::{Error, Received};

/// What to subscribe to. A plain subject converts with `into()`.
///
/// ```
/// use exuvia_nats_proto::Subscribe;
///
/// let hundred_jobs = Subscribe::new("jobs.>").queue("workers").max_messages(100);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Subscribe<'a> {
    pub(super) subject: &'a [u8],
    pub(super) queue: Option<&'a [u8]>,
    pub(super) max_messages: Option<u64>,
    pub(super) buffer_bytes: Option<usize>,
}

impl<'a> Subscribe<'a> {
    /// Every message on `subject`, which may have the wildcards `*` and `>`.
    pub fn new(subject: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self {
            subject: subject.as_ref(),
            queue: None,
            max_messages: None,
            buffer_bytes: None,
        }
    }

    /// Joins a queue group, of which one member gets each message.
    pub fn queue(mut self, group: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.queue = Some(group.as_ref());
        self
    }

    /// Ends the subscription after `count` messages, over all connections.
    pub fn max_messages(mut self, count: u64) -> Self {
        self.max_messages = Some(count);
        self
    }

    /// Replaces [`Config::subscription_bytes`](crate::Config::subscription_bytes).
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.buffer_bytes = Some(bytes);
        self
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Subscribe<'a> {
    fn from(subject: &'a T) -> Self {
        Self::new(subject)
    }
}

impl Operation<Client> for Subscribe<'_> {
    type Output = Result<Subscription, Error>;

    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        Step::Done(client.subscribe(*self))
    }

    fn cancel(&mut self, _: &mut Client) {}
}

/// The messages of one subscription, as a [`Source`] on the client that made it.
///
/// It goes on after [`Error::Dropped`] and [`Error::TooLarge`]. Any other error is its last item.
#[derive(Debug)]
#[must_use = "the client keeps its messages until `Source::close`"]
pub struct Subscription {
    pub(super) sid: Sid,
    pub(super) batch: VecDeque<Item>,
    pub(super) progress: Progress,
}

impl Subscription {
    /// Becomes ready when it has items again, or has ended.
    pub fn token(&self) -> Token {
        Kind::Subscription.token(self.sid.0)
    }
}

impl Source<Client> for Subscription {
    type Item = Result<Received, Error>;

    #[inline(always)]
    fn next(&mut self, client: &mut Client) -> Step<Option<Self::Item>> {
        if let Some(item) = self.next_buffered() {
            return Step::Done(Some(item));
        }
        self.progress.advance();
        client.take_batch(self).map(|item| item.map(unbox))
    }

    fn close(&mut self, client: &mut Client) {
        self.batch = VecDeque::new();
        client.remove_subscription(self);
    }

    #[inline(always)]
    fn next_buffered(&mut self) -> Option<Self::Item> {
        let item = self.batch.pop_front()?;
        self.progress.advance();
        Some(unbox(item))
    }
}

/// Counts a reader's steps, so that a drain can tell a slow reader from an absent one even while
/// it works through a batch.
#[derive(Clone, Debug, Default)]
pub(crate) struct Progress(Arc<AtomicUsize>);

impl Progress {
    pub(crate) fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// There is one writer, so this needs no atomic addition.
    #[inline]
    pub(crate) fn advance(&self) {
        self.0.store(self.get().wrapping_add(1), Ordering::Relaxed);
    }
}
