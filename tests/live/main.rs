//! Tests against real brokers. They are one program so that they link once and share a RabbitMQ.

mod amqp;
mod conformance;
mod drivers;
mod examples;
mod jetstream;
mod nats;
mod rig;
mod stores;
mod worker;
