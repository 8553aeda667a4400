//! The pump, the engine and both adapters, against mock streams and scripted loopback servers.

#[cfg(feature = "amqp")]
mod amqp;
mod engine;
mod floods;
#[cfg(any(feature = "amqp", feature = "nats"))]
mod hosts;
mod lags;
#[cfg(feature = "nats")]
mod logging;
#[cfg(feature = "nats")]
mod nats;
mod on_mio;
mod on_tokio;
mod pipe;
mod pump;
mod raw;
mod rests;
mod rig;
mod server;
#[cfg(feature = "tls")]
mod tls;
mod turns;
#[cfg(feature = "websocket")]
mod websocket;
