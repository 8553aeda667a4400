//! An AMQP client on whichever of the three drivers.

use exuvia_mio::amqp::proto::{self, ops};
use exuvia_mio::amqp::{Event, Message, Options, Queue};
use exuvia_mio::link::Source;
use exuvia_tests::{Direction, Fault, Proxy, RabbitMq};

use super::steps::{config, declared, direct, number, numbered};
use crate::drivers::{Driven, Driver, on_each_driver};

/// Options that allow for a busy broker, which is slow to load its TLS code at the first use.
pub(super) fn patient(urls: &str) -> Options {
    config(urls).into()
}

/// Every driver connects with `options` and gets its own message back.
pub(super) fn assert_works(options: impl Into<Options>) {
    let options = options.into();
    on_each_driver(|driver| round_trip(&mut driver.start(options.clone()).unwrap()));
}

/// Every driver fails to connect with `options`, and says `words`. Returns all that they show.
pub(super) fn assert_fails(options: impl Into<Options>, words: &str) -> String {
    let options = options.into();
    let shown = [Driver::Tokio, Driver::MioThread, Driver::OwnPoll].map(|driver| {
        let error = driver.start(options.clone()).err().expect("a failure");
        assert!(error.to_string().contains(words), "{driver:?}: {error}");
        format!("{error} {error:?} {options:?}")
    });
    shown.concat()
}

/// Sends itself a message that spans several frames and TLS records.
#[track_caller]
pub(super) fn round_trip(client: &mut Driven<proto::Client>) {
    let body = Vec::from_iter((0..200_000_u32).map(|at| (at % 251) as u8));
    let queue = client.run(ops::declare(Queue::temporary())).unwrap().name;
    let publisher = client.with(|client| client.publisher(None));
    let message = Message::to_queue(&queue, &body);
    client.run(ops::publish(publisher, message)).unwrap();
    let delivery = client.run(ops::get(&queue)).unwrap().unwrap();
    assert!(delivery.body() == body);
    client
        .with(|client| client.ack(delivery.into_parts().1))
        .unwrap();
}

#[test]
fn every_driver_drops_half_a_message_in_either_direction_and_carries_on() {
    on_each_driver(|driver| {
        let proxy = Proxy::start(RabbitMq::shared().port());
        let queue = declared(&direct(), Queue::durable);
        let mut client = driver.start(patient(&proxy.amqp_url())).unwrap();
        let mut consumer = client.run(ops::consume(&queue)).unwrap();
        let publisher = client.with(|client| client.publisher(None));
        let body = "7".repeat(50_000);
        for direction in [Direction::ToBroker, Direction::ToClient] {
            proxy.inject(Fault::CutAfter(direction, 20_000));
            client
                .run(ops::publish(publisher, Message::to_queue(&queue, &body)))
                .unwrap();
            client.event(|event| matches!(event, Event::Recovered { .. }).then_some(()));
            client
                .run(ops::publish(publisher, numbered(&queue, 1)))
                .unwrap();
            let mut copies = 0;
            loop {
                let item = client.until(|client| consumer.next(client).done());
                let (message, token) = item.unwrap().unwrap().into_parts();
                client.with(|client| client.ack(token)).unwrap();
                match message.body() == body.as_bytes() {
                    true => copies += 1,
                    false => break assert_eq!(number(&message), 1),
                }
            }
            assert!(matches!(copies, 1 | 2), "{direction:?}: {copies}");
            // The broker has dealt with the acks once it answers on their channel.
            client.run(ops::recover(&consumer)).unwrap();
        }
        client.run(ops::close()).unwrap();
        assert_eq!(proxy.accepted(), 3);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn dropping_the_last_handle_sends_what_it_holds_and_leaves_no_task_thread_or_socket() {
    use exuvia_tests::{Isolated, wait_until};

    use super::steps::{connect, consume, contents};

    let Some(input) = Isolated::input() else {
        let observer = direct();
        let queue = declared(&observer, Queue::durable);
        Isolated::new(&format!("{} {queue}", RabbitMq::shared().url())).run();
        return assert_eq!(contents(&observer, &queue), [0, 1]);
    };
    let (url, queue) = input.split_once(' ').unwrap();
    let count = |kind| {
        std::fs::read_dir(format!("/proc/self/{kind}"))
            .unwrap()
            .count()
    };
    let tasks = || crate::drivers::RUNTIME.metrics().num_alive_tasks();
    let held = || (tasks(), count("task"), count("fd"));
    let before = held();
    for number in 0..2 {
        let client = match number {
            0 => exuvia_mio::amqp::connect(url).wait().unwrap(),
            _ => connect(url),
        };
        let idle = client.declare(Queue::temporary()).wait().unwrap();
        let (_events, consumer) = (client.events(), consume(&client, idle.name));
        assert_ne!(held(), before);
        drop(
            client
                .publisher()
                .enqueue(numbered(queue, number))
                .wait()
                .unwrap(),
        );
        drop((client, consumer));
        wait_until("everything to be given back", || held() == before);
    }
}
