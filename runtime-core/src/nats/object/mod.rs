//! The object store. Every call can be awaited on any executor, or waited for with `.wait()`.
//!
//! A [`Writer`] and a [`Reader`] have the traits of `std::io`, which block, and under
//! `exuvia-tokio` those of `tokio::io`.
//!
//! ```
//! use exuvia_runtime::nats::object::ObjectStore;
//!
//! fn back_up(store: &ObjectStore) -> Result<(), Box<dyn std::error::Error>> {
//!     let mut writer = store.writer("backup.tar");
//!     std::io::copy(&mut std::fs::File::open("backup.tar")?, &mut writer)?;
//!     writer.finish().wait()?;
//!     Ok(())
//! }
//! ```

mod reader;
mod writer;

use std::io;

use bytes::Bytes;
pub use exuvia_nats_proto::object as proto;
pub use proto::{Config, Error, Info, Link, Meta, Status, Watched};
pub use reader::Reader;
pub use writer::{Finish, Writer};

use super::Call;
use super::proto::Client as Machine;
pub use super::store::{JobCall, Pending, Watch};
use super::store::{attach, bucket, forward};

bucket! {
    /// An object store. Clones share a window of writes.
    ObjectStore: create_object_store, get_or_create_object_store, object_store, update_object_store,
    delete_object_store, object_store_names, object_stores
}

impl ObjectStore {
    /// Starts to put an object piece by piece, given a name or a [`Meta`].
    pub fn writer(&self, meta: impl Into<Meta>) -> Writer {
        Writer::new(self.clone(), self.bucket.upload(meta))
    }

    /// Puts an object that is in memory, without copying it. See [`proto::Upload`] for what
    /// dropping the call leaves.
    pub fn put(&self, meta: impl Into<Meta>, content: impl Into<Bytes>) -> Call<'_, proto::Upload> {
        self.handle().call(self.bucket.put(meta, content))
    }

    /// Starts to read an object, or the one that a link of that name leads to.
    pub fn get(&self, name: &str) -> Pending<'_, Reader> {
        attach(self.handle(), self.bucket.download(name), Reader::new)
    }

    forward! {
        info(name: &str) -> Option<Info>: "Describes an object or a link.";
        list() -> Vec<Info>: "Describes every object and link.";
        update(meta: Meta) -> Info: "Replaces an object's description, headers and labels.";
        link(meta: impl Into<Meta>, target: Link) -> Info: "Makes or moves a link.";
        delete(name: &str) -> (): "Deletes an object or a link.";
        seal() -> Status: "Forbids every further change, for good.";
    }

    /// Starts a watch that gives every object, deleted ones too, and then each change.
    pub fn watch(&self) -> Pending<'_, Watch<Info>> {
        Watch::start(self.handle(), self.bucket.watch())
    }

    /// Starts a watch that has no initial values.
    pub fn watch_updates(&self) -> Pending<'_, Watch<Info>> {
        Watch::start(self.handle(), self.bucket.watch_updates())
    }
}

/// `io::Error::downcast` gives the [`Error`] back.
fn io_error(error: impl Into<Error>) -> io::Error {
    match error.into() {
        // Not `UnexpectedEof`, which some readers take for a plain end.
        error @ (Error::Corrupt { .. } | Error::Truncated { .. }) => {
            io::Error::new(io::ErrorKind::InvalidData, error)
        }
        error => io::Error::other(error),
    }
}
