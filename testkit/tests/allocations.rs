//! Allocations on the thread that runs the handles and the tokio driver. The broker has its own.

use std::collections::VecDeque;

use exuvia_testkit::Server;
use exuvia_tokio::{amqp, nats};
use tokio::runtime::{Builder, Runtime};

const ROUND: u64 = 200;
const ROUNDS: u64 = 25;

/// Buffers still change size now and then, as reads and writes do, but never with each message.
fn assert_none_per_message(runtime: &Runtime, mut round: impl AsyncFnMut()) {
    let mut rounds = || {
        runtime.block_on(async {
            for _ in 0..ROUNDS {
                round().await;
            }
        });
    };
    rounds();
    let count = allocation_counter::measure(rounds).count_total;
    assert!(count < ROUND * ROUNDS / 50, "{count} allocations");
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

#[test]
fn amqp_handles_publish_receive_and_ack_without_allocating() {
    let (server, runtime) = (
        Server::loopback(exuvia_testkit::amqp::Broker::new()).unwrap(),
        runtime(),
    );
    let (publisher, mut consumer) = runtime.block_on(async {
        let client = amqp::connect(server.url()).await.unwrap();
        client.declare(amqp::Queue::durable("q")).await.unwrap();
        (client.publisher(), client.consume("q").await.unwrap())
    });
    let mut confirms = VecDeque::new();
    assert_none_per_message(&runtime, async || {
        for _ in 0..ROUND {
            let message = amqp::Message::to_queue("q", [7; 16].as_slice());
            confirms.push_back(publisher.enqueue(message).await.unwrap());
        }
        while let Some(confirm) = confirms.pop_front() {
            confirm.await.unwrap();
            consumer.next().await.unwrap().unwrap().ack().unwrap();
        }
    });
}

#[test]
fn nats_handles_publish_and_receive_without_allocating() {
    let (server, runtime) = (
        Server::loopback(exuvia_testkit::nats::Broker::new()).unwrap(),
        runtime(),
    );
    let client = runtime.block_on(async { nats::connect(server.url()).await.unwrap() });
    let mut messages = runtime.block_on(client.subscribe("s")).unwrap();
    assert_none_per_message(&runtime, async || {
        for _ in 0..ROUND {
            client.publish("s", &[7; 16]).await.unwrap();
        }
        for _ in 0..ROUND {
            assert_eq!(messages.next().await.unwrap().unwrap().body(), [7; 16]);
        }
    });
}
