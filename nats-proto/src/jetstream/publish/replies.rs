//! What the server says about a publisher's messages.

use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::{Backoff, Instant};

use super::message::split;
use super::outcome::Answer;
use super::sender::{is_in_flight, mark};
use super::{Confirmed, Reason, Sender};
use crate::Received;
use crate::client::{Io, Item};
use crate::codec::Sid;
use crate::jetstream::Error;
use crate::jetstream::manage::{StreamNames, decode};

/// An election takes seconds, and each try sends the whole window.
const PAUSES: Backoff = Backoff {
    first: Duration::from_millis(100),
    max: Duration::from_millis(500),
};
const LOOKUP: &str = "STREAM.NAMES";
const MAX_STREAMS: usize = 16;

impl Sender {
    pub(crate) fn handle_reply(&mut self, now: Instant, item: Item, io: &mut Io<'_>) {
        let Ok(reply) = item else { return };
        let subject = reply.subject_bytes();
        if let Some([b'?', digits @ ..]) = self.inbox.token(subject) {
            if let Some(Sid(id)) = Sid::parse(digits) {
                self.handle_lookup(now, id, &reply, io);
            }
        } else if !self.confirm(subject, reply.body(), io)
            && let Some((id, marks)) = self.addressee(subject)
            && let Err(reason) = Answer::parse(reply.body())
        {
            self.handle_refusal(now, (id, marks), reason, &reply, io);
        }
    }

    /// Settles a publish, if a reply with this subject and body says that it is stored.
    #[inline(always)]
    pub(crate) fn confirm(&mut self, subject: &[u8], body: &[u8], io: &mut Io<'_>) -> bool {
        let Some((id, marks)) = self.addressee(subject) else {
            return false;
        };
        let confirmed = match &Answer::read(body) {
            Ok(answer) if answer.is_success() => Confirmed {
                sequence: answer.seq,
                stream: self.stream_name(&answer.stream),
                already_stored: answer.duplicate,
                may_be_duplicate: marks & (mark::IN_DOUBT | mark::HAS_ID) == mark::IN_DOUBT,
                may_be_overtaken: marks & mark::OVERTAKEN != 0,
            },
            _ => return false,
        };
        (self.stalls, self.pauses) = (0, 0);
        self.window.confirm(id, Some(confirmed), io.ready);
        true
    }

    /// The unsettled publish that a reply is for, and its marks.
    #[inline(always)]
    fn addressee(&mut self, subject: &[u8]) -> Option<(u64, u8)> {
        let Sid(id) = Sid::parse(self.inbox.token(subject)?).filter(|id| id.0 < self.sent)?;
        Some((id, *self.window.marks_mut(id)?))
    }

    #[cold]
    fn handle_refusal(
        &mut self,
        now: Instant,
        (id, marks): (u64, u8),
        reason: Reason,
        reply: &Received,
        io: &mut Io<'_>,
    ) {
        match reason {
            // A stream that is overloaded says so with a status.
            _ if matches!(status(reply), Some(429 | 503)) => self.bounce(now, id, io),
            Reason::Refused(error) if error.is_transient() => self.bounce(now, id, io),
            // It may conflict with itself even with an id: newer servers check the condition before the id.
            Reason::Refused(error) if error.is_conflict() && marks & mark::IN_DOUBT != 0 => {
                self.fail(id, Reason::UnknownConflict(error), io);
            }
            reason => self.fail(id, reason, io),
        }
    }

    #[inline(always)]
    fn stream_name(&mut self, name: &str) -> Arc<str> {
        if let Some(known) = self.streams.iter().find(|known| ***known == *name) {
            return Arc::clone(known);
        }
        let name: Arc<str> = name.into();
        self.streams.truncate(MAX_STREAMS - 1);
        self.streams.insert(0, Arc::clone(&name));
        name
    }

    /// Nobody answers for a stream without a leader, just as for a subject without a stream. So
    /// the publish waits, while the API is asked which of the two it is.
    #[cold]
    fn bounce(&mut self, now: Instant, id: u64, io: &mut Io<'_>) {
        self.mark(id, mark::REQUEUED | mark::BOUNCED);
        self.window.requeue(id);
        if self.paused_until.is_none() {
            self.pauses += 1;
            self.look_up(now, id, io);
        }
    }

    fn look_up(&mut self, now: Instant, id: u64, io: &mut Io<'_>) {
        (self.paused_until, self.changed) = (Some(now + PAUSES.delay(self.pauses.max(1))), true);
        let Some(subject) = self.subject_of(id) else {
            return;
        };
        let body = serde_json::json!({ "subject": self.context.stored_subject(subject) });
        let reply = self.inbox.subject(format_args!("?{id}"));
        // If this cannot be asked, the publish is tried until its deadline.
        let _ = io.request(
            &self.context.subject(LOOKUP),
            &reply,
            body.to_string().as_bytes(),
        );
    }

    #[cold]
    fn handle_lookup(&mut self, now: Instant, id: u64, reply: &Received, io: &mut Io<'_>) {
        let missing = proves_no_stream(&decode(reply).map(|names: StreamNames| names.streams));
        let Some(subject) = self.subject_of(id).filter(|_| missing).map(Vec::from) else {
            return;
        };
        if self.is_bounced(id) {
            self.fail(id, Reason::NoStream, io);
        }
        while let Some(next) = self
            .window
            .next_queued()
            .map(|it| it.id)
            .filter(|id| self.is_bounced(*id))
        {
            if self.subject_of(next) != Some(&subject) {
                return self.look_up(now, next, io);
            }
            self.fail(next, Reason::NoStream, io);
        }
        (self.paused_until, self.pauses, self.changed) = (None, 0, true);
    }

    /// Fails the oldest publish in flight to `subject`. Returns whether the denial was its own.
    pub(crate) fn deny(&mut self, subject: &[u8], reason: &crate::Error, io: &mut Io<'_>) -> bool {
        let mut suspects = self.deniable.max(self.window.first_id())..self.sent;
        let in_flight = |id| self.window.get(id).is_some_and(|it| is_in_flight(&it));
        let Some(id) = suspects.find(|id| in_flight(*id) && self.subject_of(*id) == Some(subject))
        else {
            return self.paused_until.is_some()
                && subject == self.context.subject(LOOKUP).as_bytes();
        };
        self.deniable = id;
        self.fail(id, Reason::Denied(reason.clone()), io);
        true
    }

    /// What is in flight may be stored, but no answer can come.
    pub(crate) fn refuse_inbox(&mut self, reason: &crate::Error) {
        self.doubt(self.sent);
        (self.deaf, self.changed) = (Some(reason.clone()), true);
    }

    fn is_bounced(&self, id: u64) -> bool {
        self.window
            .get(id)
            .is_some_and(|it| it.marks & mark::BOUNCED != 0)
    }

    fn subject_of(&self, id: u64) -> Option<&[u8]> {
        Some(split(self.window.get(id)?.bytes)?.0.subject)
    }
}

/// Whether the answer to a lookup of a subject's streams rules out an election.
pub(super) fn proves_no_stream(names: &Result<Vec<String>, Error>) -> bool {
    match names {
        Ok(names) => names.is_empty(),
        Err(Error::Api(error)) => !error.is_transient(),
        Err(error) => *error == Error::Unavailable,
    }
}

fn status(reply: &Received) -> Option<u16> {
    Some(reply.headers().ok()?.status()?.code)
}
