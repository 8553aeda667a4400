//! NATS on tokio.
//!
//! ```no_run
//! use exuvia_tokio::nats;
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let client = nats::connect("nats://localhost").await?;
//! let mut greetings = client.subscribe("greet").await?;
//! client.publish("greet", "hello").await?;
//! if let Some(message) = greetings.next().await {
//!     println!("{:?}", message?.body());
//! }
//! client.close().await?;
//! # Ok(())
//! # }
//! ```

pub use exuvia_runtime::nats::*;

use crate::{Transport, launch};

/// A [`Config`] together with TLS settings, a credentials provider or a resolver.
pub type Options = crate::Options<proto::Client>;

/// Starts a client on the current runtime, given a list of URLs, a [`Config`] or [`Options`].
///
/// Outside a runtime, or on one without timers or I/O, the result is an error.
pub fn connect(options: impl Into<Options>) -> Connecting {
    connect_over(options, Transport::default())
}

/// Like [`connect`], over another transport than TCP.
pub fn connect_over(options: impl Into<Options>, transport: Transport) -> Connecting {
    Connecting::new(launch(options.into(), transport))
}
