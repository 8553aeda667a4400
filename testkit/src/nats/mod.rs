//! An in-memory NATS server.
//!
//! [`Broker`] models core NATS on one server: wildcards, queue groups, headers, no-responders,
//! echo, auto-unsubscribe, size limits, logins by password or token, permissions and lame duck mode.
//! JetStream requests get no-responders, as on a server that runs without it.
//!
//! It has no timers and no limit on pending output, so it never pings, times out a login or cuts a
//! slow consumer by itself. [`Broker::ping`] and [`Broker::send_error`] stand in for those.
//!
//! ```
//! use exuvia_link::Instant;
//! use exuvia_testkit::{Double, nats::Broker};
//!
//! let mut broker = Broker::new();
//! let peer = broker.accept(Instant::ZERO);
//! broker.handle_read(Instant::ZERO, peer, b"CONNECT {}\r\nPUB greet 5\r\nhello\r\n");
//! assert_eq!(broker.published()[0].body, "hello");
//! assert!(broker.violations().is_empty());
//! ```

mod broker;
mod peer;
mod protocol;
mod routing;
#[cfg(test)]
mod tests;

pub use broker::{Broker, Login, Published};
pub use routing::Subscription;
