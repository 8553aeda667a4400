//! The adaptive prefetch, on a quorum queue with the default delivery limit.

use std::time::Duration;

use exuvia_testkit::amqp::Release;

use crate::rig::*;

pub(crate) const JOBS: &str = "jobs";

/// A client that has declared `queue`, in which the numbers below `message_count` wait.
pub(crate) fn set_up(queue: Queue, message_count: usize) -> Rig {
    let mut rig = Rig::connected();
    rig.finish(ops::declare(queue)).unwrap();
    put_numbers(&mut rig, 0..message_count);
    rig
}

pub(crate) fn put_numbers(rig: &mut Rig, numbers: std::ops::Range<usize>) {
    for number in numbers {
        rig.broker
            .put(JOBS, Stored::new(number.to_string()))
            .unwrap();
    }
    rig.run();
}

/// Replaces the client with one that has declared nothing, as after the death of a process.
pub(crate) fn restart_process(rig: &mut Rig) {
    rig.broker.handle_closed(rig.now, rig.peer.take().unwrap());
    rig.client = Client::new("amqp://one".parse().unwrap(), 1);
    rig.wire = None;
    rig.turn();
}

pub(crate) fn receive_number(rig: &mut Rig, consumer: &mut Consumer) -> (usize, AckToken) {
    let (body, token) = rig.receive(consumer);
    (body.parse().unwrap(), token)
}

/// Acks `count` deliveries, each after `work`, and returns their numbers.
pub(crate) fn handle(
    rig: &mut Rig,
    consumer: &mut Consumer,
    count: usize,
    work: Duration,
) -> Vec<usize> {
    let numbers = (0..count).map(|_| {
        let (number, token) = receive_number(rig, consumer);
        if !work.is_zero() {
            rig.pass(work);
        }
        rig.client.ack(token).unwrap();
        number
    });
    numbers.collect()
}

fn list_prefetches(rig: &Rig) -> Vec<u16> {
    let consumers = rig.broker.consumers(JOBS);
    consumers.iter().map(|consumer| consumer.prefetch).collect()
}

fn list_discarded(rig: &Rig) -> Vec<String> {
    let messages = rig.broker.discarded(JOBS);
    messages.iter().map(|message| text(&message.body)).collect()
}

fn list_single_active_queues() -> [Queue; 2] {
    [Queue::quorum(JOBS), Queue::classic(JOBS)].map(Queue::single_active_consumer)
}

#[test]
fn taking_one_message_at_a_time_discards_none() {
    let shared = Queue::quorum(JOBS);
    let single_active = shared.clone().single_active_consumer();
    for (queue, spec) in [
        (shared.clone(), Consume::queue(JOBS)),
        (shared, Consume::queue(JOBS).exclusive()),
        (single_active, Consume::queue(JOBS)),
    ] {
        let mut rig = set_up(queue, 100);
        for _ in 0..60 {
            let mut consumer = rig.consume(spec.clone());
            handle(&mut rig, &mut consumer, 1, Duration::ZERO);
            rig.run();
            consumer.close(&mut rig.client);
            rig.run();
        }
        assert_eq!(list_discarded(&rig), [""; 0]);
        assert_eq!(rig.broker.messages(JOBS).len(), 40);
    }
}

#[test]
fn a_crash_loop_discards_only_the_poison_message() {
    let queues = [
        Queue::quorum(JOBS),
        Queue::quorum(JOBS).single_active_consumer(),
    ];
    for queue in queues {
        for poisons in [0..1, 3..4, 200..201, 399..400, 5..8] {
            let mut rig = set_up(queue.clone(), 400);
            while !rig.broker.messages(JOBS).is_empty() {
                rig.finish(ops::declare(queue.clone())).unwrap();
                let mut consumer = rig.consume(JOBS);
                while rig.broker.acked(JOBS).len() + list_discarded(&rig).len() < 400 {
                    let (number, token) = receive_number(&mut rig, &mut consumer);
                    if poisons.contains(&number) {
                        break;
                    }
                    rig.client.ack(token).unwrap();
                    if rig.broker.messages(JOBS).is_empty() {
                        rig.pass(secs(1));
                    }
                }
                restart_process(&mut rig);
            }
            let mut discarded = list_discarded(&rig);
            discarded.sort();
            assert_eq!(
                discarded,
                Vec::from_iter(poisons.map(|number| number.to_string()))
            );
        }
    }
}

