//! The publish gate and the deadlines of a window.
//!
//! Both deadlines only grow along the ring, so the oldest publish is the only one to watch.

use core::time::Duration;

use super::Window;
use crate::parts::Ready;
use crate::{Cause, Instant, Step, earliest};

/// The place of a publish that waits for room. It remembers when the call was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(u64);

impl Place {
    pub(super) const FIRST: Self = Self(0);
}

/// The times that a publish brings along from its [`Place`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Waiter {
    called: Instant,
    waiting_since: Instant,
}

/// Which deadline a publish has passed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// It waited this long at the gate, which is shut for this cause.
    Gate(Duration, Cause),
    /// It took this long in all.
    Confirm(Duration),
}

impl<R: Default, E: Clone> Window<R, E> {
    /// Shuts the gate, or updates the reason why it is shut.
    pub fn shut(&mut self, now: Instant, cause: Cause) {
        if self.shut.is_none() {
            // Unless the broker got as far as answering, this is the same outage as the last.
            let recovered = core::mem::take(&mut self.answered);
            let began = self.awaiting_channel.take().unwrap_or(now);
            let entries = self
                .entries
                .iter_mut()
                .map(|it| (it.called, &mut it.waiting_since));
            let places = self
                .places
                .values_mut()
                .map(|it| (it.called, &mut it.waiting_since));
            for (called, since) in entries.chain(places) {
                if recovered || *since == Instant::NEVER {
                    *since = began.max(called).min(now);
                }
            }
        }
        self.shut = Some(cause);
    }

    /// Notes that a channel is being opened on a good connection. That is no outage, so a gate of
    /// zero refuses nothing, but any other bounds the wait until [`open`](Self::open).
    pub fn await_channel(&mut self, now: Instant) {
        if self.shut.is_none() && !self.limits.gate.is_zero() {
            self.awaiting_channel.get_or_insert(now);
        }
    }

    /// Opens the gate.
    pub fn open(&mut self) {
        self.awaiting_channel = None;
        if self.shut.take().is_some() {
            self.answered = false;
        }
    }

    /// Notes that the broker has answered the oldest publish, which restarts the confirm timeout of
    /// the others. That of a publish that waits for room runs on, as later ones can overtake it.
    #[inline]
    pub fn record_progress(&mut self, now: Instant) {
        (self.answered, self.progress_at) = (true, now);
    }

    /// Like [`record_progress`](Self::record_progress), for the publishes that wait for room too.
    pub fn restart_timeouts(&mut self, now: Instant) {
        self.record_progress(now);
        self.restarted_at = now;
    }

    /// Why the gate is shut, if it is.
    #[inline]
    pub fn shut_by(&self) -> Option<&Cause> {
        self.shut.as_ref()
    }

    /// Set if a new publish must fail at once, since the gate is shut and nothing may wait at it.
    #[inline]
    pub fn refusal(&self) -> Option<Expiry> {
        let cause = self.shut.as_ref().filter(|_| self.limits.gate.is_zero())?;
        Some(Expiry::Gate(Duration::ZERO, cause.clone()))
    }

    /// Done once a publish may be [pushed](Self::push), or must fail. One that finds no room is
    /// given a `place`, if it can hold one, and that puts its wait under the deadlines.
    #[inline(always)]
    pub fn admit(&mut self, place: Option<&mut Option<Place>>) -> Step<Result<(), Expiry>> {
        let held = place.as_deref().copied().flatten();
        if let Some(expiry) = self.refusal().or_else(|| self.turned_away(held?)) {
            return Step::Done(Err(expiry));
        }
        if self.has_room() {
            return Step::Done(Ok(()));
        }
        if let Some(place @ None) = place {
            *place = Some(self.take_place());
        }
        Step::Wait(self.await_front())
    }

    /// Takes a place for a publish that found no room. Give it back with [`leave`](Self::leave).
    pub fn take_place(&mut self) -> Place {
        let place = self.next_place;
        self.next_place.0 += 1;
        let waiter = Waiter {
            called: Instant::NEVER,
            waiting_since: Instant::NEVER,
        };
        self.places.insert(place, waiter);
        place
    }

