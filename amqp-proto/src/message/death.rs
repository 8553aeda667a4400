//! The `x-death` header.

use crate::codec::table::{TableRef, ValueRef};

/// One entry of a message's dead-letter history. What the entry lacks is empty or zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Death<'a> {
    /// The queue that it left.
    pub queue: &'a str,
    /// Why: `rejected`, `expired`, `maxlen` or `delivery_limit`.
    pub reason: &'a str,
    /// How often it left that queue for that reason.
    pub count: u64,
    /// The exchange that it had been published to.
    pub exchange: &'a str,
    /// When it first did, in seconds since 1970.
    pub time: u64,
    /// The whole entry.
    pub table: TableRef<'a>,
}

impl<'a> Death<'a> {
    pub(super) fn new(table: TableRef<'a>) -> Self {
        let text = |name| table.get(name).and_then(|it| it.as_str()).unwrap_or("");
        let count = table.get("count").and_then(|it| it.as_i64());
        Self {
            queue: text("queue"),
            reason: text("reason"),
            count: count.and_then(|it| it.try_into().ok()).unwrap_or(0),
            exchange: text("exchange"),
            time: match table.get("time") {
                Some(ValueRef::Timestamp(seconds)) => seconds,
                _ => 0,
            },
            table,
        }
    }

    /// The routing keys that it had been published with.
    pub fn routing_keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let keys = self.table.get("routing-keys").and_then(|it| it.as_array());
        (keys.unwrap_or_default().iter()).filter_map(|key| key.ok()?.as_bytes())
    }
}