#[test]
fn a_crash_loop_with_concurrent_handlers_discards_only_the_poison_message() {
    let mut rig = set_up(Queue::quorum(JOBS), 50);
    while !rig.broker.messages(JOBS).is_empty() {
        let mut consumer = rig.consume(JOBS);
        // The reader takes all that it can get. The poison crashes before its neighbours finish.
        let (mut running, mut has_poison) = (Vec::new(), false);
        while !has_poison {
            for _ in 0..20 {
                while let Step::Done(delivery) = consumer.next(&mut rig.client) {
                    let (message, token) = delivery.unwrap().unwrap().into_parts();
                    has_poison |= message.body() == b"7";
                    running.push(token);
                }
                rig.pass(25 * MILLI);
            }
            for token in running.drain(..).filter(|_| !has_poison) {
                rig.client.ack(token).unwrap();
            }
        }
        restart_process(&mut rig);
    }
    assert_eq!(list_discarded(&rig), ["7"]);
}

#[test]
fn a_fast_reader_reaches_the_full_prefetch_in_order() {
    let mut rig = set_up(Queue::quorum(JOBS), 1000);
    restart_process(&mut rig);
    let (mut consumer, start) = (rig.consume(JOBS), rig.now);
    assert_eq!(list_prefetches(&rig), [1]);
    let numbers = handle(&mut rig, &mut consumer, 1000, Duration::ZERO);
    assert_eq!(numbers, Vec::from_iter(0..1000));
    assert_eq!((list_prefetches(&rig), rig.now), (vec![256], start));
}

#[test]
fn a_reader_that_slows_down_gets_a_smaller_prefetch() {
    let mut rig = set_up(Queue::quorum(JOBS), 1000);
    let mut consumer = rig.consume(JOBS);
    let mut numbers = handle(&mut rig, &mut consumer, 400, Duration::ZERO);
    numbers.extend(handle(&mut rig, &mut consumer, 400, 500 * MILLI));
    assert_eq!(numbers, Vec::from_iter(0..800));
    rig.run();
    assert!(rig.broker.unacked(JOBS).len() <= 4);
}

#[test]
fn a_reader_can_hold_a_batch_of_256_on_any_queue() {
    let [quorum, classic] = list_single_active_queues();
    for (queue, spec) in [
        (Queue::quorum(JOBS), Consume::queue(JOBS)),
        (Queue::classic(JOBS), Consume::queue(JOBS).exclusive()),
        (quorum, Consume::queue(JOBS)),
        (classic, Consume::queue(JOBS)),
    ] {
        for is_declared in [true, false] {
            let mut rig = set_up(queue.clone(), 512);
            if !is_declared {
                restart_process(&mut rig);
            }
            let mut consumer = rig.consume(spec.clone());
            for first in [0, 256] {
                let batch = (0..256).map(|_| receive_number(&mut rig, &mut consumer));
                for (index, (number, token)) in batch.collect::<Vec<_>>().into_iter().enumerate() {
                    assert_eq!((number, rig.client.ack(token)), (first + index, Ok(())));
                }
            }
            rig.run();
            assert_eq!(rig.broker.acked(JOBS).len(), 512);
        }
    }
}

#[test]
fn a_loop_that_blocks_to_commit_what_has_arrived_gets_full_batches() {
    let mut rig = set_up(Queue::quorum(JOBS), 1000);
    let mut consumer = rig.consume(JOBS);
    let mut batch = Vec::new();
    for _ in 0..6 {
        batch
            .drain(..)
            .for_each(|token| rig.client.ack(token).unwrap());
        rig.turn();
        while let Step::Done(delivery) = consumer.next(&mut rig.client) {
            batch.push(delivery.unwrap().unwrap().into_parts().1);
        }
        // The driver does not run during the commit.
        rig.now += secs(1);
    }
    assert_eq!(batch.len(), 256);
}

