//! What the reply subject of a delivery says.

use core::time::Duration;

use crate::codec::Sid;
use crate::jetstream::Timestamp;

pub(super) const ACK_PREFIX: &[u8] = b"$JS.ACK.";

/// Where a delivery comes from, and how far its consumer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata<'a> {
    /// The stream's domain, if it has one and the server names it.
    pub domain: Option<&'a str>,
    /// The stream.
    pub stream: &'a str,
    /// The consumer.
    pub consumer: &'a str,
    /// How often the message has been delivered, this time included.
    pub deliveries: u64,
    /// The message's sequence in the stream.
    pub stream_sequence: u64,
    /// The number of this delivery. A redelivery has a new one.
    pub consumer_sequence: u64,
    /// How many messages the consumer has yet to deliver.
    pub pending: u64,
    stored_at: u64,
}

impl<'a> Metadata<'a> {
    /// Reads an ack subject, in the form with 9 tokens or the one with 11 or more.
    #[inline]
    pub fn parse(subject: &'a [u8]) -> Option<Self> {
        let rest = core::str::from_utf8(subject.strip_prefix(ACK_PREFIX)?).ok()?;
        let (mut tokens, mut count, mut start) = ([""; 9], 0, 0);
        let dots = rest
            .bytes()
            .enumerate()
            .filter_map(|(at, byte)| (byte == b'.').then_some(at));
        for (token, end) in tokens.iter_mut().zip(dots.chain([rest.len()])) {
            (*token, start, count) = (&rest[start..end], end + 1, count + 1);
        }
        let (domain, tokens) = match count {
            7 => (None, &tokens[..7]),
            9 => (
                Some(tokens[0]).filter(|domain| *domain != "_"),
                &tokens[2..],
            ),
            _ => return None,
        };
        let number = |at: usize| Sid::parse(tokens[at].as_bytes()).map(|number| number.0);
        Some(Self {
            domain,
            stream: tokens[0],
            consumer: tokens[1],
            deliveries: number(2)?,
            stream_sequence: number(3)?,
            consumer_sequence: number(4)?,
            stored_at: number(5)?,
            pending: number(6)?,
        })
    }

    /// When the stream stored the message.
    pub fn time(&self) -> Timestamp {
        Timestamp::from_unix(Duration::from_nanos(self.stored_at))
    }
}
