//! Publishers: accepting messages, the gate and deadlines.

use alloc::collections::VecDeque;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::mem;

use exuvia_link::parts::{Place, Stored, Timer, Window};
use exuvia_link::{Cause, Failures, Halt, PublishLimits, Step, Token, earliest};
use slotmap::SlotMap;

use super::blame::Proven;
use super::flight::Flight;
use super::lease::Lease;
use super::stuck::Streak;
use super::{Client, Confirm, ConfirmMark, Due, Kind, Owner};
use crate::codec::method::ConfirmSelect;
use crate::connection::Request;
use crate::{Confirmed, Encoded, Error, Event, Invalid, Message, PublishError, Reason};

slotmap::new_key_type! {
    /// Names a publisher: an ordered stream of messages with a channel of its own.
    pub struct PublisherId;
}

#[derive(Debug, Default)]
pub(super) struct Publishers {
    pub(super) slots: SlotMap<PublisherId, Publisher>,
    /// Those that have changed since the driver last gave the time.
    touched: Vec<PublisherId>,
    /// Those that may have something to send, taken in turn.
    pub(super) sendable: VecDeque<PublisherId>,
    pub(super) proven: Proven,
    /// Whether messages go one at a time over the whole connection, as one of them may close it.
    pub(super) quarantine: bool,
    /// What closed publishers left unreported.
    unreported: Failures<PublishError>,
}

#[derive(Debug)]
pub(super) struct Publisher {
    pub(super) window: Window<Confirmed, PublishError>,
    pub(super) mark: ConfirmMark,
    pub(super) lease: Lease,
    pub(super) flight: Flight,
    pub(super) streak: Option<Streak>,
    timer: Timer,
    pub(super) closed: bool,
    touched: bool,
    pub(super) sendable: bool,
}

impl Client {
    /// Makes a publisher, with the client's limits unless it is given its own.
    pub fn publisher(&mut self, limits: Option<PublishLimits>) -> PublisherId {
        let limits = limits.unwrap_or(self.config.publish);
        let id = self.publishers.slots.insert_with_key(|id| Publisher {
            window: Window::new(limits, Kind::Publisher.token(id)),
            mark: ConfirmMark::default(),
            lease: Lease::default(),
            flight: Flight::default(),
            streak: None,
            timer: Timer::default(),
            closed: false,
            touched: false,
            sendable: false,
        });
        self.refresh_gate(id);
        self.acquire(Owner::Publisher(id));
        id
    }

    /// Frees a publisher once its publishes are settled and their [`Confirm`]s are done with.
    /// Failures that no flush has reported are then left for the client's close.
    pub fn close_publisher(&mut self, id: PublisherId) {
        if let Some(publisher) = self.publishers.get_mut(id) {
            publisher.closed = true;
            self.ready.signal(id.token());
            self.publishers.touch(id);
        }
    }

    /// Queues `message`. If the publisher is full, nothing happens and the token names it:
    /// [`ops::enqueue`](crate::ops::enqueue) is the same with a deadline on that wait.
    #[inline]
    pub fn publish(
        &mut self,
        id: PublisherId,
        message: &Message<'_>,
    ) -> Step<Result<Confirm, PublishError>> {
        self.admit(id, message, None)
    }

    /// Like [`publish`](Self::publish). While it waits, `place` holds the time of the call.
    #[inline(always)]
    pub(crate) fn admit(
        &mut self,
        id: PublisherId,
        message: &Message<'_>,
        mut place: Option<&mut Option<Place>>,
    ) -> Step<Result<Confirm, PublishError>> {
        let (running, frame_max) = (self.is_running(), self.frame_max());
        let refuse = |reason| Step::Done(Err(PublishError::new(reason, message.clone(), 0)));
        let publisher = self.publishers.get_mut(id);
        let Some(publisher) = publisher.filter(|it| running && !it.closed) else {
            return refuse(Reason::NotSent(Halt::Closed));
        };
        let window = &mut publisher.window;
        let pushed = match window.admit(place.as_deref_mut()) {
            Step::Wait(token) => {
                self.publishers.touch(id);
                return Step::Wait(token);
            }
            Step::Done(Err(expiry)) => Err(Reason::NotSent(expiry.into())),
            Step::Done(Ok(())) => {
                let chained = message.chained();
                let is_chained = chained.is_some();
                let pushed = window.push(
                    chained,
                    #[inline(always)]
                    |out| message.encode(is_chained, frame_max, out),
                );
                pushed.map_err(Reason::Invalid)
            }
        };
        if let Some(place) = place.and_then(Option::take) {
            window.leave(place, pushed.as_ref().ok().copied());
        }
        if !mem::replace(&mut publisher.touched, true) {
            self.publishers.touched.push(id);
        }
        match pushed {
            Ok(number) => Step::Done(Ok(Confirm::new(id, number))),
            Err(reason) => refuse(reason),
        }
    }

