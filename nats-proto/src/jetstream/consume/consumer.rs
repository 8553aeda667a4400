//! One reader's consumer, as the client keeps it running. `signals` has what the server says.
//!
//! ```text
//! Live --drain, or the reader leaves--> Draining --PONG, loss, deadline--> Ended --no reader or lease--> gone
//!   +-- a fetch is over, a final error, the client closes -----------------^
//! ```

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::{Instant, Step, earliest};

use super::backlog::{Amount, Backlog, Entry};
use super::leases::Leases;
use super::order::{Order, Start};
use super::puller::Puller;
use crate::client::{Fence, Io, News, Progress};
use crate::codec::Sid;
use crate::jetstream::inbox::Inbox;
use crate::jetstream::{Context, Error};

pub(super) const NEXT: &str = "CONSUMER.MSG.NEXT";

#[derive(Debug)]
pub(crate) struct Consumer {
    pub(super) address: Address,
    pub(super) feed: Feed,
    pub(super) order: Option<Box<Order>>,
    pub(super) leases: Option<Leases>,
    pub(super) backlog: Backlog,
    pub(super) life: Life,
    pub(super) reader: Reader,
    pub(super) progress: Progress,
    /// Whether the server delivers again what gets no ack.
    pub(super) acked: bool,
    /// Since when the server has been silent. `None` while a `PING` checks that it really is.
    pub(super) heard: Option<Instant>,
    /// When a drain stops waiting for the server. It is set at the drain's first turn.
    drain_until: Option<Instant>,
    /// Whether its current trouble has been announced.
    pub(super) stalled: bool,
    /// Whether its last turn found a socket to use.
    online: bool,
    pub(super) changed: bool,
}

/// Which consumer it is, and how to ask the API about it.
#[derive(Debug)]
pub(super) struct Address {
    context: Context,
    pub(super) stream: String,
    pub(super) name: String,
    pub(super) inbox: Inbox,
    /// The last token of the latest reply subject.
    serial: u64,
}

#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "a consumer is boxed, and most pull"
)]
pub(super) enum Feed {
    Pull(Puller),
    Push(Pusher),
}

#[derive(Debug)]
pub(super) struct Pusher {
    pub(super) subject: String,
    pub(super) queue: Option<String>,
    pub(super) heartbeat: Option<Duration>,
    pub(super) buffer_bytes: usize,
    /// Where the server waits for an answer, once the reader has finished this many entries.
    pub(super) flow: Option<(u64, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    Live,
    Draining,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reader {
    Present,
    /// A drain of the client waits for it to finish.
    Awaited,
    Gone,
}

impl Address {
    pub(super) fn new(context: Context, stream: String, name: String, io: &mut Io<'_>) -> Self {
        Self {
            context,
            stream,
            name,
            inbox: Inbox::new(io.new_sid(), io),
            serial: 0,
        }
    }

    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub(super) fn path(&self, verb: &str) -> String {
        format!("{verb}.{}.{}", self.stream, self.name)
    }

    pub(super) fn request(
        &self,
        path: &str,
        serial: u64,
        body: &[u8],
        io: &mut Io<'_>,
    ) -> Result<(), Error> {
        Ok(io.request(
            &self.context.subject(path),
            &self.inbox.subject(serial),
            body,
        )?)
    }

    /// The server removes an unused consumer in the end, so a failure does not matter.
    pub(super) fn delete(&self, name: &str, io: &mut Io<'_>) {
        let _ = self.request(
            &format!("CONSUMER.DELETE.{}.{name}", self.stream),
            0,
            b"",
            io,
        );
        io.linger();
    }

    /// The verb and the consumer's name, if `subject` is a request about its stream's consumers.
    pub(super) fn parse<'a>(&self, subject: &'a [u8]) -> Option<(&'a str, &'a str)> {
        let path = core::str::from_utf8(subject)
            .ok()?
            .strip_prefix(self.context.prefix())?;
        [NEXT, "CONSUMER.CREATE", "CONSUMER.DELETE", "CONSUMER.INFO"]
            .into_iter()
            .find_map(|verb| {
                let rest = path
                    .strip_prefix(verb)?
                    .strip_prefix('.')?
                    .strip_prefix(&self.stream)?;
                Some((verb, rest.strip_prefix('.')?.split('.').next()?))
            })
    }
}

impl Consumer {
    pub(super) fn new(address: Address, feed: Feed) -> Self {
        Self {
            address,
            feed,
            order: None,
            leases: None,
            backlog: Backlog::default(),
            life: Life::Live,
            reader: Reader::Present,
            progress: Progress::default(),
            acked: false,
            heard: None,
            drain_until: None,
            stalled: false,
            online: false,
            changed: true,
        }
    }

    pub(super) fn sid(&self) -> Sid {
        self.address.inbox.sid
    }

