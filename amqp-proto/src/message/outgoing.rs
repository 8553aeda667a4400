//! A message to publish.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::{fmt, mem};

use exuvia_link::Body;

use crate::codec::properties::{PERSISTENT, Properties, PropertiesRef, TRANSIENT};
use crate::codec::table::Value;
use crate::codec::{DecodeError, Text};
use crate::{Invalid, Received};

/// A message to publish. It is persistent and mandatory unless you say otherwise.
///
/// ```
/// use exuvia_amqp_proto::{Message, Properties};
///
/// let json = Properties::new().content_type("application/json");
/// let order = Message::to("shop", "order.new", r#"{"id":7}"#).with_properties(&json);
/// let job = Message::to_queue("jobs", b"resize").with_header("attempt", 1);
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Message<'a> {
    pub(super) exchange: Name<'a>,
    pub(super) routing_key: Name<'a>,
    pub(crate) body: Body<'a>,
    pub(super) properties: Held<'a>,
    /// Used if the properties have none.
    pub(super) delivery_mode: u8,
    pub(super) mandatory: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Held<'a> {
    None,
    Borrowed(&'a Properties),
    Owned(Box<Properties>),
    Encoded(Cow<'a, [u8]>),
    /// Encoded properties that could not be decoded in order to change them.
    Unreadable,
}

impl<'a> Message<'a> {
    /// A message for `exchange` to route by `routing_key`.
    #[inline]
    pub fn to(
        exchange: impl Into<Name<'a>>,
        routing_key: impl Into<Name<'a>>,
        body: impl Into<Body<'a>>,
    ) -> Self {
        Self {
            exchange: exchange.into(),
            routing_key: routing_key.into(),
            body: body.into(),
            properties: Held::None,
            delivery_mode: PERSISTENT,
            mandatory: true,
        }
    }

    /// A message straight to `queue`, through the default exchange.
    #[inline]
    pub fn to_queue(queue: impl Into<Name<'a>>, body: impl Into<Body<'a>>) -> Self {
        Self::to("", queue, body)
    }

    /// The answer to `request`: addressed to its `reply_to`, and bearing its correlation id. It is
    /// not mandatory, since brokers return direct replies that they did deliver.
    pub fn reply_to(request: &Received, body: impl Into<Body<'a>>) -> Result<Self, Invalid> {
        let fields = request.properties().unwrap_or_default();
        let no_address = Invalid::Rule("the request has no reply_to property");
        let address = fields.reply_to.ok_or(no_address)?.to_vec();
        let reply = Self::to_queue(address, body).allow_unroutable();
        Ok(reply.edit_properties(|it| it.correlation_id = fields.correlation_id.map(Text::from)))
    }

    /// Adds `properties`, which many messages can share. They are borrowed if the message has no
    /// others. Otherwise each property and header that they set replaces the earlier value, and
    /// the rest is kept.
    #[inline]
    pub fn with_properties(mut self, properties: &'a Properties) -> Self {
        if !matches!(self.properties, Held::None) {
            return self.merge_properties(properties);
        }
        self.properties = Held::Borrowed(properties);
        self
    }

    /// Adds the properties of `received`, whose headers keep their wire types. They are copied
    /// byte for byte if the message has no others, and otherwise merged as by
    /// [`with_properties`](Self::with_properties).
    pub fn with_properties_of(mut self, received: &'a Received) -> Self {
        let properties = received.raw_properties();
        self.properties = match self.properties {
            Held::None => Held::Encoded(properties.as_bytes().into()),
            _ => match properties.to_properties() {
                Ok(properties) => return self.merge_properties(&properties),
                Err(_) => Held::Unreadable,
            },
        };
        self
    }

    /// Sets one header.
    pub fn with_header(self, name: impl Into<Text>, value: impl Into<Value>) -> Self {
        self.edit_properties(|it| drop(it.headers.get_or_insert_default().insert(name, value)))
    }

    /// Changes this message's own copy of its properties.
    pub fn edit_properties(mut self, edit: impl FnOnce(&mut Properties)) -> Self {
        let mut properties = match self.properties {
            Held::Owned(properties) => Ok(properties),
            _ => self.properties().map(Box::new),
        };
        if let Ok(properties) = &mut properties {
            edit(properties);
        }
        self.properties = properties.map_or(Held::Unreadable, Held::Owned);
        self
    }

    /// Lets the broker lose the message in a restart, unless the properties set a delivery mode.
    #[inline]
    pub fn transient(mut self) -> Self {
        self.delivery_mode = TRANSIENT;
        self
    }

    /// Lets the broker discard the message, and still confirm it, if no queue takes it.
    #[inline]
    pub fn allow_unroutable(mut self) -> Self {
        self.mandatory = false;
        self
    }

    /// The exchange.
    pub fn exchange(&self) -> &[u8] {
        &self.exchange.0
    }

    /// The routing key.
    pub fn routing_key(&self) -> &[u8] {
        &self.routing_key.0
    }

    /// The body.
    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// A copy of the properties.
    pub fn properties(&self) -> Result<Properties, DecodeError> {
        match &self.properties {
            Held::None => Ok(Properties::new()),
            Held::Borrowed(properties) => Ok((*properties).clone()),
            Held::Owned(properties) => Ok((**properties).clone()),
            Held::Encoded(bytes) => PropertiesRef::new(bytes).to_properties(),
            Held::Unreadable => Err(DecodeError::Truncated("the properties")),
        }
    }

    /// The same message with nothing borrowed.
    pub fn into_owned(self) -> Message<'static> {
        Message {
            exchange: self.exchange.0.into_owned().into(),
            routing_key: self.routing_key.0.into_owned().into(),
            body: self.body.into_bytes().into(),
            properties: match self.properties {
                Held::None => Held::None,
                Held::Borrowed(properties) => Held::Owned(Box::new(properties.clone())),
                Held::Owned(properties) => Held::Owned(properties),
                Held::Encoded(bytes) => Held::Encoded(bytes.into_owned().into()),
                Held::Unreadable => Held::Unreadable,
            },
            delivery_mode: self.delivery_mode,
            mandatory: self.mandatory,
        }
    }

    #[cold]
    fn merge_properties(self, later: &Properties) -> Self {
        self.edit_properties(|properties| {
            let (earlier, later) = (mem::take(properties), later.clone());
            let headers = match (earlier.headers, later.headers) {
                (Some(mut headers), Some(later)) => {
                    for (name, value) in later.iter() {
                        headers.insert(name, value.clone());
                    }
                    Some(headers)
                }
                (earlier, later) => later.or(earlier),
            };
            *properties = Properties {
                headers,
                content_type: later.content_type.or(earlier.content_type),
                content_encoding: later.content_encoding.or(earlier.content_encoding),
                delivery_mode: later.delivery_mode.or(earlier.delivery_mode),
                priority: later.priority.or(earlier.priority),
                correlation_id: later.correlation_id.or(earlier.correlation_id),
                reply_to: later.reply_to.or(earlier.reply_to),
                expiration: later.expiration.or(earlier.expiration),
                message_id: later.message_id.or(earlier.message_id),
                timestamp: later.timestamp.or(earlier.timestamp),
                kind: later.kind.or(earlier.kind),
                user_id: later.user_id.or(earlier.user_id),
                app_id: later.app_id.or(earlier.app_id),
                cluster_id: later.cluster_id.or(earlier.cluster_id),
            };
        })
    }
}

/// An exchange name or routing key, made with `into()` from text or bytes, borrowed or owned.
#[derive(Clone, PartialEq, Eq)]
pub struct Name<'a>(pub(super) Cow<'a, [u8]>);

impl fmt::Debug for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.escape_ascii())
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Name<'a> {
    #[inline]
    fn from(name: &'a T) -> Self {
        Self(name.as_ref().into())
    }
}

impl From<Vec<u8>> for Name<'_> {
    fn from(name: Vec<u8>) -> Self {
        Self(name.into())
    }
}

impl From<String> for Name<'_> {
    fn from(name: String) -> Self {
        name.into_bytes().into()
    }
}
