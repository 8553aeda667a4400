//! The key-value store, in the layout that every NATS client uses.
//!
//! [`Context::create_key_value`](crate::jetstream::Context::create_key_value) and its siblings give
//! a [`Bucket`], whose methods make [`Operation`](crate::Operation)s.

mod bucket;
mod config;
mod entry;
mod key;
mod select;
mod write;

pub use bucket::Bucket;
pub use config::Config;
pub use entry::{Entry, Kind};
pub use select::Select;
pub use write::{Change, Write};

pub use crate::store::{Error, Job, Watched};
use crate::store::{Layout, Place};

/// A bucket's settings and state.
pub type Status = crate::store::Status<Config>;

/// The changes to some keys in their order, as a [`Source`](crate::Source).
pub type Watch = crate::store::Watch<Entry>;

crate::store::manage! {
    "a key-value bucket": create_key_value, get_or_create_key_value, key_value, update_key_value,
    delete_key_value, key_value_names, key_values
}
