//! What Exuvia's AMQP and NATS clients share.
//!
//! Applications meet this crate through re-exports. The author of a driver needs [`Machine`],
//! [`Action`] and [`Wire`]; everything under [`parts`] is for building a protocol client.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod backoff;
mod body;
mod cause;
mod credit;
mod endpoint;
mod events;
mod machine;
mod operation;
mod outbox;
mod pool;
mod queue;
mod ready;
mod secret;
mod sleep;
mod stats;
mod supervisor;
mod time;
mod timers;
mod url;
mod window;
mod wire;
pub mod work;

pub use backoff::Backoff;
pub use body::Body;
pub use cause::{Cause, ConnectError};
pub use endpoint::{Endpoint, Security, TlsFiles};
pub use events::{EventCursor, Missed};
pub use machine::{Action, Lifecycle, Machine};
pub use operation::{Deadlock, Map, Operation, Source, Step};
pub use ready::Token;
pub use secret::Secret;
pub use sleep::{Sleep, Timekeeper, Woken};
pub use stats::Stats;
pub use supervisor::Reconnect;
pub use time::{Instant, earliest};
pub use url::{UrlError, UrlFault};
pub use window::{Failures, Halt, PublishLimits};
pub use wire::{Batch, Generation, Inbound, Outbound, View, Wire};

/// The pieces that both protocol clients are built from.
pub mod parts {
    pub use crate::credit::{CreditController, Occupancy};
    pub use crate::events::{EventLog, Loggable};
    pub use crate::outbox::Outbox;
    pub use crate::pool::{Pool, Server};
    pub use crate::queue::push_in_place;
    pub use crate::ready::Ready;
    pub use crate::sleep::Sleeps;
    pub use crate::supervisor::{Loss, Supervisor};
    pub use crate::timers::{Timer, Timers};
    pub use crate::window::{Expiry, Place, Stored, Window};
    pub use crate::wire::{Stock, unique};

    /// Lists of server URLs, as far as both protocols read them alike.
    pub mod url {
        pub use crate::url::{
            Entry, Scheme, apply_tls_parameter, check_request_path, decode, parse_address,
            parse_list,
        };
    }
}
