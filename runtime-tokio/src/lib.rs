//! AMQP 0-9-1 (RabbitMQ) and NATS clients for tokio.
//!
//! Each client is one task on the runtime where `connect` was called, which needs its I/O and time
//! drivers. The task ends with the client.
//!
//! Every call can be awaited, or waited for with `.wait()` from an ordinary thread or from
//! `spawn_blocking`. On a thread that runs async tasks, `.wait()` fails with
//! [`Deadlock`](link::Deadlock), since it could keep the client's own task from running. So does
//! `.wait()` between two `block_on`s of a current-thread runtime, once that has stood still for 2 s.
#![forbid(unsafe_code)]

#[cfg(feature = "amqp")]
pub mod amqp;
mod blocking;
mod host;
#[cfg(feature = "nats")]
pub mod nats;
mod socket;

pub use exuvia_runtime::{Call, Connecting, Events, Items, Options, bytes, link};
#[cfg(feature = "tls")]
pub use exuvia_runtime::{Pem, Tls, rustls};
pub use host::launch;
pub use socket::Transport;
