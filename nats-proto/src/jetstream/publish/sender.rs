//! One publisher's window, and what goes from it to the socket. `replies` has what comes back.
//!
//! ```text
//!            +--- loss, or silence after a PING: in doubt ---+
//!            v                                               |
//! call -> queued ---------------------------------------> in flight --answer--> settled
//!            ^                                               |
//!            +--- no responders, or "try again": bounced ----+
//! ```

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use exuvia_link::parts::{Place, Stored, Window};
use exuvia_link::{Batch, Halt, Instant, Step, done, earliest};

use super::message::{recover, split};
use super::outcome::Copies;
use super::{Confirmed, Message, PublishError, PublisherOptions, Reason};
use crate::client::{Fence, Io, News};
use crate::codec::{CRLF, Sid};
use crate::jetstream::inbox::Inbox;
use crate::jetstream::manage::Version;
use crate::jetstream::{Context, Notice};

/// The flags that the window keeps with each publish.
pub(super) mod mark {
    pub(crate) const HAS_ID: u8 = 1;
    pub(crate) const HAS_TTL: u8 = 1 << 1;
    /// A copy went out and got no answer.
    pub(crate) const IN_DOUBT: u8 = 1 << 2;
    /// It waits for a resend, and is not in flight.
    pub(crate) const REQUEUED: u8 = 1 << 3;
    /// It was requeued because no stream took it.
    pub(crate) const BOUNCED: u8 = 1 << 4;
    pub(crate) const OVERTAKEN: u8 = 1 << 5;
}

#[derive(Debug)]
pub(crate) struct Sender {
    pub(super) window: Window<Confirmed, PublishError>,
    pub(super) inbox: Inbox,
    pub(super) context: Context,
    options: PublisherOptions,
    /// The inbox's prefix, and the number of the latest publish.
    reply: Vec<u8>,
    /// A unique prefix, and the number of the latest publish that needed an id.
    generated: Vec<u8>,
    /// The names of the streams that answered lately, so that an answer allocates none.
    pub(super) streams: Vec<Arc<str>>,
    /// No publish from this one on has been sent.
    pub(super) sent: u64,
    /// The server cannot deny a publish before this one any more.
    pub(super) deniable: u64,
    watch: Watch,
    /// Resends since the last answer.
    pub(super) stalls: u32,
    /// Nothing is sent before this time, because publishes bounce.
    pub(super) paused_until: Option<Instant>,
    pub(super) pauses: u32,
    /// Why answers cannot arrive on this socket.
    pub(super) deaf: Option<crate::Error>,
    released: bool,
    pub(super) changed: bool,
}

/// Looks out for publishes that will never be answered. The `PING` tells them from those that are
/// still on their way over a slow link.
#[derive(Clone, Copy, Debug)]
enum Watch {
    Idle,
    Waiting {
        front: u64,
        until: Instant,
    },
    Pinged {
        front: u64,
        sent: u64,
    },
    Received {
        front: u64,
        sent: u64,
        until: Instant,
    },
}

/// The letters and the dash that generated ids start with.
const ID_PREFIX: usize = 17;

impl Sender {
    pub(super) fn new(
        sid: Sid,
        context: Context,
        options: PublisherOptions,
        io: &mut Io<'_>,
    ) -> Self {
        let inbox = Inbox::new(sid, io);
        Self {
            window: Window::new(options.limits, Io::token(sid)),
            reply: inbox.prefix().into(),
            generated: (io.letters(ID_PREFIX - 1) + "-").into(),
            inbox,
            context,
            options,
            streams: Vec::new(),
            sent: 0,
            deniable: 0,
            watch: Watch::Idle,
            stalls: 0,
            paused_until: None,
            pauses: 0,
            deaf: None,
            released: false,
            changed: false,
        }
    }

    /// Adds `message` to the window and gives its number, or waits in `place` for room.
    #[inline(always)]
    pub(super) fn enqueue(
        &mut self,
        message: &Message<'_>,
        place: &mut Option<Place>,
        io: &mut Io<'_>,
    ) -> Step<Result<u64, Reason>> {
        self.changed = true;
        let result = if !io.takes_publishes() || self.released {
            Err(Reason::NotSent(Halt::Closed))
        } else if self.options.limits.gate.is_zero() && !io.is_connected() {
            Err(Reason::NotSent(Halt::Unusable(io.last_cause())))
        } else {
            match done!(self.window.admit(Some(place))) {
                Ok(()) => self.push(message, io).map_err(Reason::Invalid),
                Err(expiry) => Err(Reason::NotSent(expiry.into())),
            }
        };
        if let Some(place) = place.take() {
            self.window.leave(place, result.as_ref().ok().copied());
        }
        Step::Done(result)
    }

