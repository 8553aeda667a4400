//! A client's publishers and consumers, and when each of them runs.
//!
//! Calls and input only change state and mark their owner as due. Whatever needs the time or the
//! socket happens in [`State::run`], at the driver's next turn.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::mem;

use exuvia_link::parts::{Timer, Timers};
use exuvia_link::{Inbound, Instant, Outbound};

use super::consume::Consumer;
use super::publish::Sender;
use crate::client::{Fence, Io, Item, News};
use crate::codec::Sid;
use crate::connection::Run;

#[derive(Debug, Default)]
pub(crate) struct State {
    slots: BTreeMap<Sid, Box<Slot>>,
    due: Vec<Sid>,
    timers: Timers<Sid>,
    /// The publishers that have more for the socket, in the order of their turns.
    sending: VecDeque<Sid>,
    /// Failed publishes that no flush reported before their publisher was gone.
    unreported: u64,
}

#[derive(Debug)]
struct Slot {
    member: Member,
    is_due: bool,
    is_sending: bool,
    timer: Timer,
}

#[derive(Debug)]
pub(super) enum Member {
    Sender(Box<Sender>),
    Consumer(Box<Consumer>),
}

impl State {
    pub(super) fn add(&mut self, sid: Sid, member: Member) {
        let slot = Slot {
            member,
            is_due: false,
            is_sending: false,
            timer: Timer::default(),
        };
        self.slots.insert(sid, Box::new(slot));
        self.with(sid, |_| Some(()));
    }

    /// Runs `change` on a member, which is due afterwards if it has something to do.
    #[inline(always)]
    fn with<T>(&mut self, sid: Sid, change: impl FnOnce(&mut Member) -> Option<T>) -> Option<T> {
        let slot = self.slots.get_mut(&sid)?;
        let result = change(&mut slot.member);
        if !slot.is_due && slot.member.wants_turn() {
            slot.is_due = true;
            self.due.push(sid);
        }
        result
    }

    #[inline(always)]
    pub(super) fn sender<T>(
        &mut self,
        sid: Sid,
        change: impl FnOnce(&mut Sender) -> T,
    ) -> Option<T> {
        self.with(
            sid,
            #[inline(always)]
            |member| match member {
                Member::Sender(sender) => Some(change(sender)),
                Member::Consumer(_) => None,
            },
        )
    }

    /// A publisher, for a change that gives it nothing to do.
    #[inline(always)]
    pub(super) fn sender_mut(&mut self, sid: Sid) -> Option<&mut Sender> {
        match &mut self.slots.get_mut(&sid)?.member {
            Member::Sender(sender) => Some(sender),
            Member::Consumer(_) => None,
        }
    }

    #[inline(always)]
    pub(super) fn consumer<T>(
        &mut self,
        sid: Sid,
        change: impl FnOnce(&mut Consumer) -> T,
    ) -> Option<T> {
        self.with(sid, |member| match member {
            Member::Consumer(consumer) => Some(change(consumer)),
            Member::Sender(_) => None,
        })
    }

    #[inline(always)]
    pub(crate) fn owns(&self, sid: Sid) -> bool {
        self.slots.contains_key(&Io::owner(sid))
    }

    pub(crate) fn deliver(&mut self, now: Instant, sid: Sid, item: Item, io: &mut Io<'_>) {
        self.with(Io::owner(sid), |member| {
            match member {
                Member::Sender(sender) => sender.handle_reply(now, item, io),
                Member::Consumer(consumer) => consumer.handle_item(now, item, io),
            }
            Some(())
        });
    }

    /// Delivers the messages for `sid` at the front of `inbound`, as far as that is routine.
    pub(crate) fn deliver_run(
        &mut self,
        now: Instant,
        sid: Sid,
        (mut run, inbound): (Run, &mut Inbound),
        io: &mut Io<'_>,
    ) {
        self.with(Io::owner(sid), |member| {
            match member {
                Member::Sender(sender) => {
                    while let Some((reply, length)) = run.peek(inbound)
                        && sender.confirm(reply.subject, reply.body, io)
                    {
                        inbound.consume(length);
                        io.stats.messages_received += 1;
                    }
                }
                Member::Consumer(consumer) => {
                    while let Some(message) = run.next(inbound, usize::MAX) {
                        consumer.handle_item(now, Ok(message), io);
                        io.stats.messages_received += 1;
                    }
                }
            }
            Some(())
        });
    }

    pub(crate) fn handle_pong(&mut self, now: Instant, sid: Sid, fence: Fence, io: &mut Io<'_>) {
        self.sender(sid, |sender| sender.handle_pong(now));
        self.consumer(sid, |consumer| consumer.handle_pong(now, fence, io));
    }

    pub(crate) fn refuse_subscription(&mut self, sid: Sid, reason: &crate::Error, io: &mut Io<'_>) {
        let sid = Io::owner(sid);
        self.sender(sid, |sender| sender.refuse_inbox(reason));
        self.consumer(sid, |consumer| consumer.fail(reason.clone().into(), io));
    }

    /// Returns whether the denied publish was JetStream's own.
    pub(crate) fn deny(&mut self, subject: &[u8], reason: &crate::Error, io: &mut Io<'_>) -> bool {
        let mut deny = |member: &mut Member| match member {
            Member::Sender(sender) => Some(sender.deny(subject, reason, io)),
            Member::Consumer(consumer) => Some(consumer.deny(subject, reason, io)),
        };
        let mut sids = self.sids().into_iter();
        sids.any(|sid| self.with(sid, &mut deny) == Some(true)) || subject.starts_with(b"$JS.ACK.")
    }