    pub(crate) fn run(&mut self, now: Instant, io: &mut Io<'_>) {
        (self.changed, self.online) = (false, io.takes_requests());
        if let Some(leases) = &mut self.leases {
            leases.run(now, io);
        }
        if self.life == Life::Live
            && let Err(error) = self.keep_going(now, io)
        {
            self.fail(error, io);
        }
        let limit = io.drain_timeout();
        if self.life == Life::Draining && *self.drain_until.get_or_insert(now + limit) <= now {
            self.fail(crate::Error::DrainTimeout(limit).into(), io);
        }
    }

    fn keep_going(&mut self, now: Instant, io: &mut Io<'_>) -> Result<(), Error> {
        if let Some(order) = &mut self.order {
            order.tick(now)?;
        }
        if let Feed::Pull(puller) = &mut self.feed {
            puller.tick(now);
            match puller.overdue(now) {
                Some(_) if puller.has_fetched() => {
                    self.drain(io);
                    return Ok(());
                }
                Some(waited) => return Err(Error::NoAnswer(waited)),
                None => {}
            }
        }
        if !self.online {
            return Ok(());
        }
        if self.address.inbox.subscribe(io)
            && let Feed::Push(pusher) = &self.feed
        {
            io.subscribe(
                Io::companion(self.sid()),
                &pusher.subject,
                pusher.queue.as_deref(),
            );
            self.heard = Some(now);
        }
        if let Some(order) = &mut self.order {
            order.create(now, &mut self.address, io)?;
        }
        if self.silence_deadline().is_some_and(|at| at <= now) {
            // The silence may only be a queue on the way here, and the answer waits in the same.
            io.fence(self.sid(), Fence::Silence);
            self.heard = None;
        }
        let wanted = self.wanted();
        match (&mut self.feed, wanted) {
            (Feed::Pull(puller), Some(wanted)) => {
                let serial = self.address.next_serial();
                let body = puller.pull(now, serial, wanted);
                self.heard = Some(now);
                self.address
                    .request(&self.address.path(NEXT), serial, &body, io)?;
            }
            (Feed::Pull(_), None) => {}
            (Feed::Push(pusher), _) => {
                if let Some((_, subject)) = pusher
                    .flow
                    .take_if(|(at, _)| *at <= self.backlog.finished())
                {
                    io.hint(&subject, &[])?;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn wanted(&self) -> Option<Amount> {
        match &self.feed {
            Feed::Pull(puller) => (puller.wanted(self.backlog.held()))
                .filter(|_| self.order.as_ref().is_none_or(|order| order.is_following())),
            Feed::Push(_) => None,
        }
    }

    fn silence_deadline(&self) -> Option<Instant> {
        let patience = match &self.feed {
            Feed::Pull(puller) => puller.patience()?,
            Feed::Push(pusher) => pusher.heartbeat?.saturating_mul(2),
        };
        Some(self.heard? + patience)
    }

    #[inline]
    pub(crate) fn wants_turn(&self) -> bool {
        let has_work = || match &self.feed {
            Feed::Pull(_) => self.wanted().is_some(),
            Feed::Push(pusher) => pusher
                .flow
                .as_ref()
                .is_some_and(|(at, _)| *at <= self.backlog.finished()),
        };
        self.changed || (self.life == Life::Live && self.online && has_work())
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let leases = self.leases.as_ref().and_then(Leases::deadline);
        match self.life {
            Life::Live => {}
            Life::Draining => return earliest([leases, self.drain_until]),
            Life::Ended => return leases,
        }
        let pull = match &self.feed {
            Feed::Pull(puller) => puller.deadline(),
            Feed::Push(_) => None,
        };
        let order = self
            .order
            .as_ref()
            .and_then(|order| order.deadline(self.online));
        earliest([
            leases,
            pull,
            order,
            self.silence_deadline().filter(|_| self.online),
        ])
    }

    /// Until when its messages may be left in the socket.
    pub(crate) fn rest_until(&self) -> Option<Instant> {
        match &self.feed {
            Feed::Pull(puller) if self.life == Life::Live && !puller.is_fetch() => {
                puller.rest_until()
            }
            _ => None,
        }
    }

    /// Waits for an ordered consumer's first creation, and gives the messages pending then.
    pub(super) fn poll_start(&mut self, io: &mut Io<'_>) -> Step<Result<u64, Error>> {
        match self.order.as_ref().map(|order| order.start) {
            Some(Start::Done { pending }) => Step::Done(Ok(pending)),
            _ if self.life != Life::Ended => Step::Wait(Io::token(self.sid())),
            _ => Step::Done(Err(match self.backlog.clear(io.stats).pop_front() {
                Some(Entry::Error(error)) => *error,
                _ => crate::Error::Closed.into(),
            })),
        }
    }

    /// Fills the reader's empty `batch`. It stays empty at the end.
    #[inline]
    pub(super) fn take(&mut self, batch: &mut VecDeque<Entry>, io: &mut Io<'_>) -> Step<()> {
        let budget = match &self.feed {
            Feed::Pull(puller) => puller.budget(),
            Feed::Push(pusher) => Amount {
                messages: 1024,
                bytes: pusher.buffer_bytes.min(4 << 20),
            },
        };
        self.backlog.lend(batch, budget, io.stats);
        if batch.is_empty() && self.life != Life::Ended {
            return Step::Wait(Io::token(self.sid()));
        }
        self.changed |= self.reader == Reader::Awaited;
        Step::Done(())
    }

    #[inline(always)]
    pub(super) fn yield_entry(&mut self, entry: Entry, io: &mut Io<'_>) {
        if self.reader == Reader::Gone {
            return self.give_back(entry, io);
        }
        if !self.backlog.has_queued() {
            io.ready.signal(Io::token(self.sid()));
        }
        self.backlog.push(entry, io.stats);
    }

    /// The reader has left, with `unread` in its batch.
    pub(super) fn abandon(&mut self, unread: VecDeque<Entry>, io: &mut Io<'_>) {
        self.drain(io);
        self.reader = Reader::Gone;
        for entry in unread.into_iter().chain(self.backlog.clear(io.stats)) {
            self.give_back(entry, io);
        }
    }

    /// Spares another reader the wait for `ack_wait`, which remains if this fails.
    #[cold]
    fn give_back(&self, entry: Entry, io: &mut Io<'_>) {
        if let Entry::Message(delivery) = entry
            && self.acked
            && io.takes_publishes()
        {
            let _ = io.hint(delivery.ack_subject(), &[b"-NAK"]);
        }
    }

    /// Ends it after the messages that the server has sent already.
    pub(super) fn drain(&mut self, io: &mut Io<'_>) {
        self.changed = true;
        if self.life == Life::Live {
            self.life = Life::Draining;
            if self.leave_server(io) {
                io.fence(self.sid(), Fence::Drained);
            } else {
                self.end(io);
            }
        }
    }

    /// Ends it with `error` as its last item.
    pub(crate) fn fail(&mut self, error: Error, io: &mut Io<'_>) {
        if self.life != Life::Ended {
            self.yield_entry(Entry::Error(error.into()), io);
            self.end(io);
        }
    }

    pub(super) fn end(&mut self, io: &mut Io<'_>) {
        self.leave_server(io);
        (self.life, self.changed) = (Life::Ended, true);
        io.ready.signal(Io::token(self.sid()));
    }

    /// Returns whether it was subscribed.
    fn leave_server(&mut self, io: &mut Io<'_>) -> bool {
        let subscribed = self.address.inbox.unsubscribe(io);
        if subscribed && matches!(self.feed, Feed::Push(_)) {
            io.unsubscribe(Io::companion(self.sid()));
        }
        if let Some(order) = &mut self.order {
            for name in order.take_names(&self.address) {
                self.address.delete(&name, io);
            }
        }
        subscribed
    }

    /// Starts afresh from `again` on, since the server may have forgotten its pull or itself.
    pub(super) fn start_over(&mut self, again: Instant, io: &mut Io<'_>) {
        self.changed = true;
        if let Feed::Pull(puller) = &mut self.feed {
            puller.forget();
            self.address.inbox.renew(io);
        }
        if let Some(order) = &mut self.order {
            order.restart(again, &self.address);
        }
    }

    pub(crate) fn handle_news(&mut self, news: News<'_>, io: &mut Io<'_>) {
        self.changed = true;
        match news {
            News::Connected => self.leases.iter_mut().for_each(Leases::hurry),
            News::Lost(now, _) => {
                self.address.inbox.forget();
                match self.life {
                    Life::Live => self.start_over(now, io),
                    // What was on its way is delivered again, if it needs an ack.
                    Life::Draining => self.end(io),
                    Life::Ended => {}
                }
            }
            News::Draining => {
                self.drain(io);
                if self.reader == Reader::Present {
                    self.reader = Reader::Awaited;
                }
            }
            News::ReadersIdle if self.reader == Reader::Awaited && self.life == Life::Ended => {
                self.reader = Reader::Present;
            }
            News::ReadersIdle => {}
            News::Closing => self.end(io),
            News::Ended(reason) => {
                self.fail(reason.clone().into(), io);
                self.leases = None;
            }
        }
    }

    pub(crate) fn is_awaited(&self) -> bool {
        self.reader == Reader::Awaited
            && (self.life != Life::Ended || self.backlog.held().messages > 0)
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.reader == Reader::Gone && self.life == Life::Ended && self.deadline().is_none()
    }

    pub(crate) fn progress(&self) -> usize {
        self.progress.get()
    }
}