    pub(crate) fn leave_place(&mut self, id: PublisherId, place: Place) {
        if let Some(publisher) = self.publishers.get_mut(id) {
            publisher.window.leave(place, None);
        }
    }

    /// Waits for the publishes before `end`, which the first call sets to all so far.
    pub(crate) fn poll_flush(
        &mut self,
        id: PublisherId,
        end: &mut Option<u64>,
    ) -> Step<Result<(), Error>> {
        let Some(Publisher { window, .. }) = self.publishers.get_mut(id) else {
            return Step::Done(Err(Error::Closed));
        };
        let end = *end.get_or_insert(window.next_id());
        window.poll_flush(end).map(|result| Ok(result?))
    }

    /// Decides whether a publisher's gate is open. Nothing else does.
    pub(super) fn refresh_gate(&mut self, id: PublisherId) {
        let obstacle = self.obstacle();
        let Some(Publisher { window, lease, .. }) = self.publishers.get_mut(id) else {
            return;
        };
        let flowing = |life| {
            self.connection
                .as_ref()
                .is_some_and(|it| it.is_flowing(life))
        };
        match (obstacle, lease.ready(), &lease.refusal) {
            (Some(cause), ..) => window.shut(self.now, cause),
            (None, Some(life), _) if flowing(life) => window.open(),
            (None, Some(_), _) => window.shut(self.now, Cause::Blocked("channel.flow".into())),
            (None, None, Some(error)) => window.shut(self.now, cause_of(error)),
            // A channel is being opened on a good connection, which is no outage in itself.
            (None, None, None) => window.await_channel(self.now),
        }
        if window.refusal().is_some() {
            self.ready.signal(id.token());
        }
        self.publishers.touch(id);
    }

    pub(super) fn refresh_gates(&mut self) {
        for id in self.publishers.ids() {
            self.refresh_gate(id);
        }
    }

    pub(super) fn resume_publishers(&mut self) {
        for id in self.publishers.ids() {
            self.acquire(Owner::Publisher(id));
        }
    }

    /// Wakes whoever waits for room, to find that the client is closing.
    pub(super) fn wake_publishers(&mut self) {
        for id in self.publishers.slots.keys() {
            self.ready.signal(id.token());
        }
    }

    pub(super) fn publisher_setup(
        &self,
        id: PublisherId,
        step: u8,
    ) -> Option<Result<Request, Invalid>> {
        match step {
            0 => Some(Request::new(ConfirmSelect::default())),
            1 if self.rpc.is(id) => Some(super::rpc::consume_replies()),
            _ => None,
        }
    }

    /// Starts the deadlines of new publishes, and lists the publishers that have some to send.
    #[inline]
    pub(super) fn tick_publishers(&mut self) {
        while let Some(id) = self.publishers.touched.pop() {
            self.tick_publisher(id);
        }
    }

    pub(super) fn publisher_due(&mut self, id: PublisherId) {
        let mut unconfirmed = false;
        while let Some(publisher) = self.publishers.get_mut(id) {
            publisher.window.expire_places(self.now, &mut self.ready);
            let Some((number, expiry)) = publisher.window.expired(self.now) else {
                break;
            };
            unconfirmed |= self.halt_publish(id, number, expiry.into());
        }
        if unconfirmed {
            self.unconfirmed(id);
        }
        self.publishers.touch(id);
    }

