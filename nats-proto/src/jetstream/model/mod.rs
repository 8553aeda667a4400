//! The JSON documents of the API, as types.

mod account;
mod consumer_config;
mod consumer_info;
mod fields;
mod stream_config;
mod stream_info;
mod timestamp;

pub use account::{AccountInfo, AccountLimits, ApiUsage, Usage};
pub use consumer_config::{AckPolicy, ConsumerConfig, DeliverPolicy, PriorityPolicy, ReplayPolicy};
pub use consumer_info::{ConsumerInfo, Position, PriorityGroup};
pub use fields::Extra;
pub(crate) use fields::{is_default, nanos, nullable};
pub use stream_config::{
    Compression, Discard, External, Placement, Republish, Retention, Storage, StreamConfig,
    StreamSource, SubjectTransform,
};
pub use stream_info::{Cluster, Replica, SourceInfo, StreamInfo, StreamState};
pub use timestamp::{InvalidTimestamp, Timestamp};