    #[inline(always)]
    fn push(&mut self, message: &Message<'_>, io: &Io<'_>) -> Result<u64, crate::Error> {
        let mut digits = itoa::Buffer::new();
        let number = digits.format(self.window.next_id()).as_bytes();
        self.reply.truncate(self.inbox.prefix().len());
        self.reply.extend_from_slice(number);
        let has_id = message.message_id().is_some();
        let generated = (self.options.generate_ids && !has_id).then(|| {
            self.generated.truncate(ID_PREFIX);
            self.generated.extend_from_slice(number);
            &self.generated[..]
        });
        let chained = message.chained();
        let copied = if chained.is_some() {
            &[]
        } else {
            message.body()
        };
        let id = self.window.push(
            chained,
            #[inline(always)]
            |out| {
                message.write_head(&self.reply, generated, io.limits(), out)?;
                out.extend_from_slice(copied);
                Ok::<_, crate::Error>(())
            },
        )?;
        if has_id || generated.is_some() {
            self.mark(id, mark::HAS_ID);
        }
        if message.has_ttl() {
            self.mark(id, mark::HAS_TTL);
        }
        Ok(id)
    }

    pub(super) fn release(&mut self) {
        (self.released, self.changed) = (true, true);
    }

    /// Announces a failure that nobody holds a confirm for.
    #[inline]
    pub(super) fn announce_unnoticed(&mut self, io: &mut Io<'_>) {
        if let Some(error) = self.window.take_unnoticed() {
            let subject = error.message().map_or(&[][..], Message::subject);
            io.announce(Notice::PublishFailed {
                subject: String::from_utf8_lossy(subject).into(),
                reason: error.reason().clone(),
            });
        }
    }

    pub(crate) fn run(&mut self, now: Instant, io: &mut Io<'_>) {
        self.changed = false;
        if !io.is_connected() && self.window.shut_by().is_none() {
            self.window.shut(now, io.last_cause());
        }
        self.window.tick(now);
        self.window.expire_places(now, io.ready);
        while let Some((id, expiry)) = self.window.expired(now) {
            self.halt(id, expiry.into(), io);
        }
        self.paused_until = self.paused_until.filter(|until| *until > now);
        if !self.window.is_empty() && io.takes_requests() {
            self.inbox.subscribe(io);
        }
        self.keep_watch(now, io);
    }

    pub(crate) fn transmit(
        &mut self,
        now: Instant,
        batch: &mut Batch,
        budget: &mut usize,
        io: &mut Io<'_>,
    ) {
        if self.paused_until.is_some() {
            return;
        }
        let (max_payload, mut count) = (io.limits().max_payload, 0);
        while *budget > 0
            && let Some(stored) = self.window.next_queued()
        {
            let (id, size) = (
                stored.id,
                stored.bytes.len() + stored.chained.map_or(0, |it| it.len()),
            );
            let usual =
                stored.marks & !mark::HAS_ID == 0 && size <= max_payload && self.deaf.is_none();
            if !usual && let Err(reason) = self.check(&stored, now, io) {
                self.fail(id, reason, io);
                continue;
            }
            batch.bytes().extend_from_slice(stored.bytes);
            if let Some(body) = stored.chained {
                batch.chain(body.clone());
            }
            batch.bytes().extend_from_slice(CRLF);
            if !usual && let Some(marks) = self.window.marks_mut(id) {
                *marks &= !(mark::REQUEUED | mark::BOUNCED);
                *marks |= if self.sent > id + 1 {
                    mark::OVERTAKEN
                } else {
                    0
                };
                self.deniable = self.deniable.min(id);
            }
            self.window.sent();
            self.sent = self.sent.max(id + 1);
            (*budget, count) = (budget.saturating_sub(size), count + 1);
        }
        io.stats.messages_sent += count;
        self.keep_watch(now, io);
    }

    /// Whether a publish may still go to this server.
    #[cold]
    fn check(&self, stored: &Stored<'_>, now: Instant, io: &Io<'_>) -> Result<(), Reason> {
        const RESENT_WITH_ID: u8 = mark::HAS_ID | mark::IN_DOUBT;
        let window = self.options.duplicate_window;
        if stored.marks & RESENT_WITH_ID == RESENT_WITH_ID && now - stored.called >= window {
            return Err(Reason::Unknown(Halt::Timeout(window)));
        }
        if let Some(reason) = &self.deaf {
            return Err(Reason::Denied(reason.clone()));
        }
        if stored.marks & mark::HAS_TTL != 0 {
            Version::require(Version::of(io.info()), "Nats-TTL", (2, 11))
                .map_err(Reason::Unsupported)?;
        }
        let size = split(stored.bytes).map_or(0, |(line, _)| line.sizes.total());
        (io.limits().check_payload(size)).map_err(|error| Reason::Invalid(error.into()))
    }

