//! JetStream on real servers.

mod cluster;
mod consuming;
mod managing;
mod publishing;
mod recovering;

use std::time::Duration;

use exuvia_mio::nats::jetstream::*;
use exuvia_mio::nats::{self, Client};
use exuvia_tests::Nats;

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn server() -> Nats {
    Nats::builder().jetstream().start()
}

fn connect(urls: &str) -> Client {
    nats::connect(urls).wait().unwrap()
}

/// A server with the stream `S`, which stores `s.>`.
fn with_stream() -> (Nats, JetStream) {
    let server = server();
    let js = connect(&server.url()).jetstream();
    js.create_stream(&stream()).wait().unwrap();
    (server, js)
}

fn stream() -> StreamConfig {
    StreamConfig::new("S").subject("s.>")
}

/// Stores each number as text on `s.n`.
fn fill(js: &JetStream, numbers: std::ops::Range<u64>) {
    let publisher = js.publisher_with(PublisherOptions::with_ids());
    for number in numbers {
        let message = Message::new("s.n", number.to_string());
        publisher.enqueue(message).wait().unwrap();
    }
    publisher.flush().wait().unwrap();
}

fn durable(js: &JetStream, change: impl FnOnce(&mut ConsumerConfig)) -> ConsumerInfo {
    let mut config = ConsumerConfig::durable("C");
    change(&mut config);
    js.create_consumer("S", &config).wait().unwrap()
}

#[track_caller]
fn next(messages: &mut Messages) -> Delivery {
    messages.blocking().next().unwrap().unwrap()
}

fn number(delivery: &Delivery) -> u64 {
    str::from_utf8(delivery.body()).unwrap().parse().unwrap()
}

/// Reads and acks the messages that [`fill`] made of `numbers`.
#[track_caller]
fn expect(messages: &mut Messages, numbers: std::ops::Range<u64>) {
    for expected in numbers {
        let delivery = next(messages);
        assert_eq!(number(&delivery), expected);
        delivery.ack().unwrap();
    }
}

fn is_at_least(major: u32, minor: u32) -> bool {
    Nats::version() >= exuvia_tests::Version(major, minor, 0)
}

fn info(js: &JetStream) -> ConsumerInfo {
    js.consumer_info("S", "C").wait().unwrap()
}

fn stored(js: &JetStream) -> u64 {
    js.stream_info("S").wait().unwrap().state.messages
}

#[track_caller]
fn code<T: std::fmt::Debug>(result: Result<T, Error>) -> ErrorCode {
    let error = result.unwrap_err();
    error.code().unwrap_or_else(|| panic!("{error}"))
}
