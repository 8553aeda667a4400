//! Servers and settings.

use alloc::string::String;
use alloc::vec::Vec;
use core::str::FromStr;
use core::time::Duration;

use exuvia_link::parts::{Pool, Server};
use exuvia_link::{Endpoint, Reconnect, Security, UrlError};

use crate::Credentials;
use crate::codec::Limits;
use crate::connection::{InboundLimits, KeepAlive};
use crate::url::{self, Target};

/// The servers to connect to, and how the client behaves. Parse it from a list of URLs.
///
/// ```
/// let mut config: exuvia_nats_proto::Config = "nats://one,nats://two:4223".parse()?;
/// config.name = Some("billing".into());
/// # Ok::<(), exuvia_nats_proto::UrlError>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    first: Server<Target>,
    others: Vec<Server<Target>>,
    /// How to connect and reconnect.
    pub reconnect: Reconnect,
    /// The login for servers whose URL has none. Default: none.
    pub credentials: Option<Credentials>,
    /// Whether each attempt asks the driver for its login, with
    /// [`NeedCredentials`](crate::Action::NeedCredentials), and uses no other. Default: no.
    pub ask_for_credentials: bool,
    /// The least security for every server, whatever its URL says. [`Security::First`] is for
    /// servers with `handshake_first`. Default: as the URL says.
    pub security: Security,
    /// Whether to add the servers that a cluster advertises. They get the security and login of
    /// the server that named them. One that was named outside TLS must have a certificate for the
    /// name or address that was dialled, and so must an IP address if a name was dialled.
    /// Default: yes.
    pub discover: bool,
    /// The name that the server's monitoring shows. Default: none.
    pub name: Option<String>,
    /// Whether this client's subscriptions get its own messages. Default: yes.
    pub echo: bool,
    /// The first tokens of every inbox subject. Default: `_INBOX`.
    pub inbox_prefix: String,
    /// How a dead link is found.
    pub keep_alive: KeepAlive,
    /// The limits on what a server sends.
    pub inbound: InboundLimits,
    /// The server's `max_control_line`, which it does not announce. Default: 4096.
    pub max_control_line: usize,
    /// How long a publish or a flush waits for a connection, from the call or from the loss. A
    /// publish is then dropped and counted as unsent. With zero, publishes, flushes and requests
    /// fail at once during an outage. Default: 10 s.
    pub gate: Duration,
    /// With this many bytes unsent, the next publish waits for room. Default: 16 MiB.
    pub outbox_bytes: usize,
    /// With this many messages unsent, the next publish waits for room. Default: 500,000.
    pub outbox_count: usize,
    /// How long a publish waits for room. Default: 30 s.
    pub room_timeout: Duration,
    /// How many bytes a subscription holds for its reader, overhead included. One larger message
    /// may pass alone. Default: 64 MiB.
    pub subscription_bytes: usize,
    /// What happens when a subscription is full. Default: the newest messages are dropped.
    pub overflow: Overflow,
    /// How long a request may take in all. Default: 10 s.
    pub request_timeout: Duration,
    /// How long a flush may take in all. Default: 30 s.
    pub flush_timeout: Duration,
    /// How long a drain may take in all. Default: 30 s.
    pub drain_timeout: Duration,
    /// A drain of the client stops waiting for its subscriptions once nobody has read from them
    /// for this long. What they hold can still be read afterwards. Default: 3 s.
    pub drain_idle: Duration,
    /// How long a close may take. Default: 10 s.
    pub close_timeout: Duration,
}

/// What happens when a subscription holds as much as it may.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// New messages are dropped, and the subscription yields their number at the gap.
    #[default]
    DropNewest,
    /// The client stops reading its socket. That also holds up its other subscriptions, replies
    /// and flushes, and a server cuts the connection after a long pause.
    PauseReads,
}

impl Config {
    /// The configured servers.
    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        let servers = [&self.first].into_iter().chain(&self.others);
        servers.map(|server| &server.endpoint)
    }

    /// The configured servers, for what a URL cannot say.
    pub fn endpoints_mut(&mut self) -> impl Iterator<Item = &mut Endpoint> {
        let servers = [&mut self.first].into_iter().chain(&mut self.others);
        servers.map(|server| &mut server.endpoint)
    }

    pub(crate) fn pool(&self) -> Pool<Target> {
        let secured = |server: &Server<Target>| {
            let mut server = server.clone();
            let endpoint = &mut server.endpoint;
            endpoint.security = match endpoint.security.max(self.security) {
                // A WebSocket runs inside TLS, so it cannot start it later.
                Security::Upgrade if endpoint.websocket.is_some() => Security::First,
                security => security,
            };
            server
        };
        Pool::new(secured(&self.first), self.others.iter().map(secured))
    }
}

impl FromStr for Config {
    type Err = UrlError;

    fn from_str(urls: &str) -> Result<Self, UrlError> {
        let (first, others) = url::parse(urls)?;
        Ok(Self {
            first,
            others,
            reconnect: Reconnect::default(),
            credentials: None,
            ask_for_credentials: false,
            security: Security::Plain,
            discover: true,
            name: None,
            echo: true,
            inbox_prefix: "_INBOX".into(),
            keep_alive: KeepAlive::default(),
            inbound: InboundLimits::default(),
            max_control_line: Limits::DEFAULT.max_control_line,
            gate: Duration::from_secs(10),
            outbox_bytes: 16 << 20,
            outbox_count: 500_000,
            room_timeout: Duration::from_secs(30),
            subscription_bytes: 64 << 20,
            overflow: Overflow::default(),
            request_timeout: Duration::from_secs(10),
            flush_timeout: Duration::from_secs(30),
            drain_timeout: Duration::from_secs(30),
            drain_idle: Duration::from_secs(3),
            close_timeout: Duration::from_secs(10),
        })
    }
}
