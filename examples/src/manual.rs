//! Compiles the code blocks of the manual as doctests. A page takes one line.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    amqp: "docs/amqp.md",
    connecting: "docs/connecting.md",
    drivers: "docs/drivers.md",
    guarantees: "docs/guarantees.md",
    jetstream: "docs/jetstream.md",
    nats: "docs/nats.md",
    observing: "docs/observing.md",
    readme: "README.md",
    services: "docs/services.md",
    stores: "docs/stores.md",
    testing: "docs/testing.md",
    worker: "docs/worker.md",
}
