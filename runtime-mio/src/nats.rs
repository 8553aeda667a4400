//! NATS with no async runtime.
//!
//! On a background thread:
//!
//! ```no_run
//! use exuvia_mio::nats;
//!
//! let client = nats::connect("nats://localhost").wait()?;
//! let mut greetings = client.subscribe("greet").wait()?;
//! client.publish("greet", "hello").wait()?;
//! if let Some(message) = greetings.blocking().next() {
//!     println!("{:?}", message?.body());
//! }
//! client.close().wait()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! On your own `Poll`:
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use exuvia_mio::link::{Source, Step};
//! use exuvia_mio::mio::{Events, Poll, Token, Waker};
//! use exuvia_mio::nats;
//!
//! let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(64));
//! let waker = Arc::new(Waker::new(poll.registry(), Token(0))?);
//! let mut client = nats::Attached::new("nats://localhost", Token(1), &waker)?;
//! let mut greetings = client.subscribe("greet")?;
//!
//! while !client.has_ended() {
//!     let timeout = client.before_poll(poll.registry());
//!     poll.poll(&mut events, timeout)?;
//!     client.after_poll(&events);
//!     while let Step::Done(Some(message)) = greetings.next(&mut client) {
//!         println!("{:?}", message?.body());
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use exuvia_runtime::nats::*;

/// A [`Config`] together with TLS settings, a credentials provider or a resolver.
pub type Options = crate::Options<proto::Client>;

/// A bare [`proto::Client`] on your own `Poll`.
pub type Attached = crate::Attached<proto::Client>;

/// Starts a client on a thread of its own, given a list of URLs, a [`Config`] or [`Options`].
pub fn connect(options: impl Into<Options>) -> Connecting {
    Connecting::new(crate::launch(options.into()))
}