    /// Settles a publish as failed, for the reason that follows from how often it was sent.
    pub(super) fn fail_publish(
        &mut self,
        id: PublisherId,
        number: u64,
        reason: impl FnOnce(u8) -> Reason,
    ) {
        let describe = |stored: Stored<'_>| {
            let message = Encoded::from(&stored).to_message();
            PublishError::new(reason(stored.sends), message, stored.sends)
        };
        self.publishers.touch(id);
        let Some(Publisher { window, .. }) = self.publishers.get_mut(id) else {
            return;
        };
        if !self.rpc.is(id) {
            return window.fail(number, describe, &mut self.ready);
        }
        if let Some(error) = window.get(number).map(describe) {
            // The failure goes to the request's caller, so the window is to keep none.
            window.confirm(number, None, &mut self.ready);
            self.request_failed(number, error);
        }
    }

    /// Fails what is unsettled, and returns every failure that nobody has been told of.
    pub(super) fn end_publishers(&mut self) -> Failures<PublishError> {
        let mut unreported = mem::take(&mut self.publishers.unreported);
        for id in self.publishers.ids() {
            while let Some(publisher) = self.publishers.get(id).filter(|it| !it.window.is_empty()) {
                self.halt_publish(id, publisher.window.first_id(), Halt::Closed);
            }
            if let Some(Publisher { window, .. }) = self.publishers.get(id) {
                unreported.merge(window.unreported());
            }
        }
        self.wake_publishers();
        self.tick_publishers();
        unreported
    }

    /// Returns whether the publish was in flight.
    fn halt_publish(&mut self, id: PublisherId, number: u64, halt: Halt) -> bool {
        let publisher = self.publishers.get_mut(id);
        let in_flight = publisher.is_some_and(|it| it.flight.expire(number, it.window.first_id()));
        self.fail_publish(id, number, |sends| Reason::halted(halt, sends));
        in_flight
    }

    fn tick_publisher(&mut self, id: PublisherId) {
        let Some(publisher) = self.publishers.slots.get_mut(id) else {
            return;
        };
        publisher.touched = false;
        let window = &mut publisher.window;
        window.tick(self.now);
        if window.has_only_plain_outcomes() {
            publisher.mark.set(window.first_id());
        }
        if let Some(due) = earliest([window.deadline(), window.place_deadline()])
            && self
                .timers
                .deadline(publisher.timer)
                .is_none_or(|set| due < set)
        {
            self.timers.cancel(publisher.timer);
            publisher.timer = self.timers.at(due, Due::Publisher(id));
        }
        if window.next_queued().is_some() && !mem::replace(&mut publisher.sendable, true) {
            self.publishers.sendable.push_back(id);
        }
        let unnoticed = window.take_unnoticed();
        if publisher.closed && window.is_finished() {
            self.publishers.unreported.merge(window.unreported());
            self.timers.cancel(publisher.timer);
            self.release(Owner::Publisher(id));
            self.publishers.slots.remove(id);
        }
        if let Some(error) = unnoticed.filter(|_| !self.link.has_ended()) {
            self.emit(Event::PublishFailed(error));
        }
    }
}

impl PublisherId {
    /// The token that names this publisher when it has room again.
    pub fn token(self) -> Token {
        Kind::Publisher.token(self)
    }
}

impl Publishers {
    #[inline]
    pub(super) fn get(&self, id: PublisherId) -> Option<&Publisher> {
        self.slots.get(id)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: PublisherId) -> Option<&mut Publisher> {
        self.slots.get_mut(id)
    }

    pub(super) fn ids(&self) -> Vec<PublisherId> {
        self.slots.keys().collect()
    }

    #[inline]
    pub(super) fn touch(&mut self, id: PublisherId) {
        if self
            .get_mut(id)
            .is_some_and(|it| !mem::replace(&mut it.touched, true))
        {
            self.touched.push(id);
        }
    }

    #[inline]
    pub(super) fn are_touched(&self) -> bool {
        !self.touched.is_empty()
    }

    pub(super) fn are_settled(&self) -> bool {
        self.slots.values().all(|it| it.window.is_empty())
    }

    pub(super) fn in_flight(&self) -> usize {
        self.slots.values().map(|it| it.window.in_flight()).sum()
    }

    pub(super) fn bytes(&self) -> usize {
        self.slots.values().map(|it| it.window.bytes()).sum()
    }
}

fn cause_of(error: &Error) -> Cause {
    match error {
        Error::Broker(error) => error.clone().into(),
        other => Cause::Io(other.to_string()),
    }
}
