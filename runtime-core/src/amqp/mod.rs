//! AMQP 0-9-1. Every call can be awaited on any executor, or waited for with `.wait()`.
//!
//! ```
//! use exuvia_runtime::amqp::{Client, Message, Queue};
//!
//! async fn orders(client: Client) -> Result<(), Box<dyn std::error::Error>> {
//!     client.declare(Queue::quorum("orders")).await?;
//!     let publisher = client.publisher();
//!     publisher.publish(Message::to_queue("orders", "one pizza")).await?;
//!
//!     // A broker that is short of memory stops reading from a connection that publishes.
//!     let mut orders = client.sibling().await?.consume("orders").await?;
//!     while let Some(delivery) = orders.next().await {
//!         let delivery = delivery?;
//!         println!("{:?}", delivery.body());
//!         delivery.ack()?;
//!     }
//!     Ok(())
//! }
//! ```

mod client;
mod consumer;
mod delivery;
mod publisher;
#[cfg(feature = "worker")]
mod worker;

pub use client::Client;
pub use consumer::Consumer;
pub use delivery::{AckToken, Delivery, Reply};
pub use exuvia_amqp_proto as proto;
pub use proto::codec::properties::PropertiesRef;
pub use proto::codec::table::ArrayRef;
pub use proto::codec::{DecodeError, EncodeError, Text};
pub use proto::ops::{Declaration, Request, Transaction};
pub use proto::{
    AckMode, Backoff, Binding, Body, BrokerError, Cause, Config, Confirmed, ConnectError, Consume,
    Credentials, Deadlock, Death, DeleteIf, Endpoint, Error, Event, Exchange, Failures, Halt,
    Invalid, Limits, Mechanism, Message, Name, Overflow, Properties, PropertyFields, PublishError,
    PublishLimits, Queue, QueueInfo, Reason, Received, Reconnect, Resource, Routing, Sasl, Secret,
    Security, ServerInfo, Stale, Stats, StreamStart, Table, TableRef, TlsFiles, UrlError, UrlFault,
    Value, ValueRef,
};
pub use publisher::{Confirm, Enqueue, Publisher};
#[cfg(feature = "worker")]
pub use worker::{DeadLetter, Job, Policy, Report, Stopper, Verdict, Worker};

/// An operation `O` on an AMQP client. `.await` it or [`wait`](crate::Call::wait) for it.
pub type Call<'a, O> = crate::Call<'a, proto::Client, O>;

/// A [`Call`] that gives a `T` or an error.
pub type Pending<'a, T, E = Error> = Call<'a, crate::Boxed<'a, proto::Client, Result<T, E>>>;

/// What a consumer or a `get` yields in place of a [`Delivery`].
pub type ConsumeError = proto::ConsumeError<Delivery>;

/// A client that is making its first connection.
pub type Connecting = crate::Connecting<proto::Client, Client>;

/// A client's lifecycle events.
pub type Events = crate::Events<proto::Client>;

type Handle = crate::Handle<proto::Client>;
