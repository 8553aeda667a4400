//! Reading and replacing an object's record, which is the message with its metadata.
//!
//! A record is replaced only at the revision that was read. So the writer knows which chunks it has
//! made unreachable, and purges exactly those, whoever else is writing.

use alloc::format;
use alloc::string::{String, ToString};

use data_encoding::BASE64URL;

use super::{Bucket, Error, Info, Job};
use crate::jetstream::{self, Api, Lookup, Message, Notice, Purge, StoredMessage, check_name};
use crate::store::{MAX_RACES, Place};

/// The latest record of a name, if it has any.
pub(super) type Record = Option<StoredMessage>;

/// How often a request that is safe to repeat is sent again, if it went out and got no answer.
const REPEATS: u32 = 2;

impl Place {
    pub(super) fn record(&self, name: &str) -> Job<Record> {
        Job::checked(|| {
            let subject = self.record_subject(name)?;
            Ok(self.insist(REPEATS, move |place| {
                (place.context).get_message(&place.stream, Lookup::Last(&subject))
            }))
        })
    }

    pub(super) fn existing(&self, name: &str) -> Job<Info> {
        let missing = Error::NotFound(name.into());
        self.record(name)
            .try_map(|record| live(record.as_ref())?.ok_or(missing))
    }

    pub(super) fn has_chunk_from(&self, subject: String, sequence: u64) -> Job<bool> {
        let next = self.insist(REPEATS, move |place| {
            (place.context).get_message(&place.stream, Lookup::Next(&subject, sequence))
        });
        next.try_map(|next| Ok(next.is_some()))
    }

    /// The id may be another client's, and a wildcard in it would stand for other objects.
    pub(super) fn chunk_subject(&self, info: &Info) -> Result<String, Error> {
        let nuid = check_name("chunk", &info.nuid);
        let nuid = nuid.map_err(|_| info.corrupt("the id of its chunks is not valid"))?;
        Ok(format!("$O.{}.C.{nuid}", self.bucket))
    }

    /// Removes the chunks of a version. A failure costs only space, so it is announced.
    pub(super) fn purge_chunks(&self, info: &Info) -> Job<()> {
        let Ok(subject) = self.chunk_subject(info) else {
            return Job::ready(Ok(()));
        };
        let purge = Purge::subject(&subject);
        let purge = self.insist(REPEATS, move |it| {
            it.context.purge_stream(&it.stream, &purge)
        });
        Job::after(purge, |result, client| {
            if let Err(error) = result {
                let why = error.to_string();
                (client.jetstream().1).announce(Notice::ChunksLeft { subject, why });
            }
            Job::ready(Ok(()))
        })
    }

    pub(super) fn record_subject(&self, name: &str) -> Result<String, Error> {
        if name.is_empty() {
            return Err(Error::bad_name("object", name, "it is empty"));
        }
        let token = BASE64URL.encode(name.as_bytes());
        Ok(format!("$O.{}.M.{token}", self.bucket))
    }

    fn insist<T: Send + 'static>(
        &self,
        repeats: u32,
        call: impl Fn(&Self) -> Api<T> + Send + 'static,
    ) -> Job<T> {
        let place = self.clone();
        self.ask(call(self), |it| it)
            .then(move |result| match result {
                Err(Error::JetStream(jetstream::Error::Core(crate::Error::RequestTimeout {
                    sent: true,
                    ..
                }))) if repeats > 0 => place.insist(repeats - 1, call),
                result => Job::ready(result),
            })
    }
}

/// What a record describes, unless that is deleted.
pub(super) fn live(record: Option<&StoredMessage>) -> Result<Option<Info>, Error> {
    let info = record.map(Info::stored).transpose()?;
    Ok(info.filter(|info| !info.deleted))
}

impl Bucket {
    /// Writes what `change` makes of the record of `name`, which is read unless it is `known`.
    /// Only [`Error::Unknown`] leaves open whether it was written.
    pub(super) fn commit<F>(&self, name: String, known: Option<Record>, change: F) -> Job<Info>
    where
        F: Fn(Option<&StoredMessage>) -> Result<Info, Error> + Send + 'static,
    {
        let commit = Commit {
            bucket: self.clone(),
            name,
            change,
            retries: MAX_RACES,
        };
        match known {
            Some(record) => Job::checked(|| commit.write(record)),
            None => commit.read(),
        }
    }
}

struct Commit<F> {
    bucket: Bucket,
    name: String,
    change: F,
    retries: u32,
}

impl<F: Fn(Option<&StoredMessage>) -> Result<Info, Error> + Send + 'static> Commit<F> {
    fn read(self) -> Job<Info> {
        let record = self.bucket.place.record(&self.name);
        record.and_then(|record| Job::checked(|| self.write(record)))
    }

    fn write(mut self, old: Record) -> Result<Job<Info>, Error> {
        let place = self.bucket.place.clone();
        let mut new = (self.change)(old.as_ref())?;
        new.modified = None;
        let body = new.encode();
        let subject = place.record_subject(&self.name)?;
        let message = Message::with_subject(subject, body.clone())
            .header("Nats-Rollup", "sub")
            .expect_last_subject_sequence(old.as_ref().map_or(0, |it| it.sequence));
        let publish = self.bucket.publisher.publish(message);
        Ok(Job::after(publish, move |result, _| {
            let Err(error) = result else {
                return tidy(&place, old, new);
            };
            match Error::of_write(&error, &place.bucket, &self.name) {
                Error::Conflict(_) if self.retries > 0 => {
                    self.retries -= 1;
                    self.read()
                }
                // Anything but its own record settles nothing: a copy may yet arrive.
                unknown @ Error::Unknown(_) => place.record(&self.name).then(move |it| match it {
                    Ok(Some(record)) if record.body == body => tidy(&place, old, new),
                    _ => Job::ready(Err(unknown)),
                }),
                error => Job::ready(Err(error)),
            }
        }))
    }
}

/// Purges the chunks that `old` had and `new` does not.
fn tidy(place: &Place, old: Record, new: Info) -> Job<Info> {
    match live(old.as_ref()) {
        Ok(Some(old)) if old.size > 0 && (new.deleted || old.nuid != new.nuid) => {
            place.purge_chunks(&old).try_map(|()| Ok(new))
        }
        _ => Job::ready(Ok(new)),
    }
}
