//! The client's subscriptions.
//!
//! ```text
//! Live --drain--> Draining --PONG, loss, deadline--> Ended --reader closes--> gone
//!   +-- unsubscribe, last message, refusal, close ----^
//! ```

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::parts::Timer;
use exuvia_link::{Inbound, Step};

use super::mailbox::{Item, Mailbox};
use super::subscribe::Progress;
use super::{Client, Due, Kind, Purpose, Subscribe, Subscription, Tag};
use crate::codec::{ClientOp, Sid, Sub, Unsub};
use crate::connection::Run;
use crate::{Error, Event, Overflow};

#[derive(Debug, Default)]
pub(super) struct Subscriptions {
    entries: BTreeMap<Sid, Entry>,
    pub(super) last: u64,
    /// Those that are full, if that pauses reading.
    full: BTreeSet<Sid>,
    /// Those that a drain of the client still waits for.
    awaited: BTreeSet<Sid>,
}

#[derive(Debug)]
pub(super) struct Entry {
    subject: Box<[u8]>,
    queue: Option<Box<[u8]>>,
    state: State,
    mailbox: Mailbox,
    received: u64,
    /// `received` when the current server got the `SUB`, which is where its own count starts.
    received_before: u64,
    max: Option<u64>,
    progress: Progress,
    /// The reader has taken an item, and has not yet come back to find no more.
    busy: bool,
    /// It has dropped messages since its reader last caught up.
    slow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Live,
    Draining(Timer),
    Ended,
}

impl Subscriptions {
    pub(super) fn live(&mut self) -> impl Iterator<Item = (Sid, &mut Entry)> {
        let entries = self.entries.iter_mut().map(|(sid, entry)| (*sid, entry));
        entries.filter(|(_, entry)| entry.state == State::Live)
    }

