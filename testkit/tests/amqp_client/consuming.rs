//! Deliveries and their tokens.

use crate::rig::*;

#[test]
fn an_ack_from_an_earlier_channel_life_writes_nothing() {
    let endings: [fn(&mut Rig); 2] = [Rig::close_channels, |rig| rig.cut(Net::Broker)];
    for end in endings {
        let mut rig = Rig::connected();
        let mut consumer = rig.consume(Consume::queue("q").prefetch(10));
        rig.put("q", &["a", "b"]);
        let (_, stale) = rig.receive(&mut consumer);
        end(&mut rig);
        rig.run();
        assert_eq!(rig.client.ack(stale), Err(Stale));
        rig.run();
        assert_eq!(rig.broker.unacked("q").len(), 2);
        assert_eq!(rig.drain(&mut consumer), ["a", "b"]);
    }
}

#[test]
fn gathered_acks_never_cover_a_delivery_that_is_still_held() {
    let mut rig = Rig::connected();
    let mut consumer = rig.consume("q");
    rig.put("q", &["a", "b", "held", "d", "e"]);
    let mut tokens: Vec<_> = (0..5).map(|_| rig.receive(&mut consumer).1).collect();
    let _held = tokens.remove(2);
    for token in tokens.into_iter().rev() {
        rig.client.ack(token).unwrap();
    }
    rig.run();
    assert!(matches!(rig.broker.unacked("q")[..], [only] if only.body == "held"));
}

#[test]
fn an_abandoned_delivery_comes_again_after_a_growing_delay() {
    let mut rig = Rig::connected();
    let mut consumer = rig.consume("q");
    rig.put("q", &["hard"]);
    let mut times = Vec::new();
    for _ in 0..4 {
        let (_, token) = rig.receive(&mut consumer);
        times.push(rig.now);
        rig.client.abandon(token);
    }
    let delays: Vec<_> = times.windows(2).map(|it| it[1] - it[0]).collect();
    assert_eq!(delays, [100, 200, 400].map(|count| count * MILLI));
    assert_eq!(rig.count_events("dropped unsettled"), 3);
}

#[test]
fn a_held_delivery_can_be_acked_after_its_consumer_is_closed_even_in_mid_cancel() {
    for cancelling in [false, true] {
        let mut rig = Rig::connected();
        let mut consumer = rig.consume(Consume::queue("q").prefetch(10));
        rig.put("q", &["held", "b", "c"]);
        let (_, token) = rig.receive(&mut consumer);
        if cancelling {
            assert!(
                ops::cancel(&consumer)
                    .advance(&mut rig.client)
                    .done()
                    .is_none()
            );
        }
        consumer.close(&mut rig.client);
        rig.run();
        assert_eq!(rig.client.ack(token), Ok(()));
        assert_eq!(rig.stored(), ["b", "c"]);
        assert_eq!(rig.broker.open_channels(), 0);
    }
}

#[test]
fn buffered_deliveries_outlive_a_deleted_queue() {
    let mut rig = Rig::connected();
    let mut consumer = rig.consume(Consume::queue("q").prefetch(10));
    rig.put("q", &["a", "b"]);
    rig.broker.delete_queue("q");
    assert_eq!(rig.drain(&mut consumer), ["a", "b"]);
}

#[test]
fn a_reader_is_woken_once_its_buffered_deliveries_are_known_to_have_no_queue() {
    let mut rig = Rig::connected();
    let mut consumer = rig.consume(Consume::queue("q").prefetch(10));
    rig.put("q", &["a"]);
    rig.broker.leave_unanswered(BasicQos::IDS);
    rig.broker.delete_queue("q");
    rig.run();
    assert!(consumer.next(&mut rig.client).done().is_none());
    rig.broker.answer_stalled();
    rig.wait_for(consumer.token());
    assert_eq!(rig.receive(&mut consumer).0, "a");
}

#[test]
fn buffered_deliveries_of_an_exclusive_queue_outlive_the_connection_but_do_not_pile_up() {
    let mut rig = Rig::connected();
    rig.finish(ops::declare(Queue::exclusive("mine"))).unwrap();
    let mut consumer = rig.consume(Consume::queue("mine").prefetch(10));
    rig.put("mine", &["a", "b"]);
    rig.cut(Net::Broker);
    rig.put("mine", &["c"]);
    rig.pass(secs(10));
    rig.cut(Net::Broker);
    assert_eq!(rig.drain(&mut consumer), ["a", "b"]);
    assert_eq!(rig.client.stats().drops, 1);
}

#[test]
fn an_empty_body_is_complete_at_its_header_in_every_direction() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    let outcomes = rig.pipeline(
        publisher,
        [to_q(""), Message::to_queue("nowhere", ""), to_q("")],
    );
    assert_eq!(reason(&outcomes[1]), &Reason::Unroutable);
    assert_eq!(rig.finish(ops::get("q")).unwrap().unwrap().body(), b"");
    let mut consumer = rig.consume("q");
    assert_eq!(rig.drain(&mut consumer), [""]);
}

#[test]
fn a_consumer_that_fills_up_again_before_the_timers_run_does_not_spin_the_driver() {
    let mut rig = Rig::with(|config| {
        config.pause_reads = true;
        config.limits.max_no_ack_buffer = 1;
    });
    let mut consumer = rig.consume(Consume::queue("q").ack_mode(AckMode::NoAck));
    rig.take_over();
    rig.feed(delivery(1, b"a"));
    assert!(!rig.client.wants_read());
    assert_eq!(rig.receive(&mut consumer).0, "a");

    let inbound = &mut rig.wire.as_mut().unwrap().inbound;
    inbound.push(&delivery(2, b"b"));
    rig.client.handle_read(rig.now, inbound);
    rig.pass(secs(60));
    assert_eq!(
        (rig.receive(&mut consumer).0, rig.dials.len()),
        ("b".into(), 1)
    );
}

#[test]
fn deliveries_that_a_reader_took_in_a_batch_share_the_fate_of_their_channel() {
    let endings: [fn(&mut Rig); 2] = [Rig::close_channels, |rig| rig.cut(Net::Broker)];
    for end in endings {
        let mut rig = Rig::connected();
        let mut consumer = rig.consume(Consume::queue("q").prefetch(10));
        rig.put("q", &["a", "b", "c"]);
        let _first = rig.receive(&mut consumer);
        let _second = consumer.next_buffered().expect("a batch");
        end(&mut rig);
        rig.run();
        assert!(consumer.next_buffered().is_none());
        assert_eq!(rig.drain(&mut consumer), ["a", "b", "c"]);
    }
}

#[test]
fn a_batch_outlives_its_exclusive_queue() {
    let mut rig = Rig::connected();
    rig.finish(ops::declare(Queue::exclusive("mine"))).unwrap();
    let mut consumer = rig.consume(Consume::queue("mine").prefetch(10));
    rig.put("mine", &["a", "b", "c"]);
    let _first = rig.receive(&mut consumer);
    rig.put("mine", &["d"]);
    rig.cut(Net::Broker);
    rig.run();
    assert_eq!(rig.drain(&mut consumer), ["b", "c", "d"]);
}
