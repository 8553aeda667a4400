//! The other Rust clients. Each file says how its client is set up to do its best. The runner also
//! tries both tokio flavours and both allocators on every case, and keeps the cheapest.

mod amq_protocol;
mod amqp_client;
mod amqprs;
mod async_nats;
mod bunny_rs;
mod lapin;
mod watermelon;
mod watermelon_proto;

fn main() -> anyhow::Result<()> {
    // Some peers enable aws-lc-rs as well, which leaves rustls without a default. With ring for
    // every client, the TLS rows compare clients and not ciphers.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
    let provider = rustls::crypto::ring::default_provider();
    provider
        .install_default()
        .map_err(|_| anyhow::anyhow!("rustls already has a default provider"))?;
    workload::dispatch(&[
        async_nats::CLIENT,
        watermelon::CLIENT,
        watermelon_proto::CLIENT,
        lapin::CLIENT,
        amqprs::CLIENT,
        bunny_rs::CLIENT,
        amqp_client::CLIENT,
        amq_protocol::CLIENT,
    ])
}
