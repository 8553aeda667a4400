//! Exuvia's handles and its byte pump. It has no executor: `exuvia-tokio` and `exuvia-mio` add one.
#![forbid(unsafe_code)]

#[cfg(feature = "amqp")]
pub mod amqp;
mod engine;
mod handle;
mod logger;
#[cfg(feature = "nats")]
pub mod nats;
mod options;
mod pump;
#[cfg_attr(not(feature = "tls"), path = "tls/absent.rs")]
mod tls;
#[cfg(all(feature = "worker", any(feature = "amqp", feature = "jetstream")))]
pub mod worker;

pub use bytes;
pub use engine::{Engine, Network, Task, Turn, Watch};
pub use exuvia_link as link;
pub use handle::{
    Boxed, Call, Connecting, Driver, EventLoop, Events, Handle, Host, Items, Owned, Turned,
    Waiting, seed,
};
pub use logger::Logger;
pub use options::{Access, Options};
pub use pump::{EdgeTriggered, Pump};
#[cfg(feature = "tls")]
pub use rustls;
#[cfg(feature = "tls")]
pub use tls::Pem;
pub use tls::{Tls, TlsSession};
