//! The discovery queries and their replies, for the side that asks and the side that answers.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{ServiceError, Value, check_name};
use crate::Error;

/// Pairs of text that describe a service or an endpoint.
pub type Metadata = BTreeMap<String, String>;

/// What to ask services. Send an empty request to one of its subjects, and gather the replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Query {
    /// Each instance answers with its [`Identity`].
    Ping,
    /// Each answers with its [`Info`].
    Info,
    /// Each answers with its [`Stats`].
    Stats,
}

impl Query {
    /// The subject that reaches every service.
    pub fn all(self) -> &'static str {
        match self {
            Self::Ping => "$SRV.PING",
            Self::Info => "$SRV.INFO",
            Self::Stats => "$SRV.STATS",
        }
    }

    /// The subject that reaches every instance of the service `name`.
    pub fn service(self, name: &str) -> Result<String, Error> {
        check_name("service name", name)?;
        Ok(format!("{}.{name}", self.all()))
    }

    /// The subject that reaches one instance.
    pub fn instance(self, name: &str, id: &str) -> Result<String, Error> {
        check_name("instance id", id)?;
        Ok(format!("{}.{id}", self.service(name)?))
    }

    fn reply_type(self) -> &'static str {
        match self {
            Self::Ping => "io.nats.micro.v1.ping_response",
            Self::Info => "io.nats.micro.v1.info_response",
            Self::Stats => "io.nats.micro.v1.stats_response",
        }
    }

    pub(super) fn encode(self, reply: &impl Serialize) -> serde_json::Result<Vec<u8>> {
        let r#type = self.reply_type().into();
        serde_json::to_vec(&Typed { r#type, reply })
    }

    fn parse<T: DeserializeOwned>(self, body: &[u8]) -> Result<T, Error> {
        let problem = match serde_json::from_slice::<Typed<T>>(body) {
            Ok(typed) if typed.r#type == self.reply_type() => return Ok(typed.reply),
            Ok(_) => format!("its type is not {}", self.reply_type()),
            Err(error) => error.to_string(),
        };
        Err(ServiceError::Reply(problem).into())
    }
}

#[derive(Serialize, Deserialize)]
struct Typed<T> {
    r#type: String,
    #[serde(flatten)]
    reply: T,
}

/// One instance of a service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Identity {
    /// The service's name.
    pub name: String,
    /// What tells this instance from the others.
    pub id: String,
    /// The service's version.
    pub version: String,
    /// The service's metadata.
    #[serde(default, deserialize_with = "or_default")]
    pub metadata: Metadata,
}

/// What an instance offers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Info {
    /// Which instance it is.
    #[serde(flatten)]
    pub identity: Identity,
    /// What the service is for.
    #[serde(default, deserialize_with = "or_default")]
    pub description: String,
    /// Its endpoints, in the order in which they were added.
    #[serde(default, deserialize_with = "or_default")]
    pub endpoints: Vec<EndpointInfo>,
}

/// Where an endpoint listens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EndpointInfo {
    /// Its name.
    pub name: String,
    /// Its whole subject.
    pub subject: String,
    /// Its queue group. Empty if it has none.
    #[serde(default, deserialize_with = "or_default")]
    pub queue_group: String,
    /// Its metadata.
    #[serde(default, deserialize_with = "or_default")]
    pub metadata: Metadata,
}

/// What an instance has done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Which instance it is.
    #[serde(flatten)]
    pub identity: Identity,
    /// When it started.
    #[serde(serialize_with = "with_microseconds")]
    pub started: Timestamp,
    /// Its endpoints, in the order in which they were added.
    #[serde(default, deserialize_with = "or_default")]
    pub endpoints: Vec<EndpointStats>,
}

/// What an endpoint has done.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct EndpointStats {
    /// Its name.
    pub name: String,
    /// Its whole subject.
    pub subject: String,
    /// Its queue group. Empty if it has none.
    #[serde(deserialize_with = "or_default")]
    pub queue_group: String,
    /// The requests that the application has taken.
    pub num_requests: u64,
    /// Those that it answered with an error, or whose answer could not be published.
    pub num_errors: u64,
    /// The latest of those errors. Empty if there was none.
    #[serde(deserialize_with = "or_default")]
    pub last_error: String,
    /// The time from taking a request to answering it, summed.
    #[serde(serialize_with = "as_nanos", deserialize_with = "from_nanos")]
    pub processing_time: Duration,
    /// That time for each request.
    #[serde(serialize_with = "as_nanos", deserialize_with = "from_nanos")]
    pub average_processing_time: Duration,
    /// Whatever the application adds.
    pub data: Value,
}

impl Identity {
    /// Reads the body of a reply to [`Query::Ping`].
    pub fn parse(body: &[u8]) -> Result<Self, Error> {
        Query::Ping.parse(body)
    }
}

impl Info {
    /// Reads the body of a reply to [`Query::Info`].
    pub fn parse(body: &[u8]) -> Result<Self, Error> {
        Query::Info.parse(body)
    }
}

impl Stats {
    /// Reads the body of a reply to [`Query::Stats`].
    pub fn parse(body: &[u8]) -> Result<Self, Error> {
        Query::Stats.parse(body)
    }
}

/// Other clients write `null` for an empty map, list or text.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// nats-py needs a fraction, and one of at most six digits.
fn with_microseconds<S: Serializer>(time: &Timestamp, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&format_args!("{time:.6}"))
}

/// Go reads these as signed 64-bit numbers.
fn as_nanos<S: Serializer>(span: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_i64(span.as_nanos().try_into().unwrap_or(i64::MAX))
}

fn from_nanos<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    u64::deserialize(from).map(Duration::from_nanos)
}
