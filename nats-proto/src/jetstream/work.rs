//! What a worker reads from JetStream deliveries, and the dead letters that it publishes.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

pub use exuvia_link::work::*;

use super::{
    AckPolicy, ConsumerInfo, Error, ErrorCode, Message, Metadata, PublishError, Reason, Retention,
    StreamConfig,
};
use crate::{Headers, Received};

/// When a [kept](Outcome::Kept) message is offered again, perhaps to a worker that can read it.
pub const KEPT_DELAY: Duration = Duration::from_secs(60);

/// Where a worker puts the messages that it gives up on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeadLetter {
    /// On this subject, which another stream has to store.
    Subject(String),
    /// Nowhere. They are terminated, which removes them from a work queue or interest stream.
    Discard,
}

impl DeadLetter {
    /// A [`Subject`](Self::Subject).
    pub fn subject(subject: impl Into<String>) -> Self {
        Self::Subject(subject.into())
    }
}

/// Checks that a worker can keep its promises on `consumer`.
pub fn check_consumer(consumer: &ConsumerInfo, policy: &Policy) -> Result<(), Error> {
    let config = &consumer.config;
    if config.ack_policy != AckPolicy::Explicit {
        return Err(Error::BadSettings(
            "a worker needs a consumer with explicit acks",
        ));
    }
    if config
        .max_deliver
        .is_some_and(|max| max < policy.deliveries_needed())
    {
        return Err(Error::BadSettings(
            "the server would give up on a message before the worker dead-letters it: leave \
             `max_deliver` unset, or set it to at least the worker's `interruptions` plus two",
        ));
    }
    Ok(())
}

/// Checks the names of the streams that store the dead-letter subject.
pub fn check_target(
    consumer: &ConsumerInfo,
    subject: &str,
    streams: &[String],
) -> Result<(), Error> {
    if subject
        .split('.')
        .any(|token| matches!(token, "" | "*" | ">"))
    {
        return Err(Error::BadSettings(
            "the dead-letter subject has a wildcard or an empty token",
        ));
    }
    if streams.is_empty() || streams.contains(&consumer.stream_name) {
        return Err(Error::BadSettings(
            "the dead-letter subject needs a stream, other than the one that the worker reads",
        ));
    }
    Ok(())
}

/// Checks that `stream` keeps what a client that [skips above](crate::Client::skips_above) `limit`
/// cannot read. The dead letter of such a message has no body, and the original is terminated.
pub fn check_sizes(stream: &StreamConfig, limit: usize) -> Result<(), Error> {
    let fits = stream.max_msg_size.is_some_and(|max| max <= limit as u64);
    if stream.retention != Retention::Limits && !fits {
        return Err(Error::BadSettings(
            "the stream would delete a message that is too large for the worker to copy: raise \
             `inbound.max_message` to the server's `max_payload` or the stream's `max_msg_size`",
        ));
    }
    Ok(())
}

/// How a [`Command::DeadLetter`] for a message that was too large ends once its notice is stored.
/// `stream` is absent if it could not be read. Limits can change, so [`check_sizes`] is not enough.
pub fn get_outcome_after_notice(stream: Option<&StreamConfig>) -> Outcome {
    match stream.map(|config| &config.retention) {
        Some(Retention::Limits) => Outcome::Copied,
        _ => Outcome::Kept,
    }
}

/// What the scheduler needs to know about a delivery from `consumer`.
///
/// The server has one count for delayed retries and interruptions. As many deliveries as `policy`
/// allows delayed retries are therefore not taken for interruptions, if `max_deliver` has room.
pub fn read_arrival(metadata: &Metadata<'_>, consumer: &ConsumerInfo, policy: &Policy) -> Arrival {
    let max_deliver = consumer.config.max_deliver.unwrap_or(u64::MAX);
    let spare_count = max_deliver.saturating_sub(policy.deliveries_needed());
    let earlier_count = u32::try_from(metadata.deliveries.saturating_sub(1)).unwrap_or(u32::MAX);
    let unclassified = earlier_count
        .min(policy.max_retries())
        .min(spare_count.try_into().unwrap_or(u32::MAX));
    Arrival {
        history: History {
            attempts: 0,
            interruptions: earlier_count - unclassified,
            unclassified,
        },
        is_last_delivery: metadata.deliveries >= max_deliver,
        ..Arrival::default()
    }
}

