//! What a server says about an account.

use alloc::collections::BTreeMap;
use alloc::string::String;

use serde::Deserialize;

use super::fields::{limit, nullable};

/// An account's use of JetStream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AccountInfo {
    /// What it uses in all.
    #[serde(flatten)]
    pub usage: Usage,
    /// The domain that answered.
    pub domain: Option<String>,
    /// Its calls to the API.
    pub api: ApiUsage,
    /// What it uses at each replica count, if its limits are set that way.
    #[serde(deserialize_with = "nullable")]
    pub tiers: BTreeMap<String, Usage>,
}

/// What an account uses, and may use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// Bytes in memory.
    pub memory: u64,
    /// Bytes on disk.
    pub storage: u64,
    /// How many streams.
    pub streams: u64,
    /// How many consumers.
    pub consumers: u64,
    /// The limits.
    pub limits: AccountLimits,
}

/// The limits of an account.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AccountLimits {
    /// The most bytes in memory.
    #[serde(deserialize_with = "limit")]
    pub max_memory: Option<u64>,
    /// The most bytes on disk.
    #[serde(deserialize_with = "limit")]
    pub max_storage: Option<u64>,
    /// The most streams.
    #[serde(deserialize_with = "limit")]
    pub max_streams: Option<u64>,
    /// The most consumers.
    #[serde(deserialize_with = "limit")]
    pub max_consumers: Option<u64>,
    /// The highest `max_ack_pending` of a consumer.
    #[serde(deserialize_with = "limit")]
    pub max_ack_pending: Option<u64>,
    /// Whether each stream must set `max_bytes`.
    pub max_bytes_required: bool,
}

/// An account's calls to the API.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ApiUsage {
    /// The level of the server's API, which is zero before 2.11.
    pub level: u32,
    /// How many calls.
    pub total: u64,
    /// How many of them failed.
    pub errors: u64,
}
