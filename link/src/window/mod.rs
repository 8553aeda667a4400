//! One publisher's messages, from the call until their outcome has been collected.
//!
//! ```text
//! Queued -> InFlight -> Settled        a loss moves InFlight back to Queued
//!    +---- expired or withdrawn ----^
//! ```
//!
//! Publishes are numbered from zero and kept in a ring, with their encoded bytes in one log, so
//! the steady state allocates nothing.

mod gate;
mod halt;
mod outcomes;
mod receipts;

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::time::Duration;

use bytes::Bytes;

use gate::Waiter;
pub use gate::{Expiry, Place};
pub use halt::Halt;
pub use outcomes::Failures;
use outcomes::Outcomes;

use crate::parts::Ready;
use crate::{Cause, Instant, Step, Token};

/// How much a publisher may hold, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PublishLimits {
    /// With this many bytes unconfirmed, the next publish waits for room. Default: 16 MiB.
    pub max_bytes: usize,
    /// With this many messages unconfirmed, the next publish waits for room. Default: 10,000.
    pub max_count: usize,
    /// How long a publish waits for a usable connection: from the call, or from the loss if it
    /// was in flight. Zero fails at once. Default: 10 s.
    pub gate: Duration,
    /// How long a publish may take in all. For AMQP it restarts whenever the broker answers the
    /// publisher's oldest publish, so a backlog that advances does not time out. Default: 60 s.
    pub confirm_timeout: Duration,
}

impl Default for PublishLimits {
    fn default() -> Self {
        Self {
            max_bytes: 16 << 20,
            max_count: 10_000,
            gate: Duration::from_secs(10),
            confirm_timeout: Duration::from_secs(60),
        }
    }
}

/// The unsettled publishes of one publisher. `R` is the receipt of a success, `E` a failure.
#[derive(Debug)]
pub struct Window<R, E> {
    limits: PublishLimits,
    token: Token,
    /// The first entry, if any, is unsettled and has the id `first`.
    entries: VecDeque<Entry>,
    first: u64,
    log: Vec<u8>,
    /// How many bytes have been cut from the front of `log`.
    log_start: u64,
    bytes: usize,
    in_flight: usize,
    /// No entry before this one is queued.
    cursor: u64,
    /// Entries from this one on have not been given the time of their call.
    unstamped: u64,
    /// Why the gate is shut, if it is.
    shut: Option<Cause>,
    /// Since when an open gate has had no channel behind it.
    awaiting_channel: Option<Instant>,
    /// Whether the broker has answered a publish since the gate last shut.
    answered: bool,
    /// The confirm timeout of an entry runs from this time, if that is later than its call.
    progress_at: Instant,
    /// The same for a publish that waits for room.
    restarted_at: Instant,
    places: BTreeMap<Place, Waiter>,
    next_place: Place,
    /// Why places were last taken away.
    turned_away: Option<Expiry>,
    /// Whether somebody waits for the front to move.
    front_awaited: bool,
    outcomes: Outcomes<R, E>,
}

#[derive(Debug)]
struct Entry {
    offset: u64,
    len: usize,
    chained: Option<Bytes>,
    called: Instant,
    waiting_since: Instant,
    state: State,
    interest: Interest,
    sends: u8,
    marks: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Queued,
    InFlight,
    Settled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Interest {
    Released,
    Held,
    Awaited,
}

/// An unsettled publish.
#[derive(Debug)]
pub struct Stored<'a> {
    /// Its number.
    pub id: u64,
    /// What was encoded for it.
    pub bytes: &'a [u8],
    /// Its body, if that was kept by reference.
    pub chained: Option<&'a Bytes>,
    /// When it was published. [`Instant::NEVER`] until the next [`Window::tick`].
    pub called: Instant,
    /// How often it has been handed to a socket, up to 255.
    pub sends: u8,
    /// Flags that the protocol keeps with it.
    pub marks: u8,
}

impl<R: Default, E: Clone> Window<R, E> {
    /// An empty window with an open gate, whose waiters use `token` and its parts.
    pub fn new(limits: PublishLimits, token: Token) -> Self {
        Self {
            limits,
            token,
            entries: VecDeque::new(),
            first: 0,
            log: Vec::new(),
            log_start: 0,
            bytes: 0,
            in_flight: 0,
            cursor: 0,
            unstamped: 0,
            shut: None,
            awaiting_channel: None,
            answered: false,
            progress_at: Instant::ZERO,
            restarted_at: Instant::ZERO,
            places: BTreeMap::new(),
            next_place: Place::FIRST,
            turned_away: None,
            front_awaited: false,
            outcomes: Outcomes::new(limits.max_bytes),
        }
    }

