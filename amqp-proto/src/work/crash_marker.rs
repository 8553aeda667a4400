//! The [`CrashRecord`](super::CrashRecord) of an AMQP worker.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use super::route::get_delivery_count;
use crate::{Queue, Received};

/// The broker deletes a marker that no worker has looked for in this time.
const EXPIRY: Duration = Duration::from_hours(24);

/// An empty queue that exists while a message at the interruption limit runs alone, so it outlasts
/// the run only if that is interrupted. Unlike a publish, declaring it works during an alarm.
///
/// Its name has a hash of the message, and the delivery count with which that would come back.
#[derive(Clone, Debug)]
pub struct CrashMarker {
    previous_name: String,
    name: String,
}

impl CrashMarker {
    /// The marker of a delivery of `message` from `work_queue`.
    pub fn new(work_queue: &str, message: &Received) -> Self {
        let hash = hash_message(message);
        let format_name = |count| format!("{work_queue}.running.{hash:016x}.{count}");
        let count = get_delivery_count(message).map(u64::from);
        Self {
            previous_name: format_name(count.unwrap_or(1)),
            name: format_name(count.map_or(1, |count| count + 1)),
        }
    }

    /// The queue that an interrupted run of the previous delivery has left.
    pub fn previous_name(&self) -> &str {
        &self.previous_name
    }

    /// The queue to delete when this run ends.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The queue to declare before this run.
    pub fn build_queue(&self) -> Queue {
        Queue::classic(&self.name).expires(EXPIRY)
    }
}

/// FNV-1a of the parts that are the same in every delivery.
fn hash_message(message: &Received) -> u64 {
    let mut properties = message.raw_properties().to_properties().unwrap_or_default();
    let headers = properties.headers.get_or_insert_default();
    headers.remove("x-delivery-count");
    headers.remove("x-acquired-count");
    let mut encoded = Vec::new();
    if properties.encode(&mut encoded).is_err() {
        encoded.clear();
    }
    let parts = [message.routing_key(), &encoded, message.body()];
    (parts.into_iter().flatten()).fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
}
