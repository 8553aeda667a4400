//! JetStream. Every call can be awaited on any executor, or waited for with `.wait()`.
//!
//! ```
//! use exuvia_runtime::nats::Client;
//! use exuvia_runtime::nats::jetstream::{ConsumerConfig, Message, Pull, StreamConfig};
//!
//! async fn orders(client: Client) -> Result<(), Box<dyn std::error::Error>> {
//!     let js = client.jetstream();
//!     js.create_stream(&StreamConfig::new("ORDERS").subject("orders.>")).await?;
//!     js.publish(Message::new("orders.new", "one pizza")).await?;
//!
//!     let billing = js.create_consumer("ORDERS", &ConsumerConfig::durable("billing")).await?;
//!     let mut orders = js.consume(&billing, Pull::new()).await?;
//!     while let Some(order) = orders.next().await {
//!         let order = order?;
//!         println!("{}", order.body().escape_ascii());
//!         order.ack()?;
//!     }
//!     Ok(())
//! }
//! ```

mod delivery;
mod handle;
#[cfg(feature = "worker")]
mod intake;
mod messages;
mod publisher;
#[cfg(feature = "worker")]
mod worker;

pub use delivery::{AckToken, Delivery};
pub use exuvia_nats_proto::jetstream as proto;
pub use handle::JetStream;
pub use messages::Messages;
pub use proto::{
    AccountInfo, AccountLimits, AckPolicy, ApiError, ApiUsage, Cluster, Compression, Confirmed,
    ConsumerConfig, ConsumerInfo, Context, DeliverPolicy, Discard, Error, ErrorCode, External,
    Extra, Failures, Halt, InvalidTimestamp, Lookup, Message, Metadata, Notice, Ordered, Placement,
    Position, PriorityGroup, PriorityPolicy, PublishError, PublishLimits, PublisherOptions, Pull,
    Purge, Push, Reason, ReplayPolicy, Replica, Republish, Retention, SourceInfo, Storage,
    StoredMessage, StreamConfig, StreamInfo, StreamSource, StreamState, SubjectTransform,
    Timestamp, Unsupported, Usage,
};
pub use publisher::{Confirm, Enqueue, Publisher};
#[cfg(feature = "worker")]
pub use worker::{DeadLetter, Job, Policy, Report, Stopper, Verdict, Worker};

use super::Call;
use super::proto::Client as Machine;

type Handle = crate::Handle<Machine>;

/// A call to the JetStream API that gives a `T` or an [`Error`].
pub type ApiCall<'a, T> = Call<'a, proto::Api<T>>;

/// Any other call that gives a `T` or an [`Error`].
pub type Pending<'a, T> = Call<'a, crate::Boxed<'a, Machine, Result<T, Error>>>;
