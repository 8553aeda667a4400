//! What can be set on a broker.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::ConfirmOrder;

/// The RabbitMQ release that a broker models, where releases differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Release {
    /// RabbitMQ 4.2.5.
    ///
    /// - A consumer timeout closes the channel with 406, for every queue type.
    /// - Every requeue increments a quorum queue's `x-delivery-count`.
    /// - basic.cancel-ok from a client closes the connection with 503.
    #[default]
    V4_2,
    /// RabbitMQ 4.3.5, as its source specifies.
    ///
    /// - Only quorum queues have a consumer timeout. It requeues the timed-out messages and sends
    ///   basic.cancel. The consumer stays registered until basic.cancel-ok, basic.cancel or the end
    ///   of its channel, and gets no delivery until it has settled every timed-out delivery tag.
    /// - The timeout closes the channel with 406 instead if the client lacks the capability
    ///   `consumer_cancel_notify`, or the delivery came from basic.get or a cancelled consumer.
    /// - Every requeue increments `x-acquired-count`. Only basic.reject and the end of a channel
    ///   increment `x-delivery-count`, which is what the delivery limit applies to.
    /// - basic.cancel-ok for a tag that is not registered, as after the deletion of the consumer's
    ///   queue, closes the connection with 541.
    V4_3,
}

impl Release {
    /// Returns the `version` of the server properties.
    pub(super) fn get_version(self) -> &'static str {
        match self {
            Self::V4_2 => "4.2.5",
            Self::V4_3 => "4.3.5",
        }
    }
}

/// A broker's settings. The defaults are those of RabbitMQ 4.2.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The release to model, and the version to announce.
    pub release: Release,
    /// The one virtual host.
    pub vhost: String,
    /// The most channels that a connection may ask for, or 0 for no limit.
    pub channel_max: u16,
    /// The largest frame that a connection may ask for, or 0 for no limit.
    pub frame_max: u32,
    /// The heartbeat timeout to propose, in seconds. The client's answer is what counts.
    pub heartbeat: u16,
    /// The largest body, in bytes.
    pub max_message_size: u64,
    /// How many times a quorum queue redelivers a message before it drops it.
    pub delivery_limit: Option<u32>,
    /// How long a delivery may stay unsettled, or `None` for no limit. The default is 30 minutes,
    /// and [`Release`] describes the effect. It applies at the exact deadline, whereas RabbitMQ
    /// 4.2 checks once a minute.
    pub consumer_timeout: Option<Duration>,
    /// How long an exclusive queue stays locked after its connection has gone. The default is
    /// zero, but a real broker often lags long enough to refuse a quick reconnect with 405.
    pub exclusive_linger: Duration,
    /// How confirms that are ready together are sent.
    pub confirm_order: ConfirmOrder,
    passwords: BTreeMap<String, Password>,
}

impl Config {
    /// Adds a user, or changes their password.
    pub fn set_user(&mut self, user: &str, password: &str) {
        self.passwords
            .insert(user.into(), Password(password.into()));
    }

    pub(super) fn admits(&self, user: &str, password: &[u8]) -> bool {
        self.passwords
            .get(user)
            .is_some_and(|known| known.0.as_bytes() == password)
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            release: Release::default(),
            vhost: "/".into(),
            channel_max: 2047,
            frame_max: 128 << 10,
            heartbeat: 60,
            max_message_size: 16 << 20,
            delivery_limit: Some(20),
            consumer_timeout: Some(Duration::from_mins(30)),
            exclusive_linger: Duration::ZERO,
            confirm_order: ConfirmOrder::default(),
            passwords: [("guest".into(), Password("guest".into()))].into(),
        }
    }
}

#[derive(Clone)]
struct Password(String);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}
