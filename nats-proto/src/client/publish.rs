//! The way out: into the outbox, through the gate, and to a socket.

use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::parts::Timer;
use exuvia_link::{Body, Instant, Operation, Outbound, Step, done};

use super::{Client, Due, Purpose, Tag};
use crate::codec::{ClientOp, Limits, Pub, ServerInfo};
use crate::{Error, Event, Message, Received};

/// A steady publisher in a long outage loses messages all the time, and must not flood the log.
const ANNOUNCE_EVERY: Duration = Duration::from_secs(1);

/// Publishes a message, waiting for room in the outbox if need be.
///
/// Success means that the message is accepted, and [`Flush`](super::Flush) tells whether the
/// server got it. A publish that fails or is cancelled is never sent.
#[derive(Debug)]
#[must_use = "nothing happens until it is advanced"]
pub struct Publish<'a> {
    /// `None` is an answer with nowhere to go.
    message: Option<Message<'a>>,
    pub(super) room: RoomWait,
}

impl<'a> Publish<'a> {
    /// Publishes `message`.
    #[inline]
    pub fn new(message: Message<'a>) -> Self {
        Self {
            message: Some(message),
            room: RoomWait::default(),
        }
    }

    /// Answers `request`.
    #[inline]
    pub fn reply(request: &'a Received, body: impl Into<Body<'a>>) -> Self {
        Self {
            message: request.response(body).ok(),
            room: RoomWait::default(),
        }
    }
}

impl Operation<Client> for Publish<'_> {
    type Output = Result<(), Error>;

    #[inline(always)]
    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        let Some(message) = &self.message else {
            return Step::Done(Err(Error::NoReplySubject));
        };
        match client.publish_message(message) {
            Ok(()) => {
                self.room.leave(client);
                Step::Done(Ok(()))
            }
            Err(Error::OutboxFull { .. }) => self.room.give_up(client).map(Err),
            Err(error) => {
                self.room.leave(client);
                Step::Done(Err(error))
            }
        }
    }

    fn cancel(&mut self, client: &mut Client) {
        self.room.leave(client);
    }

    #[inline]
    fn weight(&self) -> usize {
        self.message.as_ref().map_or(0, Message::weight)
    }
}

/// The deadline of a call that found the outbox full.
#[derive(Debug, Default)]
pub(crate) struct RoomWait(Option<Timer>);

impl RoomWait {
    /// Done once `limit` has passed since the first call.
    pub(super) fn wait(&mut self, client: &mut Client, limit: Duration) -> Step<()> {
        (self.0).get_or_insert_with(|| client.timers.after(limit, Due::Room));
        if self.has_expired(client) {
            Step::Done(())
        } else {
            Step::Wait(Client::ROOM)
        }
    }

    /// Done, with the error, once a publish has waited as long as it may.
    #[cold]
    pub(crate) fn give_up(&mut self, client: &mut Client) -> Step<Error> {
        let waited = client.config.room_timeout;
        done!(self.wait(client, waited));
        Step::Done(Error::OutboxFull { waited })
    }

    pub(super) fn has_expired(&self, client: &Client) -> bool {
        (self.0).is_some_and(|timer| client.timers.deadline(timer).is_none())
    }

    /// Ends the wait, and gives its deadline if that had started to run.
    #[inline(always)]
    pub(crate) fn leave(&mut self, client: &mut Client) -> Option<Instant> {
        self.0?;
        self.stop_timer(client)
    }

    #[cold]
    fn stop_timer(&mut self, client: &mut Client) -> Option<Instant> {
        let timer = self.0.take()?;
        let deadline = client.timers.deadline(timer);
        client.timers.cancel(timer);
        deadline.filter(|deadline| *deadline != Instant::NEVER)
    }
}

/// What a server must allow for a message, which is checked again when it goes to a socket.
#[derive(Clone, Copy, Debug)]
pub(super) struct Needs {
    payload: u32,
    headers: bool,
}

impl Needs {
    pub(super) const LARGEST: usize = u32::MAX as usize;

