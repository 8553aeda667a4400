//! The AMQP 0-9-1 wire format with RabbitMQ's extensions, in both directions.
//!
//! Parsers borrow from their input and never allocate. Encoders append to a `Vec<u8>` and leave
//! it as it was when they fail.
//!
//! ```
//! use exuvia_amqp_proto::codec::frame::Frame;
//! use exuvia_amqp_proto::codec::method::{BasicAck, Encode};
//!
//! let ack = BasicAck { delivery_tag: 7, multiple: false };
//! let mut bytes = Vec::new();
//! ack.encode(1, &mut bytes)?;
//! assert_eq!(Frame::parse(&bytes)?, Some((Frame::Method(1, ack.into()), bytes.len())));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
pub mod frame;
pub mod method;
pub mod properties;
pub mod table;
mod text;
mod wire;

pub use error::{DecodeError, EncodeError};
pub use frame::Encode;
pub use text::Text;

#[cfg(test)]
mod tests;
