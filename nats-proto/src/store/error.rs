//! What calls on a bucket fail with.

use alloc::string::String;

use exuvia_link::{Deadlock, Halt};

use crate::jetstream::{self, PublishError, Reason};

/// Why a call on a key-value bucket or an object store failed.
///
/// A write that fails has changed nothing, unless the error is [`Unknown`](Self::Unknown).
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name is not valid, or a request failed.
    #[error(transparent)]
    JetStream(#[from] jetstream::Error),
    /// There is no bucket of this name.
    #[error("the bucket {0:?} does not exist")]
    NoBucket(String),
    /// The key or the object is there already.
    #[error("{0:?} exists already")]
    Exists(String),
    /// The key or the object is not at the expected revision.
    #[error("{0:?} is not at the expected revision: read it again")]
    Conflict(String),
    /// The write was not stored.
    #[error("not stored: {0}")]
    NotStored(Reason),
    /// The write may have been stored. Read to find out.
    #[error("the outcome of the write is unknown: {0}")]
    Unknown(Reason),
    /// There is no object of this name.
    #[error("the object {0:?} does not exist")]
    NotFound(String),
    /// An object is not what its metadata says, or the metadata cannot be read.
    #[error("the object {name:?} is corrupt: {why}")]
    #[non_exhaustive]
    Corrupt {
        /// Its name.
        name: String,
        /// What is wrong with it.
        why: String,
    },
    /// The chunks of an object end early.
    #[error(
        "the object {name:?} ends after {read} of {size} bytes: it is truncated, or was replaced or deleted meanwhile"
    )]
    #[non_exhaustive]
    Truncated {
        /// Its name.
        name: String,
        /// How many bytes there were.
        read: u64,
        /// How many there should be.
        size: u64,
    },
    /// The stream took the chunks of a put in another order, as it may during an election.
    #[error("not stored: the chunks of {0:?} arrived out of order; put it again")]
    OutOfOrder(String),
    /// A chunk of a put got no confirm in time, so its metadata was never written.
    #[error("not stored: the put was interrupted: {0}")]
    Interrupted(Halt),
    /// The link leads to a bucket or to another link, so it has no content.
    #[error("{0:?} is a link to a bucket or to another link, and has no content")]
    NoContent(String),
    /// The put was finished or given up before this call.
    #[error("the put has ended")]
    Ended,
}

impl Error {
    /// Sorts the failure of a write to `name` in `bucket`.
    pub(crate) fn of_write(error: &PublishError, bucket: &str, name: &str) -> Self {
        match error.reason().clone() {
            // Even a conflict may be with its own first copy: a restart can make a stream forget ids.
            reason if error.may_be_stored() => Self::Unknown(reason),
            Reason::Refused(error) if error.is_conflict() => Self::Conflict(name.into()),
            Reason::NoStream => Self::NoBucket(bucket.into()),
            reason => Self::NotStored(reason),
        }
    }

    pub(crate) fn bad_name(kind: &'static str, name: &str, rule: &'static str) -> Self {
        let name = name.chars().take(256).collect();
        jetstream::Error::BadName { kind, name, rule }.into()
    }
}

impl From<Deadlock> for Error {
    fn from(deadlock: Deadlock) -> Self {
        Self::JetStream(deadlock.into())
    }
}
