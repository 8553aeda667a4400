//! Where to connect.

use alloc::string::String;
use core::fmt;

use crate::Cause;

/// One server's address, and the layers between its socket and the protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoint {
    /// A host name or an IP address, without brackets.
    pub host: String,
    /// The TCP port.
    pub port: u16,
    /// Whether and when TLS starts. A driver just obeys [`StartTls`](crate::Action::StartTls).
    pub security: Security,
    /// The name that the server's certificate must bear, if that is not `host`.
    pub server_name: Option<String>,
    /// The TLS files that the URL named.
    pub tls_files: TlsFiles,
    /// The path to request, if the protocol runs over WebSocket (inside TLS, if there is any).
    pub websocket: Option<String>,
}

/// Whether and when a connection starts TLS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Security {
    /// No TLS, unless a NATS server asks for it.
    #[default]
    Plain,
    /// TLS after the NATS server's greeting, and no login without it.
    Upgrade,
    /// TLS from the first byte.
    First,
}

/// Paths of PEM files, which are read at each connect.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TlsFiles {
    /// The authorities to trust instead of the system's.
    pub ca: Option<String>,
    /// The client's certificate chain.
    pub certificate: Option<String>,
    /// The client's private key.
    pub key: Option<String>,
}

impl Endpoint {
    /// A plain TCP endpoint.
    pub fn new(host: impl Into<String>, port: u16) -> Self {
        Self {
            host: host.into(),
            port,
            security: Security::Plain,
            server_name: None,
            tls_files: TlsFiles::default(),
            websocket: None,
        }
    }

    /// Whether its URL asked for TLS, by its scheme or by naming a file.
    pub fn requires_tls(&self) -> bool {
        self.security != Security::Plain || self.tls_files != TlsFiles::default()
    }

    /// Fails if it needs TLS or WebSocket. A driver with neither reports that instead of dialling.
    pub fn check_plain_tcp(&self) -> Result<(), Cause> {
        if self.requires_tls() {
            Err(no_tls())
        } else if self.websocket.is_some() {
            Err(Cause::io("this driver has no WebSocket"))
        } else {
            Ok(())
        }
    }

    /// Whether both name the same host and port.
    pub fn same_address(&self, other: &Self) -> bool {
        self.port == other.port && self.host.eq_ignore_ascii_case(&other.host)
    }
}

pub(crate) fn no_tls() -> Cause {
    Cause::Tls("this driver has no TLS".into())
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}
