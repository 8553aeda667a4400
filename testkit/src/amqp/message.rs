//! Messages as the broker holds them.

use std::time::Duration;

use bytes::Bytes;
use exuvia_amqp_proto::codec::properties::{PERSISTENT, Properties, PropertiesRef};
use exuvia_amqp_proto::codec::table::Table;
use exuvia_amqp_proto::codec::{EncodeError, Text};

use super::refusal::{Code, Outcome};

/// The longest expiration that RabbitMQ takes: ten years.
const MAX_EXPIRATION_MS: u64 = 315_360_000_000;

/// A message in a queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// The exchange that it was published to.
    pub exchange: Text,
    /// The routing key that it was published with.
    pub routing_key: Text,
    /// The properties from the flags word on. [`Broker::put`](super::Broker::put) takes any
    /// bytes here, so a test can deliver malformed ones.
    pub encoded_properties: Bytes,
    /// The body.
    pub body: Bytes,
    /// Whether it has been requeued.
    pub redelivered: bool,
}

impl Message {
    /// A persistent message with no other property.
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self {
            exchange: Text::default(),
            routing_key: Text::default(),
            encoded_properties: Bytes::from_static(&[0x10, 0, PERSISTENT]),
            body: body.into(),
            redelivered: false,
        }
    }

    /// Replaces all the properties, the delivery mode included.
    pub fn with_properties(mut self, properties: &Properties) -> Result<Self, EncodeError> {
        self.encoded_properties = encode(properties)?;
        Ok(self)
    }

    /// The properties, ready to decode.
    pub fn properties(&self) -> PropertiesRef<'_> {
        PropertiesRef::new(&self.encoded_properties)
    }

    /// Whether a durable queue would keep it over a restart.
    pub fn is_persistent(&self) -> bool {
        self.properties()
            .decode()
            .is_ok_and(|fields| fields.delivery_mode == Some(PERSISTENT))
    }

    /// How long it may wait in a queue.
    pub(super) fn lifetime(&self) -> Option<Duration> {
        parse_expiration(self.properties().decode().ok()?.expiration?).ok()
    }

    /// Changes the headers, and gives `None` if the properties are malformed before or after.
    pub(super) fn edit_headers<T>(&mut self, edit: impl FnOnce(&mut Table) -> T) -> Option<T> {
        let fields = self.properties().decode().ok()?;
        let mut properties = fields.to_properties_with_depth(usize::MAX).ok()?;
        let result = edit(properties.headers.get_or_insert_default());
        self.encoded_properties = encode(&properties).ok()?;
        Some(result)
    }
}

/// RabbitMQ passes on headers of any depth.
fn encode(properties: &Properties) -> Result<Bytes, EncodeError> {
    let mut encoded = Vec::new();
    properties.encode_with_depth(usize::MAX, &mut encoded)?;
    Ok(encoded.into())
}

pub(super) fn parse_expiration(expiration: &[u8]) -> Outcome<Duration> {
    let text = String::from_utf8_lossy(expiration);
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(&text);
    let rest = unsigned.trim_start_matches(|c: char| c.is_ascii_digit());
    let fault = match unsigned.parse() {
        _ if rest.len() == unsigned.len() => "no_integer".into(),
        _ if !rest.is_empty() => format!("{{leftover_string,\"{rest}\"}}"),
        millis if text.starts_with('-') && millis != Ok(0) => format!("{{value_negative,{text}}}"),
        Ok(millis @ ..=MAX_EXPIRATION_MS) => return Ok(Duration::from_millis(millis)),
        _ => format!("{{value_too_large,{unsigned}}}"),
    };
    Err(Code::PreconditionFailed.because(format_args!("invalid expiration '{text}': {fault}")))
}
