//! The NATS client as a pure state machine, recovery included. It has no socket, clock or thread.
//!
//! | Layer | Lives for | Holds |
//! |---|---|---|
//! | [`codec`] | one call | parsers and encoders, for both directions |
//! | [`connection`] | one socket | handshake, keep-alive, parser |
//! | [`Client`] | the application | outbox, subscriptions, requests, reconnecting |
//!
//! A loop drives a [`Client`] as a [`Machine`], and uses it in between. Here, text stands in for
//! the socket:
//!
//! ```
//! use exuvia_nats_proto::{Action, Client, Instant, Machine, Source, Step};
//!
//! let now = Instant::ZERO;
//! let mut client = Client::new("nats://localhost".parse()?, 7);
//! let mut greetings = client.subscribe("greet")?;
//! client.publish("greet", "hello")?;
//!
//! client.handle_timeout(now);
//! let Some(Action::Dial { mut wire, .. }) = client.poll_action() else { unreachable!() };
//! client.handle_connected(now, wire.generation());
//! for from_server in ["INFO {}\r\n", "PONG\r\n", "MSG greet 1 5\r\nhello\r\n"] {
//!     wire.inbound.push(from_server.as_bytes());
//!     client.handle_read(now, &mut wire.inbound);
//!     client.poll_transmit(now, &mut wire.outbound);
//! }
//!
//! assert!(wire.outbound.take().ends_with(b"PUB greet 5\r\nhello\r\n"));
//! let Step::Done(Some(message)) = greetings.next(&mut client) else { unreachable!() };
//! assert_eq!(message?.body(), b"hello");
//! # Ok::<(), exuvia_nats_proto::Error>(())
//! ```
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

#[cfg(feature = "nkeys")]
pub mod auth;
mod client;
pub mod codec;
mod config;
pub mod connection;
mod credentials;
mod error;
mod event;
#[cfg(feature = "jetstream")]
pub mod jetstream;
#[cfg(feature = "kv")]
pub mod kv;
mod message;
#[cfg(feature = "object")]
pub mod object;
#[cfg(feature = "service")]
pub mod service;
#[cfg(any(feature = "kv", feature = "object"))]
pub mod store;
pub mod url;

pub use client::{Client, Losses, Replies, Request, RequestMany, Subscribe, Subscription, Tally};
pub use codec::{HeaderError, Headers, HeadersRef, ServerError, ServerInfo};
pub use config::{Config, Overflow};
pub use connection::{InboundLimits, KeepAlive};
pub use credentials::Credentials;
pub use error::Error;
pub use event::Event;
pub use exuvia_link::{
    Action, Backoff, Body, Cause, ConnectError, Deadlock, Endpoint, EventCursor, Generation,
    Inbound, Instant, Lifecycle, Machine, Operation, Outbound, Reconnect, Secret, Security, Source,
    Stats, Step, TlsFiles, Token, UrlError, UrlFault, Wire,
};
pub use message::{Message, Received};

/// What can be done on a [`Client`], as plain values. Each is an [`Operation`].
pub mod ops {
    pub use crate::client::{Close, Drain, Flush, Publish, Request, RequestMany, Rtt, Subscribe};
}