#[test]
fn an_ack_is_not_withheld_for_long_when_the_queue_runs_dry() {
    let mut rig = set_up(Queue::quorum(JOBS), 0);
    let mut consumer = rig.consume(JOBS);
    let mut total = 0;
    for burst in [1, 4, 3, 16, 1, 1, 64, 2] {
        put_numbers(&mut rig, total..total + burst);
        total += burst;
        handle(&mut rig, &mut consumer, burst, Duration::ZERO);
        assert!(consumer.next(&mut rig.client).done().is_none());
        rig.pass(100 * MILLI);
        assert_eq!(rig.broker.acked(JOBS).len(), total);
    }
}

#[test]
fn single_active_consumers_keep_the_order_while_their_prefetch_adapts() {
    for queue in list_single_active_queues() {
        for is_declared in [true, false] {
            let mut rig = set_up(queue.clone(), 0);
            if !is_declared {
                restart_process(&mut rig);
            }
            let mut consumers = [rig.consume(JOBS), rig.consume(JOBS)];
            put_numbers(&mut rig, 0..600);
            // Each reader takes one delivery at a time, and both run side by side.
            let (mut numbers, mut counts) = (Vec::new(), [0; 2]);
            let mut running: [Option<AckToken>; 2] = [None, None];
            while numbers.len() < 600 {
                for index in 0..2 {
                    if let Some(token) = running[index].take() {
                        rig.client.ack(token).unwrap();
                    }
                    if let Step::Done(delivery) = consumers[index].next(&mut rig.client) {
                        let (message, token) = delivery.unwrap().unwrap().into_parts();
                        assert!(running[1 - index].is_none(), "both consumers are active");
                        numbers.push(text(message.body()).parse::<usize>().unwrap());
                        (running[index], counts[index]) = (Some(token), counts[index] + 1);
                    }
                    rig.run();
                }
            }
            assert_eq!(numbers, Vec::from_iter(0..600));
            assert!(!is_declared || counts == [600, 0], "{counts:?}");
        }
    }
}

#[test]
fn a_slow_reader_is_not_timed_out_by_its_own_read_ahead() {
    for release in [Release::V4_2, Release::V4_3] {
        let mut rig = set_up(Queue::quorum(JOBS), 300);
        rig.broker.config_mut().release = release;
        let mut consumer = rig.consume(JOBS);
        assert_eq!(
            handle(&mut rig, &mut consumer, 12, secs(300)),
            Vec::from_iter(0..12)
        );
        assert_eq!(rig.count_events("interrupted"), 0);
    }
}

#[test]
fn cancel_and_recover_wait_for_a_change_of_the_prefetch() {
    for stalled in [BasicQos::IDS, BasicConsume::IDS, BasicCancel::IDS] {
        for is_cancel in [true, false] {
            let mut rig = set_up(Queue::quorum(JOBS), 10);
            let mut consumer = rig.consume(JOBS);
            let (_, held) = receive_number(&mut rig, &mut consumer);
            rig.broker.leave_unanswered(stalled);
            assert!(consumer.next(&mut rig.client).done().is_none());
            rig.run();
            let control = if is_cancel { ops::cancel } else { ops::recover };
            let call = rig.start(control(&consumer));
            rig.broker.answer_stalled();
            rig.finish(call).unwrap();
            assert_eq!(rig.client.ack(held).is_ok(), is_cancel);
            rig.drain(&mut consumer);
            let subscribed = usize::from(!is_cancel);
            assert_eq!(rig.broker.consumers(JOBS).len(), subscribed);
            assert_eq!(rig.count_events("interrupted"), 0);
        }
    }
}
