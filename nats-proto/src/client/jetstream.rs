//! Where JetStream meets the core client: the hooks that the core calls, and what it lends.

use alloc::string::String;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use exuvia_link::parts::{EventLog, Outbox, Ready, Supervisor};
use exuvia_link::{Cause, Inbound, Instant, Operation, Outbound, Stats, Step, Token, done};

use super::publish::RoomWait;
use super::routes::RequestId;
use super::{Client, Item, Kind, Phase, Publish, Purpose, Request, Session, Tag};
use crate::codec::{CRLF, ClientOp, Limits, Pub, PubLine, ServerInfo, Sid, Sizes, Sub, Unsub};
use crate::connection::Run;
use crate::jetstream::{Notice, State};
use crate::url::Target;
use crate::{Config, Error, Event, Message, Received};

/// JetStream's part of a client.
#[derive(Debug, Default)]
pub(super) struct JetStream {
    state: State,
    /// It has sent something unanswered, which a close should see arrive.
    lingers: bool,
    /// A close waits for the `PONG` behind that.
    fenced: bool,
    /// What cancelled puts have left to do.
    #[cfg(feature = "object")]
    chores: Vec<crate::store::Job<()>>,
}

/// What happens to the client.
#[derive(Clone, Copy, Debug)]
pub(crate) enum News<'a> {
    Connected,
    /// A connection or an attempt has ended.
    Lost(Instant, &'a Cause),
    Draining,
    /// A drain stops waiting for readers.
    ReadersIdle,
    Closing,
    Ended(&'a Error),
}

/// What the answer to one of JetStream's pings proves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fence {
    /// Nothing is queued on the way to or from the server.
    Silence,
    /// No more messages come for a subscription.
    Drained,
    /// The server has the acks.
    Closed,
}

impl JetStream {
    #[inline(always)]
    pub(super) fn owns(&self, sid: Sid) -> bool {
        self.state.owns(sid)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.state.deadline()
    }

    pub(super) fn rest_until(&self) -> Option<Instant> {
        self.state.rest_until()
    }

    pub(super) fn any_in_flight(&self) -> bool {
        self.state.any_in_flight()
    }

    pub(super) fn holds_drain(&self) -> bool {
        self.state.any_awaited()
    }

    pub(super) fn holds_close(&self) -> bool {
        self.fenced || self.state.any_unsettled()
    }

    pub(super) fn progress(&self) -> usize {
        self.state.progress()
    }
}

impl Client {
    /// JetStream's state, and the rest of the client as it may use it.
    #[inline(always)]
    pub(crate) fn jetstream(&mut self) -> (&mut State, Io<'_>) {
        let io = Io {
            ready: &mut self.ready,
            stats: &mut self.stats,
            config: &self.config,
            supervisor: &mut self.supervisor,
            session: &mut self.session,
            phase: &self.phase,
            info: &self.info,
            limits: &self.limits,
            outbox: &mut self.outbox,
            events: &mut self.events,
            last_sid: &mut self.subscriptions.last,
            handed: &self.ledger.handed,
            lingers: &mut self.jetstream.lingers,
        };
        (&mut self.jetstream.state, io)
    }

    pub(crate) fn request_timeout(&self) -> Duration {
        self.config.request_timeout
    }

    pub(crate) fn check_open(&self) -> Result<(), Error> {
        self.phase
            .is_open()
            .then_some(())
            .ok_or_else(|| self.end_reason())
    }

    #[inline]
    pub(crate) fn check_acks(&self) -> Result<(), Error> {
        if self.phase.takes_publishes() && self.is_connected() {
            return Ok(());
        }
        self.check_gate()
    }

    #[inline]
    pub(super) fn jetstream_needs_driver(&self) -> bool {
        let state = &self.jetstream.state;
        let can_send =
            || (self.session.as_ref()).is_some_and(|it| it.connection.is_up() && it.takes_more());
        (state.is_due() && !self.supervisor.has_ended()) || (state.has_output() && can_send())
    }

    pub(super) fn deliver_to_jetstream(&mut self, now: Instant, sid: Sid, item: Item) {
        let (state, mut io) = self.jetstream();
        state.deliver(now, sid, item, &mut io);
    }

    #[inline(never)]
    pub(super) fn deliver_run_to_jetstream(
        &mut self,
        now: Instant,
        sid: Sid,
        run: Run,
        inbound: &mut Inbound,
    ) {
        let (state, mut io) = self.jetstream();
        state.deliver_run(now, sid, (run, inbound), &mut io);
    }

    #[inline]
    pub(super) fn run_jetstream(&mut self, now: Instant) {
        if !self.supervisor.has_ended() {
            let (state, mut io) = self.jetstream();
            state.run(now, &mut io);
            #[cfg(feature = "object")]
            for chore in mem::take(&mut self.jetstream.chores) {
                self.detach(chore);
            }
        }
    }

