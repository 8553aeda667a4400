//! The same scenarios on the in-memory brokers and on the real ones, so that the two cannot drift.

/// Makes two tests of each scenario, which takes a URL. `in_memory` and `real` start a broker.
macro_rules! on_both {
    (in_memory: $double:expr, real: $real:expr, $($scenario:ident,)+) => {$(
        mod $scenario {
            use super::*;

            #[test]
            fn in_memory() {
                let server = exuvia_testkit::Server::loopback($double).unwrap();
                $scenario(&server.url());
            }

            #[test]
            fn real() {
                let broker = $real;
                $scenario(&broker.url());
            }
        }
    )+};
}

mod amqp;
mod amqp_consumers;
mod nats;
