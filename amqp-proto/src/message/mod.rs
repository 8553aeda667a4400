//! Messages, outgoing and received.

mod death;
mod encoded;
mod outgoing;
mod received;

pub use death::Death;
pub use encoded::Encoded;
pub(crate) use encoded::check_frame;
pub use outgoing::{Message, Name};
pub(crate) use received::Layout;
pub use received::Received;
