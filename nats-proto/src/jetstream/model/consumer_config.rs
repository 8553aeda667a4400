//! The settings of a consumer.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use super::Timestamp;
use super::fields::{choice, config, limit, nullable, span, spans};

config! {
    /// The settings of a consumer. It is pulled from unless it has a `deliver_subject`, and each
    /// message needs an ack.
    ///
    /// ```
    /// use exuvia_nats_proto::jetstream::ConsumerConfig;
    ///
    /// let mut config = ConsumerConfig::durable("billing").filter("orders.paid");
    /// config.max_deliver = Some(5);
    /// ```
    ConsumerConfig {
        /// The name. Default: the durable name, or one that the server picks.
        name: String,
        /// The name, if it is to stay while nobody uses it.
        durable_name: String,
        /// A note for people.
        description: String,
        /// Where in the stream it starts.
        deliver_policy: DeliverPolicy,
        /// The start for [`DeliverPolicy::ByStartSequence`].
        opt_start_seq: u64,
        /// The start for [`DeliverPolicy::ByStartTime`].
        opt_start_time: Option<Timestamp>,
        /// Which messages need an ack.
        ack_policy: AckPolicy,
        /// How long a message may go without an ack before it is delivered again. Default: 30 s.
        #[serde(with = "span")]
        ack_wait: Option<Duration>,
        /// How often a message is delivered at most.
        #[serde(deserialize_with = "limit")]
        max_deliver: Option<u64>,
        /// How many messages may wait for an ack. Zero gives the server's 1,000, and -1 no limit.
        max_ack_pending: i64,
        /// The `ack_wait` of each delivery in turn.
        #[serde(with = "spans")]
        backoff: Vec<Duration>,
        /// The only subjects to deliver.
        filter_subject: String,
        /// Several filters, instead of one. Since 2.10.
        #[serde(deserialize_with = "nullable")]
        filter_subjects: Vec<String>,
        /// The pace of delivery.
        replay_policy: ReplayPolicy,
        /// Whether bodies are left out. Their size comes in the header `Nats-Msg-Size`.
        headers_only: bool,
        /// How many servers keep its state. Default: as many as keep the stream.
        num_replicas: u32,
        /// Whether its state is kept in memory, whatever the stream's storage.
        mem_storage: bool,
        /// The share of acks that are sampled for monitoring, such as `10%`.
        sample_freq: String,
        /// How long it stays while nobody uses it. Default: for ever if durable, or else 5 s.
        #[serde(with = "span")]
        inactive_threshold: Option<Duration>,
        /// How many pulls may wait. Default: 512.
        #[serde(deserialize_with = "limit")]
        max_waiting: Option<u64>,
        /// The most messages that one pull may ask for.
        #[serde(deserialize_with = "limit")]
        max_batch: Option<u64>,
        /// The longest that one pull may wait.
        #[serde(with = "span")]
        max_expires: Option<Duration>,
        /// The most bytes that one pull may ask for.
        #[serde(deserialize_with = "limit")]
        max_bytes: Option<u64>,
        /// Where the server pushes messages.
        deliver_subject: String,
        /// The queue group that shares pushed messages.
        deliver_group: String,
        /// Whether pushing waits for a slow reader. It needs `idle_heartbeat`.
        flow_control: bool,
        /// How often an idle push consumer shows that it is there.
        #[serde(with = "span")]
        idle_heartbeat: Option<Duration>,
        /// The most bits per second to push.
        rate_limit_bps: u64,
        /// Labels for applications. Since 2.10.
        #[serde(deserialize_with = "nullable")]
        metadata: BTreeMap<String, String>,
        /// When delivery starts. Since 2.11.
        pause_until: Option<Timestamp>,
        /// The groups of which each pull names one. Since 2.11.
        #[serde(deserialize_with = "nullable")]
        priority_groups: Vec<String>,
        /// Which pull of a group is served. Since 2.11.
        priority_policy: PriorityPolicy,
        /// How long a pinned client may go without pulling. Since 2.11.
        #[serde(with = "span")]
        priority_timeout: Option<Duration>,
    }
}

impl ConsumerConfig {
    /// A consumer that stays until it is deleted.
    pub fn durable(name: impl Into<String>) -> Self {
        Self {
            durable_name: name.into(),
            ..Self::default()
        }
    }

    /// A consumer that the server names, and removes once nobody uses it.
    pub fn ephemeral() -> Self {
        Self::default()
    }

    /// Adds a filter, which may have wildcards. More than one needs nats-server 2.10.
    #[must_use]
    pub fn filter(mut self, subject: impl Into<String>) -> Self {
        if self.filter_subject.is_empty() && self.filter_subjects.is_empty() {
            self.filter_subject = subject.into();
        } else {
            let first = core::mem::take(&mut self.filter_subject);
            let both = [first, subject.into()].into_iter();
            self.filter_subjects
                .extend(both.filter(|it| !it.is_empty()));
        }
        self
    }

    /// Has the server push messages to `subject`, with flow control and a heartbeat every 5 s.
    #[must_use]
    pub fn push_to(mut self, subject: impl Into<String>) -> Self {
        self.deliver_subject = subject.into();
        self.flow_control = true;
        self.idle_heartbeat = Some(Duration::from_secs(5));
        self
    }

    /// The name that was asked for, if any.
    pub(crate) fn given_name(&self) -> Option<&str> {
        let names = [&self.name, &self.durable_name].into_iter();
        names.map(String::as_str).find(|name| !name.is_empty())
    }
}

choice! {
    /// Where in its stream a consumer starts.
    DeliverPolicy {
        /// At the first message.
        All = "all",
        /// At the last message.
        Last = "last",
        /// After the last message.
        New = "new",
        /// At `opt_start_seq`.
        ByStartSequence = "by_start_sequence",
        /// At `opt_start_time`.
        ByStartTime = "by_start_time",
        /// With the last message of each subject. It needs a filter.
        LastPerSubject = "last_per_subject",
    }
}

choice! {
    /// Which messages of a consumer need an ack.
    AckPolicy {
        /// Each one.
        Explicit = "explicit",
        /// An ack also covers the messages before it.
        All = "all",
        /// None. A message that is lost on its way is not delivered again.
        None = "none",
    }
}

choice! {
    /// The pace at which a consumer delivers.
    ReplayPolicy {
        /// As fast as it can.
        Instant = "instant",
        /// The pace at which the messages were stored.
        Original = "original",
    }
}

choice! {
    /// Which pull of a priority group is served.
    PriorityPolicy {
        /// Each in turn.
        None = "none",
        /// A pull is served only while the backlog that it names is reached.
        Overflow = "overflow",
        /// One client gets everything, until it stops pulling or is unpinned.
        PinnedClient = "pinned_client",
        /// The pull with the lowest priority number. Since 2.12.
        Prioritized = "prioritized",
    }
}
