//! Receipts by the number of their publish.

use alloc::collections::VecDeque;

use hashbrown::HashMap;

use crate::parts::push_in_place;

/// A map that hashes nothing for as long as receipts come and go in order.
#[derive(Debug)]
pub(super) struct Receipts<R> {
    /// Ascending.
    in_order: VecDeque<(u64, R)>,
    strays: HashMap<u64, R>,
}

impl<R> Receipts<R> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.in_order.is_empty() && self.strays.is_empty()
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, id: u64, receipt: R) {
        if self.in_order.back().is_none_or(|(last, _)| *last < id) {
            push_in_place(&mut self.in_order, (id, receipt));
        } else {
            self.strays.insert(id, receipt);
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, id: u64) -> Option<R> {
        match self.in_order.front() {
            Some((first, _)) if *first == id => self.in_order.pop_front().map(|it| it.1),
            None if self.strays.is_empty() => None,
            _ => self.remove_stray(id),
        }
    }

    /// A receipt becomes a stray at most once, so each costs the same in any order.
    #[cold]
    fn remove_stray(&mut self, id: u64) -> Option<R> {
        while let Some((passed, receipt)) = self.in_order.pop_front_if(|it| it.0 <= id) {
            self.strays.insert(passed, receipt);
        }
        self.strays.remove(&id)
    }
}

impl<R> Default for Receipts<R> {
    fn default() -> Self {
        Self {
            in_order: VecDeque::new(),
            strays: HashMap::new(),
        }
    }
}
