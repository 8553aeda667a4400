//! The key-value store. Every call can be awaited on any executor, or waited for with `.wait()`.
//!
//! ```
//! use exuvia_runtime::nats::{Client, kv};
//!
//! async fn colour(client: Client) -> Result<(), kv::Error> {
//!     let js = client.jetstream();
//!     let settings = js.create_key_value(&kv::Config::new("settings")).await?;
//!     let revision = settings.put("colour", "red").await?;
//!     settings.update("colour", "blue", revision).await?;
//!     Ok(())
//! }
//! ```

use std::time::Duration;

pub use exuvia_nats_proto::kv as proto;
pub use proto::{Change, Config, Entry, Error, Kind, Select, Status, Watched};

use super::proto::Client as Machine;
pub use super::store::{JobCall, Pending, Watch};
use super::store::{attach, bucket, forward};
use super::{Body, Call};

/// A write that gives the key's new revision. See [`proto::Write`].
pub type Write<'a> = Call<'a, proto::Write<'a>>;

bucket! {
    /// A key-value bucket. Clones share a window of writes.
    KeyValue: create_key_value, get_or_create_key_value, key_value, update_key_value,
    delete_key_value, key_value_names, key_values
}

impl KeyValue {
    /// Gives `key` a value.
    #[inline]
    pub fn put<'a>(&'a self, key: &'a str, value: impl Into<Body<'a>>) -> Write<'a> {
        self.apply(Change::put(key, value))
    }

    /// Gives `key` a value if it has none, which holds for a deleted key too. Otherwise it fails
    /// with [`Error::Exists`].
    pub fn create<'a>(&self, key: &str, value: impl Into<Body<'a>>) -> JobCall<'_, u64> {
        self.handle().call(self.bucket.create(key, value, None))
    }

    /// Like [`create`](Self::create), for a value that expires. See [`Change::ttl`].
    pub fn create_with_ttl<'a>(
        &self,
        key: &str,
        value: impl Into<Body<'a>>,
        ttl: Duration,
    ) -> JobCall<'_, u64> {
        self.handle()
            .call(self.bucket.create(key, value, Some(ttl)))
    }

    /// Gives `key` a value if it is still at `revision`. Otherwise it fails with [`Error::Conflict`].
    pub fn update<'a>(
        &'a self,
        key: &'a str,
        value: impl Into<Body<'a>>,
        revision: u64,
    ) -> Write<'a> {
        self.apply(Change::put(key, value).at(revision))
    }

    /// Deletes `key`, and keeps its history.
    pub fn delete<'a>(&'a self, key: &'a str) -> Write<'a> {
        self.apply(Change::delete(key))
    }

    /// Deletes `key` with its history.
    pub fn purge<'a>(&'a self, key: &'a str) -> Write<'a> {
        self.apply(Change::purge(key))
    }

    /// Makes any [`Change`], such as a delete at a revision or a put that expires.
    #[inline]
    pub fn apply<'a>(&'a self, change: Change<'a>) -> Write<'a> {
        self.handle().call(self.bucket.apply(change))
    }

    forward! {
        get(key: &str) -> Option<Entry>: "The current value of a key.";
        entry(key: &str) -> Option<Entry>: "The latest revision of a key, even if that deleted it.";
        get_revision(key: &str, revision: u64) -> Option<Entry>: "An earlier value of a key.";
        history(key: &str) -> Vec<Entry>: "The revisions of a key that are kept.";
        keys(pattern: &str) -> Vec<String>: "The keys that match a pattern and have a value.";
    }

    /// Starts a watch, given a pattern or a [`Select`]. Every change after this is done reaches it.
    pub fn watch(&self, select: impl Into<Select>) -> Pending<'_, Watch<Entry>> {
        Watch::start(self.handle(), self.bucket.watch(select))
    }

    /// Lets any replica answer its gets. See [`proto::Bucket::any_replica`].
    #[must_use]
    pub fn any_replica(mut self) -> Self {
        self.bucket = self.bucket.any_replica();
        self
    }
}