    pub(crate) fn tell(&mut self, news: News<'_>, io: &mut Io<'_>) {
        for sid in self.sids() {
            self.sender(sid, |sender| sender.handle_news(news, io));
            self.consumer(sid, |consumer| consumer.handle_news(news, io));
        }
    }

    #[inline]
    pub(crate) fn run(&mut self, now: Instant, io: &mut Io<'_>) {
        while let Some(sid) = self.timers.pop(now) {
            self.due.push(sid);
        }
        let mut due = mem::take(&mut self.due);
        for sid in due.drain(..) {
            let Some(slot) = self.slots.get_mut(&sid) else {
                continue;
            };
            slot.is_due = false;
            match &mut slot.member {
                Member::Consumer(consumer) => consumer.run(now, io),
                Member::Sender(sender) => {
                    sender.run(now, io);
                    if sender.has_output() && !mem::replace(&mut slot.is_sending, true) {
                        self.sending.push_back(sid);
                    }
                }
            }
            self.review(sid, io);
        }
        self.due = due;
    }

    /// Gives `outbound` about `budget` bytes of publishes at most.
    #[inline]
    pub(crate) fn transmit(
        &mut self,
        now: Instant,
        outbound: &mut Outbound,
        mut budget: usize,
        io: &mut Io<'_>,
    ) {
        while budget > 0
            && let Some(sid) = self.sending.pop_front()
        {
            if let Some(slot) = self.slots.get_mut(&sid)
                && let Member::Sender(sender) = &mut slot.member
            {
                sender.transmit(now, outbound.tail(), &mut budget, io);
                slot.is_sending = sender.has_output();
                self.sending.extend(slot.is_sending.then_some(sid));
                self.review(sid, io);
            }
        }
    }

    #[inline]
    pub(crate) fn has_output(&self) -> bool {
        !self.sending.is_empty()
    }

    #[inline]
    pub(crate) fn is_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.is_due()
            .then_some(Instant::ZERO)
            .or(self.timers.next())
    }

    /// Set if there are consumers, each can do without reads until then, and no publish waits.
    pub(crate) fn rest_until(&self) -> Option<Instant> {
        let mut rests = self.consumers().map(Consumer::rest_until);
        let first = rests.next()??;
        let until = rests.try_fold(first, |until, other| Some(until.min(other?)))?;
        (!self.any_unsettled()).then_some(until)
    }

    pub(crate) fn any_in_flight(&self) -> bool {
        self.senders().any(Sender::any_in_flight)
    }

    pub(crate) fn any_unsettled(&self) -> bool {
        self.senders().any(Sender::any_unsettled)
    }

    /// Whether a drain of the client still waits for a consumer or its reader.
    pub(crate) fn any_awaited(&self) -> bool {
        self.consumers().any(Consumer::is_awaited)
    }

    /// Changes whenever a reader takes a step.
    pub(crate) fn progress(&self) -> usize {
        self.consumers()
            .map(Consumer::progress)
            .fold(0, usize::wrapping_add)
    }

    /// Ends everything, and counts the failed publishes that nobody has been told of.
    pub(crate) fn end(&mut self, reason: &crate::Error, io: &mut Io<'_>) -> u64 {
        self.tell(News::Ended(reason), io);
        (self.timers, self.sending) = Default::default();
        self.unreported + self.senders().map(Sender::unreported).sum::<u64>()
    }

    /// Removes a member that has no more use, or else sets its timer. One that is set for too
    /// early is left, since most deadlines move on long before they come.
    fn review(&mut self, sid: Sid, io: &mut Io<'_>) {
        let Some(slot) = self.slots.get_mut(&sid) else {
            return;
        };
        let deadline = match &mut slot.member {
            Member::Sender(sender) if sender.is_spent() => {
                self.unreported += sender.retire(io);
                return self.remove(sid);
            }
            Member::Consumer(consumer) if consumer.is_spent() => return self.remove(sid),
            Member::Sender(sender) => sender.deadline(),
            Member::Consumer(consumer) => consumer.deadline(),
        };
        let armed = self.timers.deadline(slot.timer).unwrap_or(Instant::NEVER);
        if let Some(deadline) = deadline.filter(|deadline| *deadline < armed) {
            self.timers.cancel(slot.timer);
            slot.timer = self.timers.at(deadline, sid);
        }
    }

    fn remove(&mut self, sid: Sid) {
        if let Some(slot) = self.slots.remove(&sid) {
            self.timers.cancel(slot.timer);
        }
    }

    fn sids(&self) -> Vec<Sid> {
        self.slots.keys().copied().collect()
    }

    fn senders(&self) -> impl Iterator<Item = &Sender> {
        self.slots.values().filter_map(|slot| match &slot.member {
            Member::Sender(sender) => Some(&**sender),
            Member::Consumer(_) => None,
        })
    }

    fn consumers(&self) -> impl Iterator<Item = &Consumer> {
        self.slots.values().filter_map(|slot| match &slot.member {
            Member::Consumer(consumer) => Some(&**consumer),
            Member::Sender(_) => None,
        })
    }
}

impl Member {
    #[inline(always)]
    fn wants_turn(&self) -> bool {
        match self {
            Self::Sender(sender) => sender.wants_turn(),
            Self::Consumer(consumer) => consumer.wants_turn(),
        }
    }
}
