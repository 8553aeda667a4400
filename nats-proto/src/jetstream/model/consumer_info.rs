//! What a server says about a consumer.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use serde::Deserialize;

use super::fields::{nullable, span};
use super::{Cluster, ConsumerConfig, Timestamp};

/// A consumer as the server has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ConsumerInfo {
    /// Its stream.
    pub stream_name: String,
    /// Its name.
    pub name: String,
    /// When it was made.
    pub created: Timestamp,
    /// Its settings, with the defaults filled in.
    pub config: ConsumerConfig,
    /// The latest delivery.
    pub delivered: Position,
    /// Everything up to here is acked.
    pub ack_floor: Position,
    /// How many messages wait for an ack.
    pub num_ack_pending: u64,
    /// How many of those were delivered more than once.
    pub num_redelivered: u64,
    /// How many pulls wait.
    pub num_waiting: u64,
    /// How many messages are yet to be delivered.
    pub num_pending: u64,
    /// The servers that keep it.
    pub cluster: Option<Cluster>,
    /// Whether somebody is subscribed to its `deliver_subject`.
    pub push_bound: bool,
    /// Whether it is paused.
    pub paused: bool,
    /// How long the pause goes on.
    #[serde(with = "span")]
    pub pause_remaining: Option<Duration>,
    /// The state of its priority groups.
    #[serde(deserialize_with = "nullable")]
    pub priority_groups: Vec<PriorityGroup>,
}

/// A point in a consumer's progress.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Position {
    /// The number of the delivery.
    pub consumer_seq: u64,
    /// The sequence in the stream.
    pub stream_seq: u64,
    /// When it last moved.
    pub last_active: Option<Timestamp>,
}

/// The state of a priority group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PriorityGroup {
    /// Its name.
    pub group: String,
    /// The pin of the client that gets its messages.
    pub pinned_client_id: Option<String>,
    /// When that client was pinned.
    pub pinned_ts: Option<Timestamp>,
}
