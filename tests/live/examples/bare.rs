//! `consume-std` and `consume-uring` on real brokers.

use std::collections::HashSet;

use exuvia_mio::amqp::{self, Queue};
use exuvia_tests::{Direction, Fault, Nats, Port, Proxy, RabbitMq, wait_until};

use super::program::{Program, numbered, publish};

const NAMES: &[&str] = &[
    "consume-std",
    #[cfg(target_os = "linux")]
    "consume-uring",
];

#[test]
fn they_consume_from_nats_across_a_restart() {
    for name in NAMES {
        let mut server = Nats::start();
        let unused = Port::reserve();
        let url = format!("nats://{unused},localhost:{}", server.port());
        let consumer = Program::start(name, &[&url, "news", "10001"]).noted("consuming");
        assert!(publish(&server.url(), "news first\n").success);
        assert_eq!(consumer.line(), b"first\n");
        server.restart();
        // A request is refused until somebody is subscribed, so one that is not was printed.
        let asker = exuvia_mio::nats::connect(server.url()).wait().unwrap();
        wait_until("the new subscription", || {
            let request = exuvia_mio::nats::Request::new("news", "back");
            let answer = asker.request_message(request.timeout(std::time::Duration::from_secs(1)));
            !matches!(answer.wait(), Err(exuvia_mio::nats::Error::NoResponders))
        });
        assert!(publish(&server.url(), numbered("news ", 9999)).success);
        let expected = "back\n".to_owned() + &numbered("", 9999);
        consumer.finish().assert_printed(expected);
    }
}

#[test]
fn they_consume_from_rabbitmq_across_cuts_and_ack_exactly_what_they_print() {
    let broker = RabbitMq::shared();
    let client = amqp::connect(broker.url()).wait().unwrap();
    for name in NAMES {
        let queue = format!("examples.{name}");
        client.declare(Queue::classic(&queue)).wait().unwrap();
        assert!(publish(&broker.url(), numbered(&format!("{queue} "), 2000)).success);
        let first = Program::start(name, &[&broker.url(), &queue, "500"]);
        first.finish().assert_printed(numbered("", 500));
        wait_until("the rest to be requeued", || {
            client.inspect_queue(&queue).wait().unwrap().messages == 1500
        });

        let proxy = Proxy::start(broker.port());
        (0..3).for_each(|_| proxy.on_next(Fault::CutAfter(Direction::ToClient, 20_000)));
        let second = Program::start(name, &[&proxy.amqp_url(), &queue]);
        let mut missing: HashSet<_> = (500..2000).map(|it| format!("message {it}\n")).collect();
        while !missing.is_empty() {
            missing.remove(str::from_utf8(&second.line()).unwrap());
        }
        assert_eq!(proxy.accepted(), 4);
    }
}

#[test]
fn a_url_that_they_cannot_serve_is_fatal_and_never_falls_back_to_plain_tcp() {
    let port = Port::reserve();
    for name in NAMES {
        for (url, words) in [
            (format!("nats://{port}"), "refused"),
            (format!("amqp://{port}"), "refused"),
            (format!("amqps://{port}"), "this driver has no TLS"),
            (format!("tls://{port}"), "this driver has no TLS"),
            (format!("ws://{port}"), "this driver has no WebSocket"),
        ] {
            let ended = Program::start(name, &[&url, "news"]).finish();
            ended.assert_died_of(words);
        }
    }
}
