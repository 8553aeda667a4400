//! Comparing a returned message with a published one, allowing for what brokers rewrite.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::client::rpc::REPLY_TO;
use crate::{Encoded, PropertyFields, Received, TableRef, ValueRef};

/// The headers that RabbitMQ's own message interceptors set.
const INTERCEPTOR_HEADERS: [&[u8]; 2] = [b"timestamp_in_ms", b"x-routed-by"];

/// How much of a message's properties a broker changes. Each variant includes the earlier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rewrites {
    /// RabbitMQ removes `BCC` and completes a direct `reply_to`. From 3.13 it also sorts the
    /// headers, keeps the first of each name, turns `L` into `l`, and reformats `expiration`.
    #[default]
    Encoding,
    /// An interceptor adds a timestamp, `timestamp_in_ms` and `x-` headers where there are none.
    Additions,
    /// An interceptor overwrites the timestamp and [`INTERCEPTOR_HEADERS`].
    Overwrites,
    /// Only the exchange, the routing key and the body can be compared.
    Arbitrary,
}

impl Rewrites {
    pub(super) const ALL: [Self; 4] = [
        Self::Encoding,
        Self::Additions,
        Self::Overwrites,
        Self::Arbitrary,
    ];

    /// Whether a broker that makes these changes can have returned `sent` as `returned`.
    pub(super) fn is_return_of(self, returned: &Received, sent: &Encoded<'_>) -> bool {
        if !sent.may_be(returned) {
            return false;
        }
        if self == Self::Arbitrary || sent.properties() == returned.raw_properties() {
            return true;
        }
        match (sent.properties().decode(), returned.properties()) {
            (Ok(sent), Ok(returned)) => self.are_properties_equal(sent, returned),
            _ => false,
        }
    }

    fn are_properties_equal(self, sent: PropertyFields<'_>, returned: PropertyFields<'_>) -> bool {
        let mut expected = PropertyFields {
            headers: returned.headers,
            ..sent
        };
        if sent.reply_to == Some(REPLY_TO.as_bytes()) {
            let completed =
                (returned.reply_to).filter(|name| name.starts_with(REPLY_TO.as_bytes()));
            expected.reply_to = completed.or(sent.reply_to);
        }
        if parse_expiration(&sent).is_some_and(|ttl| parse_expiration(&returned) == Some(ttl)) {
            expected.expiration = returned.expiration;
        }
        if self >= Self::Overwrites || (self == Self::Additions && sent.timestamp.is_none()) {
            expected.timestamp = returned.timestamp;
        }
        expected == returned && self.are_headers_equal(sent.headers, returned.headers)
    }

    fn are_headers_equal(self, sent: Option<TableRef<'_>>, returned: Option<TableRef<'_>>) -> bool {
        let (sent, mut returned) = (self.index_headers(sent), self.index_headers(returned));
        let has_sent_headers = sent.into_iter().all(|(name, value)| {
            (returned.remove(name)).is_some_and(|other| are_values_equal(value, other))
        });
        let is_addition = |name: &&[u8]| {
            self >= Self::Additions
                && (name.starts_with(b"x-") || INTERCEPTOR_HEADERS.contains(name))
        };
        has_sent_headers && returned.keys().all(is_addition)
    }

    /// The first value under each name, without the headers that the broker removes or overwrites.
    fn index_headers(self, headers: Option<TableRef<'_>>) -> BTreeMap<&[u8], ValueRef<'_>> {
        let mut index = BTreeMap::new();
        for (name, value) in headers.unwrap_or_default().iter().flatten() {
            let is_overwritten = self >= Self::Overwrites && INTERCEPTOR_HEADERS.contains(&name);
            if name != b"BCC" && !is_overwritten {
                index.entry(name).or_insert(value);
            }
        }
        index
    }
}

fn parse_expiration(properties: &PropertyFields<'_>) -> Option<i64> {
    str::from_utf8(properties.expiration?).ok()?.parse().ok()
}

/// Equality that takes `L` for `l`. It does not recurse, as copied headers can have any depth.
fn are_values_equal(sent: ValueRef<'_>, returned: ValueRef<'_>) -> bool {
    let (mut pair, mut nested) = (Some((sent, returned)), Vec::new());
    while let Some((sent, returned)) = pair.take().or_else(|| nested.pop()) {
        match (sent, returned) {
            _ if sent == returned => {}
            (ValueRef::LongLong(sent), ValueRef::I64(returned)) if sent == returned => {}
            (ValueRef::Array(sent), ValueRef::Array(returned))
                if sent.iter().count() == returned.iter().count() =>
            {
                nested.extend(sent.iter().flatten().zip(returned.iter().flatten()));
            }
            (ValueRef::Table(sent), ValueRef::Table(returned))
                if get_names(sent).eq(get_names(returned)) =>
            {
                let entries = sent.iter().flatten().zip(returned.iter().flatten());
                nested.extend(entries.map(|((_, sent), (_, returned))| (sent, returned)));
            }
            _ => return false,
        }
    }
    true
}

fn get_names(table: TableRef<'_>) -> impl Iterator<Item = &[u8]> {
    table.iter().flatten().map(|(name, _)| name)
}
