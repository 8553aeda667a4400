//! The read buffer. Its cost is measured in bytes allocated, since each growth is a copy.

use std::collections::VecDeque;

use allocation_counter::measure;
use exuvia_link::{Inbound, Wire};

use crate::{any_size, for_seeds, noise};

const MIB: usize = 1 << 20;

/// Reads at most `limit` bytes, whatever they are, and says how many.
fn read(inbound: &mut Inbound, limit: usize) -> usize {
    let count = inbound.space().len().min(limit);
    assert!(count > 0);
    inbound.filled(count);
    count
}

fn read_until(inbound: &mut Inbound, len: usize, step: usize) {
    while inbound.bytes().len() < len {
        read(inbound, step.min(len - inbound.bytes().len()));
    }
}

#[test]
fn bytes_and_views_survive_any_reads() {
    let stream = noise(12 * MIB);
    for_seeds(24, |rng| {
        let mut inbound = Wire::new().inbound;
        let (mut start, mut end, mut views) = (0, 0, Vec::new());
        let (bits, drop_one_in) = (rng.u32(8..=21), rng.u32(1..8));
        for _ in 0..1500 {
            let count = any_size(rng, bits).min(stream.len() - end);
            match rng.u8(..6) {
                0 => {
                    inbound.push(&stream[end..end + count]);
                    end += count;
                }
                1 | 2 => {
                    let space = inbound.space();
                    assert!(!space.is_empty());
                    let count = count.min(space.len());
                    space[..count].copy_from_slice(&stream[end..end + count]);
                    inbound.filled(count);
                    end += count;
                }
                3 => {
                    let count = if rng.bool() { count } else { usize::MAX };
                    inbound.consume(count);
                    start += count.min(end - start);
                }
                4 => inbound.expect(count),
                _ => {
                    let from = rng.usize(..=end - start);
                    let to = (from + count).min(end - start);
                    views.push((inbound.view(from..to), &stream[start + from..start + to]));
                    if rng.u32(..drop_one_in) == 0 {
                        let (view, expected) = views.swap_remove(rng.usize(..views.len()));
                        assert!(view.to_bytes(0..view.len()) == expected);
                    }
                }
            }
            assert!(inbound.bytes() == &stream[start..end]);
        }
        assert!(views.iter().all(|(view, expected)| **view == **expected));
    });
}

#[test]
fn a_huge_frame_in_small_reads_costs_linear_copying() {
    let len = 64 * MIB + 8;
    let cost = measure(|| {
        let mut inbound = Wire::new().inbound;
        inbound.expect(len);
        read_until(&mut inbound, len, 1024);
        assert_eq!(inbound.view(0..len).len(), len);
    });
    assert!(cost.bytes_total < 4 * len as u64, "{cost:?}");
}

#[test]
fn a_long_line_in_tiny_reads_costs_linear_copying() {
    let cost = measure(|| read_until(&mut Wire::new().inbound, MIB, 1));
    assert!(cost.bytes_total < 5 * MIB as u64, "{cost:?}");
}

#[test]
fn memory_follows_the_bytes_that_arrived_and_not_the_size_announced() {
    let mut inbound = Wire::new().inbound;
    let cost = measure(|| {
        inbound.expect(1 << 30);
        read_until(&mut inbound, MIB, 1500);
    });
    assert!(cost.bytes_current <= 2 * MIB as i64, "{cost:?}");
}

#[test]
fn memory_returns_once_the_traffic_is_small_again() {
    let mut inbound = Wire::new().inbound;
    let cost = measure(|| {
        read_until(&mut inbound, 8 * MIB, usize::MAX);
        for _ in 0..1000 {
            inbound.consume(usize::MAX);
            read(&mut inbound, 8);
        }
    });
    assert!(cost.bytes_current < 64 << 10, "{cost:?}");
}

#[test]
fn small_views_kept_from_many_full_reads_pin_little() {
    let cost = measure(|| {
        let (mut inbound, mut kept) = (Wire::new().inbound, Vec::new());
        for _ in 0..10_000 {
            let count = read(&mut inbound, usize::MAX);
            kept.push(inbound.view(0..16));
            inbound.consume(count);
        }
    });
    assert!(cost.bytes_max < 16 * MIB as u64, "{cost:?}");
}

#[test]
fn the_steady_state_allocates_nothing() {
    for (read_size, lag) in [(100, 0), (100, 50), (usize::MAX, 0), (usize::MAX, 8)] {
        let (mut inbound, mut views) = (Wire::new().inbound, VecDeque::new());
        let mut run = || {
            for _ in 0..500 {
                read(&mut inbound, read_size);
                views.push_back(inbound.view(0..16));
                inbound.consume(inbound.bytes().len() - 7);
                if views.len() > lag {
                    views.pop_front();
                }
            }
        };
        run();
        assert_eq!(measure(run).count_total, 0, "{read_size} {lag}");
    }
}

#[test]
fn blocks_that_stay_pinned_do_not_stop_the_reuse_of_others() {
    let mut inbound = Wire::new().inbound;
    let mut take = || {
        let count = read(&mut inbound, 100);
        let view = inbound.view(0..count);
        inbound.consume(count);
        view
    };
    let _kept = [(); 10].map(|()| take());
    let mut latest = take();
    let mut run = || (0..5000).for_each(|_| latest = take());
    run();
    assert_eq!(measure(run).count_total, 0);
}

#[test]
fn large_messages_use_the_buffers_of_earlier_ones_that_are_gone() {
    let mut inbound = Wire::new().inbound;
    let mut receive = |len: usize, byte: u8| {
        inbound.expect(len);
        while inbound.bytes().len() < len {
            let missing = len - inbound.bytes().len();
            let space = inbound.space();
            let count = space.len().min(missing);
            space[..count].fill(byte);
            inbound.filled(count);
        }
        let view = inbound.view(0..len);
        inbound.consume(len);
        view
    };
    let kept = receive(4 * MIB, 1);
    drop([receive(4 * MIB, 2), receive(4 * MIB, 3)]);
    let cost = measure(|| {
        for len in [3 * MIB, 4 * MIB, 2 * MIB + 1].repeat(5) {
            assert!(receive(len, 4).iter().all(|byte| *byte == 4));
        }
    });
    assert!(cost.bytes_total < 2 * MIB as u64, "{cost:?}");
    assert!(kept.iter().all(|byte| *byte == 1));
}
