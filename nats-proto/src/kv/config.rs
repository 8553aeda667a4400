//! The settings of a bucket.

use alloc::format;
use core::time::Duration;

use super::Error;
use crate::jetstream::{self, Republish, StreamConfig};
use crate::store::{Layout, config};

config! {
    /// The settings of a key-value bucket.
    ///
    /// ```
    /// let mut config = exuvia_nats_proto::kv::Config::new("settings");
    /// config.history = 10;
    /// ```
    own {
        /// How many revisions of each key are kept, up to 64. Default: one. A bucket that another
        /// client made without a limit has `u64::MAX`.
        pub history: u64,
        /// The largest value. Its headers count, which take up to about 150 bytes.
        pub max_value_size: Option<u64>,
        /// Whether a write may have its own time to live. It cannot be turned off. Since 2.11.
        pub allow_key_ttl: bool,
        /// How long a marker stays where a key expired. Without one, watches are not told. Since 2.11.
        pub marker_ttl: Option<Duration>,
        /// Where changes are published again.
        pub republish: Option<Republish>,
    }
}

impl Layout for Config {
    const PREFIX: &str = "KV_";

    fn lay_out(bucket: &str, stream: &mut StreamConfig) {
        stream.subjects.push(format!("$KV.{bucket}.>"));
        stream.deny_delete = true;
    }

    fn write(&self, stream: &mut StreamConfig) -> Result<(), Error> {
        let history = (self.history != u64::MAX).then_some(self.history.max(1));
        if history.is_some_and(|count| count > 64) && history != stream.max_msgs_per_subject {
            return Err(jetstream::Error::BadSettings("the history is at most 64").into());
        }
        self.write_shared(stream);
        stream.max_msgs_per_subject = history;
        stream.max_msg_size = self.max_value_size;
        stream.allow_msg_ttl = self.allow_key_ttl || self.marker_ttl.is_some();
        stream.subject_delete_marker_ttl = self.marker_ttl;
        stream.republish.clone_from(&self.republish);
        Ok(())
    }

    fn read(bucket: &str, stream: &StreamConfig) -> Self {
        Self {
            history: stream.max_msgs_per_subject.unwrap_or(u64::MAX),
            max_value_size: stream.max_msg_size,
            allow_key_ttl: stream.allow_msg_ttl,
            marker_ttl: stream.subject_delete_marker_ttl,
            republish: stream.republish.clone(),
            ..Self::read_shared(bucket, stream)
        }
    }
}
