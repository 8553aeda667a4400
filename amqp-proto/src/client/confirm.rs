//! Collecting the outcome of a publish.

use alloc::sync::Arc;
use core::mem;
use core::sync::atomic::{AtomicU64, Ordering};

use exuvia_link::{Halt, Operation, Step, done};
use slotmap::Key;

use super::{Client, PublisherId};
use crate::{Confirmed, PublishError, Reason};

/// The outcome of one publish, yet to be collected.
///
/// [`cancel`](Operation::cancel) it if you do not want that. The publish then still goes ahead, and
/// the next flush reports it if it fails.
#[derive(Debug)]
#[must_use = "the client keeps the outcome until this is done or cancelled"]
pub struct Confirm {
    /// Null once the outcome has been collected or given up.
    publisher: PublisherId,
    id: u64,
}

/// Tells of most of a publisher's confirms without the client, for a runtime that keeps that under
/// a lock. [`Client::confirm_mark`] gives it.
#[derive(Clone, Debug, Default)]
pub struct ConfirmMark(Arc<AtomicU64>);

impl ConfirmMark {
    /// The outcome of `confirm`, which must be this publisher's, if that is known to be a plain
    /// success. It then needs no collecting, provided that the publisher is closed with
    /// [`Client::close_marked_publisher`].
    #[inline]
    pub fn outcome(&self, confirm: &Confirm) -> Option<Confirmed> {
        // The mark moves past a failure once that has been collected.
        (confirm.id < self.0.load(Ordering::Acquire) && !confirm.is_done()).then(Confirmed::default)
    }

    /// Every uncollected publish before `id` is a plain success.
    pub(super) fn set(&self, id: u64) {
        self.0.store(id, Ordering::Release);
    }
}

impl Client {
    /// The mark of a publisher.
    pub fn confirm_mark(&self, id: PublisherId) -> ConfirmMark {
        let publisher = self.publishers.get(id);
        publisher.map(|it| it.mark.clone()).unwrap_or_default()
    }

    /// Like [`close_publisher`](Self::close_publisher), once each of its [`Confirm`]s is done,
    /// cancelled, or has had its outcome from the [`ConfirmMark`].
    pub fn close_marked_publisher(&mut self, id: PublisherId) {
        if let Some(publisher) = self.publishers.get_mut(id) {
            publisher.window.release_all();
        }
        self.close_publisher(id);
    }
}

impl Confirm {
    #[inline]
    pub(super) fn new(publisher: PublisherId, id: u64) -> Self {
        Self { publisher, id }
    }

    /// The number of the publish. A publisher counts from zero, and never starts again.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Whether its outcome has been collected, or given up.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.publisher.is_null()
    }

    /// Cancels the publish itself, if it has never reached a socket.
    pub fn withdraw(&mut self, client: &mut Client) {
        let id = mem::take(&mut self.publisher);
        if let Some(publisher) = client.publishers.get_mut(id) {
            publisher.window.withdraw(self.id, &mut client.ready);
            client.publishers.touch(id);
        }
    }
}

impl Operation<Client> for Confirm {
    type Output = Result<Confirmed, PublishError>;

    #[inline(always)]
    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        let Some(publisher) = client.publishers.get_mut(self.publisher) else {
            let reason = Reason::Unknown(Halt::Closed);
            return Step::Done(Err(PublishError::without_message(reason)));
        };
        let outcome = done!(publisher.window.poll_outcome(self.id));
        let id = mem::take(&mut self.publisher);
        if publisher.closed {
            client.publishers.touch(id);
        }
        Step::Done(outcome)
    }

    #[inline]
    fn cancel(&mut self, client: &mut Client) {
        let id = mem::take(&mut self.publisher);
        if let Some(publisher) = client.publishers.get_mut(id) {
            publisher.window.release(self.id);
            if publisher.closed || publisher.window.has_unnoticed() {
                client.publishers.touch(id);
            }
        }
    }
}