    #[inline(always)]
    fn check(self, limits: Limits, info: Option<&ServerInfo>) -> Result<(), Error> {
        if self.headers && info.is_some_and(|info| !info.headers) {
            return Err(Error::HeadersUnsupported);
        }
        Ok(limits.check_payload(self.payload as usize)?)
    }
}

/// Dropped publishes that no event has told of yet.
#[derive(Debug, Default)]
pub(super) struct Unsent {
    pending: Option<(u64, Error)>,
    quiet_until: Timer,
}

impl Client {
    /// Accepts a message with no headers, as [`publish_message`](Self::publish_message) does.
    #[inline]
    pub fn publish<'a>(
        &mut self,
        subject: &'a (impl AsRef<[u8]> + ?Sized),
        body: impl Into<Body<'a>>,
    ) -> Result<(), Error> {
        self.publish_message(&Message::new(subject, body))
    }

    /// Answers `request`, as [`publish_message`](Self::publish_message) does.
    pub fn reply<'a>(
        &mut self,
        request: &'a Received,
        body: impl Into<Body<'a>>,
    ) -> Result<(), Error> {
        self.publish_message(&request.response(body)?)
    }

    /// Accepts `message` for sending, during an outage too. It never waits: after
    /// [`Error::OutboxFull`], try again when [`ROOM`](Self::ROOM) is ready, or use a [`Publish`].
    #[inline(always)]
    pub fn publish_message(&mut self, message: &Message<'_>) -> Result<(), Error> {
        let publish = message.as_pub();
        let needs = self.admit(&publish)?;
        self.outbox.push(
            Tag::Publish(needs),
            #[inline(always)]
            |batch| message.write(publish, batch),
        );
        self.ledger.accept();
        Ok(())
    }

    /// Checks that `publish` may enter the outbox now.
    #[inline(always)]
    pub(super) fn admit(&self, publish: &Pub<'_>) -> Result<Needs, Error> {
        if !(self.phase.takes_publishes() && self.is_connected()) {
            self.check_gate()?;
        }
        let line = publish.line();
        line.check(self.limits)?;
        let needs = Needs {
            payload: line.sizes.total() as u32,
            headers: publish.headers.is_some(),
        };
        needs.check(self.limits, self.info.as_ref())?;
        if !self.outbox.has_room() {
            let waited = Duration::ZERO;
            return Err(Error::OutboxFull { waited });
        }
        Ok(needs)
    }

    #[cold]
    pub(super) fn check_gate(&self) -> Result<(), Error> {
        if !self.phase.takes_publishes() {
            Err(self.end_reason())
        } else if self.config.gate.is_zero() && !self.is_connected() {
            Err(self.not_connected())
        } else {
            Ok(())
        }
    }

    /// Queues `lines` and a `PING` behind the publishes so far, and returns their size.
    pub(super) fn queue_ping(
        &mut self,
        purpose: Purpose,
        lines: impl FnOnce(&mut Vec<u8>),
    ) -> usize {
        self.outbox.push(Tag::Ping(purpose), |batch| {
            lines(batch.bytes());
            ClientOp::Ping.encode_unchecked(batch.bytes());
        })
    }

    /// Notes that a queued request or flush of `len` bytes has ended.
    pub(super) fn withdraw(&mut self, len: usize) {
        let was_full = !self.outbox.has_room();
        self.outbox.withdraw(len, |tag| match *tag {
            Tag::Request(_, id) => self.routes.is_open(id),
            Tag::Ping(Purpose::Flush(id)) => self.flushes.is_open(id),
            _ => true,
        });
        if was_full && self.outbox.has_room() {
            self.ready.signal(Self::ROOM);
        }
    }

    pub(super) fn transmit_outbox(&mut self, now: Instant, outbound: &mut Outbound) {
        let usable = |it: &&mut super::Session| it.connection.is_up() && it.leaving.is_none();
        let Some(session) = self.session.as_mut().filter(usable) else {
            return;
        };
        let was_full = !self.outbox.has_room();
        let (limits, info, handed) = (self.limits, self.info.as_ref(), self.ledger.handed);
        let (mut publishes, mut requests, mut refused) = (0, 0, Vec::new());
        self.outbox.transmit(
            outbound,
            #[inline(always)]
            |tag| {
                if let Tag::Publish(needs) | Tag::Request(needs, _) = *tag
                    && let Err(reason) = needs.check(limits, info)
                {
                    refused.push((*tag, reason));
                    return false;
                }
                match *tag {
                    Tag::Publish(_) => publishes += 1,
                    Tag::Request(_, id) if self.routes.hand_over(id) => {
                        session.last_request = id;
                        requests += 1;
                    }
                    Tag::Request(..) => return false,
                    Tag::Ack | Tag::Hint => requests += 1,
                    Tag::Unsubscribe => {}
                    Tag::Ping(purpose) => {
                        if let Purpose::Flush(id) = purpose {
                            self.flushes.hand_over(id);
                        }
                        session.pinged(purpose, now, handed + publishes);
                    }
                }
                true
            },
        );
        session.stalled = !self.outbox.is_empty();
        self.ledger.hand_over(publishes);
        self.stats.messages_sent += publishes + requests;
        for (tag, reason) in refused {
            self.drop_frame(tag, reason);
        }
        if was_full && self.outbox.has_room() {
            self.ready.signal(Self::ROOM);
        }
    }

    pub(super) fn gate_deadline(&self) -> Option<Instant> {
        if self.is_connected() || self.outbox.is_empty() {
            None
        } else if self.outbox.needs_stamp() {
            Some(Instant::ZERO)
        } else {
            Some(self.outbox.waiting_since()? + self.config.gate)
        }
    }

    /// During an outage, starts the wait of new frames and drops those that have waited too long.
    pub(super) fn run_gate(&mut self, now: Instant) {
        if self.is_connected() {
            return;
        }
        self.outbox.stamp(now);
        if self.gate_deadline().is_none_or(|deadline| deadline > now) {
            return;
        }
        let gate = self.config.gate;
        let cutoff = Instant::ZERO + now.since_origin().saturating_sub(gate);
        let (mut publishes, mut others) = (0, Vec::new());
        self.outbox.expire(cutoff, |tag| {
            match *tag {
                Tag::Publish(_) => publishes += 1,
                // A request has a deadline of its own.
                Tag::Request(_, id) if !gate.is_zero() => return self.routes.is_open(id),
                other => others.push(other),
            }
            false
        });
        self.drop_publishes(publishes, self.not_connected());
        for tag in others {
            self.drop_frame(tag, self.not_connected());
        }
        if publishes > 0 {
            self.fail_decided_flushes();
        }
        self.ready.signal(Self::ROOM);
    }

    pub(super) fn announce_unsent(&mut self) {
        if let Some((count, reason)) = self.unsent.pending.take() {
            self.announce(Event::Unsent { count, reason });
            self.unsent.quiet_until = self.timers.after(ANNOUNCE_EVERY, Due::AnnounceUnsent);
        }
    }

    pub(super) fn drop_publishes(&mut self, count: u64, reason: Error) {
        if count == 0 {
            return;
        }
        self.ledger.discard(count, reason.clone());
        let earlier = self.unsent.pending.take().map_or(0, |(count, _)| count);
        self.unsent.pending = Some((earlier + count, reason));
        if self.timers.deadline(self.unsent.quiet_until).is_none() {
            self.announce_unsent();
        }
    }

    pub(super) fn not_connected(&self) -> Error {
        Error::NotConnected {
            waited: self.config.gate,
            cause: self.supervisor.last_cause().clone(),
        }
    }

    fn drop_frame(&mut self, tag: Tag, reason: Error) {
        match tag {
            Tag::Publish(_) => self.drop_publishes(1, reason),
            Tag::Request(_, id) => self.finish_request(id, Some(reason)),
            Tag::Ping(Purpose::Flush(id)) => self.finish_flush(id, Err(reason)),
            Tag::Ack => {
                self.stats.drops += 1;
                self.unsent_acks += u64::from(!self.phase.is_open());
            }
            Tag::Hint => self.stats.drops += 1,
            Tag::Ping(_) | Tag::Unsubscribe => {}
        }
    }
}
