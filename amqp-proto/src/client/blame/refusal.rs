//! What the reply text of RabbitMQ's `channel.close` says about the publish that it refused.
//!
//! The text only selects which publishes are resent alone. It never fails one.

use crate::client::rpc::REPLY_TO;
use crate::codec::properties::{PERSISTENT, TRANSIENT};
use crate::{Encoded, ValueRef};

/// The part of a publish that the broker objects to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal<'a> {
    UserId(&'a str),
    Expiration(&'a str),
    BodySize(usize),
    /// `CC` or `BCC` is no array, or the delivery mode is unknown.
    InvalidMessage,
    /// A direct `reply_to` on a channel that consumes no replies.
    DirectReplyTo,
    /// A routing key that the user may not write to.
    Topic(&'a str),
    Exchange(&'a str),
}

impl<'a> Refusal<'a> {
    /// `None` for a text that is unknown or truncated.
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let extract = |before, after| Some(text.split_once(before)?.1.split_once(after)?.0);
        let find = |part, refusal| text.contains(part).then_some(refusal);
        (extract("user_id property set to '", "' but ").map(Self::UserId))
            .or_else(|| extract("invalid expiration '", "': ").map(Self::Expiration))
            .or_else(|| extract("to topic '", "' in exchange ").map(Self::Topic))
            .or_else(|| extract(" exchange '", "' in vhost ").map(Self::Exchange))
            .or_else(|| Some(Self::BodySize(extract("message size ", " ")?.parse().ok()?)))
            .or_else(|| find("invalid message: ", Self::InvalidMessage))
            .or_else(|| find("fast reply consumer", Self::DirectReplyTo))
    }

    /// Whether `message` has what the broker objects to.
    pub(super) fn applies_to(self, message: &Encoded<'_>) -> bool {
        let properties = message.properties().decode().unwrap_or_default();
        let mut copy_headers =
            (["CC", "BCC"].into_iter()).filter_map(|name| message.get_header(name));
        match self {
            Self::UserId(user_id) => properties.user_id == Some(user_id.as_bytes()),
            Self::Expiration(expiration) => properties.expiration == Some(expiration.as_bytes()),
            Self::BodySize(size) => message.body().len() >= size,
            Self::InvalidMessage => {
                !matches!(properties.delivery_mode, Some(TRANSIENT | PERSISTENT))
                    || copy_headers.any(|header| header.as_array().is_none())
            }
            Self::DirectReplyTo => properties.reply_to == Some(REPLY_TO.as_bytes()),
            Self::Topic(key) => {
                message.routing_key() == key.as_bytes()
                    || (copy_headers.filter_map(|header| header.as_array()))
                        .flat_map(|keys| keys.iter().flatten())
                        .any(|copy_key| copy_key == ValueRef::String(key.as_bytes()))
            }
            Self::Exchange("amq.default") => message.exchange().is_empty(),
            Self::Exchange(name) => message.exchange() == name.as_bytes(),
        }
    }
}
