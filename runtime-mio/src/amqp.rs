//! AMQP with no async runtime.
//!
//! On a background thread:
//!
//! ```no_run
//! use exuvia_mio::amqp;
//!
//! let client = amqp::connect("amqp://localhost").wait()?;
//! let mut orders = client.consume("orders").wait()?;
//! while let Some(delivery) = orders.blocking().next() {
//!     let delivery = delivery?;
//!     println!("{:?}", delivery.body());
//!     delivery.ack()?;
//! }
//! client.close().wait()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! For your own `Poll`, see [`Attached`](crate::Attached).

pub use exuvia_runtime::amqp::*;

/// A [`Config`] together with TLS settings, a credentials provider or a resolver.
pub type Options = crate::Options<proto::Client>;

/// A bare [`proto::Client`] on your own `Poll`.
pub type Attached = crate::Attached<proto::Client>;

/// Starts a client on a thread of its own, given a list of URLs, a [`Config`] or [`Options`].
pub fn connect(options: impl Into<Options>) -> Connecting {
    Connecting::new(crate::launch(options.into()))
}
