//! What the key-value store and the object store share: each bucket is a stream.

mod bucket;
mod error;
mod job;
mod watch;

pub use bucket::Status;
pub(crate) use bucket::{Layout, Place, config, manage};
pub use error::Error;
pub use job::Job;
pub use watch::{Watch, Watched};

/// How often a write that keeps losing to other writers reads again and retries.
pub(crate) const MAX_RACES: u32 = 64;
