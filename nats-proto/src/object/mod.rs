//! The object store, in the layout that every NATS client uses.
//!
//! [`Context::create_object_store`](crate::jetstream::Context::create_object_store) and its siblings
//! give a [`Bucket`]. Content goes in through an [`Upload`] and comes out of a [`Download`].

mod bucket;
mod commit;
mod config;
mod download;
mod info;
mod upload;

pub use bucket::Bucket;
pub use config::Config;
pub use download::Download;
pub use info::{Info, Link, Meta};
pub use upload::Upload;

pub use crate::store::{Error, Job, Watched};
use crate::store::{Layout, Place};

/// A store's settings and state.
pub type Status = crate::store::Status<Config>;

/// The changes to a store's objects in their order, as a [`Source`](crate::Source).
pub type Watch = crate::store::Watch<Info>;

crate::store::manage! {
    "an object store": create_object_store, get_or_create_object_store, object_store,
    update_object_store, delete_object_store, object_store_names, object_stores
}
