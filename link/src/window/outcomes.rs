//! Outcomes that wait to be collected.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::fmt;

use super::receipts::Receipts;
use crate::Deadlock;

/// How many failures are kept for a flush. Any more are only counted.
const MAX_KEPT: usize = 10_000;

/// The publishes that failed while nobody was waiting for them. Each is reported once.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Failures<E> {
    /// The failures in publish order, each with its message.
    pub errors: Vec<E>,
    /// How many more there were. At most 10,000 are kept, and no more bytes than a window holds.
    pub omitted: u64,
}

impl<E> Failures<E> {
    /// How many publishes failed.
    pub fn count(&self) -> u64 {
        self.errors.len() as u64 + self.omitted
    }

    /// Adds the failures of another publisher.
    pub fn merge(&mut self, other: Self) {
        let count = self.count() + other.count();
        let room = MAX_KEPT.saturating_sub(self.errors.len());
        self.errors.extend(other.errors.into_iter().take(room));
        self.omitted = count - self.errors.len() as u64;
    }

    /// `Ok` if there are none.
    pub fn into_result(self) -> Result<(), Self> {
        if self.count() == 0 { Ok(()) } else { Err(self) }
    }
}

impl<E> Default for Failures<E> {
    fn default() -> Self {
        Self {
            errors: Vec::new(),
            omitted: 0,
        }
    }
}

impl<E: From<Deadlock>> From<Deadlock> for Failures<E> {
    fn from(deadlock: Deadlock) -> Self {
        Self {
            errors: alloc::vec![deadlock.into()],
            omitted: 0,
        }
    }
}

impl<E: fmt::Display> fmt::Display for Failures<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of the publishes failed", self.count())?;
        match self.errors.first() {
            Some(first) => write!(f, "; the first: {first}"),
            None => Ok(()),
        }
    }
}

impl<E: core::error::Error> core::error::Error for Failures<E> {}

/// A settled publish that has neither a receipt nor a failure succeeded with the default receipt.
#[derive(Debug)]
pub(super) struct Outcomes<R, E> {
    /// How many ids have yet to be collected or released. It only grows while their holders learn
    /// of successes some other way, so 32 bits would not do.
    pub(super) held: u64,
    pub(super) receipts: Receipts<R>,
    failures: BTreeMap<u64, Failure<E>>,
    /// Failures before this id have been reported by a flush.
    reported: u64,
    /// The count and size of the failures that only a flush can report.
    orphans: usize,
    orphan_bytes: usize,
    max_orphan_bytes: usize,
    omitted: u64,
    unnoticed: Option<E>,
}

#[derive(Debug)]
struct Failure<E> {
    error: E,
    size: usize,
    orphaned: bool,
}

impl<R: Default, E: Clone> Outcomes<R, E> {
    pub(super) fn new(max_orphan_bytes: usize) -> Self {
        Self {
            held: 0,
            receipts: Receipts::default(),
            failures: BTreeMap::new(),
            reported: 0,
            orphans: 0,
            orphan_bytes: 0,
            max_orphan_bytes,
            omitted: 0,
            unnoticed: None,
        }
    }

    pub(super) fn are_plain(&self) -> bool {
        self.failures.len() == self.orphans && self.receipts.is_empty()
    }

    pub(super) fn keep_failure(&mut self, id: u64, error: E, size: usize) {
        let failure = Failure {
            error,
            size,
            orphaned: false,
        };
        self.failures.insert(id, failure);
    }

    #[inline(always)]
    pub(super) fn take(&mut self, id: u64) -> Result<R, E> {
        if !self.failures.is_empty()
            && let Some(failure) = self.failures.remove(&id)
        {
            return Err(failure.error);
        }
        Ok(self.receipts.remove(id).unwrap_or_default())
    }

    /// Drops the outcome of `id`, unless it is a failure that nobody has been told of.
    pub(super) fn disown(&mut self, id: u64) {
        self.receipts.remove(id);
        let Some(mut failure) = self.failures.remove(&id).filter(|_| id >= self.reported) else {
            return;
        };
        if self.orphans == 0 {
            self.unnoticed = Some(failure.error.clone());
        } else if self.orphans >= MAX_KEPT || self.orphan_bytes >= self.max_orphan_bytes {
            self.omitted += 1;
            return;
        }
        failure.orphaned = true;
        self.orphans += 1;
        self.orphan_bytes += failure.size;
        self.failures.insert(id, failure);
    }

    pub(super) fn take_unnoticed(&mut self) -> Option<E> {
        self.unnoticed.take()
    }

    #[inline]
    pub(super) fn has_unnoticed(&self) -> bool {
        self.unnoticed.is_some()
    }

    pub(super) fn unreported(&self) -> Failures<E> {
        let failures = self.failures.range(self.reported..);
        Failures {
            errors: failures.map(|(_, it)| it.error.clone()).collect(),
            omitted: self.omitted,
        }
    }

    pub(super) fn report(&mut self, end: u64) -> Result<(), Failures<E>> {
        let range = self.reported..end.max(self.reported);
        self.reported = range.end;
        let mut errors = Vec::new();
        let orphaned = self.failures.extract_if(range, |_, failure| {
            errors.push(failure.error.clone());
            failure.orphaned
        });
        for (_, failure) in orphaned {
            self.orphans -= 1;
            self.orphan_bytes -= failure.size;
        }
        let omitted = core::mem::take(&mut self.omitted);
        Failures { errors, omitted }.into_result()
    }
}