    /// Advances `chore` now, and at each turn of the driver until it is done.
    #[cfg(feature = "object")]
    pub(crate) fn detach(&mut self, mut chore: crate::store::Job<()>) {
        if let Step::Wait(_) = chore.advance(self) {
            self.jetstream.chores.push(chore);
        }
    }

    /// Transmits the windows, and then the outbox.
    #[inline]
    pub(super) fn transmit_with_jetstream(&mut self, now: Instant, outbound: &mut Outbound) {
        // Neither a busy window nor a busy outbox may starve the other.
        let share = if self.outbox.is_empty() { 1 } else { 2 };
        let (state, mut io) = self.jetstream();
        if state.has_output() && io.takes_requests() {
            state.transmit(now, outbound, outbound.room() / share, &mut io);
        }
        self.transmit_outbox(now, outbound);
        if let Some(session) = &mut self.session {
            session.stalled |= self.jetstream.state.has_output() && outbound.room() == 0;
        }
    }

    pub(super) fn tell_jetstream(&mut self, news: News<'_>) {
        let (state, mut io) = self.jetstream();
        state.tell(news, &mut io);
        match news {
            News::Lost(..) => self.jetstream.fenced = false,
            News::Closing if self.jetstream.lingers && self.is_connected() => {
                self.queue_ping(Purpose::JetStream(Sid(0), Fence::Closed), |_| {});
                self.jetstream.fenced = true;
            }
            _ => {}
        }
    }

    /// Fails if any publish to a stream has failed that nobody has been told of.
    pub(super) fn end_jetstream(&mut self, reason: &Error) -> Option<Error> {
        let (state, mut io) = self.jetstream();
        let count = state.end(reason, &mut io);
        (count > 0).then_some(Error::Unconfirmed(count))
    }

    pub(super) fn pass_fence(&mut self, now: Instant, sid: Sid, fence: Fence) {
        self.jetstream.fenced &= fence != Fence::Closed;
        let (state, mut io) = self.jetstream();
        state.handle_pong(now, sid, fence, &mut io);
    }

    pub(super) fn refuse_jetstream(&mut self, sid: Sid, reason: &Error) {
        let (state, mut io) = self.jetstream();
        state.refuse_subscription(sid, reason, &mut io);
    }

    /// Returns whether the denied publish was JetStream's.
    pub(super) fn deny_jetstream(&mut self, subject: &[u8], reason: &Error) -> bool {
        let (state, mut io) = self.jetstream();
        state.deny(subject, reason, &mut io)
    }
}

/// What JetStream may do to the client. Whatever it writes for the current socket goes ahead of
/// the outbox and is dropped with that socket, except what it [posts](Self::post).
pub(crate) struct Io<'a> {
    pub(crate) ready: &'a mut Ready,
    pub(crate) stats: &'a mut Stats,
    config: &'a Config,
    supervisor: &'a mut Supervisor<Target>,
    session: &'a mut Option<Session>,
    phase: &'a Phase,
    info: &'a Option<ServerInfo>,
    limits: &'a Limits,
    outbox: &'a mut Outbox<Tag>,
    events: &'a mut EventLog<Event>,
    last_sid: &'a mut u64,
    handed: &'a u64,
    lingers: &'a mut bool,
}