    /// Whether another publish fits. Size does not matter, so a large one is never starved.
    #[inline]
    pub fn has_room(&self) -> bool {
        let limits = &self.limits;
        self.entries.is_empty()
            || (self.entries.len() < limits.max_count && self.bytes < limits.max_bytes)
    }

    /// Queues what `encode` appends, followed by `chained`. If it fails, nothing has changed. The
    /// returned id must be passed to [`poll_outcome`](Self::poll_outcome) until that is done, or
    /// else to [`release`](Self::release) or [`withdraw`](Self::withdraw).
    #[inline(always)]
    pub fn push<X>(
        &mut self,
        chained: Option<Bytes>,
        encode: impl FnOnce(&mut Vec<u8>) -> Result<(), X>,
    ) -> Result<u64, X> {
        let start = self.log.len();
        if let Err(error) = encode(&mut self.log) {
            self.log.truncate(start);
            return Err(error);
        }
        let entry = Entry {
            offset: self.log_start + start as u64,
            len: self.log.len() - start,
            chained,
            called: Instant::NEVER,
            waiting_since: Instant::NEVER,
            state: State::Queued,
            interest: Interest::Held,
            sends: 0,
            marks: 0,
        };
        self.bytes += entry.size();
        self.entries.push_back(entry);
        self.outcomes.held += 1;
        Ok(self.next_id() - 1)
    }

    /// The id that the next publish will get.
    #[inline]
    pub fn next_id(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    /// The id of the oldest unsettled publish, or else of the next.
    #[inline]
    pub fn first_id(&self) -> u64 {
        self.first
    }

    /// The publish `id`, unless it is settled.
    #[inline]
    pub fn get(&self, id: u64) -> Option<Stored<'_>> {
        let entry = self.unsettled(id)?;
        let start = (entry.offset - self.log_start) as usize;
        Some(Stored {
            id,
            bytes: &self.log[start..start + entry.len],
            chained: entry.chained.as_ref(),
            called: entry.called,
            sends: entry.sends,
            marks: entry.marks,
        })
    }

