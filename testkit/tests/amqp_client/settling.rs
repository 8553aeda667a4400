//! What becomes of unsettled deliveries when they are dropped, time out or lose their consumer.

use std::time::Duration;

use exuvia_testkit::amqp::Release;

use crate::read_ahead::{JOBS, handle, put_numbers, receive_number, restart_process, set_up};
use crate::rig::*;

#[test]
fn a_dropped_delivery_never_reaches_the_delivery_limit() {
    for limit in [1, 20] {
        let mut rig = set_up(Queue::quorum(JOBS), 1);
        rig.broker.config_mut().delivery_limit = Some(limit);
        let mut consumer = rig.consume(JOBS);
        for attempt in 0..40 {
            let (message, token) = rig.next(&mut consumer).unwrap().unwrap().into_parts();
            assert_eq!(message.is_redelivered(), attempt > 0);
            rig.client.abandon(token);
        }
        assert_eq!(handle(&mut rig, &mut consumer, 1, Duration::ZERO), [0]);
        rig.pass(secs(1));
        assert_eq!(rig.broker.acked(JOBS).len(), 1);
    }
}

#[test]
fn a_close_spends_one_delivery_of_a_dropped_message() {
    let mut rig = set_up(Queue::quorum(JOBS), 1);
    rig.broker.config_mut().delivery_limit = Some(1);
    let mut consumer = rig.consume(JOBS);
    let (_, token) = rig.receive(&mut consumer);
    rig.client.abandon(token);
    rig.finish(ops::close()).unwrap();
    assert_eq!(rig.broker.messages(JOBS).len(), 1);
}

#[test]
fn a_dropped_get_never_reaches_the_delivery_limit() {
    let mut rig = set_up(Queue::quorum(JOBS), 1);
    for _ in 0..40 {
        let delivery = rig.finish(ops::get(JOBS)).unwrap().expect("the message");
        rig.client.abandon(delivery.into_parts().1);
        rig.pass(secs(10));
    }
    rig.finish(ops::close()).unwrap();
    assert_eq!(rig.broker.messages(JOBS).len(), 1);
}

#[test]
fn a_delivery_that_waits_to_be_offered_again_goes_back_with_its_consumer() {
    for wait in [Duration::ZERO, secs(1)] {
        let mut rig = set_up(Queue::quorum(JOBS), 1);
        let mut consumer = rig.consume(JOBS);
        for _ in 0..2 {
            let (_, token) = rig.receive(&mut consumer);
            rig.client.abandon(token);
        }
        rig.pass(wait);
        consumer.close(&mut rig.client);
        rig.pass(secs(1));
        assert_eq!(rig.broker.messages(JOBS).len(), 1);
    }
}

#[test]
fn a_consumer_timeout_makes_held_deliveries_stale_and_drops_the_buffer() {
    for release in [Release::V4_2, Release::V4_3] {
        let mut rig = set_up(Queue::quorum(JOBS), 10);
        rig.broker.config_mut().release = release;
        let mut consumer = rig.consume(Consume::queue(JOBS).prefetch(10));
        let (_, held) = rig.receive(&mut consumer);
        rig.pass(secs(31 * 60));
        assert_eq!(rig.client.ack(held), Err(Stale), "{release:?}");
        assert_eq!(rig.drain(&mut consumer).len(), 10);
        assert_eq!(rig.broker.acked(JOBS).len(), 10);
        assert_eq!(rig.broker.consumers(JOBS).len(), 1);
    }
}

#[test]
fn a_consumer_timeout_makes_the_deliveries_of_a_dropped_consumer_stale() {
    let mut rig = set_up(Queue::quorum(JOBS).single_active_consumer(), 1);
    rig.broker.config_mut().release = Release::V4_3;
    let mut consumer = rig.consume(JOBS);
    let (_, held) = rig.receive(&mut consumer);
    consumer.close(&mut rig.client);
    rig.pass(secs(31 * 60));
    assert_eq!(rig.client.ack(held), Err(Stale));
}

#[test]
fn a_standby_continues_at_the_first_message_that_was_not_acked() {
    for queue in [Queue::quorum(JOBS), Queue::classic(JOBS)] {
        for (is_declared, is_cancelled) in [(true, false), (false, false), (true, true)] {
            let mut rig = set_up(queue.clone().single_active_consumer(), 0);
            if !is_declared {
                restart_process(&mut rig);
            }
            let spec = Consume::queue(JOBS).prefetch(10);
            let [mut active, mut standby] = [(); 2].map(|()| rig.consume(spec.clone()));
            put_numbers(&mut rig, 0..25);
            let [acked, requeued] = [(); 2].map(|()| receive_number(&mut rig, &mut active).1);
            if is_cancelled {
                rig.finish(ops::cancel(&active)).unwrap();
            }
            active.close(&mut rig.client);
            rig.client.requeue(requeued).unwrap();
            rig.pass(secs(5));
            rig.client.ack(acked).unwrap();
            let numbers = handle(&mut rig, &mut standby, 24, Duration::ZERO);
            assert_eq!(numbers, Vec::from_iter(1..25));
        }
    }
}

#[test]
fn a_dropped_consumer_returns_its_buffer_while_a_delivery_is_still_held() {
    for (is_declared, wait) in [(true, Duration::ZERO), (false, secs(10))] {
        let mut rig = set_up(Queue::quorum(JOBS), 5);
        if !is_declared {
            restart_process(&mut rig);
        }
        let mut consumer = rig.consume(Consume::queue(JOBS).prefetch(3));
        let (_, held) = rig.receive(&mut consumer);
        consumer.close(&mut rig.client);
        rig.pass(wait);
        assert_eq!(rig.broker.messages(JOBS).len(), 4);
        assert_eq!(rig.client.ack(held), Ok(()));
    }
}

#[test]
fn a_failed_get_leaves_the_deliveries_of_other_gets_valid() {
    let failures: [fn(&mut Rig) -> &str; 2] = [
        |_| "missing",
        |rig| {
            rig.broker.leave_unanswered(BasicGet::IDS);
            "q"
        },
    ];
    for prepare_failure in failures {
        let mut rig = set_up(Queue::quorum(JOBS), 1);
        let (_, held) = rig.finish(ops::get(JOBS)).unwrap().unwrap().into_parts();
        let queue = prepare_failure(&mut rig).to_owned();
        assert!(rig.finish(ops::get(queue)).is_err());
        assert_eq!(rig.client.ack(held), Ok(()));
        rig.run();
        assert_eq!(rig.broker.acked(JOBS).len(), 1);
    }
}

#[test]
fn gets_from_many_queues_in_turn_share_one_channel() {
    let mut rig = Rig::connected();
    for index in 0..100 {
        let queue = format!("q{index}");
        rig.broker.declare_queue(&queue).unwrap();
        assert!(rig.finish(ops::get(queue)).unwrap().is_none());
    }
    assert_eq!(rig.client.channel_count(), 1);
}
