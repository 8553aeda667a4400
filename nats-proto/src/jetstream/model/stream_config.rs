//! The settings of a stream.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use super::Timestamp;
use super::fields::{choice, config, limit, nullable, span};

config! {
    /// The settings of a stream. Whatever is unset gets the server's default.
    ///
    /// ```
    /// use exuvia_nats_proto::jetstream::StreamConfig;
    ///
    /// let mut config = StreamConfig::new("ORDERS").subject("orders.>");
    /// config.max_bytes = Some(1 << 30);
    /// ```
    StreamConfig {
        /// The name, which cannot be changed.
        name: String,
        /// A note for people.
        description: String,
        /// The subjects that it stores. Default: its name.
        #[serde(deserialize_with = "nullable")]
        subjects: Vec<String>,
        /// When messages are removed.
        retention: Retention,
        /// Where messages are kept.
        storage: Storage,
        /// What gives way at a limit.
        discard: Discard,
        /// Whether [`Discard::New`] also holds at the limit per subject.
        discard_new_per_subject: bool,
        /// How many servers keep it. Default: one.
        num_replicas: u32,
        /// The most consumers.
        #[serde(deserialize_with = "limit")]
        max_consumers: Option<u64>,
        /// The most messages.
        #[serde(deserialize_with = "limit")]
        max_msgs: Option<u64>,
        /// The most bytes.
        #[serde(deserialize_with = "limit")]
        max_bytes: Option<u64>,
        /// The most messages on one subject.
        #[serde(deserialize_with = "limit")]
        max_msgs_per_subject: Option<u64>,
        /// The largest message, headers included.
        #[serde(deserialize_with = "limit")]
        max_msg_size: Option<u64>,
        /// How long a message is kept.
        #[serde(with = "span")]
        max_age: Option<Duration>,
        /// How long a message id is remembered. Default: two minutes, or `max_age` if less.
        #[serde(with = "span")]
        duplicate_window: Option<Duration>,
        /// Whether publishes get no answer. Only core publishes suit such a stream.
        no_ack: bool,
        /// Whether it is frozen for good.
        sealed: bool,
        /// Whether single messages cannot be deleted.
        deny_delete: bool,
        /// Whether it cannot be purged.
        deny_purge: bool,
        /// Whether a `Nats-Rollup` header replaces earlier messages.
        allow_rollup_hdrs: bool,
        /// Whether replicas answer direct gets.
        allow_direct: bool,
        /// Whether a mirror answers the direct gets of its origin.
        mirror_direct: bool,
        /// Which servers may keep it.
        placement: Option<Placement>,
        /// Where stored messages are published again.
        republish: Option<Republish>,
        /// The stream that it is an exact copy of.
        mirror: Option<StreamSource>,
        /// The streams whose messages it takes in.
        #[serde(deserialize_with = "nullable")]
        sources: Vec<StreamSource>,
        /// Labels for applications. Since 2.10.
        #[serde(deserialize_with = "nullable")]
        metadata: BTreeMap<String, String>,
        /// How files are compressed. Since 2.10.
        compression: Compression,
        /// The sequence of the first message. Since 2.10.
        first_seq: u64,
        /// How subjects are changed before they are stored. Since 2.10.
        subject_transform: Option<SubjectTransform>,
        /// Whether a message may have its own time to live. Since 2.11.
        allow_msg_ttl: bool,
        /// How long a marker stays where a subject's last message expired. Since 2.11.
        #[serde(with = "span")]
        subject_delete_marker_ttl: Option<Duration>,
        /// Whether it takes atomic batches. Since 2.12.
        allow_atomic: bool,
    }
}

impl StreamConfig {
    /// A stream on disk with no limits.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    /// Adds a subject, which may have wildcards.
    #[must_use]
    pub fn subject(mut self, subject: impl Into<String>) -> Self {
        self.subjects.push(subject.into());
        self
    }
}

choice! {
    /// When a stream removes a message.
    Retention {
        /// At the stream's limits.
        Limits = "limits",
        /// Once every consumer has acked it.
        Interest = "interest",
        /// Once its one consumer has acked it.
        WorkQueue = "workqueue",
    }
}

choice! {
    /// Where a stream keeps its messages.
    Storage {
        /// On disk.
        File = "file",
        /// In memory.
        Memory = "memory",
    }
}

choice! {
    /// What a full stream does.
    Discard {
        /// It removes its oldest messages.
        Old = "old",
        /// It refuses new messages.
        New = "new",
    }
}

choice! {
    /// How a stream's files are compressed.
    Compression {
        /// Not at all.
        None = "none",
        /// With S2.
        S2 = "s2",
    }
}

config! {
    /// Which servers may keep a stream.
    Placement {
        /// The cluster.
        cluster: String,
        /// The tags that each server must have.
        #[serde(deserialize_with = "nullable")]
        tags: Vec<String>,
    }
}

config! {
    /// Where a stream publishes what it has stored.
    Republish {
        /// The subjects to publish again.
        src: String,
        /// The subject that they become.
        dest: String,
        /// Whether bodies are left out.
        headers_only: bool,
    }
}

config! {
    /// A mapping of subjects.
    SubjectTransform {
        /// The subjects to change.
        src: String,
        /// What they become.
        dest: String,
    }
}

config! {
    /// A stream to copy from, as a mirror or as one of several sources.
    StreamSource {
        /// Its name.
        name: String,
        /// The first sequence to copy.
        opt_start_seq: u64,
        /// The time to copy from.
        opt_start_time: Option<Timestamp>,
        /// The subjects to copy.
        filter_subject: String,
        /// The subjects to copy, and what they become. Since 2.10.
        #[serde(deserialize_with = "nullable")]
        subject_transforms: Vec<SubjectTransform>,
        /// How to reach it in another account or domain.
        external: Option<External>,
    }
}

impl StreamSource {
    /// All of the stream `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }
}

config! {
    /// The way to a stream in another account or domain.
    External {
        /// The prefix of its API, such as `$JS.hub.API`.
        api: String,
        /// The prefix of the subjects that its messages arrive on.
        deliver: String,
    }
}
