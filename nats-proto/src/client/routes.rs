//! Where replies go. All requests share one subscription, and the last token names the request.
//!
//! ```text
//! Queued --to a socket--> Sent --reply, refusal, deadline--> Finished --result taken--> gone
//! ```

use alloc::borrow::ToOwned;
use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;
use core::mem;
use core::ops::Bound::{Excluded, Included};
use core::time::Duration;

use exuvia_link::parts::Timer;
use exuvia_link::{Instant, Step, Token};

use super::mailbox::{Item, Mailbox};
use super::publish::RoomWait;
use super::{Client, Due, Kind, Purpose, Tag};
use crate::codec::{ClientOp, Sid, Sub};
use crate::{Error, Message};

/// The shared subscription. The application's start at 1.
pub(super) const INBOX: Sid = Sid(0);

/// How many subject buffers of ended requests are kept, so that new ones allocate nothing.
const MAX_SPARES: usize = 1024;

/// Requests are numbered from 1 in the order in which they enter the outbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RequestId(u64);

impl RequestId {
    pub(super) const NONE: Self = Self(0);

    pub(super) fn token(self) -> Token {
        Kind::Request.token(self.0)
    }
}

#[derive(Debug, Default)]
pub(super) struct Routes {
    /// The inbox and a dot, followed by the number of the latest request.
    reply: Vec<u8>,
    prefix_len: usize,
    /// Whether the shared subscription exists, here or at the next connection.
    pub(super) subscribed: bool,
    routes: BTreeMap<RequestId, Route>,
    last: RequestId,
    /// How many routes are queued or sent, and how many are sent.
    open: usize,
    sent: usize,
    spares: Vec<Vec<u8>>,
    /// Sent requests up to `indexed` by subject. It is filled only when the server denies one.
    by_subject: BTreeSet<(Vec<u8>, RequestId)>,
    indexed: RequestId,
    /// The subjects of requests after `indexed` that are gone, and that the server may still deny.
    abandoned: BTreeMap<RequestId, Vec<u8>>,
}

#[derive(Debug)]
struct Route {
    state: State,
    /// It went to a socket, and has had no reply.
    deniable: bool,
    subject: Vec<u8>,
    timeout: Duration,
    timer: Timer,
    sink: Sink,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// With the size of its frame.
    Queued(usize),
    Sent,
    Finished,
}

/// Who gets the replies of a route.
#[derive(Debug)]
pub(super) enum Sink {
    One(Option<Item>),
    Many(Box<Gather>),
}

#[derive(Debug)]
pub(super) struct Gather {
    pub(super) mailbox: Mailbox,
    pub(super) left: u64,
    pub(super) stall: Option<Duration>,
    pub(super) stall_timer: Timer,
}

impl Routes {
    pub(super) fn new(inbox: String) -> Self {
        let reply = (inbox + ".").into_bytes();
        Self {
            prefix_len: reply.len(),
            reply,
            ..Self::default()
        }
    }

    pub(super) fn write_sub(&self, out: &mut Vec<u8>) {
        let sub = Sub {
            subject: &[&self.reply[..self.prefix_len], b"*"].concat(),
            queue: None,
            sid: &INBOX.token(),
        };
        ClientOp::Sub(sub).encode_unchecked(out);
    }

    /// The request that a message on `subject` answers.
    pub(super) fn addressee(&self, subject: &[u8]) -> Option<RequestId> {
        let number = subject.strip_prefix(&self.reply[..self.prefix_len])?;
        Sid::parse(number).map(|number| RequestId(number.0))
    }

    pub(super) fn is_open(&self, id: RequestId) -> bool {
        (self.routes.get(&id)).is_some_and(|route| route.state != State::Finished)
    }

    pub(super) fn any_open(&self) -> bool {
        self.open > 0
    }

    pub(super) fn any_sent(&self) -> bool {
        self.sent > 0
    }

    /// Notes that a request goes to a socket, unless it has ended and must not.
    pub(super) fn hand_over(&mut self, id: RequestId) -> bool {
        let route = self.routes.get_mut(&id);
        let open = route.filter(|route| route.state != State::Finished);
        self.sent += usize::from(open.is_some());
        open.map(|route| (route.state, route.deniable) = (State::Sent, true))
            .is_some()
    }

    /// No request up to `last` can be denied any more.
    pub(super) fn confirm(&mut self, last: RequestId) {
        if last >= self.indexed {
            self.by_subject.clear();
            self.abandoned
                .extract_if(..=last, |_, _| true)
                .for_each(drop);
            self.indexed = last;
        }
    }

    /// The oldest unanswered request to `subject` that went out after `after` and up to `last`.
    pub(super) fn sent_to(
        &mut self,
        subject: &[u8],
        (after, last): (RequestId, RequestId),
    ) -> Option<RequestId> {
        if last > self.indexed {
            let new = self.routes.range((Excluded(self.indexed), Included(last)));
            let new = new.filter(|(_, route)| route.deniable);
            (self.by_subject).extend(new.map(|(id, route)| (route.subject.clone(), *id)));
            let gone = self.abandoned.extract_if(..=last, |_, _| true);
            (self.by_subject).extend(gone.map(|(id, subject)| (subject, id)));
            self.indexed = last;
        }
        let key = |id| (subject.to_vec(), id);
        let suspects = (Excluded(key(after.min(last))), Included(key(last)));
        let (_, id) = self.by_subject.extract_if(suspects, |_| true).next()?;
        Some(id)
    }
}

