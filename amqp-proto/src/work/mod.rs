//! The AMQP side of a worker's decisions: what it reads from a message, and what it publishes.
//!
//! A worker publishes only dead letters and the delayed retries that its handler asks for.

mod copy;
mod crash_marker;
mod delay;
mod route;

pub use crash_marker::CrashMarker;
pub use delay::DelayTopology;
pub use exuvia_link::work::*;
pub use route::{DeadLetter, Route};
