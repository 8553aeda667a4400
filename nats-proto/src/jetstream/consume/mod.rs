//! Pull, ordered and push consumers.

mod backlog;
mod consumer;
mod delivery;
mod leases;
mod messages;
mod metadata;
mod options;
mod order;
mod pace;
mod puller;
mod signals;

pub(super) use consumer::Consumer;
pub use delivery::{AckToken, Delivery, Settlement};
pub use messages::{Messages, Open, Replay, Replayed};
pub use metadata::Metadata;
pub use options::{Ordered, Pull, Push};
