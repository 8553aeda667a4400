//! Messages that wait for their reader, bounded in bytes.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use core::mem;

use exuvia_link::Stats;
use exuvia_link::parts::push_in_place;

use crate::{Error, Received};

/// What a queued message costs beyond its bytes: its slot in a queue that may be half empty.
const OVERHEAD: usize = 2 * size_of::<Item>();
/// About what one read of the socket brings.
const MAX_BATCH: usize = 1 << 20;
/// An emptied queue with more slots than this gives its memory back.
const KEPT_SLOTS: usize = 16 << 10;

/// Errors are boxed to keep the slots small.
pub(crate) type Item = Result<Received, Box<Error>>;

#[derive(Debug)]
pub(super) struct Mailbox {
    queue: VecDeque<Item>,
    /// The cost of `queue`.
    queued: usize,
    /// The cost of the batch that the reader took, which counts until the reader is back.
    lent: usize,
    limit: usize,
}

impl Mailbox {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            queue: VecDeque::new(),
            queued: 0,
            lent: 0,
            limit: limit.max(1),
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.held() >= self.limit
    }

    /// The size of a message that can be added without making it full.
    #[inline]
    pub(super) fn room(&self) -> usize {
        self.limit.saturating_sub(self.held() + OVERHEAD + 1)
    }

    /// Adds `item`, or counts it at a gap if there is no room. Returns whether it was added.
    #[inline(always)]
    pub(super) fn offer(&mut self, item: Item, stats: &mut Stats) -> bool {
        let fits = self.held() + cost(&item) <= self.limit || self.is_empty();
        if fits {
            self.push(item, stats);
        } else {
            // A skipped message was counted when it was skipped.
            stats.drops += u64::from(item.is_ok());
            self.widen_gap(stats);
        }
        fits
    }

    /// Adds `item` whatever the limit.
    #[inline(always)]
    pub(super) fn push(&mut self, item: Item, stats: &mut Stats) {
        self.queued += cost(&item);
        stats.buffered_in += cost(&item) as u64;
        push_in_place(&mut self.queue, item);
    }

    /// The oldest item. The reader has finished with any batch.
    pub(super) fn pop(&mut self, stats: &mut Stats) -> Option<Item> {
        let item = self.queue.pop_front();
        let freed = item.as_ref().map_or(0, cost);
        self.queued -= freed;
        stats.buffered_in -= (freed + mem::take(&mut self.lent)) as u64;
        if self.is_empty() && self.queue.capacity() > KEPT_SLOTS {
            self.queue = VecDeque::new();
        }
        item
    }

    /// Moves items to the empty `batch`. The newest stays, so a gap can still grow, and the reader
    /// must come back for it, which settles the account.
    pub(super) fn lend(&mut self, batch: &mut VecDeque<Item>) {
        if self.queue.len() < 2 {
            return;
        }
        let Some(newest) = self.queue.pop_back() else {
            return;
        };
        let (older, most) = (self.queued - cost(&newest), MAX_BATCH.min(self.limit / 8));
        if older <= most && self.queue.capacity() <= KEPT_SLOTS {
            mem::swap(&mut self.queue, batch);
            self.lent = older;
        }
        while self.lent < most
            && let Some(item) = self.queue.pop_front()
        {
            self.lent += cost(&item);
            batch.push_back(item);
        }
        self.queued -= self.lent;
        self.queue.push_back(newest);
    }

    pub(super) fn discard(self, stats: &mut Stats) {
        stats.buffered_in -= self.held() as u64;
    }

    #[inline]
    fn held(&self) -> usize {
        self.queued + self.lent
    }

    #[cold]
    fn widen_gap(&mut self, stats: &mut Stats) {
        if let Some(Err(newest)) = self.queue.back_mut()
            && let Error::Dropped(count) = &mut **newest
        {
            *count += 1;
        } else {
            self.push(Err(Box::new(Error::Dropped(1))), stats);
        }
    }
}

#[inline(always)]
fn cost(item: &Item) -> usize {
    let size = match item {
        Ok(message) => message.size(),
        Err(error) => match &**error {
            Error::TooLarge { subject, reply, .. } => {
                size_of::<Error>() + subject.len() + reply.as_ref().map_or(0, |it| it.len())
            }
            _ => size_of::<Error>(),
        },
    };
    OVERHEAD + size
}

#[inline(always)]
pub(super) fn unbox(item: Item) -> Result<Received, Error> {
    item.map_err(|error| *error)
}
