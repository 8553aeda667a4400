//! Servers, logins and limits.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::Debug;
use core::str::FromStr;
use core::time::Duration;

use exuvia_link::parts::Server;
use exuvia_link::{Backoff, PublishLimits, Reconnect, Secret, UrlError};

use crate::codec::table::Table;
use crate::url::{self, Mechanism, Target};

/// The servers and settings of a client. Parse it from one URL or a comma-separated list, then
/// change what you need. What a URL says takes precedence for that server.
///
/// ```
/// let mut config: exuvia_amqp_proto::Config = "amqp://mq1,amqp://mq2".parse()?;
/// config.name = Some("billing".into());
/// # Ok::<(), exuvia_amqp_proto::UrlError>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    pub(crate) servers: (Server<Target>, Vec<Server<Target>>),
    /// The login for servers whose URL has none. Default: guest/guest.
    pub credentials: Credentials,
    /// Whether to ask the driver for credentials at each attempt, and before they expire. They
    /// take precedence over a URL's. Default: no.
    pub ask_for_credentials: bool,
    /// The login mechanisms to use, best first. Default: PLAIN, AMQPLAIN.
    pub mechanisms: Vec<Mechanism>,
    /// A mechanism of your own, used instead of those.
    pub custom_mechanism: Option<Arc<dyn Sasl>>,
    /// The virtual host. Default: `/`.
    pub vhost: String,
    /// The name that the broker's management tools show for the connection.
    pub name: Option<String>,
    /// Further client properties to announce.
    pub properties: Table,
    /// The heartbeat timeout, in whole seconds. A link that is silent for 1.75 times this is
    /// dead. Zero turns heartbeats off. Default: 10 s.
    pub heartbeat: Duration,
    /// The most channels, or the broker's limit if that is lower. Each publisher and consumer
    /// has one. Default: 65,535.
    pub channel_max: u16,
    /// The largest frame, or the broker's limit if that is lower. At least 8,192. Default: 128 KiB.
    pub frame_max: u32,
    /// How to connect and reconnect.
    pub reconnect: Reconnect,
    /// The limits of each publisher, unless it has its own.
    pub publish: PublishLimits,
    /// The limits on what arrives.
    pub limits: Limits,
    /// The deadline of a call, including any wait for the connection. Default: 10 s.
    pub call_timeout: Duration,
    /// The deadline of a close. Default: 10 s.
    pub close_timeout: Duration,
    /// How long recovery waits for one declaration before it goes on, and leaves that one to be
    /// retried in the background. Default: 3 s.
    pub replay_timeout: Duration,
    /// The delays between tries to restore something that the broker refuses.
    /// Default: from 50 ms up to 2 s.
    pub restore_backoff: Backoff,
    /// The delays before deliveries that were dropped unsettled are requeued.
    /// Default: from 100 ms up to 10 s.
    pub requeue_backoff: Backoff,
    /// Whether a full no-ack consumer stops the reading of the socket instead of dropping
    /// messages. Only for a client that does nothing but consume. Default: no.
    pub pause_reads: bool,
}

/// Limits on what a broker, or another publisher through it, can make the client hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// A larger body is skipped, and its delivery is reported as too large. Default: 128 MiB.
    pub max_message: usize,
    /// A larger body ends the connection. At most 2 GiB. Default: 1 GiB.
    pub max_skipped_message: usize,
    /// A larger header frame ends the connection. Brokers exceed `frame_max` here. At most 1 GiB.
    /// Default: 16 MiB.
    pub max_header_frame: usize,
    /// What a no-ack consumer may hold, overhead included. Default: 64 MiB.
    pub max_no_ack_buffer: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_message: 128 << 20,
            max_skipped_message: 1 << 30,
            max_header_frame: 16 << 20,
            max_no_ack_buffer: 64 << 20,
        }
    }
}

/// A user name with a password or token.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credentials {
    /// The user name.
    pub user: String,
    /// The password or token.
    pub password: Secret,
    /// How long they stay valid. A client that asks for its credentials asks again after three
    /// quarters of this, and passes the new secret to the broker.
    pub expires_in: Option<Duration>,
}

impl Credentials {
    /// Credentials that do not expire.
    pub fn new(user: impl Into<String>, password: impl Into<Secret>) -> Self {
        Self {
            user: user.into(),
            password: password.into(),
            expires_in: None,
        }
    }

    /// Sets how long they stay valid.
    #[must_use]
    pub fn expires_in(mut self, span: Duration) -> Self {
        self.expires_in = Some(span);
        self
    }
}

/// A login mechanism of your own.
pub trait Sasl: Debug + Send + Sync {
    /// Its name, as the broker lists it.
    fn name(&self) -> &str;

    /// The next response. `challenges` holds all that the broker has sent in this login: none at
    /// first, and the one to answer last.
    fn respond(&self, credentials: &Credentials, challenges: &[Vec<u8>])
    -> Result<Vec<u8>, String>;
}

impl FromStr for Config {
    type Err = UrlError;

    fn from_str(urls: &str) -> Result<Self, UrlError> {
        let servers = url::parse(urls)?;
        let mut reconnect = Reconnect::default();
        let listed = [&servers.0].into_iter().chain(&servers.1);
        if let Some(timeout) = listed.filter_map(|it| it.detail.connection_timeout).max() {
            reconnect.attempt_timeout = timeout;
        }
        Ok(Self {
            servers,
            credentials: Credentials::new("guest", "guest"),
            ask_for_credentials: false,
            mechanisms: [Mechanism::Plain, Mechanism::AmqPlain].into(),
            custom_mechanism: None,
            vhost: "/".into(),
            name: None,
            properties: Table::new(),
            heartbeat: Duration::from_secs(10),
            channel_max: u16::MAX,
            frame_max: 128 << 10,
            reconnect,
            publish: PublishLimits::default(),
            limits: Limits::default(),
            call_timeout: Duration::from_secs(10),
            close_timeout: Duration::from_secs(10),
            replay_timeout: Duration::from_secs(3),
            restore_backoff: Backoff::default(),
            requeue_backoff: Backoff {
                first: Duration::from_millis(100),
                max: Duration::from_secs(10),
            },
            pause_reads: false,
        })
    }
}

impl Config {
    /// These settings, with whatever one server's URL says put in their place.
    pub fn for_target(&self, target: &Target) -> Self {
        let mut config = self.clone();
        if target.user.is_some() || target.password.is_some() {
            config.credentials = Credentials::new(
                target.user.clone().unwrap_or(config.credentials.user),
                (target.password.clone()).unwrap_or(config.credentials.password),
            );
        }
        if !target.mechanisms.is_empty() {
            config.mechanisms.clone_from(&target.mechanisms);
        }
        config.vhost = target.vhost.clone().unwrap_or(config.vhost);
        config.heartbeat = target.heartbeat.unwrap_or(config.heartbeat);
        config.channel_max = target.channel_max.unwrap_or(config.channel_max);
        config.frame_max = target.frame_max.unwrap_or(config.frame_max);
        config
    }
}
