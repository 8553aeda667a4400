//! An open bucket.

use alloc::borrow::Cow;
use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use bytes::Bytes;
use exuvia_link::Body;

use super::{Change, Config, Entry, Error, Job, Kind, Select, Status, Watch, Write, key};
use crate::Client;
use crate::jetstream::{Lookup, Publisher, StreamConfig};
use crate::store::{Layout, MAX_RACES, Place};

/// A key-value bucket, on the client that opened it. Its methods make operations.
///
/// Keys have ASCII letters, digits, `-`, `/`, `_` and `=`, in tokens that single dots separate.
#[derive(Clone, Debug)]
#[must_use = "the client keeps its publisher until `close`"]
pub struct Bucket {
    pub(super) place: Place,
    pub(super) publisher: Publisher,
    /// What the subjects in its stream start with.
    pub(super) stored_under: Arc<str>,
    /// The same for publishing. It differs across a domain, and for a mirror.
    pub(super) written_under: Arc<str>,
    allows_direct: bool,
    reads: Reads,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reads {
    Leader,
    Direct,
}

impl Bucket {
    pub(super) fn new(place: Place, stream: &StreamConfig, publisher: Publisher) -> Self {
        let routed = |prefix: &str| match place.context.is_local() {
            true => String::from(prefix),
            false => place.context.subject(prefix),
        };
        let own = format!("$KV.{}.", place.bucket);
        let (mut stored_under, mut written_under) = (own.clone(), routed(&own));
        if let Some(mirror) = &stream.mirror {
            let origin = mirror.name.strip_prefix(Config::PREFIX);
            let origin = format!("$KV.{}.", origin.unwrap_or(&mirror.name));
            written_under = match &mirror.external {
                Some(external) => format!("{}.{origin}", external.api),
                None => routed(&origin),
            };
            if mirror.subject_transforms.is_empty() {
                stored_under = origin;
            }
        }
        Self {
            place,
            publisher,
            stored_under: stored_under.into(),
            written_under: written_under.into(),
            allows_direct: stream.allow_direct,
            reads: match stream.allow_direct && stream.num_replicas <= 1 {
                true => Reads::Direct,
                false => Reads::Leader,
            },
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.place.bucket
    }

    /// Lets any replica answer its gets. That spreads the load, but the latest writes can be
    /// missing. By default, a replicated bucket is read from its leader.
    pub fn any_replica(mut self) -> Self {
        if self.allows_direct {
            self.reads = Reads::Direct;
        }
        self
    }

    /// Its settings and state.
    pub fn status(&self) -> Job<Status> {
        self.place.status()
    }

    /// The current value of `key`, or `None` if it has none or was deleted.
    pub fn get(&self, key: &str) -> Job<Option<Entry>> {
        self.latest(key, self.reads, |entry| entry.kind == Kind::Put)
    }

    /// The latest revision of `key`, even if that deleted it.
    pub fn entry(&self, key: &str) -> Job<Option<Entry>> {
        self.latest(key, self.reads, |_| true)
    }

    /// The value that `key` got at `revision`, or `None` if that is gone or was no put to this key.
    pub fn get_revision(&self, key: &str, revision: u64) -> Job<Option<Entry>> {
        Job::checked(|| {
            key::subject("", key)?;
            let key = String::from(key);
            let wanted = move |entry: &Entry| entry.key == key && entry.kind == Kind::Put;
            Ok(match revision {
                0 => Job::ready(Ok(None)),
                _ => self.read(Lookup::Sequence(revision), self.reads, wanted),
            })
        })
    }

    /// Makes a [`Change`].
    #[inline]
    pub fn apply<'a>(&'a self, mut change: Change<'a>) -> Write<'a> {
        let value = change.take_value();
        change.on(Cow::Borrowed(self), value)
    }

    /// Gives `key` a value if it has none, which holds for a deleted key too. Otherwise it fails
    /// with [`Error::Exists`]. For `ttl`, see [`Change::ttl`].
    pub fn create<'a>(
        &self,
        key: &str,
        value: impl Into<Body<'a>>,
        ttl: Option<Duration>,
    ) -> Job<u64> {
        let creation = Creation {
            bucket: self.clone(),
            key: key.into(),
            value: value.into().into_bytes(),
            ttl,
        };
        creation.attempt(0, MAX_RACES)
    }

    /// The revisions of `key` that are kept, oldest first.
    pub fn history(&self, key: &str) -> Job<Vec<Entry>> {
        Job::checked(|| {
            key::subject("", key)?;
            Ok(self.watch(Select::keys(key).history()).gather(Vec::push))
        })
    }

    /// The keys that match `pattern` and have a value, sorted. `">"` matches all.
    pub fn keys(&self, pattern: &str) -> Job<Vec<String>> {
        // A watch that is interrupted may give several revisions of a key.
        let note = |keys: &mut BTreeSet<String>, entry: Entry| {
            match entry.kind {
                Kind::Put => keys.insert(entry.key),
                Kind::Delete | Kind::Purge => keys.remove(&entry.key),
            };
        };
        let keys = self.watch(Select::keys(pattern).without_values());
        keys.gather(note).try_map(|keys| Ok(Vec::from_iter(keys)))
    }

    /// Starts a watch. Every change after this is done reaches it.
    pub fn watch(&self, select: impl Into<Select>) -> Job<Watch> {
        Job::checked(|| {
            let ordered = select.into().under(&self.stored_under)?;
            Ok(self.place.watch(ordered, Entry::delivered))
        })
    }

    /// Ends the writing through this and its clones. Writes that are under way go on.
    pub fn close(&self, client: &mut Client) {
        self.publisher.close(client);
    }

    fn latest(&self, key: &str, reads: Reads, wanted: fn(&Entry) -> bool) -> Job<Option<Entry>> {
        Job::checked(|| {
            let subject = key::subject(&self.stored_under, key)?;
            Ok(self.read(Lookup::Last(&subject), reads, wanted))
        })
    }

    fn read(
        &self,
        lookup: Lookup<'_>,
        reads: Reads,
        wanted: impl FnOnce(&Entry) -> bool + Send + 'static,
    ) -> Job<Option<Entry>> {
        let Place {
            context, stream, ..
        } = &self.place;
        let call = match reads {
            Reads::Leader => context.get_message(stream, lookup),
            Reads::Direct => context.direct_get(stream, lookup),
        };
        (self.place).ask(call, |found| found.map(Entry::stored).filter(wanted))
    }
}

struct Creation {
    bucket: Bucket,
    key: String,
    value: Bytes,
    ttl: Option<Duration>,
}

impl Creation {
    /// A deleted key still has a revision, so a conflict calls for a look at what is there.
    fn attempt(self, revision: u64, retries: u32) -> Job<u64> {
        let change = Change::put(&self.key, "").at(revision).ttl(self.ttl);
        let write = change.on(Cow::Owned(self.bucket.clone()), self.value.clone().into());
        Job::after(write, move |result, _| match result {
            Err(Error::Conflict(_)) if retries > 0 => {
                let latest = self.bucket.latest(&self.key, Reads::Leader, |_| true);
                latest.and_then(move |latest| match latest {
                    Some(entry) if entry.kind == Kind::Put => {
                        Job::ready(Err(Error::Exists(self.key)))
                    }
                    marker => self.attempt(marker.map_or(0, |it| it.revision), retries - 1),
                })
            }
            result => Job::ready(result),
        })
    }
}
