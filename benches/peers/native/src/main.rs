//! The C clients. Their loops are in C, and count on the same meter as the other clients.

#[cfg(any(libnats, librabbitmq))]
mod bridge;

fn main() -> anyhow::Result<()> {
    workload::dispatch(&[
        #[cfg(libnats)]
        bridge::client! {
            "libnats",
            NatsPublish => libnats_publish,
            NatsSubscribe => libnats_subscribe,
            NatsPubsub => libnats_pubsub,
            NatsRequest => libnats_request,
            JetstreamPublish => libnats_jetstream_publish,
        },
        #[cfg(librabbitmq)]
        bridge::client! {
            "librabbitmq",
            AmqpConfirm => librabbitmq_confirm,
            AmqpConsume => librabbitmq_consume,
        },
    ])
}
