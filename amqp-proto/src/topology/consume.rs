//! Consumers.

use alloc::string::String;
use core::time::Duration;

use super::{age, long, raw_arguments};
use crate::codec::table::{Table, Value};

const MAX_ADAPTIVE_PREFETCH: u16 = 256;

/// A consumer to start. A queue's name alone converts into one with the defaults: manual acks and
/// an adaptive prefetch, which starts at one and grows up to 256 as the reader needs it.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Consume {
    pub(crate) queue: String,
    pub(crate) tag: String,
    /// `None` if it is adaptive.
    pub(crate) prefetch: Option<u16>,
    pub(crate) ack_mode: AckMode,
    pub(crate) exclusive: bool,
    pub(crate) stream_start: Option<StreamStart>,
    pub(crate) arguments: Table,
}

/// Who acknowledges a consumer's deliveries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AckMode {
    /// The application does.
    #[default]
    Manual,
    /// The client does, as it hands each one over. The prefetch still applies, and only what was
    /// handed over can be lost.
    OnHandOver,
    /// Nobody: the broker forgets each message as it sends it, and sends without limit. Whatever is
    /// on its way when the link fails is lost, and so is what overflows the consumer's buffer.
    NoAck,
}

/// Where in a stream a consumer starts. After recovery it goes on behind the last message that
/// was handed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamStart {
    /// At the oldest message.
    First,
    /// At the last chunk, which may hold several messages.
    Last,
    /// At the next message to be published.
    Next,
    /// At this offset.
    Offset(u64),
    /// At the chunk written at this time, in seconds since 1970.
    Timestamp(u64),
    /// At the chunk written this long ago.
    Ago(Duration),
}

impl Consume {
    /// A consumer of `queue`.
    pub fn queue(queue: impl Into<String>) -> Self {
        Self {
            queue: queue.into(),
            tag: "exuvia".into(),
            prefetch: None,
            ack_mode: AckMode::Manual,
            exclusive: false,
            stream_start: None,
            arguments: Table::new(),
        }
    }

    /// Fixes how many deliveries may be unacknowledged at once. Zero is refused, since it would
    /// leave memory unbounded. A quorum queue counts a failed delivery for each of them whenever
    /// the consumer ends, whether the application has seen it or not.
    pub fn prefetch(mut self, count: u16) -> Self {
        self.prefetch = Some(count);
        self
    }

    /// The prefetch that was set, or else the largest adaptive one.
    pub fn prefetch_limit(&self) -> u16 {
        self.prefetch.unwrap_or(MAX_ADAPTIVE_PREFETCH)
    }

    /// Chooses who acknowledges.
    pub fn ack_mode(mut self, mode: AckMode) -> Self {
        self.ack_mode = mode;
        self
    }

    /// Sets the tag that the broker's management tools show. Each change of an adaptive prefetch
    /// gives it a new suffix, such as `.1`.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tag = tag.into();
        self
    }

    /// Keeps other consumers off a classic queue.
    pub fn exclusive(mut self) -> Self {
        self.exclusive = true;
        self
    }

    /// Consumers of a lower priority get messages only while this one is at its prefetch.
    pub fn priority(self, priority: i32) -> Self {
        self.argument("x-priority", priority)
    }

    /// Says that the queue is a stream, and where to start in it.
    pub fn start_at(mut self, start: StreamStart) -> Self {
        self.stream_start = Some(start);
        self
    }

    raw_arguments!();
}

impl<T: Into<String>> From<T> for Consume {
    fn from(queue: T) -> Self {
        Self::queue(queue)
    }
}

impl StreamStart {
    /// Reads a value of the consumer argument `x-stream-offset`, if it is valid.
    pub fn from_argument(value: &Value) -> Option<Self> {
        let text = match value {
            Value::Timestamp(seconds) => return Some(Self::Timestamp(*seconds)),
            Value::String(_) => value.as_str()?,
            _ => return value.as_i64()?.try_into().ok().map(Self::Offset),
        };
        match text {
            "first" => return Some(Self::First),
            "last" => return Some(Self::Last),
            "next" => return Some(Self::Next),
            _ => {}
        }
        const DAY: u64 = 24 * 3600;
        let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
        let unit_seconds = match unit {
            "Y" => 365 * DAY,
            "M" => 30 * DAY,
            "D" => DAY,
            "h" => 3600,
            "m" => 60,
            "s" => 1,
            _ => return None,
        };
        let seconds = count.parse::<u64>().ok()?.checked_mul(unit_seconds)?;
        Some(Self::Ago(Duration::from_secs(seconds)))
    }
}

impl From<StreamStart> for Value {
    fn from(start: StreamStart) -> Self {
        match start {
            StreamStart::First => "first".into(),
            StreamStart::Last => "last".into(),
            StreamStart::Next => "next".into(),
            StreamStart::Offset(offset) => long(offset).into(),
            StreamStart::Timestamp(seconds) => Self::Timestamp(seconds),
            StreamStart::Ago(span) => age(span).into(),
        }
    }
}