/// Whether the next delivery from `consumer` would count a delayed retry as an attempt. Otherwise
/// `max_deliver` has no room for it, and it would count as an interruption.
pub fn can_delay(metadata: &Metadata<'_>, consumer: &ConsumerInfo, policy: &Policy) -> bool {
    let needed_count = policy
        .deliveries_needed()
        .saturating_add(metadata.deliveries);
    (consumer.config.max_deliver).is_none_or(|max_deliver| max_deliver >= needed_count)
}

/// Whether a worker's start failed because of an outage, and is to be tried again.
pub fn is_outage(error: &Error) -> bool {
    use crate::Error::{Link, NotConnected, OutboxFull, RequestTimeout};
    match error {
        Error::Core(Link(_) | NotConnected { .. } | OutboxFull { .. } | RequestTimeout { .. }) => {
            true
        }
        error => error.code() == Some(ErrorCode::TEMPORARILY_UNAVAILABLE),
    }
}

/// The copies for a [`Command::DeadLetter`], each for when the one before [is unfit](is_unfit): with
/// all headers, with the worker's alone, and with none. `message` is absent if it was too large.
pub fn build_dead_letters<'a>(
    subject: &'a str,
    message: Option<&Received>,
    metadata: &Metadata<'_>,
    history: History,
    reason: &DeadLetterReason,
) -> Vec<Message<'a>> {
    let (stream, consumer, sequence) =
        (metadata.stream, metadata.consumer, metadata.stream_sequence);
    // The time tells apart the messages of a stream that was deleted and made again.
    let id = format!("{stream}.{consumer}.{sequence}.{}", metadata.time());
    let naked = Message::new(
        subject,
        message.map(Received::body_bytes).unwrap_or_default(),
    );
    let origin = message.map(Received::subject).unwrap_or_default();
    let interruptions = history.interruptions.saturating_add(history.unclassified);
    let marks = [
        ("Nats-Msg-Id", id),
        ("Exuvia-Reason", reason.to_string()),
        ("Exuvia-Attempts", history.attempts.to_string()),
        ("Exuvia-Interruptions", interruptions.to_string()),
        ("Exuvia-Stream", stream.into()),
        ("Exuvia-Consumer", consumer.into()),
        ("Exuvia-Sequence", sequence.to_string()),
        ("Exuvia-Subject", origin.into()),
    ];
    let marked = (marks.iter()).fold(naked.clone(), |copy, (name, value)| {
        copy.header(name, value)
    });

    let whole = message
        .map_or(Some(Headers::new()), carried_headers)
        .map(|headers| {
            let fields = headers.view().iter();
            fields.fold(marked.clone(), |copy, (name, value)| {
                copy.header(name, value)
            })
        });
    let bare = marked.header("Exuvia-Headers-Lost", "true");
    whole.into_iter().chain([bare, naked]).collect()
}

/// Whether a copy failed for its size or its headers, so that a plainer one may succeed.
pub fn is_unfit(error: &PublishError) -> bool {
    match error.reason() {
        Reason::Invalid(crate::Error::Closed) => false,
        Reason::Invalid(_) => true,
        Reason::Refused(refusal) => matches!(
            refusal.code,
            ErrorCode::MESSAGE_TOO_LARGE | ErrorCode::HEADERS_TOO_LARGE
        ),
        _ => false,
    }
}

/// The message's own headers, if they can be read. Those that instruct a server are renamed, or
/// they could have the copy refused, expired or taken for a duplicate.
fn carried_headers(message: &Received) -> Option<Headers> {
    let mut headers = Headers::new();
    for (name, value) in message.headers().ok()?.iter() {
        let instructs = name
            .get(..5)
            .is_some_and(|prefix| prefix.eq_ignore_ascii_case(b"Nats-"));
        let prefix: &[u8] = if instructs { b"Exuvia-" } else { b"" };
        headers.append([prefix, name].concat(), value).ok()?;
    }
    Some(headers)
}
