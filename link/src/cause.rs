//! Why a connection ended or could not be made.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;

use crate::Endpoint;

/// Why a connection ended, could not be made, or cannot be used. It never holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The other side closed the socket without giving a reason.
    #[error("the server closed the socket")]
    Eof,
    /// The host name could not be resolved.
    #[error("name lookup failed: {0}")]
    Resolve(String),
    /// The operating system reported an error.
    #[error("{0}")]
    Io(String),
    /// TLS could not be set up, or failed later.
    #[error("TLS failed: {0}")]
    Tls(String),
    /// The socket did not connect in time.
    #[error("no connection within {0:?}")]
    DialTimeout(Duration),
    /// The socket connected, but the handshake did not finish in time.
    #[error("no handshake within {0:?}; check the port, and whether it expects TLS")]
    HandshakeTimeout(Duration),
    /// Nothing arrived for too long.
    #[error("nothing heard from the server for {0:?}")]
    Silent(Duration),
    /// The server broke the protocol or went past a limit.
    #[error("protocol error: {0}")]
    Protocol(String),
    /// The server refused the credentials.
    #[error("login refused: {0}")]
    LoginRefused(String),
    /// The credentials could not be obtained or used.
    #[error("no usable credentials: {0}")]
    Credentials(String),
    /// The server closed the connection, or a channel on it, and said why.
    #[error("closed by the server: {text}")]
    Server {
        /// The AMQP reply code. NATS has none.
        code: Option<u16>,
        /// The server's words.
        text: String,
    },
    /// The broker has stopped taking publishes, for the reason given.
    #[error("the broker is blocking publishers: {0}")]
    Blocked(String),
    /// The server is shutting down, and asked its clients to move.
    #[error("the server is shutting down")]
    LameDuck,
    /// The application asked for a new connection.
    #[error("the application asked to reconnect")]
    Forced,
    /// The first connection is still being made.
    #[error("not connected yet")]
    NotYetConnected,
}

impl Cause {
    /// An [`Io`](Self::Io) with the text of `error`.
    pub fn io(error: impl fmt::Display) -> Self {
        Self::Io(error.to_string())
    }
}

/// The client gave up connecting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct ConnectError {
    /// The latest failure at each server that was tried.
    pub attempts: Vec<(Endpoint, Cause)>,
}

impl fmt::Display for ConnectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("could not connect")?;
        for (index, (endpoint, cause)) in self.attempts.iter().enumerate() {
            let joint = if index == 0 { "" } else { "; nor" };
            write!(f, "{joint} to {endpoint}: {cause}")?;
        }
        Ok(())
    }
}
