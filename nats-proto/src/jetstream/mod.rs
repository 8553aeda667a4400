//! JetStream: streams that store messages, publishes that they acknowledge, and consumers.
//!
//! | To | Start from | Which gives |
//! |---|---|---|
//! | manage streams and consumers | a [`Context`] | an [`Api`] operation |
//! | publish | [`Context::publisher`] | the operations [`Publish`], [`Enqueue`] and [`Flush`] |
//! | consume | [`Context::consume`], [`fetch`](Context::fetch), [`ordered`](Context::ordered) or [`subscribe`](Context::subscribe) | an [`Open`] operation, and then [`Messages`] |
//!
//! Publishers and consumers live in the [`Client`](crate::Client), and recover as it is driven,
//! whatever the application is doing.

mod consume;
mod error;
mod inbox;
mod manage;
mod model;
mod publish;
mod state;
pub mod work;

pub use consume::{
    AckToken, Delivery, Messages, Metadata, Open, Ordered, Pull, Push, Replay, Replayed, Settlement,
};
pub use error::{ApiError, Error, ErrorCode, Notice, Unsupported};
pub use exuvia_link::{Failures, Halt, PublishLimits};
#[cfg(feature = "object")]
pub(crate) use manage::check_name;
pub use manage::{Api, Context, Lookup, Purge, StoredMessage};
pub use model::*;
pub use publish::{
    Batch, Confirm, Confirmed, Enqueue, Flush, Message, Publish, PublishError, Publisher,
    PublisherOptions, Reason,
};
pub(crate) use state::State;
