//! Exuvia through its public API, with the default settings and so with recovery on.

mod codecs;
mod handles;
mod headers;
mod own_poll;
mod upkeep;

fn main() -> anyhow::Result<()> {
    workload::dispatch(&[
        handles::on_tokio::ONE_THREAD,
        own_poll::CLIENT,
        handles::on_tokio::MANY_THREADS,
        handles::blocking::CLIENT,
        upkeep::CLIENT,
        codecs::CLIENT,
    ])
}
