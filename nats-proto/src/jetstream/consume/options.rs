//! How to read from a consumer.

use alloc::string::String;
use core::time::Duration;

use super::backlog::Amount;
use crate::jetstream::{AckPolicy, ConsumerConfig, DeliverPolicy, Timestamp};

/// How to pull from a consumer, continuously or for one fetch.
///
/// ```
/// use core::time::Duration;
/// use exuvia_nats_proto::jetstream::Pull;
///
/// let slow_jobs = Pull::new().max_messages(4).auto_progress();
/// let batch = Pull::new().max_messages(100).expires(Duration::from_secs(1));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Pull {
    pub(super) budget: Amount,
    /// See [`on_demand`](Self::on_demand).
    pub(super) demand: usize,
    pub(super) expires: Duration,
    pub(super) heartbeat: Duration,
    pub(super) no_wait: bool,
    pub(super) auto_progress: bool,
    pub(super) group: Option<String>,
    pub(super) min_pending: Option<u64>,
    pub(super) min_ack_pending: Option<u64>,
    pub(super) priority: Option<u8>,
}

impl Default for Pull {
    fn default() -> Self {
        Self::new()
    }
}

impl Pull {
    /// Anything shorter would have an idle consumer keep its server busy.
    pub(super) const SHORTEST: Duration = Duration::from_millis(10);

    /// Up to 500 messages and 16 MiB, in pulls that wait for 30 s.
    pub fn new() -> Self {
        Self {
            budget: Amount {
                messages: 500,
                bytes: 16 << 20,
            },
            demand: usize::MAX,
            expires: Duration::from_secs(30),
            heartbeat: Duration::from_millis(750),
            no_wait: false,
            auto_progress: false,
            group: None,
            min_pending: None,
            min_ack_pending: None,
            priority: None,
        }
    }

    /// The most messages that a fetch gives, or that wait for a continuous reader. The one in the
    /// reader's hands counts until it asks for the next. At least one.
    pub fn max_messages(mut self, count: usize) -> Self {
        self.budget.messages = count.clamp(1, i32::MAX as usize);
        self
    }

    /// The same in bytes, which count the subject, the ack subject, the headers and the body.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.budget.bytes = bytes.clamp(1, i32::MAX as usize);
        self
    }

    /// Pulls nothing ahead of the reader's [`demand`](super::Messages::demand), which starts at
    /// zero. The server counts every delivery, also one that is given back unread.
    pub fn on_demand(mut self) -> Self {
        self.demand = 0;
        self
    }

    /// How long a fetch, or each pull of a continuous reader, waits to be filled. At least 10 ms.
    pub fn expires(mut self, time: Duration) -> Self {
        self.expires = time.max(Self::SHORTEST);
        self
    }

    /// Has a fetch give only what is there already.
    pub fn no_wait(mut self) -> Self {
        self.no_wait = true;
        self
    }

    /// How often the server shows that a waiting pull is alive. After twice that, the pull is
    /// made again. Default: 750 ms, to resume within two seconds of a new leader.
    pub fn heartbeat(mut self, interval: Duration) -> Self {
        self.heartbeat = interval.max(Self::SHORTEST);
        self
    }

    /// Keeps each delivery from timing out until it is settled or dropped, while it waits for the
    /// reader too. A job that hangs then holds its message for as long as the client lives.
    pub fn auto_progress(mut self) -> Self {
        self.auto_progress = true;
        self
    }

    /// The priority group to pull in. Default: the consumer's first, if it has any.
    pub fn group(mut self, name: impl Into<String>) -> Self {
        self.group = Some(name.into());
        self
    }

    /// Under the overflow policy, gets messages only while this many are undelivered.
    pub fn min_pending(mut self, count: u64) -> Self {
        self.min_pending = Some(count);
        self
    }

    /// Under the overflow policy, gets messages only while this many wait for an ack.
    pub fn min_ack_pending(mut self, count: u64) -> Self {
        self.min_ack_pending = Some(count);
        self
    }

    /// Under the prioritized policy, gets messages only while no lower number, from 0 to 9, pulls.
    pub fn priority(mut self, priority: u8) -> Self {
        self.priority = Some(priority);
        self
    }
}

/// How to read from a push consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Push {
    pub(super) buffer_bytes: usize,
    pub(super) auto_progress: bool,
}

impl Default for Push {
    fn default() -> Self {
        Self::new()
    }
}

impl Push {
    /// Holds up to 64 MiB, which is more than a server pushes ahead under flow control.
    pub fn new() -> Self {
        Self {
            buffer_bytes: 64 << 20,
            auto_progress: false,
        }
    }

    /// How much may wait for the reader. Past that, messages are dropped and counted at the gap.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.buffer_bytes = bytes.max(1);
        self
    }

    /// As [`Pull::auto_progress`].
    pub fn auto_progress(mut self) -> Self {
        self.auto_progress = true;
        self
    }
}

/// What an ordered consumer reads: each message once, in the stream's order, with no acks.
///
/// ```
/// use exuvia_nats_proto::jetstream::Ordered;
///
/// let latest_prices = Ordered::new().filter("prices.>").last_per_subject();
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Ordered {
    pub(super) config: ConsumerConfig,
    pub(super) pull: Pull,
}

impl Default for Ordered {
    fn default() -> Self {
        Self::new()
    }
}

impl Ordered {
    /// The whole stream, from its first message.
    pub fn new() -> Self {
        let config = ConsumerConfig {
            ack_policy: AckPolicy::None,
            num_replicas: 1,
            mem_storage: true,
            inactive_threshold: Some(Duration::from_secs(60)),
            ..ConsumerConfig::default()
        };
        Self {
            config,
            pull: Pull::new().max_messages(4096),
        }
    }

    /// Adds a filter, which may have wildcards. More than one needs nats-server 2.10.
    pub fn filter(mut self, subject: impl Into<String>) -> Self {
        self.config = self.config.filter(subject);
        self
    }

    /// Starts at `sequence`, or at the first message after it.
    pub fn from_sequence(self, sequence: u64) -> Self {
        self.start(DeliverPolicy::ByStartSequence, sequence.max(1), None)
    }

    /// Starts at the first message stored at or after `time`.
    pub fn from_time(self, time: Timestamp) -> Self {
        self.start(DeliverPolicy::ByStartTime, 0, Some(time))
    }

    /// Starts at the last message.
    pub fn from_last(self) -> Self {
        self.start(DeliverPolicy::Last, 0, None)
    }

    /// Starts after the last message.
    pub fn only_new(self) -> Self {
        self.start(DeliverPolicy::New, 0, None)
    }

    /// Starts with the last message of each subject. If it is interrupted among those, it goes on
    /// from that sequence, and then also gives earlier messages of the remaining subjects.
    pub fn last_per_subject(self) -> Self {
        self.start(DeliverPolicy::LastPerSubject, 0, None)
    }

    /// Leaves out the bodies. Their size comes in the header `Nats-Msg-Size`.
    pub fn headers_only(mut self) -> Self {
        self.config.headers_only = true;
        self
    }

    /// Sets the budgets and the heartbeat. Default: those of [`Pull::new`], with 4,096 messages.
    pub fn pull(mut self, pull: Pull) -> Self {
        self.pull = pull;
        self
    }

    pub(super) fn start(
        mut self,
        policy: DeliverPolicy,
        sequence: u64,
        time: Option<Timestamp>,
    ) -> Self {
        let config = &mut self.config;
        (
            config.deliver_policy,
            config.opt_start_seq,
            config.opt_start_time,
        ) = (policy, sequence, time);
        self
    }
}
