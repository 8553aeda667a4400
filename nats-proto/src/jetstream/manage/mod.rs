//! Calls to the JetStream API.

mod api;
mod consumers;
mod context;
mod stored;
mod streams;
mod support;

pub use api::Api;
pub(crate) use api::decode;
pub(crate) use consumers::{Action, creation};
pub use context::Context;
pub(crate) use context::check_name;
pub use stored::{Lookup, StoredMessage};
pub use streams::Purge;
pub(crate) use streams::StreamNames;
pub(crate) use support::{Version, check_echo};
