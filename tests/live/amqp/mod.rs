//! AMQP against real brokers.

mod broker_limits;
mod consuming;
mod drivers;
mod logins;
mod messages;
mod nodes;
mod publishing;
mod read_ahead;
mod recovery;
mod rpc;
mod siblings;
mod stalls;
pub(crate) mod steps;
mod stream_positions;
mod streams;
mod topology;
mod transports;
