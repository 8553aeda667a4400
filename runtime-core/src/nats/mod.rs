//! Core NATS. Every call can be awaited on any executor, or waited for with `.wait()`.
//!
//! ```
//! use exuvia_runtime::nats::{Client, Error};
//!
//! async fn echo(client: Client) -> Result<(), Error> {
//!     let mut requests = client.subscribe("echo").await?;
//!     while let Some(request) = requests.next().await {
//!         let request = request?;
//!         client.reply(&request, request.body()).await?;
//!     }
//!     client.close().await
//! }
//! ```

mod client;
mod flush;
#[cfg(feature = "jetstream")]
pub mod jetstream;
#[cfg(feature = "kv")]
pub mod kv;
#[cfg(feature = "object")]
pub mod object;
#[cfg(feature = "service")]
pub mod service;
#[cfg(any(feature = "kv", feature = "object"))]
mod store;
mod streams;

pub use client::Client;
pub use exuvia_nats_proto as proto;
pub use flush::Flush;
#[cfg(feature = "nkeys")]
pub use proto::auth::CredentialsError;
pub use proto::codec::{EncodeError, NameError, Status};
pub use proto::{
    Backoff, Body, Cause, Config, ConnectError, Credentials, Deadlock, Endpoint, Error, Event,
    HeaderError, Headers, HeadersRef, InboundLimits, KeepAlive, Losses, Message, Overflow,
    Received, Reconnect, Request, RequestMany, Secret, Security, ServerError, ServerInfo, Stats,
    Subscribe, Tally, TlsFiles, UrlError, UrlFault,
};
pub use streams::{Replies, Subscription};

/// An operation `O` on a NATS client. `.await` it or [`wait`](crate::Call::wait) for it.
pub type Call<'a, O> = crate::Call<'a, proto::Client, O>;

/// A [`Call`] that gives a `T` or an [`Error`].
pub type Pending<'a, T> = Call<'a, crate::Boxed<'a, proto::Client, Result<T, Error>>>;

/// A client that is making its first connection.
pub type Connecting = crate::Connecting<proto::Client, Client>;

/// A client's lifecycle events.
pub type Events = crate::Events<proto::Client>;