    /// Gives a place back. The publish that has just been `admitted`, if any, has its deadlines
    /// counted from when the place was taken.
    pub fn leave(&mut self, place: Place, admitted: Option<u64>) {
        let waiter = self.places.remove(&place);
        let (Some(mut waiter), Some(index)) = (waiter, admitted.and_then(|id| self.index(id)))
        else {
            return;
        };
        if let Some(before) = index.checked_sub(1).and_then(|it| self.entries.get(it)) {
            waiter.called = waiter.called.max(before.called);
            waiter.waiting_since = waiter.waiting_since.max(before.waiting_since);
        }
        if let Some(entry) = self.entries.get_mut(index) {
            (entry.called, entry.waiting_since) = (waiter.called, waiter.waiting_since);
        }
    }

    /// Takes their places from those who are past a deadline, and wakes them. No room comes free
    /// while a blocking broker holds a full window, and what does may go to a later publish.
    pub fn expire_places(&mut self, now: Instant, ready: &mut Ready) {
        while self.place_deadline().is_some_and(|at| at <= now) {
            let at_gate = self.place_gate_deadline().is_some_and(|at| at <= now);
            self.places.pop_first();
            self.turned_away = Some(match self.shut.clone().filter(|_| at_gate) {
                Some(cause) => Expiry::Gate(self.limits.gate, cause),
                None => Expiry::Confirm(self.limits.confirm_timeout),
            });
            ready.signal(self.token);
        }
    }

    /// Set if `place` was taken away by [`expire_places`](Self::expire_places).
    pub fn turned_away(&self, place: Place) -> Option<Expiry> {
        let expiry = self.turned_away.as_ref();
        expiry
            .filter(|_| !self.places.contains_key(&place))
            .cloned()
    }

    /// When [`expire_places`](Self::expire_places) is next needed.
    pub fn place_deadline(&self) -> Option<Instant> {
        let called = self.places.values().next()?.called;
        let in_all = called.max(self.restarted_at) + self.limits.confirm_timeout;
        earliest([self.place_gate_deadline(), Some(in_all)])
    }

    /// Starts the deadlines of the calls made since the last tick.
    pub fn tick(&mut self, now: Instant) {
        let waiting_since = self.shut.as_ref().map_or(Instant::NEVER, |_| now);
        let from = self.index(self.unstamped).unwrap_or(0);
        for entry in self.entries.range_mut(from..) {
            entry.called = entry.called.min(now);
            entry.waiting_since = entry.waiting_since.min(waiting_since);
        }
        self.unstamped = self.next_id();
        let places = self.places.values_mut().rev();
        for waiter in places.take_while(|it| it.called == Instant::NEVER) {
            waiter.called = now;
            waiter.waiting_since = waiter.waiting_since.min(waiting_since);
        }
    }

    /// When [`expired`](Self::expired) next has something, as of the last tick.
    pub fn deadline(&self) -> Option<Instant> {
        earliest([self.gate_deadline(), self.confirm_deadline()])
    }

    /// A publish that is past a deadline. The caller [fails](Self::fail) it, and asks again.
    pub fn expired(&self, now: Instant) -> Option<(u64, Expiry)> {
        if self.gate_deadline().is_some_and(|at| at <= now) {
            let slow = || Cause::Io("the broker has not finished opening a channel".into());
            let cause = self.shut.clone().unwrap_or_else(slow);
            return Some((self.cursor, Expiry::Gate(self.limits.gate, cause)));
        }
        let expiry = Expiry::Confirm(self.limits.confirm_timeout);
        (self.confirm_deadline()? <= now).then_some((self.first, expiry))
    }

    /// Only queued publishes wait at the gate. One that a blocking broker holds may yet be confirmed.
    fn gate_deadline(&self) -> Option<Instant> {
        let entry = self.entry(self.cursor)?;
        let since = match self.shut {
            Some(_) => entry.waiting_since,
            None => self.awaiting_channel?.max(entry.called),
        };
        Some(since + self.limits.gate)
    }

    fn place_gate_deadline(&self) -> Option<Instant> {
        self.shut.as_ref()?;
        Some(self.places.values().next()?.waiting_since + self.limits.gate)
    }

    fn confirm_deadline(&self) -> Option<Instant> {
        Some(self.entries.front()?.called.max(self.progress_at) + self.limits.confirm_timeout)
    }
}