impl Client {
    pub(super) fn start_request(
        &mut self,
        message: &Message<'_>,
        timeout: Duration,
        room: &mut RoomWait,
        sink: Sink,
    ) -> Result<RequestId, Error> {
        let id = RequestId(self.routes.last.0 + 1);
        self.routes.reply.truncate(self.routes.prefix_len);
        self.routes.reply.extend_from_slice(&Sid(id.0).token());
        let mut publish = message.as_pub();
        publish.reply = Some(&self.routes.reply);
        let needs = self.admit(&publish)?;
        if !self.routes.subscribed && self.is_connected() {
            self.outbox
                .push(Tag::Ping(Purpose::Subscribed(INBOX)), |batch| {
                    self.routes.write_sub(batch.bytes());
                    ClientOp::Ping.encode_unchecked(batch.bytes());
                });
        }
        let write = |batch: &mut _| message.write(publish, batch);
        let len = self.outbox.push(Tag::Request(needs, id), write);
        let mut subject = self.routes.spares.pop().unwrap_or_default();
        message.subject.clone_into(&mut subject);
        let timer = match room.leave(self) {
            Some(deadline) => self.timers.at(deadline, Due::Request(id)),
            None => self.timers.after(timeout, Due::Request(id)),
        };
        let route = Route {
            state: State::Queued(len),
            deniable: false,
            subject,
            timeout,
            timer,
            sink,
        };
        self.routes.routes.insert(id, route);
        (self.routes.last, self.routes.subscribed) = (id, true);
        self.routes.open += 1;
        Ok(id)
    }

    pub(super) fn deliver_reply(&mut self, now: Instant, id: RequestId, item: Item) {
        let route = self.routes.routes.get_mut(&id);
        let Some(route) = route.filter(|route| route.state == State::Sent) else {
            return;
        };
        route.deniable = false;
        if item.as_ref().is_ok_and(|reply| reply.is_no_responders()) {
            return self.finish_request(id, Some(Error::NoResponders));
        }
        match &mut route.sink {
            Sink::One(slot) => *slot = Some(item),
            Sink::Many(gather) => {
                if gather.mailbox.is_empty() {
                    self.ready.signal(id.token());
                }
                gather.mailbox.offer(item, &mut self.stats);
                gather.left -= 1;
                if let Some(stall) = gather.stall {
                    self.timers.cancel(gather.stall_timer);
                    gather.stall_timer = self.timers.at(now + stall, Due::Stall(id));
                }
                if gather.left > 0 {
                    return;
                }
            }
        }
        self.finish_request(id, None);
    }

    pub(super) fn expire_request(&mut self, id: RequestId) {
        if let Some(route) = self.routes.routes.get(&id) {
            let (after, sent) = (route.timeout, route.state == State::Sent);
            let failed = !sent || matches!(route.sink, Sink::One(_));
            self.finish_request(id, failed.then_some(Error::RequestTimeout { after, sent }));
        }
    }

    /// Takes no more replies for a request, and gives it `last` as its last item.
    pub(super) fn finish_request(&mut self, id: RequestId, last: Option<Error>) {
        if self.close_route(id, last) {
            self.ready.signal(id.token());
        }
    }

    pub(super) fn fail_requests(&mut self, reason: &Error) {
        let ids: Vec<_> = self.routes.routes.keys().copied().collect();
        for id in ids {
            self.finish_request(id, Some(reason.clone()));
        }
    }

    pub(super) fn take_reply(&mut self, id: RequestId) -> Step<Option<Item>> {
        let Some(route) = self.routes.routes.get_mut(&id) else {
            return Step::Done(None);
        };
        let item = match &mut route.sink {
            Sink::One(slot) => slot.take(),
            Sink::Many(gather) => gather.mailbox.pop(&mut self.stats),
        };
        match item {
            None if route.state != State::Finished => Step::Wait(id.token()),
            item => Step::Done(item),
        }
    }

    pub(super) fn remove_request(&mut self, id: RequestId) {
        self.close_route(id, None);
        if let Some(route) = self.routes.routes.remove(&id) {
            if let Sink::Many(gather) = route.sink {
                gather.mailbox.discard(&mut self.stats);
            }
            if route.deniable && id > self.routes.indexed {
                self.routes.abandoned.insert(id, route.subject);
            } else if self.routes.spares.len() < MAX_SPARES {
                self.routes.spares.push(route.subject);
            }
        }
        self.settle();
    }

    /// Returns whether the route was open.
    fn close_route(&mut self, id: RequestId, last: Option<Error>) -> bool {
        let route = self.routes.routes.get_mut(&id);
        let Some(route) = route.filter(|route| route.state != State::Finished) else {
            return false;
        };
        self.routes.open -= 1;
        self.timers.cancel(route.timer);
        if let Sink::Many(gather) = &route.sink {
            self.timers.cancel(gather.stall_timer);
        }
        match (&mut route.sink, last.map(|error| Err(Box::new(error)))) {
            (_, None) => {}
            (Sink::One(slot), last) => *slot = last,
            (Sink::Many(gather), Some(last)) => gather.mailbox.push(last, &mut self.stats),
        }
        match mem::replace(&mut route.state, State::Finished) {
            State::Queued(len) => self.withdraw(len),
            State::Sent | State::Finished => self.routes.sent -= 1,
        }
        true
    }
}
