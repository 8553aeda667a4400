//! Services: request and reply on named endpoints, which other clients can discover.
//!
//! [`Start`] turns a [`Config`] into a [`Service`], which is a [`Source`](crate::Source) of
//! [`Request`]s, and [`Respond`] answers one. The client answers discovery by itself as it reads.
//!
//! ```
//! use core::time::Duration;
//!
//! use exuvia_nats_proto::service::{Config, Group, Start};
//! use exuvia_nats_proto::{Client, Operation, Step};
//!
//! let mut client = Client::new("nats://localhost".parse()?, 7);
//! let config = Config::new("calc", "1.0.0").endpoint(Group::new("math").endpoint("add"));
//! let since_1970 = Duration::from_secs(1_800_000_000);
//! let mut start = Start::new(config, since_1970);
//! assert!(matches!(start.advance(&mut client), Step::Wait(_token)));
//! # Ok::<(), exuvia_nats_proto::Error>(())
//! ```

mod config;
mod discovery;
mod registry;
mod request;
mod running;

use alloc::string::String;

pub use config::{Config, Endpoint, Group};
pub use discovery::{EndpointInfo, EndpointStats, Identity, Info, Metadata, Query, Stats};
pub use registry::ServiceId;
pub(crate) use registry::Services;
pub use request::{Failure, Request, Respond};
pub use running::{Service, Start};
pub use serde_json::Value;

/// A service is described wrongly, or a discovery reply is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ServiceError {
    /// The name of a service or an endpoint, or an instance's id, breaks the rule.
    #[error("invalid {what} {name:?}: use one or more of A-Z, a-z, 0-9, `_` and `-`")]
    Name {
        /// What it was meant to be.
        what: &'static str,
        /// The text.
        name: String,
    },
    /// The version is not a semantic version.
    #[error("invalid service version {version:?}: use SemVer, such as 1.0.0 ({problem})")]
    Version {
        /// The text.
        version: String,
        /// What is wrong with it.
        problem: String,
    },
    /// An endpoint's subject, with its groups in front, or its queue group cannot be subscribed to.
    #[error("invalid endpoint on {subject:?}: {problem}")]
    Endpoint {
        /// Its whole subject.
        subject: String,
        /// The rule that it breaks.
        problem: crate::codec::EncodeError,
    },
    /// A reply to a [`Query`] is not what was asked for.
    #[error("malformed discovery reply: {0}")]
    Reply(String),
}

fn check_name(what: &'static str, name: &str) -> Result<(), ServiceError> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    if name.is_empty() || !name.bytes().all(allowed) {
        let name = name.into();
        return Err(ServiceError::Name { what, name });
    }
    Ok(())
}
