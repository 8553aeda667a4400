//! The outbox against a plain list of frames.

use bytes::Bytes;
use exuvia_link::parts::Outbox;
use exuvia_link::{Instant, Wire};
use std::time::Duration;

#[test]
fn frames_leave_whole_and_in_order_whatever_is_taken_out() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut outbox, mut wire) = (Outbox::new(usize::MAX, usize::MAX), Wire::new());
        let mut model: Vec<(u8, Vec<u8>, Option<Instant>)> = Vec::new();
        for step in 0..200_u8 {
            let now = Instant::ZERO + Duration::from_secs(step.into());
            let modulus = rng.u8(2..9);
            let keep = |tag: &u8| !tag.is_multiple_of(modulus);
            match rng.u8(..40) {
                0 => {
                    outbox.retain(keep);
                    model.retain(|frame| keep(&frame.0));
                }
                1..4 => {
                    outbox.stamp(now);
                    for frame in &mut model {
                        frame.2.get_or_insert(now);
                    }
                }
                4 => {
                    let cutoff = Instant::ZERO + now.since_origin() / 2;
                    outbox.expire(cutoff, |_| false);
                    model.retain(|frame| frame.2.is_none_or(|since| since > cutoff));
                }
                5 => {
                    let mut seen = 0;
                    outbox.transmit(&mut wire.outbound, |tag| {
                        seen += 1;
                        keep(tag)
                    });
                    assert!(seen > 0 || model.is_empty());
                    let kept = model.drain(..seen).filter(|frame| keep(&frame.0));
                    let expected = kept.map(|frame| frame.1).collect::<Vec<_>>().concat();
                    assert!(wire.outbound.take() == expected, "seed {seed}");
                }
                _ => {
                    let parts = [rng.usize(1..9), rng.usize(..2) * 9000, rng.usize(..3)];
                    let [head, body, tail] = parts.map(|len| vec![rng.u8(..); len]);
                    model.push((step, [&head[..], &body, &tail].concat(), None));
                    outbox.push(step, |batch| {
                        batch.bytes().extend(head);
                        if !body.is_empty() {
                            batch.chain(Bytes::from(body));
                        }
                        batch.bytes().extend(tail);
                    });
                }
            }
            assert_eq!(outbox.bytes(), model.iter().map(|it| it.1.len()).sum());
            assert_eq!(outbox.waiting_since(), model.first().and_then(|it| it.2));
        }
    }
}
