//! What a consumer holds for its reader.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use core::mem;

use exuvia_link::Stats;
use exuvia_link::parts::push_in_place;

use super::Delivery;
use crate::Received;
use crate::jetstream::Error;

#[derive(Debug)]
pub(super) enum Entry {
    Message(Delivery),
    Error(Box<Error>),
    CaughtUp,
}

/// A number of messages, and their size as a server counts it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Amount {
    pub(super) messages: usize,
    pub(super) bytes: usize,
}

impl Amount {
    pub(super) const ONE: Self = Self {
        messages: 1,
        bytes: 0,
    };

    #[inline]
    pub(super) fn of(message: &Received) -> Self {
        Self {
            messages: 1,
            bytes: message.content_len(),
        }
    }

    #[inline]
    pub(super) fn less(self, other: Self) -> Self {
        Self {
            messages: self.messages.saturating_sub(other.messages),
            bytes: self.bytes.saturating_sub(other.bytes),
        }
    }

    #[inline]
    pub(super) fn is_used_up(self) -> bool {
        self.messages == 0 || self.bytes == 0
    }

    #[inline]
    pub(super) fn add(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
    }
}

impl Entry {
    #[inline]
    fn amount(&self) -> Amount {
        match self {
            Self::Message(delivery) => Amount::of(delivery),
            Self::Error(_) | Self::CaughtUp => Amount::ONE,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    queue: VecDeque<Entry>,
    /// The queue, and what is lent.
    held: Amount,
    /// What the reader took last, which counts until the reader is back.
    lent: Amount,
    /// How many entries the reader has finished with.
    finished: u64,
}

impl Backlog {
    #[inline(always)]
    pub(super) fn push(&mut self, entry: Entry, stats: &mut Stats) {
        let amount = entry.amount();
        self.held.add(amount);
        stats.buffered_in += amount.bytes as u64;
        push_in_place(&mut self.queue, entry);
    }

    /// Counts a message that there was no room for.
    pub(super) fn widen_gap(&mut self, stats: &mut Stats) {
        stats.drops += 1;
        if let Some(Entry::Error(newest)) = self.queue.back_mut()
            && let Error::Core(crate::Error::Dropped(count)) = &mut **newest
        {
            *count += 1;
        } else {
            self.push(
                Entry::Error(Box::new(crate::Error::Dropped(1).into())),
                stats,
            );
        }
    }

    /// Takes back what was lent, and moves up to a quarter of `budget` to the empty `batch`.
    pub(super) fn lend(&mut self, batch: &mut VecDeque<Entry>, budget: Amount, stats: &mut Stats) {
        let returned = mem::take(&mut self.lent);
        self.held = self.held.less(returned);
        self.finished += returned.messages as u64;
        stats.buffered_in -= returned.bytes as u64;
        for entry in self.queue.iter().take(budget.messages.div_ceil(4)) {
            if self.lent.bytes >= budget.bytes.div_ceil(4) {
                break;
            }
            self.lent.add(entry.amount());
        }
        batch.extend(self.queue.drain(..self.lent.messages));
    }

    /// Empties it, and gives what the reader never took.
    pub(super) fn clear(&mut self, stats: &mut Stats) -> VecDeque<Entry> {
        stats.buffered_in -= self.held.bytes as u64;
        mem::take(self).queue
    }

    #[inline]
    pub(super) fn held(&self) -> Amount {
        self.held
    }

    #[inline]
    pub(super) fn has_queued(&self) -> bool {
        !self.queue.is_empty()
    }

    /// What [`finished`](Self::finished) will be once the reader is through all that is held now.
    pub(super) fn end(&self) -> u64 {
        self.finished + self.held.messages as u64
    }

    pub(super) fn finished(&self) -> u64 {
        self.finished
    }
}
