//! The NATS client, driven by hand in virtual time against a script or the in-memory server.

mod closing;
mod connecting;
mod cuts;
#[path = "../driver/mod.rs"]
mod driver;
mod publishing;
mod requests;
mod rig;
mod services;
mod subscribing;
