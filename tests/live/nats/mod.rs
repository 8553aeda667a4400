//! Core NATS against real servers.

mod cluster;
mod drivers;
mod faults;
mod features;
mod interop;
mod limits;
mod logins;
mod operator;
mod services;
mod shutdown;
pub(crate) mod steps;
pub(crate) mod transports;
