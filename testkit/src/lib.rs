//! In-memory brokers for testing applications built on Exuvia.
//!
//! A [`Server`] puts an [`amqp::Broker`] or a [`nats::Broker`] where the ordinary client can reach
//! it, and breaks the link on request. [`sim`] and [`fuzz`] test the clients themselves.
#![forbid(unsafe_code)]

pub mod amqp;
mod double;
pub mod driver_check;
pub mod fuzz;
pub mod nats;
mod network;
mod server;
pub mod sim;

pub use double::{Double, PeerId};
pub use network::Direction;
pub use server::Server;
