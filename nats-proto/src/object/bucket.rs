//! An open store.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use bytes::Bytes;

use super::commit::live;
use super::{Config, Download, Error, Info, Job, Link, Meta, Status, Upload, Watch};
use crate::Client;
use crate::jetstream::{Delivery, Ordered, Publisher, StoredMessage, StreamConfig};
use crate::store::Place;

/// An object store, on the client that opened it. Its methods make operations.
#[derive(Clone, Debug)]
#[must_use = "the client keeps its publisher until `close`"]
pub struct Bucket {
    pub(super) place: Place,
    pub(super) publisher: Publisher,
    pub(super) allows_direct: bool,
}

impl Bucket {
    pub(super) fn new(place: Place, stream: &StreamConfig, publisher: Publisher) -> Self {
        Self {
            place,
            publisher,
            allows_direct: stream.allow_direct,
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.place.bucket
    }

    /// Its settings and state.
    pub fn status(&self) -> Job<Status> {
        self.place.status()
    }

    /// Starts to put an object piece by piece. It replaces any of that name once it is finished.
    pub fn upload(&self, meta: impl Into<Meta>) -> Upload {
        Upload::new(self.clone(), meta.into(), Bytes::new())
    }

    /// Puts an object that is in memory. Its content is hashed here, and never copied.
    pub fn put(&self, meta: impl Into<Meta>, content: impl Into<Bytes>) -> Upload {
        Upload::new(self.clone(), meta.into(), content.into())
    }

    /// Starts to read an object, or the one that a link of that name leads to.
    pub fn download(&self, name: &str) -> Job<Download> {
        let (mut bucket, name) = (self.clone(), String::from(name));
        self.place.existing(&name).and_then(move |info| {
            let Some(link) = info.link() else {
                return Job::ready(Download::new(bucket, info));
            };
            Job::checked(|| {
                let target = link.name.as_deref().filter(|it| !it.is_empty());
                let target = target.ok_or_else(|| Error::NoContent(name.clone()))?;
                bucket.allows_direct &= link.bucket == bucket.name();
                bucket.place = Place::new::<Config>(&bucket.place.context, &link.bucket)?;
                let target = bucket.place.existing(target);
                Ok(target.try_map(|info| match info.link() {
                    Some(_) => Err(Error::NoContent(name)),
                    None => Download::new(bucket, info),
                }))
            })
        })
    }

    /// Describes an object or a link, or gives `None` if there is none of that name.
    pub fn info(&self, name: &str) -> Job<Option<Info>> {
        self.place.record(name).try_map(|it| live(it.as_ref()))
    }

    /// Describes every object and link, sorted by name. Metadata that cannot be read describes
    /// none, and only a watch reports it.
    pub fn list(&self) -> Job<Vec<Info>> {
        let note = |all: &mut BTreeMap<String, Info>, info: Option<Info>| {
            all.extend(info.map(|info| (info.meta.name.clone(), info)));
        };
        let ordered = self.records().last_per_subject();
        let readable = |delivery: &Delivery| Ok(Info::delivered(delivery).ok());
        let all = self.place.watch(ordered, readable).gather(note);
        all.try_map(|all| Ok(all.into_values().filter(|it| !it.deleted).collect()))
    }

    /// Starts a watch that gives every object, deleted ones too, and then each change.
    pub fn watch(&self) -> Job<Watch> {
        (self.place).watch(self.records().last_per_subject(), Info::delivered)
    }

    /// Starts a watch that has no initial values.
    pub fn watch_updates(&self) -> Job<Watch> {
        self.place.watch(self.records().only_new(), Info::delivered)
    }

    /// Replaces the description, the headers and the labels of the object that `meta` names.
    pub fn update(&self, meta: Meta) -> Job<Info> {
        let name = meta.name.clone();
        let change = move |current: Option<&StoredMessage>| {
            let info = live(current)?.ok_or_else(|| Error::NotFound(meta.name.clone()))?;
            let meta = meta.clone();
            Ok(Info { meta, ..info })
        };
        self.commit(name, None, change)
    }

    /// Makes a link, or moves one. It fails with [`Error::Exists`] if an object has the name.
    pub fn link(&self, meta: impl Into<Meta>, target: Link) -> Job<Info> {
        let (bucket, mut info) = (self.clone(), Info::default());
        let checked = Job::ready(Place::new::<Config>(&self.place.context, &target.bucket));
        (info.meta, info.options.link) = (meta.into(), Some(target));
        Job::after(checked, move |checked, client| {
            (info.bucket, info.nuid) = (bucket.name().into(), super::upload::new_nuid(client));
            let name = info.meta.name.clone();
            let change = move |current: Option<&StoredMessage>| match live(current)? {
                Some(old) if old.link().is_none() => Err(Error::Exists(old.meta.name)),
                _ => Ok(info.clone()),
            };
            Job::checked(|| checked.map(|_| bucket.commit(name, None, change)))
        })
    }

    /// Deletes an object or a link.
    pub fn delete(&self, name: &str) -> Job<()> {
        let missing = Error::NotFound(name.into());
        let change = move |current: Option<&StoredMessage>| {
            let mut info = live(current)?.ok_or_else(|| missing.clone())?;
            (info.deleted, info.size, info.chunks) = (true, 0, 0);
            info.digest.clear();
            Ok(info)
        };
        self.commit(name.into(), None, change).try_map(|_| Ok(()))
    }

    /// Forbids every further change, for good.
    pub fn seal(&self) -> Job<Status> {
        self.place.clone().update(|stream| {
            stream.sealed = true;
            Ok(())
        })
    }

    /// Ends the writing through this and its clones. A put that has more to send fails.
    pub fn close(&self, client: &mut Client) {
        self.publisher.close(client);
    }

    fn records(&self) -> Ordered {
        Ordered::new().filter(format!("$O.{}.M.>", self.name()))
    }
}
