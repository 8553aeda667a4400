//! The bodies of the fuzz targets, for any harness.
//!
//! Each takes arbitrary bytes, and panics only if it has found a fault in Exuvia.
//!
//! ```
//! for target in exuvia_testkit::fuzz::TARGETS {
//!     (target.run)(b"any bytes");
//! }
//! ```

mod amqp;
mod client;
mod nats;
#[cfg(feature = "object")]
mod object;
#[cfg(feature = "service")]
mod service;
mod splits;
mod text;

pub use amqp::{amqp_frames, amqp_tables};
#[cfg(feature = "jetstream")]
pub use client::jetstream;
pub use client::{amqp_client, nats_client};
pub use nats::{nats_headers, nats_ops};
#[cfg(feature = "object")]
pub use object::object_info;
#[cfg(feature = "service")]
pub use service::service_replies;
pub use splits::splits;
pub use text::text;

/// One fuzz target.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Target {
    /// The name of its function.
    pub name: &'static str,
    /// Checks one input.
    pub run: fn(&[u8]),
    /// Makes a few valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! target {
    ($name:ident, $seeds:path) => {
        Target {
            name: stringify!($name),
            run: $name,
            seeds: $seeds,
        }
    };
}

/// Every target.
pub const TARGETS: &[Target] = &[
    target!(amqp_frames, amqp::frame_seeds),
    target!(amqp_tables, amqp::table_seeds),
    target!(nats_ops, nats::op_seeds),
    target!(nats_headers, nats::header_seeds),
    target!(text, text::seeds),
    target!(splits, splits::seeds),
    target!(amqp_client, client::seeds),
    target!(nats_client, client::seeds),
    #[cfg(feature = "jetstream")]
    target!(jetstream, client::seeds),
    #[cfg(feature = "object")]
    target!(object_info, object::seeds),
    #[cfg(feature = "service")]
    target!(service_replies, service::seeds),
];

/// What `encode` appends to an empty buffer.
fn written(encode: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    encode(&mut out);
    out
}
