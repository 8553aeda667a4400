//! The write buffer.

use allocation_counter::measure;
use bytes::Bytes;
use exuvia_link::{Batch, Wire};

use crate::{any_size, for_seeds, noise};

#[test]
fn bytes_leave_in_the_order_they_were_added_under_any_writes() {
    let source = Bytes::from(noise(1 << 16));
    for_seeds(100, |rng| {
        let (mut outbound, mut batch) = (Wire::new().outbound, Batch::default());
        let (mut expected, mut batched) = (Vec::new(), Vec::new());
        let write_bits = rng.u32(2..14);
        for _ in 0..300 {
            let piece = source
                .slice(rng.usize(..1 << 15)..)
                .slice(..any_size(rng, 9));
            match rng.u8(..8) {
                0..4 => {
                    let (target, model) = match rng.bool() {
                        true => (outbound.tail(), &mut expected),
                        false => (&mut batch, &mut batched),
                    };
                    model.extend_from_slice(&piece);
                    match rng.bool() {
                        true => target.chain(piece),
                        false => target.bytes().extend_from_slice(&piece),
                    }
                }
                4 | 5 => {
                    outbound.append(&mut batch);
                    expected.append(&mut batched);
                }
                _ => {
                    let count = any_size(rng, write_bits);
                    outbound.advance(count);
                    expected.drain(..count.min(expected.len()));
                }
            }
            let pieces: Vec<_> = outbound.pieces().collect();
            assert!(pieces.iter().all(|piece| !piece.is_empty()));
            assert!(pieces.concat() == expected);
            assert_eq!(outbound.len(), expected.len());
            assert_eq!(batch.len(), batched.len());
        }
        assert!(outbound.take() == expected && outbound.is_empty());
    });
}

#[test]
fn room_ends_at_the_high_water_mark_and_returns_with_writes() {
    let mut outbound = Wire::new().outbound;
    let room = outbound.room();
    outbound.tail().chain(vec![0; room + 1].into());
    assert_eq!(outbound.room(), 0);
    outbound.advance(11);
    assert_eq!(outbound.room(), 10);
}

#[test]
fn small_batches_behind_a_stalled_socket_take_little_more_than_their_bytes() {
    let (mut outbound, mut batch) = (Wire::new().outbound, Batch::default());
    let cost = measure(|| {
        for _ in 0..5000 {
            batch.bytes().reserve(4096);
            batch.bytes().extend_from_slice(b"PING\r\n");
            outbound.append(&mut batch);
            outbound.append(&mut batch);
        }
    });
    assert_eq!(outbound.len(), 30_000);
    assert!(cost.bytes_current < 200_000, "{cost:?}");
}

/// Going over the written pieces again at each write would take hours here.
#[test]
fn a_message_of_very_many_frames_is_written_piece_by_piece() {
    let mut outbound = Wire::new().outbound;
    for _ in 0..300_000 {
        outbound.tail().bytes().push(b'h');
        outbound.tail().chain(Bytes::from_static(b"body"));
    }
    for expected in [&b"h"[..], b"body"].repeat(300_000) {
        assert_eq!(outbound.pieces().next(), Some(expected));
        outbound.advance(expected.len());
    }
    assert!(outbound.is_empty());
}

#[test]
fn the_steady_state_allocates_nothing_even_if_no_write_is_whole() {
    let (mut outbound, mut batch) = (Wire::new().outbound, Batch::default());
    let mut run = || {
        for _ in 0..1000 {
            batch.bytes().extend_from_slice(&[1; 100]);
            outbound.append(&mut batch);
            outbound.tail().bytes().extend_from_slice(&[2; 100]);
            outbound.advance(outbound.len() - 1);
        }
    };
    run();
    assert_eq!(measure(run).count_total, 0);
}

#[test]
fn chained_bodies_get_more_room_only_while_the_socket_takes_it_all() {
    let mut outbound = Wire::new().outbound;
    let (least, body) = (outbound.room(), Bytes::from(vec![0; 1 << 12]));
    let mut fill_and_write = |count| {
        while outbound.room() > 0 {
            outbound.tail().chain(body.clone());
        }
        let held = outbound.len();
        outbound.advance(count);
        held
    };
    let held = [usize::MAX; 7].map(&mut fill_and_write);
    assert_eq!(held.map(|it| it / least), [1, 2, 4, 8, 16, 16, 16]);
    let held = [least; 40].map(fill_and_write);
    assert!(held[39] <= 2 * least);
}
