//! Messages per second through both codecs: `cargo bench -p exuvia-benches --bench codecs`.

mod amqp;
mod nats;

use std::hint::black_box;

use criterion::{Criterion, Throughput};

/// Body sizes: where the cost per message dominates, a typical one, and where copying does.
const SIZES: [usize; 3] = [16, 1024, 65536];

/// How many messages one iteration handles, as one read or write would.
const BATCH: usize = 64;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    amqp::bench(&mut criterion);
    nats::bench(&mut criterion);
    criterion.final_summary();
}

/// Times `encode`, which appends one message.
fn bench_encode(criterion: &mut Criterion, name: &str, case: &str, encode: impl Fn(&mut Vec<u8>)) {
    let mut out = Vec::new();
    bench_batch(criterion, name, case, || {
        out.clear();
        (0..BATCH).for_each(|_| encode(&mut out));
        black_box(&out);
    });
}

/// Times `decode` on copies of `message`. It gives the length of what it took from the front.
fn bench_decode(
    criterion: &mut Criterion,
    name: &str,
    case: &str,
    message: &[u8],
    decode: impl Fn(&[u8]) -> usize,
) {
    let input = message.repeat(BATCH);
    bench_batch(criterion, name, case, || {
        let mut rest = black_box(&input[..]);
        while !rest.is_empty() {
            rest = &rest[decode(rest)..];
        }
    });
}

fn bench_batch(criterion: &mut Criterion, name: &str, case: &str, mut batch: impl FnMut()) {
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(BATCH as u64));
    group.bench_function(case, |bencher| bencher.iter(&mut batch));
    group.finish();
}
