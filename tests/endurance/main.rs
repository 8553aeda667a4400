//! The soak: both clients under load on three-node clusters, while nodes die and links are cut.
//! `tests/soak` runs it.

mod amqp;
mod books;
mod chaos;
mod nats;

use std::alloc::System;
use std::time::Instant;
use std::{env, thread};

use exuvia_tests::{Nats, RabbitMq};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Buffers keep the size that the longest outage gave them, which this allows for.
const SLACK_KIB: usize = 4 << 10;

fn main() {
    let faults = argument(1, "FAULTS").unwrap_or(100);
    let started = Instant::now();

    // The loads take turns, so that the heap is that of one protocol, but the clusters start together.
    let rabbitmq = thread::spawn(|| RabbitMq::builder().cluster());
    nats::soak(Nats::builder().cluster(), faults);
    amqp::soak(rabbitmq.join().unwrap(), faults);
    println!("passed in {:.0?}", started.elapsed());
}

fn argument(position: usize, name: &str) -> Option<usize> {
    let number = env::args().nth(position)?.parse().ok().filter(|it| *it > 0);
    assert!(number.is_some(), "{name} must be a positive number");
    number
}

fn live_heap_kib() -> usize {
    let heap = HEAP.stats();
    heap.bytes_allocated.saturating_sub(heap.bytes_deallocated) >> 10
}

/// A leak raises the floor, while a backlog only makes peaks.
fn assert_flat(samples: &[usize]) {
    let quarters = samples.chunks(samples.len().div_ceil(4));
    let floors: Vec<_> = quarters.flat_map(|it| it.iter().min().copied()).collect();
    println!("  lowest live heap in each quarter: {floors:?} KiB");
    assert!(
        floors[floors.len() - 1] <= floors[0] + SLACK_KIB,
        "the heap grows"
    );
}
