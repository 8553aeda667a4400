//! A stream's consumer never skips a message without saying so.

use std::ops::Range;

use exuvia_runtime::amqp::*;
use exuvia_tests::{RabbitMq, wait_for, wait_until};

use super::steps::*;

fn consume_from_first(client: &Client, stream: &str) -> Consumer {
    consume(client, Consume::queue(stream).start_at(StreamStart::First))
}

fn replace_stream(admin: &Client, stream: &str, numbers: Range<u64>) {
    admin.delete_queue(stream, DeleteIf::Always).wait().unwrap();
    admin.declare(Queue::stream(stream)).wait().unwrap();
    fill(admin, stream, numbers);
}

#[test]
fn a_stream_that_is_replaced_under_a_consumer_is_read_from_its_start() {
    let (admin, client) = (direct(), direct());
    let stream = declared(&admin, Queue::stream);
    let (mut consumer, mut events) = (consume_from_first(&client, &stream), client.events());
    fill(&admin, &stream, 0..20);
    take(&mut consumer, 20);
    replace_stream(&admin, &stream, 100..130);
    assert_eq!(take(&mut consumer, 30), Vec::from_iter(100..130));
    await_event!(&mut events, event if event.to_string().contains("was deleted"));
}

#[test]
fn a_stream_that_is_replaced_during_an_outage_is_read_from_its_start() {
    let (admin, (proxy, client)) = (direct(), proxied(|_| {}));
    // Longer with other messages, longer with equal ones, shorter, and empty at the reconnect.
    for numbers in [100..130, 0..30, 100..105, 100..100] {
        let stream = declared(&admin, Queue::stream);
        let mut consumer = consume_from_first(&client, &stream);
        fill(&admin, &stream, 0..20);
        take(&mut consumer, 20);
        recover_from(&client, || {
            proxy.outage();
            // The broker's latency limits how closely the age of a young stream can be known.
            std::thread::sleep(millis(1000));
            replace_stream(&admin, &stream, numbers.clone());
            proxy.heal();
        });
        if numbers.is_empty() {
            wait_until("the consumer", || has_sent(&proxy, stream.as_bytes()));
        }
        fill(&admin, &stream, numbers.end..numbers.end + 1);
        let expected = Vec::from_iter(numbers.start..=numbers.end);
        assert_eq!(take(&mut consumer, expected.len()), expected);
    }
}

#[test]
fn a_stream_that_the_client_has_not_declared_is_resumed_before_its_first_message() {
    let (admin, (proxy, client)) = (direct(), proxied(|_| {}));
    let stream = declared(&admin, Queue::stream);
    let mut consumer = consume(&client, &stream);
    recover_from(&client, || {
        proxy.outage();
        fill(&admin, &stream, 0..5);
        proxy.heal();
    });
    fill(&admin, &stream, 5..6);
    assert_eq!(take(&mut consumer, 6), Vec::from_iter(0..6));
}

#[test]
fn messages_that_were_copied_from_a_stream_do_not_make_a_queue_one() {
    let (admin, (proxy, client)) = (direct(), proxied(|_| {}));
    let queue = declared(&admin, |name| Queue::classic(name).auto_delete());
    let copies = (0..50).map(|number| numbered(&queue, number).with_header("x-stream-offset", 7));
    assert!(
        pipeline(&admin.publisher(), copies)
            .iter()
            .all(Result::is_ok)
    );
    let mut consumer = consume(&client, &queue);
    next(&mut consumer).requeue().unwrap();
    let mut numbers = take(&mut consumer, 50);
    numbers.sort_unstable();
    assert_eq!((numbers, proxy.accepted()), (Vec::from_iter(0..50), 1));
}

#[test]
fn messages_that_retention_removes_during_an_outage_are_reported() {
    let (admin, (proxy, client)) = (direct(), proxied(|_| {}));
    let stream = declared(&admin, |name| {
        let stream = Queue::stream(name).max_bytes(20_000);
        stream.argument("x-stream-max-segment-size-bytes", 1000)
    });
    let mut consumer = consume_from_first(&client, &stream);
    fill(&admin, &stream, 0..1);
    take(&mut consumer, 1);
    let get_first_offset = || take(&mut consume_from_first(&admin, &stream), 1)[0];
    let mut count = 1;
    recover_from(&client, || {
        proxy.outage();
        wait_until("the retention", || {
            fill(&admin, &stream, count..count + 20);
            count += 20;
            get_first_offset() > 1
        });
        proxy.heal();
    });
    let error = block_on(consumer.next()).unwrap().unwrap_err();
    let first = acked(next(&mut consumer)).stream_offset().unwrap();
    assert!(
        error.to_string().contains(&format!("1..{first}")),
        "{error}"
    );
}

