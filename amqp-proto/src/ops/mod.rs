//! What can be done on a [`Client`](crate::Client), as plain values.
//!
//! Each function gives an [`Operation`](crate::Operation). Nothing happens until it is advanced.
//!
//! ```
//! use exuvia_amqp_proto::{Client, Lifecycle, Operation, Queue, Step, ops};
//!
//! let mut client = Client::new("amqp://localhost".parse()?, 7);
//! let mut declare = ops::declare(Queue::quorum("orders"));
//! // Advance it again when `poll_ready` gives this token.
//! assert!(matches!(declare.advance(&mut client), Step::Wait(_token)));
//! # Ok::<(), exuvia_amqp_proto::UrlError>(())
//! ```

mod calls;
mod consume;
mod publish;

pub use calls::{
    Call, Close, Declaration, Request, Transaction, close, commit, declare, delete_exchange,
    delete_queue, get, inspect_exchange, inspect_queue, purge, request, unbind, update_secret,
};
pub use consume::{Control, StartConsumer, cancel, consume, recover};
pub use publish::{Enqueue, Flush, Publish, enqueue, flush, publish};
