//! Extreme cases at one size and at ten times it: `cargo bench -p exuvia-benches --bench scaling`.
//! Where the cost is linear, both have about the same throughput.

use criterion::{Criterion, SamplingMode, Throughput};
use exuvia_amqp_proto::codec::method::ChannelCloseOk;
use exuvia_amqp_proto::{Lifecycle, Message, Operation, PublishLimits, Source};
use exuvia_benches::{amqp, nats};

/// An unoptimised build only checks that the cases work, so it runs them this much smaller.
const SHRINK: usize = if cfg!(debug_assertions) { 20 } else { 1 };

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut bench = |name, largest: usize, case: fn(usize)| {
        let mut group = criterion.benchmark_group(name);
        group.sample_size(10).sampling_mode(SamplingMode::Flat);
        for size in [largest / SHRINK / 10, largest / SHRINK] {
            group.throughput(Throughput::Elements(size as u64));
            group.bench_function(size.to_string(), |bencher| bencher.iter(|| case(size)));
        }
        group.finish();
    };
    bench("amqp-message-in-small-reads", 64 << 20, amqp_message);
    bench("nats-message-in-small-reads", 64 << 20, nats_message);
    bench("nats-line-byte-by-byte", 1_000_000, control_line);
    bench("nats-subscriptions", 100_000, subscriptions);
    bench("amqp-channels", 2_000, channels);
    bench("amqp-confirms-in-reverse", 100_000, reversed_confirms);
    criterion.final_summary();
}

fn amqp_message(size: usize) {
    let mut session = amqp::connect();
    let mut consumer = session.consumer(1);
    for piece in amqp::delivery(1, 1, &vec![b'x'; size]).chunks(1024) {
        session.exchange(piece);
    }
    let delivery = consumer.next(&mut session.client).done().flatten();
    assert_eq!(delivery.unwrap().unwrap().body().len(), size);
}

fn nats_message(size: usize) {
    let mut session = nats();
    let mut subscription = session.client.subscribe("orders").unwrap();
    let input = format!("MSG orders 1 {size}\r\n{}\r\n", "x".repeat(size));
    for piece in input.as_bytes().chunks(1024) {
        session.exchange(piece);
    }
    let message = subscription.next(&mut session.client).done().flatten();
    assert_eq!(message.unwrap().unwrap().body().len(), size);
}

fn control_line(length: usize) {
    let mut session = nats();
    let mut subscription = session.client.subscribe(">").unwrap();
    for byte in format!("MSG {} 1 0\r\n\r\n", "x".repeat(length)).bytes() {
        session.exchange(&[byte]);
    }
    let message = subscription.next(&mut session.client).done().flatten();
    assert_eq!(message.unwrap().unwrap().subject().len(), length);
}

/// Each is made, gets a message and is closed.
fn subscriptions(count: usize) {
    let mut session = nats();
    let subscribe = |sid| session.client.subscribe(&format!("s.{sid}")).unwrap();
    let subscriptions: Vec<_> = (1..=count).map(subscribe).collect();
    for (mut subscription, sid) in subscriptions.into_iter().zip(1..) {
        session.exchange(format!("MSG s.{sid} {sid} 0\r\n\r\n").as_bytes());
        let message = subscription.next(&mut session.client).done().flatten();
        assert!(matches!(message, Some(Ok(_))));
        subscription.close(&mut session.client);
    }
}

/// Each has a consumer, which acks a message and is closed.
fn channels(count: usize) {
    let mut session = amqp::connect();
    let consumers: Vec<_> = (1..=count as u16).map(|id| session.consumer(id)).collect();
    for (mut consumer, channel) in consumers.into_iter().zip(1..) {
        session.exchange(&amqp::delivery(channel, 1, b"x"));
        let delivery = consumer.next(&mut session.client).done().flatten();
        let (_, token) = delivery.unwrap().unwrap().into_parts();
        session.client.ack(token).unwrap();
        consumer.close(&mut session.client);
        session.exchange(&amqp::method(channel, ChannelCloseOk {}));
    }
    assert!(session.client.is_connected() && session.client.channel_count() == 0);
}

fn reversed_confirms(count: usize) {
    let mut session = amqp::connect();
    let mut limits = PublishLimits::default();
    limits.max_count = count;
    let publisher = session.publisher(limits);
    let message = Message::to_queue("orders", &[0; 16]);
    let publish = |_| session.client.publish(publisher, &message).done().unwrap();
    let confirms: Vec<_> = (0..count).map(publish).map(Result::unwrap).collect();
    for mut confirm in confirms.into_iter().rev() {
        session.exchange(&amqp::confirm(confirm.id() + 1));
        confirm
            .advance(&mut session.client)
            .done()
            .unwrap()
            .unwrap();
    }
    assert_eq!(session.client.stats().buffered_out, 0);
}