    pub(super) fn sids(&self) -> Vec<Sid> {
        self.entries.keys().copied().collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn pause_reads(&self) -> bool {
        !self.full.is_empty()
    }

    pub(super) fn any_awaited(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// Changes whenever a reader takes a step.
    pub(super) fn progress(&self) -> usize {
        let steps = self.entries.values().map(|entry| entry.progress.get());
        steps.fold(0, usize::wrapping_add)
    }

    /// Goes on waiting only for the server.
    pub(super) fn give_up_on_readers(&mut self) {
        let ended = |sid: &Sid| {
            self.entries
                .get(sid)
                .is_none_or(|it| it.state == State::Ended)
        };
        self.awaited.retain(|sid| !ended(sid));
    }
}

impl Entry {
    /// Appends what subscribes it on a socket that does not know it.
    pub(super) fn write_sub(&mut self, sid: Sid, out: &mut Vec<u8>) {
        let sub = Sub {
            subject: &self.subject,
            queue: self.queue.as_deref(),
            sid: &sid.token(),
        };
        ClientOp::Sub(sub).encode_unchecked(out);
        self.received_before = self.received;
        if let Some(max) = self.server_max() {
            write_unsub(sid, Some(max), out);
        }
    }

    /// The count to give the current server, unless it is too large for one.
    fn server_max(&self) -> Option<u64> {
        Some(self.max? - self.received_before).filter(|max| *max <= Unsub::LARGEST_MAX)
    }

    fn is_finished(&self) -> bool {
        self.state == State::Ended && self.mailbox.is_empty() && !self.busy
    }
}

impl Client {
    /// Subscribes, now or at the next connection, and again at each one after it.
    ///
    /// Later publishes of this client come after it. A [`Flush`](super::Flush) tells when the
    /// server has it, and a refusal is the subscription's last item.
    pub fn subscribe<'a>(&mut self, to: impl Into<Subscribe<'a>>) -> Result<Subscription, Error> {
        if !self.phase.is_open() {
            return Err(self.end_reason());
        }
        let (to, sid) = (to.into(), Sid(self.subscriptions.last + 1));
        let sub = Sub {
            subject: to.subject,
            queue: to.queue,
            sid: &sid.token(),
        };
        sub.check(self.limits)?;
        let progress = Progress::default();
        let mut entry = Entry {
            subject: to.subject.into(),
            queue: to.queue.map(Box::from),
            state: State::Live,
            mailbox: Mailbox::new(to.buffer_bytes.unwrap_or(self.config.subscription_bytes)),
            received: 0,
            received_before: 0,
            max: to.max_messages,
            progress: progress.clone(),
            busy: false,
            slow: false,
        };
        if entry.max == Some(0) {
            entry.state = State::Ended;
            self.ready.signal(Kind::Subscription.token(sid.0));
        } else if self.is_connected() {
            self.queue_ping(Purpose::Subscribed(sid), |out| entry.write_sub(sid, out));
        }
        self.subscriptions.last = sid.0;
        self.subscriptions.entries.insert(sid, entry);
        Ok(Subscription {
            sid,
            batch: VecDeque::new(),
            progress,
        })
    }

    /// Ends `subscription` after what it holds already. Messages on their way are lost.
    pub fn unsubscribe(&mut self, subscription: &Subscription) {
        self.stop_subscription(subscription.sid);
        self.settle();
    }

    /// Ends `subscription` once it has had `count` messages since it was made. A later call can
    /// only lower the count, since the server may have reached the earlier one.
    pub fn unsubscribe_after(&mut self, subscription: &Subscription, count: u64) {
        let sid = subscription.sid;
        let Some(entry) = self.subscriptions.entries.get_mut(&sid) else {
            return;
        };
        if count <= entry.received {
            self.unsubscribe(subscription);
        } else if entry.max.is_none_or(|max| count < max) {
            entry.max = Some(count);
            if let (State::Live, Some(max)) = (entry.state, entry.server_max()) {
                self.queue_unsub(sid, Some(max));
            }
        }
    }

    /// Ends `subscription` after every message that the server has sent for it. If the link or
    /// the deadline cuts that short, its last item says so.
    pub fn drain_subscription(&mut self, subscription: &Subscription) {
        self.start_drain(subscription.sid);
    }

    /// Drains every subscription, and notes which the drain has to wait for.
    pub(super) fn drain_subscriptions(&mut self) {
        for sid in self.subscriptions.sids() {
            self.start_drain(sid);
        }
        let entries = self.subscriptions.entries.iter();
        let unfinished = entries.filter(|(_, entry)| !entry.is_finished());
        self.subscriptions.awaited = unfinished.map(|(sid, _)| *sid).collect();
    }

    #[inline(always)]
    pub(super) fn deliver(&mut self, sid: Sid, item: Item) {
        let entry = self.subscriptions.entries.get_mut(&sid);
        let Some(entry) = entry.filter(|entry| entry.state != State::Ended) else {
            return;
        };
        if entry.mailbox.is_empty() {
            self.ready.signal(Kind::Subscription.token(sid.0));
        }
        if self.config.overflow == Overflow::PauseReads {
            entry.mailbox.push(item, &mut self.stats);
            if entry.mailbox.is_full() {
                self.subscriptions.full.insert(sid);
            }
        } else if !entry.mailbox.offer(item, &mut self.stats) && !entry.slow {
            entry.slow = true;
            let subject = String::from_utf8_lossy(&entry.subject).into();
            (self.events).push(Event::SlowConsumer { subject }, &mut self.ready);
        }
        entry.received += 1;
        if entry.max == Some(entry.received) {
            match entry.server_max() {
                Some(_) => self.end_subscription(sid, None),
                None => self.stop_subscription(sid),
            }
        }
    }

    /// Delivers the messages for `sid` at the front of `inbound`, as far as none of them changes
    /// anything but its mailbox.
    #[inline(never)]
    pub(super) fn deliver_run(&mut self, sid: Sid, mut run: Run, inbound: &mut Inbound) {
        let plain =
            |it: &&mut Entry| it.state == State::Live && it.max.is_none() && !it.mailbox.is_empty();
        let Some(entry) = self.subscriptions.entries.get_mut(&sid).filter(plain) else {
            return;
        };
        let before = entry.received;
        while let Some(message) = run.next(inbound, entry.mailbox.room()) {
            entry.received += 1;
            entry.mailbox.push(Ok(message), &mut self.stats);
        }
        self.stats.messages_received += entry.received - before;
    }

    /// The next item, with those after it moved to the reader's empty batch.
    pub(super) fn take_batch(&mut self, reader: &mut Subscription) -> Step<Option<Item>> {
        let sid = reader.sid;
        let Some(entry) = self.subscriptions.entries.get_mut(&sid) else {
            return Step::Done(None);
        };
        let item = entry.mailbox.pop(&mut self.stats);
        entry.mailbox.lend(&mut reader.batch);
        entry.busy = item.is_some();
        entry.slow &= !entry.mailbox.is_empty();
        let (state, finished) = (entry.state, entry.is_finished());
        if !entry.mailbox.is_full() {
            self.stop_pausing_for(sid);
        }
        if finished && self.subscriptions.awaited.remove(&sid) {
            self.settle();
        }
        match item {
            None if state != State::Ended => Step::Wait(reader.token()),
            item => Step::Done(item),
        }
    }

    pub(super) fn remove_subscription(&mut self, reader: &Subscription) {
        self.stop_subscription(reader.sid);
        if let Some(entry) = self.subscriptions.entries.remove(&reader.sid) {
            entry.mailbox.discard(&mut self.stats);
        }
        self.subscriptions.awaited.remove(&reader.sid);
        self.settle();
    }

    /// Ends a subscription here, with `last` as its last item. The server is not told.
    pub(super) fn end_subscription(&mut self, sid: Sid, last: Option<Error>) {
        let Some(entry) = self.subscriptions.entries.get_mut(&sid) else {
            return;
        };
        match core::mem::replace(&mut entry.state, State::Ended) {
            State::Live => {}
            State::Draining(timer) => self.timers.cancel(timer),
            State::Ended => return,
        }
        if let Some(error) = last {
            entry.mailbox.push(Err(Box::new(error)), &mut self.stats);
        }
        if entry.is_finished() {
            self.subscriptions.awaited.remove(&sid);
        }
        self.stop_pausing_for(sid);
        self.ready.signal(Kind::Subscription.token(sid.0));
    }

    /// Ends a subscription here and on the server.
    pub(super) fn stop_subscription(&mut self, sid: Sid) {
        if self.state_of(sid) == State::Live {
            self.queue_unsub(sid, None);
        }
        self.end_subscription(sid, None);
    }

    /// Ends the drains that waited for a socket which is gone.
    pub(super) fn cut_drains(&mut self, reason: &Error) {
        for sid in self.subscriptions.sids() {
            if let State::Draining(_) = self.state_of(sid) {
                self.cut_drain(sid, reason.clone());
            }
        }
    }

    pub(super) fn cut_drain(&mut self, sid: Sid, reason: Error) {
        self.phase.note_trouble(&reason);
        self.end_subscription(sid, Some(reason));
    }

    fn start_drain(&mut self, sid: Sid) {
        if self.state_of(sid) != State::Live {
            return;
        }
        if !self.is_connected() {
            return self.end_subscription(sid, None);
        }
        self.queue_ping(Purpose::Drained(sid), |out| write_unsub(sid, None, out));
        let timer = self
            .timers
            .after(self.config.drain_timeout, Due::Drain(sid));
        let entry = self.subscriptions.entries.entry(sid);
        entry.and_modify(|entry| entry.state = State::Draining(timer));
    }

    fn state_of(&self, sid: Sid) -> State {
        let entry = self.subscriptions.entries.get(&sid);
        entry.map_or(State::Ended, |entry| entry.state)
    }

    fn queue_unsub(&mut self, sid: Sid, max: Option<u64>) {
        if self.is_connected() {
            let write = |batch: &mut exuvia_link::Batch| write_unsub(sid, max, batch.bytes());
            self.outbox.push(Tag::Unsubscribe, write);
        }
    }

    fn stop_pausing_for(&mut self, sid: Sid) {
        if self.subscriptions.full.remove(&sid) && !self.subscriptions.pause_reads() {
            self.timers.after(Duration::ZERO, Due::ResumeReading);
        }
    }
}

fn write_unsub(sid: Sid, max: Option<u64>, out: &mut Vec<u8>) {
    let sid = &sid.token();
    ClientOp::Unsub(Unsub { sid, max }).encode_unchecked(out);
}
