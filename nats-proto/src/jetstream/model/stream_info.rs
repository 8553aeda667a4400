//! What a server says about a stream.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use serde::Deserialize;

use super::fields::{nullable, span};
use super::{StreamConfig, Timestamp};
use crate::jetstream::ApiError;

/// A stream as the server has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StreamInfo {
    /// Its settings, with the defaults filled in.
    pub config: StreamConfig,
    /// When it was made.
    pub created: Timestamp,
    /// What it holds.
    pub state: StreamState,
    /// How far it has copied its origin.
    pub mirror: Option<SourceInfo>,
    /// How far it has copied each source.
    #[serde(deserialize_with = "nullable")]
    pub sources: Vec<SourceInfo>,
    /// The servers that keep it.
    pub cluster: Option<Cluster>,
}

/// What a stream holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StreamState {
    /// How many messages.
    pub messages: u64,
    /// Their size in the store.
    pub bytes: u64,
    /// The sequence of the oldest.
    pub first_seq: u64,
    /// When the oldest was stored.
    pub first_ts: Timestamp,
    /// The latest sequence.
    pub last_seq: u64,
    /// When the latest was stored.
    pub last_ts: Timestamp,
    /// How many consumers.
    pub consumer_count: u64,
    /// How many subjects have messages.
    pub num_subjects: u64,
    /// How many messages are missing between the first and the last.
    pub num_deleted: u64,
    /// The messages on each subject, if that was asked for.
    #[serde(deserialize_with = "nullable")]
    pub subjects: BTreeMap<String, u64>,
}

/// How far a stream has copied another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SourceInfo {
    /// The other stream.
    pub name: String,
    /// How many messages it is behind.
    pub lag: u64,
    /// How long ago the other was heard from.
    #[serde(with = "span")]
    pub active: Option<Duration>,
    /// Why copying fails, if it does.
    pub error: Option<ApiError>,
}

/// The servers that keep a stream or a consumer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Cluster {
    /// The cluster's name.
    pub name: Option<String>,
    /// The leading server, unless there is an election.
    pub leader: Option<String>,
    /// The other servers.
    #[serde(deserialize_with = "nullable")]
    pub replicas: Vec<Replica>,
}

/// A server that follows the leader.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Replica {
    /// Its name.
    pub name: String,
    /// Whether it is up to date.
    pub current: bool,
    /// Whether it is known to be down.
    pub offline: bool,
    /// How long ago it was heard from.
    #[serde(with = "span")]
    pub active: Option<Duration>,
    /// How many operations it is behind.
    pub lag: u64,
}