#[test]
fn the_start_of_a_segment_is_no_gap() {
    let client = direct();
    let stream = declared(&client, |name| {
        Queue::stream(name).argument("x-stream-max-segment-size-bytes", 1000)
    });
    (0..40).for_each(|number| fill(&client, &stream, number..number + 1));
    let mut consumer = consume_from_first(&client, &stream);
    assert_eq!(take(&mut consumer, 40), Vec::from_iter(0..40));
    let mut events = client.events();
    assert!(
        std::iter::from_fn(|| events.try_next())
            .all(|event| !event.to_string().contains("offsets"))
    );
}

#[test]
fn a_delivery_that_is_held_or_dropped_is_not_lost_to_a_reconnect() {
    let client = direct();
    let stream = declared(&client, Queue::stream);
    fill(&client, &stream, 0..2);
    let mut consumer = consume_from_first(&client, &stream);
    let [held, dropped] = [(); 2].map(|()| next(&mut consumer));
    recover_from(&client, || client.reconnect());
    assert!(held.is_live());
    held.ack().unwrap();
    drop(dropped);
    let again = acked(next(&mut consumer));
    assert_eq!((number(&again), again.is_redelivered()), (1, true));
}

#[test]
fn a_consumer_moves_to_a_node_that_has_a_replica_and_keeps_its_position() {
    let [with_replica, without_replica, _third] = &RabbitMq::builder().cluster();
    let admin = connect(config(&with_replica.url()));
    let stream = declared(&admin, |name| {
        Queue::stream(name).argument("x-initial-cluster-size", 1)
    });
    fill(&admin, &stream, 0..3);

    let urls = [without_replica.url(), with_replica.url()].join(",");
    // Until a node has heard of a new stream, it closes the connection of a consumer.
    let (client, mut consumer) = wait_for("a consumer", || {
        let client = connect(config(&urls));
        let spec = Consume::queue(&stream).start_at(StreamStart::First);
        let consumer = client.consume(spec).wait().ok()?;
        Some((client, consumer))
    });
    assert_eq!(take(&mut consumer, 3), [0, 1, 2]);

    // The next server in the list is the one without a replica.
    let mut events = client.events();
    while events.try_next().is_some() {}
    client.reconnect();
    await_event!(&mut events, Event::RestoreFailed { .. });
    fill(&admin, &stream, 3..6);
    assert_eq!(take(&mut consumer, 3), [3, 4, 5]);
}

#[test]
fn a_consumer_keeps_its_position_when_the_leader_restarts_and_its_own_node_dies() {
    let [mut leader, mut follower, survivor] = RabbitMq::builder().cluster();
    let stream = declared(&connect(config(&leader.url())), Queue::stream);
    let admin = connect(config(&survivor.url()));
    let append = |number| {
        wait_until("a confirm", || {
            publish(&admin, numbered(&stream, number)).is_ok()
        });
    };
    let urls = [follower.url(), survivor.url()].join(",");
    let (client, mut consumer) = wait_for("a consumer", || {
        let client = connect(config(&urls));
        let spec = Consume::queue(&stream).start_at(StreamStart::First);
        let consumer = client.consume(spec).wait().ok()?;
        Some((client, consumer))
    });
    // A publish may be stored twice, so it is the offsets that must rise.
    let mut offsets = Vec::new();
    let mut read_through = |last| loop {
        let message = acked(next(&mut consumer));
        offsets.extend(message.stream_offset());
        match number(&message) {
            number if number == last => break,
            number => assert_eq!(number + 1, last),
        }
    };
    for step in 0..3 {
        match step {
            1 => leader.restart(),
            2 => follower.kill(),
            _ => {}
        }
        append(step);
        read_through(step);
    }
    assert!(
        offsets.is_sorted_by(|left, right| left < right),
        "{offsets:?}"
    );
    let mut events = client.events();
    assert!(
        std::iter::from_fn(|| events.try_next())
            .all(|event| !matches!(event, Event::StreamReset(_)))
    );
}