    /// The oldest publish that waits to be sent.
    #[inline]
    pub fn next_queued(&self) -> Option<Stored<'_>> {
        self.get(self.cursor)
    }

    /// Notes that [`next_queued`](Self::next_queued) was handed to a socket.
    #[inline]
    pub fn sent(&mut self) {
        if let Some(entry) = self.unsettled_mut(self.cursor) {
            entry.state = State::InFlight;
            entry.sends = entry.sends.saturating_add(1);
            self.in_flight += 1;
            self.skip_to_queued();
        }
    }

    /// Queues the publish `id` again, if it is in flight.
    pub fn requeue(&mut self, id: u64) {
        if let Some(entry) = self.unsettled_mut(id)
            && entry.state == State::InFlight
        {
            entry.state = State::Queued;
            self.in_flight -= 1;
            self.cursor = self.cursor.min(id);
        }
    }

    /// The protocol's flags for the publish `id`, unless it is settled.
    #[inline]
    pub fn marks_mut(&mut self, id: u64) -> Option<&mut u8> {
        self.unsettled_mut(id).map(|entry| &mut entry.marks)
    }

    /// Settles the publish `id` as a success, unless it is settled already. `None` stands for the
    /// default receipt, and costs nothing to keep.
    #[inline(always)]
    pub fn confirm(&mut self, id: u64, receipt: Option<R>, ready: &mut Ready) {
        self.answered = true;
        if self.settle(id, ready).is_some_and(|held| held)
            && let Some(receipt) = receipt
        {
            self.outcomes.receipts.insert(id, receipt);
        }
    }

    /// Settles the publish `id` as the failure that `describe` makes of it, unless it is settled
    /// already.
    pub fn fail(&mut self, id: u64, describe: impl FnOnce(Stored<'_>) -> E, ready: &mut Ready) {
        let Some(stored) = self.get(id) else { return };
        let size = stored.bytes.len() + stored.chained.map_or(0, Bytes::len);
        let error = describe(stored);
        if let Some(held) = self.settle(id, ready) {
            self.outcomes.keep_failure(id, error, size);
            if !held {
                self.outcomes.disown(id);
            }
        }
    }

    /// Collects the outcome of the publish `id`. That can be done only once.
    #[inline(always)]
    pub fn poll_outcome(&mut self, id: u64) -> Step<Result<R, E>> {
        if let Some(entry) = self.unsettled_mut(id) {
            entry.interest = Interest::Awaited;
            return Step::Wait(self.token.part(id));
        }
        self.outcomes.held = self.outcomes.held.saturating_sub(1);
        Step::Done(self.outcomes.take(id))
    }

    /// Notes that nobody will collect the outcome of `id`. A failure is kept for the next flush.
    #[inline]
    pub fn release(&mut self, id: u64) {
        self.outcomes.held = self.outcomes.held.saturating_sub(1);
        match self.unsettled_mut(id) {
            Some(entry) => entry.interest = Interest::Released,
            None => self.outcomes.disown(id),
        }
    }

    /// Releases `id`, and takes it back if it has never been handed to a socket.
    pub fn withdraw(&mut self, id: u64, ready: &mut Ready) {
        self.release(id);
        if self.unsettled(id).is_some_and(|entry| entry.sends == 0) {
            self.settle(id, ready);
        }
    }

    /// Waits until every publish before `end` is settled, then reports those that failed and have
    /// been neither collected nor reported.
    pub fn poll_flush(&mut self, end: u64) -> Step<Result<(), Failures<E>>> {
        if self.first < end {
            return Step::Wait(self.await_front());
        }
        Step::Done(self.outcomes.report(end))
    }

    /// The token that is signalled when room is next made.
    pub fn await_front(&mut self) -> Token {
        self.front_awaited = true;
        self.token
    }

    /// Takes the first failure since the last flush that nobody held an id for, to announce it.
    pub fn take_unnoticed(&mut self) -> Option<E> {
        self.outcomes.take_unnoticed()
    }

    /// Whether [`take_unnoticed`](Self::take_unnoticed) has something.
    #[inline]
    pub fn has_unnoticed(&self) -> bool {
        self.outcomes.has_unnoticed()
    }

    /// What a flush would report now. A later one still does.
    pub fn unreported(&self) -> Failures<E> {
        self.outcomes.unreported()
    }

    /// Whether every settled publish that is yet to be collected has the default receipt.
    pub fn has_only_plain_outcomes(&self) -> bool {
        self.outcomes.are_plain()
    }

    /// Notes that no id is held any more, though some were neither collected nor released.
    pub fn release_all(&mut self) {
        self.outcomes.held = 0;
    }

    /// Whether every publish is settled.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether every publish is settled, and every id collected or released.
    pub fn is_finished(&self) -> bool {
        self.is_empty() && self.outcomes.held == 0
    }

    /// How many publishes are in flight.
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// How many bytes are held.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The limits in force.
    #[inline]
    pub fn limits(&self) -> &PublishLimits {
        &self.limits
    }

    /// Returns whether somebody holds the id, or `None` if it was settled already.
    #[inline(always)]
    fn settle(&mut self, id: u64, ready: &mut Ready) -> Option<bool> {
        let entry = self.unsettled_mut(id)?;
        let was = core::mem::replace(&mut entry.state, State::Settled);
        let interest = entry.interest;
        if interest == Interest::Awaited {
            ready.signal(self.token.part(id));
        }
        if was == State::InFlight {
            self.in_flight -= 1;
        } else {
            self.skip_to_queued();
        }
        if id == self.first {
            self.drop_settled_front(ready);
        }
        Some(interest != Interest::Released)
    }

    #[inline]
    fn drop_settled_front(&mut self, ready: &mut Ready) {
        while let Some(entry) = self.entries.pop_front_if(|it| it.state == State::Settled) {
            self.bytes -= entry.size();
            self.first += 1;
        }
        let dead = match self.entries.front() {
            Some(entry) => (entry.offset - self.log_start) as usize,
            None => self.log.len(),
        };
        // Moving the live part only when it is the smaller one keeps the cost per byte constant.
        if dead == self.log.len() || dead >= (self.log.len() / 3 * 2).max(4096) {
            self.log.drain(..dead);
            self.log_start += dead as u64;
            if self.log.is_empty() {
                // One huge message must not set the size of the log for good.
                let ample = self.limits.max_bytes.saturating_mul(2).max(1 << 20);
                self.log.shrink_to(ample);
            }
        }
        if self.front_awaited {
            self.front_awaited = false;
            ready.signal(self.token);
        }
    }

    #[inline]
    fn skip_to_queued(&mut self) {
        while self
            .entry(self.cursor)
            .is_some_and(|entry| entry.state != State::Queued)
        {
            self.cursor += 1;
        }
    }

    #[inline]
    fn index(&self, id: u64) -> Option<usize> {
        usize::try_from(id.checked_sub(self.first)?).ok()
    }

    #[inline]
    fn entry(&self, id: u64) -> Option<&Entry> {
        self.entries.get(self.index(id)?)
    }

    #[inline]
    fn unsettled(&self, id: u64) -> Option<&Entry> {
        self.entry(id).filter(|it| it.state != State::Settled)
    }

    #[inline]
    fn unsettled_mut(&mut self, id: u64) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(self.index(id)?);
        entry.filter(|it| it.state != State::Settled)
    }
}

impl Entry {
    #[inline]
    fn size(&self) -> usize {
        self.len + self.chained.as_ref().map_or(0, Bytes::len)
    }
}
