//! The copies that a worker publishes, and the `exuvia-*` headers on them.

use alloc::string::ToString;

use super::{DeadLetterReason, DelayTopology, History, Route};
use crate::codec::Text;
use crate::{Message, Properties, Received, Table, Value};

/// The queue that the other headers are about. They mean nothing to a worker on another.
const QUEUE: &str = "exuvia-queue";
const ATTEMPTS: &str = "exuvia-attempts";
const INTERRUPTIONS: &str = "exuvia-interruptions";
const EXCHANGE: &str = "exuvia-exchange";
const ROUTING_KEY: &str = "exuvia-routing-key";
/// Only a dead letter has it. One that is moved back to its queue starts with no history.
pub(super) const REASON: &str = "exuvia-reason";

impl Route {
    /// The exchange and routing key that `message` had before a worker copied it.
    pub fn get_origin<'a>(&self, message: &'a Received) -> (&'a [u8], &'a [u8]) {
        let exchange = message.exchange();
        let is_copy = self.has_own_headers(message)
            && (exchange.is_empty() || DelayTopology::is_return_exchange(self.queue(), exchange));
        let get_header = |name| message.header(name)?.as_bytes();
        let stored = is_copy.then(|| get_header(EXCHANGE).zip(get_header(ROUTING_KEY)));
        (stored.flatten()).unwrap_or((exchange, message.routing_key()))
    }

    /// The copies for a [`Command::DeadLetter`](super::Command::DeadLetter), if there is a target.
    /// The second lacks the message's own properties, and is for when the first is
    /// [invalid](crate::Reason::Invalid) because they cannot be decoded or sent.
    pub fn build_dead_letters<'a>(
        &'a self,
        message: &'a Received,
        history: History,
        reason: &DeadLetterReason,
    ) -> Option<[Message<'a>; 2]> {
        let (exchange, key) = self.get_target_address()?;
        let bare = Message::to(exchange, key, message.body_bytes());
        let complete = bare.clone().with_properties_of(message);
        let bare = bare.with_header("exuvia-properties-lost", true);
        Some([complete, bare].map(|copy| {
            copy.edit_properties(|properties| {
                let headers = self.write_headers(properties, message, history);
                headers.insert(REASON, reason.to_string());
            })
        }))
    }

    /// The copy for a [`Command::Delay`](super::Command::Delay).
    pub fn build_delayed_copy<'a>(
        &self,
        message: &'a Received,
        history: History,
        topology: &'a DelayTopology,
    ) -> Message<'a> {
        // The handler has returned a verdict, so the message is no longer suspect.
        let history = History {
            interruptions: 0,
            ..history
        };
        let (_, routing_key) = self.get_origin(message);
        Message::to(topology.name(), routing_key, message.body_bytes())
            .with_properties_of(message)
            .edit_properties(|properties| {
                let headers = self.write_headers(properties, message, history);
                headers.remove(REASON);
                // With an earlier expiry in it, RabbitMQ 3 would take the return for a cycle.
                headers.remove("x-death");
                properties.expiration = Some(topology.format_expiration().into());
            })
    }

    /// The history in the headers of a copy.
    pub(super) fn read_stored_history(&self, message: &Received) -> History {
        if !self.has_own_headers(message) || message.header(REASON).is_some() {
            return History::default();
        }
        let get_count = |name| message.header(name)?.as_i64()?.try_into().ok();
        History {
            attempts: get_count(ATTEMPTS).unwrap_or(0),
            interruptions: get_count(INTERRUPTIONS).unwrap_or(0),
            unclassified: 0,
        }
    }

    /// Whether a worker on this queue wrote the `exuvia-*` headers of `message`.
    pub(super) fn has_own_headers(&self, message: &Received) -> bool {
        message.header(QUEUE).and_then(|value| value.as_str()) == Some(self.queue())
    }

    fn write_headers<'a>(
        &self,
        properties: &'a mut Properties,
        message: &Received,
        history: History,
    ) -> &'a mut Table {
        properties.delivery_mode = None;
        let headers = properties.headers.get_or_insert_default();
        headers.remove("x-delivery-count");
        headers.remove("x-acquired-count");
        // These would make the copy expire, be refused, or be routed elsewhere too.
        if let Some(expiration) = properties.expiration.take() {
            headers.insert("exuvia-expiration", expiration);
        }
        if let Some(user_id) = properties.user_id.take() {
            headers.insert("exuvia-user-id", user_id);
        }
        if let Some(keys) = headers.remove("CC") {
            headers.insert("exuvia-cc", keys);
        }
        let (exchange, key) = self.get_origin(message);
        headers.insert(QUEUE, self.queue());
        headers.insert(EXCHANGE, Text::from(exchange));
        headers.insert(ROUTING_KEY, Text::from(key));
        headers.insert(ATTEMPTS, Value::I64(history.attempts.into()));
        headers.insert(INTERRUPTIONS, Value::I64(history.interruptions.into()));
        headers
    }
}