impl Io<'_> {
    #[inline]
    pub(crate) fn token(sid: Sid) -> Token {
        Kind::Subscription.token(sid.0)
    }

    /// Takes an even sid and its [`companion`](Self::companion).
    pub(crate) fn new_sid(&mut self) -> Sid {
        let sid = Sid((*self.last_sid + 1).next_multiple_of(2));
        *self.last_sid = Self::companion(sid).0;
        sid
    }

    pub(crate) fn companion(sid: Sid) -> Sid {
        Sid(sid.0 | 1)
    }

    #[inline(always)]
    pub(crate) fn owner(sid: Sid) -> Sid {
        Sid(sid.0 & !1)
    }

    pub(crate) fn new_inbox(&mut self) -> String {
        super::new_inbox(self.config, self.supervisor)
    }

    pub(crate) fn letters(&mut self, count: usize) -> String {
        super::letters(self.supervisor, count)
    }

    #[inline]
    pub(crate) fn is_connected(&self) -> bool {
        self.supervisor.is_up()
    }

    /// Whether there is a connection, and the client is not about to leave it.
    #[inline]
    pub(crate) fn takes_requests(&self) -> bool {
        (self.session.as_ref()).is_some_and(|it| it.connection.is_up() && it.leaving.is_none())
    }

    #[inline]
    pub(crate) fn takes_publishes(&self) -> bool {
        self.phase.takes_publishes()
    }

    pub(crate) fn drain_timeout(&self) -> Duration {
        self.config.drain_timeout
    }

    pub(crate) fn last_cause(&self) -> Cause {
        self.supervisor.last_cause().clone()
    }

    #[inline]
    pub(crate) fn limits(&self) -> Limits {
        *self.limits
    }

    pub(crate) fn info(&self) -> Option<&ServerInfo> {
        self.info.as_ref()
    }

    pub(crate) fn announce(&mut self, notice: Notice) {
        self.events.push(Event::JetStream(notice), self.ready);
    }

    pub(crate) fn subscribe(&mut self, sid: Sid, subject: &str, queue: Option<&str>) {
        let sub = Sub {
            subject: subject.as_bytes(),
            queue: queue.map(str::as_bytes),
            sid: &sid.token(),
        };
        // A bad inbox prefix is reported by the first request that it is the reply subject of.
        if sub.check(self.limits()).is_ok()
            && let Some(session) = self.session
        {
            let line = |out: &mut Vec<u8>| ClientOp::Sub(sub).encode_unchecked(out);
            session.send_first(Purpose::Subscribed(sid), *self.handed, line);
        }
    }

    pub(crate) fn unsubscribe(&mut self, sid: Sid) {
        let sid = &sid.token();
        if let Some(out) = self.output() {
            ClientOp::Unsub(Unsub { sid, max: None }).encode_unchecked(out);
        }
    }

    pub(crate) fn request(&mut self, subject: &str, reply: &str, body: &[u8]) -> Result<(), Error> {
        let (mut publish, limits) = (Pub::new(subject.as_bytes(), body), self.limits());
        publish.reply = Some(reply.as_bytes());
        if let Some(out) = self.output() {
            publish.encode(limits, out)?;
            self.stats.messages_sent += 1;
        }
        Ok(())
    }

    pub(crate) fn fence(&mut self, sid: Sid, fence: Fence) {
        if let Some(session) = self.session {
            session.send_first(Purpose::JetStream(sid, fence), *self.handed, |_| {});
        }
    }

    /// Queues an ack, which is as good on the next socket. `subject` came from a server's line.
    #[inline(always)]
    pub(crate) fn post(&mut self, subject: &[u8], body: &[&[u8]]) -> Result<(), Error> {
        self.queue(Tag::Ack, subject, body)
    }

    /// Like [`post`](Self::post), for what the application did not ask for and will not miss.
    pub(crate) fn hint(&mut self, subject: &[u8], body: &[&[u8]]) -> Result<(), Error> {
        self.queue(Tag::Hint, subject, body)
    }

    #[inline(always)]
    fn queue(&mut self, tag: Tag, subject: &[u8], body: &[&[u8]]) -> Result<(), Error> {
        let line = PubLine {
            subject,
            reply: None,
            sizes: Sizes::new(None, body.iter().map(|part| part.len()).sum()),
        };
        line.check(self.limits())?;
        self.outbox.push(
            tag,
            #[inline(always)]
            |batch| {
                line.encode_unchecked(batch.bytes());
                body.iter()
                    .for_each(|part| batch.bytes().extend_from_slice(part));
                batch.bytes().extend_from_slice(CRLF);
            },
        );
        self.linger();
        Ok(())
    }

    /// Has a close wait until the server has what was sent so far.
    #[inline]
    pub(crate) fn linger(&mut self) {
        *self.lingers = true;
    }

    fn output(&mut self) -> Option<&mut Vec<u8>> {
        Some(self.session.as_mut()?.connection.output()?.bytes())
    }
}

/// The progress of requests and publishes, one at a time, whose messages the caller owns.
#[derive(Debug, Default)]
pub(crate) struct Exchange {
    room: RoomWait,
    id: Option<RequestId>,
}

impl Exchange {
    pub(crate) fn advance(
        &mut self,
        client: &mut Client,
        message: Message<'_>,
        timeout: Option<Duration>,
    ) -> Step<Result<Received, Error>> {
        let Self { room, id } = mem::take(self);
        let mut request = Request {
            message,
            timeout,
            room,
            id,
        };
        let step = request.advance(client);
        if let Step::Wait(_) = step {
            (self.room, self.id) = (request.room, request.id);
        }
        step
    }

    pub(crate) fn publish(
        &mut self,
        client: &mut Client,
        message: Message<'_>,
    ) -> Step<Result<(), Error>> {
        let mut publish = Publish::new(message);
        mem::swap(&mut publish.room, &mut self.room);
        let step = publish.advance(client);
        self.room = publish.room;
        step
    }

    /// Done once `span` has passed since the first call, or the client has ended.
    pub(crate) fn pause(&mut self, client: &mut Client, span: Duration) -> Step<()> {
        if client.phase.takes_publishes() {
            done!(self.room.wait(client, span));
        }
        self.room.leave(client);
        Step::Done(())
    }

    pub(crate) fn cancel(&mut self, client: &mut Client) {
        self.room.leave(client);
        if let Some(id) = self.id.take() {
            client.remove_request(id);
        }
    }
}