    fn keep_watch(&mut self, now: Instant, io: &mut Io<'_>) {
        let (first, sent) = (self.window.first_id(), self.sent);
        self.watch = match self.watch {
            // Its PONG must not be taken for that of a later PING.
            pinged @ Watch::Pinged { .. } => pinged,
            _ if self.window.in_flight() == 0 => Watch::Idle,
            Watch::Waiting { front, until } if front == first && until <= now => {
                io.fence(self.inbox.sid, Fence::Silence);
                Watch::Pinged { front, sent }
            }
            Watch::Received { front, sent, until } if front == first && until <= now => {
                self.stalls += 1;
                self.doubt(sent);
                Watch::Idle
            }
            same @ (Watch::Waiting { front, .. } | Watch::Received { front, .. })
                if front == first =>
            {
                same
            }
            _ => Watch::Waiting {
                front: first,
                until: self.half_way(now),
            },
        };
    }

    pub(crate) fn handle_pong(&mut self, now: Instant) {
        if let Watch::Pinged { front, sent } = self.watch {
            let until = self.half_way(now);
            (self.watch, self.changed) = (Watch::Received { front, sent, until }, true);
        }
    }

    fn half_way(&self, now: Instant) -> Instant {
        now + self
            .options
            .resend_after
            .saturating_mul(1 << self.stalls.min(2))
            / 2
    }

    /// Requeues what is in flight before `end`, not knowing what became of it.
    pub(super) fn doubt(&mut self, end: u64) {
        for id in self.window.first_id()..end {
            if self.window.get(id).is_some_and(|it| is_in_flight(&it)) {
                self.mark(id, mark::IN_DOUBT | mark::REQUEUED);
                self.window.requeue(id);
            }
        }
    }

    pub(crate) fn handle_news(&mut self, news: News<'_>, io: &mut Io<'_>) {
        self.changed = true;
        match news {
            News::Connected => self.window.open(),
            News::Lost(now, cause) => {
                self.doubt(self.sent);
                self.window.shut(now, cause.clone());
                self.inbox.forget();
                (self.watch, self.paused_until, self.deaf) = (Watch::Idle, None, None);
            }
            News::Closing => io.ready.signal(self.window.await_front()),
            News::Ended(_) => {
                for id in self.window.first_id()..self.window.next_id() {
                    self.halt(id, Halt::Closed, io);
                }
                (self.watch, self.paused_until) = (Watch::Idle, None);
            }
            News::Draining | News::ReadersIdle => {}
        }
    }

    fn halt(&mut self, id: u64, halt: Halt, io: &mut Io<'_>) {
        let unknown = |it: Stored<'_>| is_in_flight(&it) || it.marks & mark::IN_DOUBT != 0;
        match self.window.get(id).map(unknown) {
            Some(true) => self.fail(id, Reason::Unknown(halt), io),
            Some(false) => self.fail(id, Reason::NotSent(halt), io),
            None => {}
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, id: u64, reason: Reason, io: &mut Io<'_>) {
        let describe = |stored: Stored<'_>| {
            let copies = match stored.marks & mark::IN_DOUBT {
                0 => Copies::Accounted,
                _ => Copies::InDoubt,
            };
            PublishError::new(reason, recover(&stored), copies)
        };
        self.window.fail(id, describe, io.ready);
        self.announce_unnoticed(io);
    }

    #[inline]
    pub(super) fn mark(&mut self, id: u64, flags: u8) {
        if let Some(marks) = self.window.marks_mut(id) {
            *marks |= flags;
        }
    }

    /// Gives up its subscription, and counts the failures that no flush reported.
    pub(crate) fn retire(&mut self, io: &mut Io<'_>) -> u64 {
        self.inbox.unsubscribe(io);
        self.unreported()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let watch = match self.watch {
            Watch::Waiting { until, .. } | Watch::Received { until, .. } => Some(until),
            Watch::Idle | Watch::Pinged { .. } => None,
        };
        let (window, places) = (self.window.deadline(), self.window.place_deadline());
        earliest([window, places, watch, self.paused_until])
    }

    #[inline]
    pub(crate) fn wants_turn(&self) -> bool {
        self.changed || self.is_spent()
    }

    pub(crate) fn has_output(&self) -> bool {
        self.paused_until.is_none() && self.window.next_queued().is_some()
    }

    #[inline]
    pub(crate) fn is_spent(&self) -> bool {
        self.released && self.window.is_finished()
    }

    pub(crate) fn any_in_flight(&self) -> bool {
        self.window.in_flight() > 0
    }

    pub(crate) fn any_unsettled(&self) -> bool {
        !self.window.is_empty()
    }

    pub(crate) fn unreported(&self) -> u64 {
        self.window.unreported().count()
    }
}

pub(super) fn is_in_flight(stored: &Stored<'_>) -> bool {
    stored.sends > 0 && stored.marks & mark::REQUEUED == 0
}
