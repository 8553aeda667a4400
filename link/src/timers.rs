//! Deadlines that can be set without reading a clock.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::time::Duration;

use slotmap::SlotMap;

use crate::Instant;

slotmap::new_key_type! {
    /// One timer. The default names none, and one that has fired or was cancelled stays harmless.
    pub struct Timer;
}

/// A set of timers, each carrying a `K` that says what it is for.
///
/// A timer starts at the next [`tick`](Self::tick), which [`next`](Self::next) asks for at once.
#[derive(Debug)]
pub struct Timers<K> {
    slots: SlotMap<Timer, (Instant, K)>,
    running: BTreeSet<(Instant, Timer)>,
    starting: Vec<(Timer, Duration)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self {
            slots: SlotMap::with_key(),
            running: BTreeSet::new(),
            starting: Vec::new(),
        }
    }
}

impl<K> Timers<K> {
    /// Sets a timer for `span` from now.
    pub fn after(&mut self, span: Duration, key: K) -> Timer {
        let timer = self.slots.insert((Instant::NEVER, key));
        self.starting.push((timer, span));
        timer
    }

    /// Sets a timer for `deadline`.
    pub fn at(&mut self, deadline: Instant, key: K) -> Timer {
        let timer = self.slots.insert((deadline, key));
        self.running.insert((deadline, timer));
        timer
    }

    /// When `timer` fires, if it is still set. [`Instant::NEVER`] until it has started.
    pub fn deadline(&self, timer: Timer) -> Option<Instant> {
        self.slots.get(timer).map(|slot| slot.0)
    }

    /// Stops `timer`.
    pub fn cancel(&mut self, timer: Timer) {
        if let Some((deadline, _)) = self.slots.remove(timer) {
            self.running.remove(&(deadline, timer));
        }
    }

    /// Starts the timers that were set since the last call.
    #[inline]
    pub fn tick(&mut self, now: Instant) {
        for (timer, span) in self.starting.drain(..) {
            if let Some(slot) = self.slots.get_mut(timer) {
                slot.0 = now + span;
                self.running.insert((slot.0, timer));
            }
        }
    }

    /// Takes one timer that is due.
    pub fn pop(&mut self, now: Instant) -> Option<K> {
        self.tick(now);
        if self.running.first()?.0 > now {
            return None;
        }
        let (_, timer) = self.running.pop_first()?;
        self.slots.remove(timer).map(|slot| slot.1)
    }

    /// When [`pop`](Self::pop) is next needed.
    #[inline]
    pub fn next(&self) -> Option<Instant> {
        if !self.starting.is_empty() {
            return Some(Instant::ZERO);
        }
        let first = self.running.first()?.0;
        (first != Instant::NEVER).then_some(first)
    }
}
