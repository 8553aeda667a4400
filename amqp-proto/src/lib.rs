//! An AMQP 0-9-1 (RabbitMQ) client as a pure state machine, recovery included.
//!
//! Each layer can be used without the ones above it:
//!
//! | Layer | Lives for | Owns |
//! |---|---|---|
//! | [`codec`] | one call | parsers and encoders for both directions |
//! | [`connection`] | one socket | the handshake, heartbeats, channels and content |
//! | [`Client`] | the application | topology, consumers, unconfirmed publishes, recovery |
//!
//! A driver runs a [`Client`] through [`Machine`], and the application advances the values in
//! [`ops`] on it. `exuvia-tokio` and `exuvia-mio` do both for you.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod client;
pub mod codec;
mod config;
pub mod connection;
mod error;
mod event;
mod message;
pub mod ops;
mod outcome;
mod topology;
pub mod url;
pub mod work;

pub use client::{AckToken, Client, Confirm, ConfirmMark, Consumer, Delivery, PublisherId};
pub use codec::properties::{Properties, PropertyFields};
pub use codec::table::{Table, TableRef, Value, ValueRef};
pub use config::{Config, Credentials, Limits, Sasl};
pub use connection::ServerInfo;
pub use error::{BrokerError, ConsumeError, Error, Invalid, Stale};
pub use event::{Event, Resource};
pub use exuvia_link::{
    Action, Backoff, Body, Cause, ConnectError, Deadlock, Endpoint, EventCursor, Failures,
    Generation, Halt, Inbound, Instant, Lifecycle, Machine, Operation, Outbound, PublishLimits,
    Reconnect, Secret, Security, Source, Stats, Step, TlsFiles, Token, UrlError, UrlFault, Wire,
};
pub use message::{Death, Encoded, Message, Name, Received};
pub use outcome::{Confirmed, PublishError, Reason, Routing};
pub use topology::{
    AckMode, Binding, Consume, DeleteIf, Exchange, Overflow, Queue, QueueInfo, StreamStart,
};
pub use url::Mechanism;
