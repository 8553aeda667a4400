//! The floor: a bare blocking socket that only finds or writes the fields of each message. It has no
//! validation, queue or recovery, so it shows what the kernel and TLS cost on their own.

pub mod amqp;
pub mod nats;

use workload::{Client, Config, Input, Task, Transport};

pub const CLIENT: Client = Client {
    name: "floor",
    configs: &[Config::PLAIN],
    tasks: &[
        (Task::NatsPublish, nats::publish),
        (Task::NatsSubscribe, nats::subscribe),
        (Task::NatsPubsub, nats::pubsub),
        (Task::NatsRequest, nats::request),
        (Task::JetstreamPublish, nats::jetstream_publish),
        (Task::JetstreamConsume, nats::jetstream_consume),
        (Task::NatsDecode, nats::decode),
        (Task::AmqpConfirm, amqp::confirm),
        (Task::AmqpConsume, amqp::consume),
        (Task::AmqpDecode, amqp::decode),
    ],
    skips: |job| match job.input {
        Input::Plain | Input::SlidingWindow => job.transport == Transport::WebSocket,
        Input::Headers => job.task != Task::NatsSubscribe,
        Input::Lone => job.task == Task::JetstreamConsume,
        _ => true,
    },
};
