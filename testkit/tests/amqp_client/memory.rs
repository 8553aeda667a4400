//! What the client allocates, and what kept messages hold.

use allocation_counter::measure;

use crate::rig::*;

const BATCH: u64 = 200;
const ROUNDS: u64 = 50;

/// One turn of a driver, with none of the rig's own allocations.
fn exchange(rig: &mut Rig, input: &[u8]) {
    let wire = rig.wire.as_mut().unwrap();
    rig.client.poll_transmit(rig.now, &mut wire.outbound);
    wire.outbound.advance(usize::MAX);
    wire.inbound.push(input);
    rig.client.handle_read(rig.now, &mut wire.inbound);
    while rig.client.poll_ready().is_some() {}
}

/// Counts the allocations of `round`, which is given each round's `input`, once it is warm.
fn allocations(input: impl Fn(u64) -> Vec<u8>, mut round: impl FnMut(&[u8])) -> u64 {
    let inputs: Vec<_> = (0..2 * ROUNDS).map(input).collect();
    let (warm_up, measured) = inputs.split_at(ROUNDS as usize);
    warm_up.iter().for_each(|it| round(it));
    measure(|| measured.iter().for_each(|it| round(it))).count_total
}

#[test]
fn publishing_and_confirming_allocate_nothing() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.take_over();
    let mut confirms = Vec::new();
    let input = |round| confirm_through(1 + (round + 1) * BATCH);
    let count = allocations(input, |input| {
        confirms.extend((0..BATCH).map(|_| rig.enqueue(publisher, to_q(&[0; 16]))));
        assert!(confirms[0].advance(&mut rig.client).done().is_none());
        exchange(&mut rig, input);
        for mut confirm in confirms.drain(..) {
            assert!(matches!(
                confirm.advance(&mut rig.client),
                Step::Done(Ok(_))
            ));
        }
    });
    assert_eq!(count, 0);
}

#[test]
fn receiving_and_acking_allocate_nothing() {
    let mut rig = Rig::connected();
    let mut consumer = rig.consume("q");
    rig.take_over();
    let input = |round| {
        (1..=BATCH)
            .flat_map(|n| delivery(round * BATCH + n, &[0; 16]))
            .collect()
    };
    let count = allocations(input, |input| {
        exchange(&mut rig, input);
        for _ in 0..BATCH {
            let delivery = consumer.next(&mut rig.client).done().unwrap().unwrap();
            rig.client.ack(delivery.unwrap().into_parts().1).unwrap();
        }
    });
    assert_eq!(count, 0);
}

#[test]
fn one_small_message_kept_from_each_of_ten_thousand_reads_holds_under_16_mib() {
    let mut rig = Rig::connected();
    let mut consumer = rig.consume("q");
    rig.take_over();
    let (mut kept, filler) = (Vec::new(), vec![0; 64 << 10]);
    let usage = measure(|| {
        for read in 0..10_000 {
            let input = [
                delivery(2 * read + 1, &[7; 16]),
                delivery(2 * read + 2, &filler),
            ];
            exchange(&mut rig, &input.concat());
            while let Step::Done(Some(delivery)) = consumer.next(&mut rig.client) {
                let (message, token) = delivery.unwrap().into_parts();
                rig.client.ack(token).unwrap();
                kept.extend((message.body().len() == 16).then_some(message));
            }
        }
    });
    assert!(kept.len() == 10_000 && kept.iter().all(|it| it.body() == [7; 16]));
    assert!(usage.bytes_max < 16 << 20, "{usage:?}");
}

#[test]
fn memory_follows_the_bytes_that_arrive_and_not_the_size_announced() {
    let mut rig = Rig::connected();
    let _consumer = rig.consume("q");
    rig.take_over();
    let start = [announce(1, 128 << 20), encode(&[Frame::Body(1, b"first")])].concat();
    assert!(measure(|| rig.feed(start)).bytes_max < 64 << 10);
}
