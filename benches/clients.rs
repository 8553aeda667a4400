//! Messages per second through both clients, with no socket:
//! `cargo bench -p exuvia-benches --bench clients`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput};
use exuvia_amqp_proto::{Message, Operation, PublishLimits, Source};
use exuvia_benches::{amqp, nats};
use exuvia_nats_proto::ops::Flush;

/// Body sizes: where the cost per message dominates, and a typical one.
const SIZES: [usize; 2] = [16, 1024];

/// How many messages one round handles, as one read or write would.
const BATCH: u64 = 64;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for size in SIZES {
        let body = vec![b'x'; size];
        amqp_publishing(&mut criterion, &body);
        amqp_consuming(&mut criterion, &body);
        nats_publishing(&mut criterion, &body);
        nats_receiving(&mut criterion, &body);
    }
    criterion.final_summary();
}

fn amqp_publishing(criterion: &mut Criterion, body: &[u8]) {
    let mut session = amqp::connect();
    let publisher = session.publisher(PublishLimits::default());
    let (mut confirms, mut numbers) = (Vec::new(), 2..);
    bench(criterion, ["amqp-publish", "amqp-confirm"], body, || {
        let input = numbers.by_ref().take(BATCH as usize);
        let input: Vec<_> = input.flat_map(amqp::confirm).collect();
        let publish = time(|| {
            for _ in 0..BATCH {
                let message = Message::to_queue("orders", black_box(body));
                let step = session.client.publish(publisher, &message);
                confirms.push(step.done().unwrap().unwrap());
            }
            session.write();
        });
        let confirm = time(|| {
            session.read(&input);
            for mut confirm in confirms.drain(..) {
                confirm
                    .advance(&mut session.client)
                    .done()
                    .unwrap()
                    .unwrap();
            }
        });
        [publish, confirm]
    });
}

fn amqp_consuming(criterion: &mut Criterion, body: &[u8]) {
    let mut session = amqp::connect();
    let mut consumer = session.consumer(1);
    let (mut tokens, mut tags) = (Vec::new(), 1..);
    bench(criterion, ["amqp-receive", "amqp-ack"], body, || {
        let input = tags.by_ref().take(BATCH as usize);
        let input = input.map(|tag| amqp::delivery(1, tag, body));
        let input = input.collect::<Vec<_>>().concat();
        let receive = time(|| {
            session.read(&input);
            for _ in 0..BATCH {
                let delivery = consumer.next(&mut session.client).done().flatten();
                let (message, token) = delivery.unwrap().unwrap().into_parts();
                black_box(message.body());
                tokens.push(token);
            }
        });
        let ack = time(|| {
            for token in tokens.drain(..) {
                session.client.ack(token).unwrap();
            }
            session.write();
        });
        [receive, ack]
    });
}

/// What confirms a core publish is the flush after its batch.
fn nats_publishing(criterion: &mut Criterion, body: &[u8]) {
    let mut session = nats();
    bench(criterion, ["nats-publish", "nats-flush"], body, || {
        let publish = time(|| {
            for _ in 0..BATCH {
                session.client.publish("orders", black_box(body)).unwrap();
            }
            session.write();
        });
        let flush = time(|| {
            let mut flush = Flush::new();
            while flush
                .advance(&mut session.client)
                .done()
                .map(Result::unwrap)
                .is_none()
            {
                session.exchange(b"PONG\r\n");
            }
        });
        [publish, flush]
    });
}

fn nats_receiving(criterion: &mut Criterion, body: &[u8]) {
    let mut session = nats();
    let mut subscription = session.client.subscribe("orders").unwrap();
    session.write();
    let line = format!("MSG orders 1 {}\r\n", body.len());
    let input = [line.as_bytes(), body, b"\r\n"]
        .concat()
        .repeat(BATCH as usize);
    bench(criterion, ["nats-receive"], body, || {
        [time(|| {
            session.read(&input);
            for _ in 0..BATCH {
                let message = subscription.next(&mut session.client).done().flatten();
                black_box(message.unwrap().unwrap().body());
            }
        })]
    });
}

/// Reports each phase of `round` under its own name. No phase can run without the others.
fn bench<const N: usize>(
    criterion: &mut Criterion,
    phases: [&str; N],
    body: &[u8],
    mut round: impl FnMut() -> [Duration; N],
) {
    for (index, phase) in phases.into_iter().enumerate() {
        let mut group = criterion.benchmark_group(phase);
        group.throughput(Throughput::Elements(BATCH));
        group.bench_function(body.len().to_string(), |bencher| {
            bencher.iter_custom(|rounds| (0..rounds).map(|_| round()[index]).sum());
        });
        group.finish();
    }
}

fn time(phase: impl FnOnce()) -> Duration {
    let start = Instant::now();
    phase();
    start.elapsed()
}
