//! The in-memory RabbitMQ, driven with raw frames.

mod connections;
mod consumer_arguments;
mod consumer_timeout;
mod consuming;
mod publishing;
mod redelivery;
mod rig;
mod single_active_consumer;
mod topology;
