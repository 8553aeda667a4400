//! One revision of a key.

use alloc::string::String;

use bytes::Bytes;

use super::{Error, key};
use crate::HeadersRef;
use crate::jetstream::{Delivery, StoredMessage, Timestamp};

pub(super) const OPERATION: &str = "KV-Operation";

/// One revision of a key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The key.
    pub key: String,
    /// The value, which is empty unless this is a put.
    pub value: Bytes,
    /// Its number. Revisions count the writes to the whole bucket.
    pub revision: u64,
    /// When it was stored.
    pub time: Timestamp,
    /// What was done to the key.
    pub kind: Kind,
}

/// What a revision did to its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It gave it a value.
    Put,
    /// It deleted it, and kept its history.
    Delete,
    /// It deleted it with its history, or the key expired.
    Purge,
}

impl Entry {
    pub(super) fn stored(message: StoredMessage) -> Self {
        Self {
            kind: Kind::of(message.headers().unwrap_or_default()),
            key: key::of(&message.subject).into(),
            value: message.body,
            revision: message.sequence,
            time: message.time,
        }
    }

    pub(super) fn delivered(delivery: &Delivery) -> Result<Self, Error> {
        let metadata = delivery.metadata()?;
        Ok(Self {
            kind: Kind::of(delivery.headers().unwrap_or_default()),
            key: key::of(&delivery.subject()).into(),
            value: delivery.body_bytes(),
            revision: metadata.stream_sequence,
            time: metadata.time(),
        })
    }
}

impl Kind {
    /// A marker that the server makes has a reason in place of an operation.
    fn of(headers: HeadersRef<'_>) -> Self {
        match (headers.get(OPERATION)).or_else(|| headers.get("Nats-Marker-Reason")) {
            Some(b"DEL" | b"Remove") => Self::Delete,
            Some(b"PURGE" | b"Purge" | b"MaxAge") => Self::Purge,
            _ => Self::Put,
        }
    }
}
