//! Writing to a key.

use alloc::borrow::Cow;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

use exuvia_link::{Body, Operation, Step, done};

use super::entry::OPERATION;
use super::{Bucket, Error, Job, Kind, key};
use crate::Client;
use crate::jetstream::{Lookup, Message, Publish, PublishError, Reason};

/// A write to a key, with its conditions.
///
/// ```
/// use core::time::Duration;
/// use exuvia_nats_proto::kv::Change;
///
/// let renewal = Change::put("leader", "node-2").at(7).ttl(Duration::from_secs(10));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Change<'a> {
    key: &'a str,
    value: Body<'a>,
    kind: Kind,
    revision: Option<u64>,
    ttl: Option<Duration>,
}

impl<'a> Change<'a> {
    /// Gives `key` a value.
    pub fn put(key: &'a str, value: impl Into<Body<'a>>) -> Self {
        Self {
            key,
            value: value.into(),
            kind: Kind::Put,
            revision: None,
            ttl: None,
        }
    }

    /// Deletes `key`, and keeps its history.
    pub fn delete(key: &'a str) -> Self {
        Self {
            kind: Kind::Delete,
            ..Self::put(key, "")
        }
    }

    /// Deletes `key` with its history.
    pub fn purge(key: &'a str) -> Self {
        Self {
            kind: Kind::Purge,
            ..Self::put(key, "")
        }
    }

    /// Has it fail with [`Error::Conflict`] unless the key's latest revision is `revision`.
    pub fn at(mut self, revision: u64) -> Self {
        self.revision = Some(revision);
        self
    }

    /// Has it expire after `ttl`, rounded up to whole seconds. It replaces the key's history, so
    /// that no older value comes back. It needs [`allow_key_ttl`](super::Config::allow_key_ttl).
    pub fn ttl(mut self, ttl: impl Into<Option<Duration>>) -> Self {
        self.ttl = ttl.into();
        self
    }

    /// The write of `value`, which need not live as long as the key.
    #[inline]
    pub(super) fn on<'b>(&self, bucket: Cow<'b, Bucket>, value: Body<'b>) -> Write<'b> {
        let subject = match key::subject(&bucket.written_under, self.key) {
            Ok(subject) => subject,
            Err(error) => return Write(Stage::Settling(Job::ready(Err(error)))),
        };
        let mut message = Message::with_subject(subject, value);
        message = match self.kind {
            Kind::Put => message,
            Kind::Delete => message.header(OPERATION, "DEL"),
            Kind::Purge => message.header(OPERATION, "PURGE"),
        };
        if self.kind == Kind::Purge || self.ttl.is_some() {
            message = message.header("Nats-Rollup", "sub");
        }
        if let Some(revision) = self.revision {
            message = message.expect_last_subject_sequence(revision);
        }
        let message = self.ttl.into_iter().fold(message, Message::ttl);
        Write(Stage::Publishing {
            publish: bucket.publisher.publish(message),
            bucket,
            expected: self.revision,
        })
    }

    pub(super) fn take_value(&mut self) -> Body<'a> {
        core::mem::take(&mut self.value)
    }
}

/// Writes to a key, and gives the new revision.
///
/// It carries an id, and is sent again after a loss only while the bucket remembers ids. Cancelling
/// it takes it back only if it has not reached a socket.
#[derive(Debug)]
#[must_use]
pub struct Write<'a>(Stage<'a>);

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a box would cost every write")]
enum Stage<'a> {
    Publishing {
        publish: Publish<'a>,
        bucket: Cow<'a, Bucket>,
        expected: Option<u64>,
    },
    Settling(Job<u64>),
}

impl Operation<Client> for Write<'_> {
    type Output = Result<u64, Error>;

    #[inline]
    fn advance(&mut self, client: &mut Client) -> Step<Self::Output> {
        loop {
            match &mut self.0 {
                Stage::Publishing {
                    publish,
                    bucket,
                    expected,
                } => match done!(publish.advance(client)) {
                    Ok(confirmed) => return Step::Done(Ok(confirmed.sequence)),
                    Err(error) => self.0 = Stage::Settling(settle(bucket, *expected, &error)),
                },
                Stage::Settling(job) => return job.advance(client),
            }
        }
    }

    fn cancel(&mut self, client: &mut Client) {
        match &mut self.0 {
            Stage::Publishing { publish, .. } => publish.cancel(client),
            Stage::Settling(job) => job.cancel(client),
        }
    }

    #[inline]
    fn weight(&self) -> usize {
        match &self.0 {
            Stage::Publishing { publish, .. } => publish.weight(),
            Stage::Settling(_) => 0,
        }
    }
}

/// Newer servers check the condition before the id, so a resend conflicts with its own first copy.
/// Only one write can follow the expected revision, and if that is still kept it says whose it is.
#[cold]
fn settle(bucket: &Bucket, expected: Option<u64>, failure: &PublishError) -> Job<u64> {
    let message = failure.message();
    let subject = String::from_utf8_lossy(message.map_or(&[], Message::subject));
    let key = String::from(key::of(&subject));
    let error = Error::of_write(failure, bucket.name(), &key);
    let id = message.and_then(Message::message_id).map(Vec::from);
    let (Error::Unknown(Reason::Refused(_) | Reason::UnknownConflict(_)), Some(expected), Some(id)) =
        (&error, expected, id)
    else {
        return Job::ready(Err(error));
    };
    let (place, subject) = (&bucket.place, [&*bucket.stored_under, &key].concat());
    let next = Lookup::Next(&subject, expected.saturating_add(1));
    Job::after(
        place.context.get_message(&place.stream, next),
        move |next, _| {
            let Ok(Some(next)) = next else {
                return Job::ready(Err(error));
            };
            let headers = next.headers().unwrap_or_default();
            let condition = headers.get("Nats-Expected-Last-Subject-Sequence");
            Job::ready(if headers.get("Nats-Msg-Id") == Some(&id) {
                Ok(next.sequence)
            } else if expected > 0 && condition == Some(expected.to_string().as_bytes()) {
                // Zero is left out, since a key whose messages have expired is at zero again.
                Err(Error::Conflict(key))
            } else {
                Err(error)
            })
        },
    )
}
