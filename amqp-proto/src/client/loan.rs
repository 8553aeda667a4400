//! Deliveries that a reader holds, so that it needs the client only once for each batch.
//!
//! Only manually acked deliveries of a queue are lent, all from the consumer's current channel.
//! Handing one of those over changes nothing in the client. When anything happens to the channel,
//! the loan is recalled, and the reader brings back what is left at its next step.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::mem;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::consumer::Consuming;
use super::deliveries::Item;
use super::{Consumer, Delivery};
use crate::connection::Life;

/// The reader's side.
#[derive(Debug, Default)]
pub(super) struct Borrowed {
    items: VecDeque<Item>,
    terms: Arc<Terms>,
}

/// The client's side.
#[derive(Debug, Default)]
pub(super) struct Loan {
    terms: Arc<Terms>,
    fate: Fate,
}

/// What both sides see.
#[derive(Debug, Default)]
struct Terms {
    valid: AtomicBool,
    /// The size of what is left. Only the reader changes it, so that needs no atomic subtraction.
    bytes: AtomicUsize,
}

/// What becomes of the deliveries that come back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Fate {
    /// They are buffered again, to be settled on this channel.
    Buffered(Life),
    /// Their queue is gone, so they are kept and need no settling.
    Orphaned,
    /// The broker delivers them again.
    #[default]
    Discarded,
}

impl Borrowed {
    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Delivery> {
        if !self.terms.valid.load(Ordering::Relaxed) {
            return None;
        }
        // One that becomes an error is left to the client, which keeps this path plain.
        let footprint = match self.items.front()? {
            Item::Delivery(it) if it.skipped().is_none() => it.footprint(),
            _ => return None,
        };
        let left = self.terms.bytes.load(Ordering::Relaxed) - footprint;
        self.terms.bytes.store(left, Ordering::Relaxed);
        self.items.pop_front()?.into_delivery()
    }
}

impl Loan {
    pub(super) fn borrower(&self) -> Borrowed {
        Borrowed {
            items: VecDeque::new(),
            terms: Arc::clone(&self.terms),
        }
    }

    /// The size of the deliveries that the reader has yet to hand over.
    pub(super) fn bytes(&self) -> usize {
        match self.fate {
            Fate::Discarded => 0,
            _ => self.terms.bytes.load(Ordering::Relaxed),
        }
    }

    /// Stops the reader from handing over any more without asking.
    pub(super) fn recall(&self) {
        self.terms.valid.store(false, Ordering::Relaxed);
    }

    /// As [`Consuming::retain`].
    pub(super) fn retain(&mut self, keep: impl Fn(Option<Life>) -> bool) {
        if matches!(self.fate, Fate::Buffered(life) if !keep(Some(life))) {
            self.fate = Fate::Discarded;
            self.recall();
        }
    }

    /// As [`Consuming::keep_orphans`].
    pub(super) fn keep_orphans(&mut self) {
        if let Fate::Buffered(_) = self.fate {
            self.fate = Fate::Orphaned;
            self.recall();
        }
    }
}

impl Consuming {
    /// Lends the whole buffer, which holds only deliveries of the channel `life`.
    pub(super) fn lend(&mut self, life: Life, reader: &mut Consumer) {
        mem::swap(&mut self.buffer, &mut reader.borrowed.items);
        self.loan.fate = Fate::Buffered(life);
        let Terms { valid, bytes } = &*self.loan.terms;
        bytes.store(mem::take(&mut self.bytes), Ordering::Relaxed);
        valid.store(true, Ordering::Relaxed);
    }

    /// Ends the loan, and takes back what the reader has not handed over.
    #[inline]
    pub(super) fn take_back(&mut self, reader: &mut Consumer) {
        let fate = mem::take(&mut self.loan.fate);
        while let Some(mut item) = reader.borrowed.items.pop_back() {
            match fate {
                Fate::Buffered(_) => {}
                Fate::Orphaned => item.orphan(),
                Fate::Discarded => continue,
            }
            self.bytes += item.footprint();
            self.buffer.push_front(item);
        }
    }
}
