//! AMQP 0-9-1 (RabbitMQ) and NATS clients with no async runtime.
//!
//! There are two ways to run one:
//! - `connect` drives the client on a background thread, which ends with it. Its handles work from
//!   any thread with `.wait()`, and on any executor with `.await`. A thread that keeps blocking on
//!   it does the reading and writing itself, which saves the thread switches.
//! - [`Attached`] runs it on your own [`mio::Poll`], with no thread or lock on the message path.
#![forbid(unsafe_code)]

#[cfg(feature = "amqp")]
pub mod amqp;
mod attached;
#[cfg(feature = "nats")]
pub mod nats;
mod reactor;
mod thread;

pub use attached::{Attached, Remote};
pub use exuvia_runtime::{Call, Connecting, Events, Items, Options, bytes, link};
#[cfg(feature = "tls")]
pub use exuvia_runtime::{Pem, Tls, rustls};
pub use mio;
pub use thread::launch;
