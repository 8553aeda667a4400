//! Stream queues: where a consumer starts, and where it resumes.

use std::time::{Duration, SystemTime};

use exuvia_runtime::amqp::*;

use super::steps::*;

/// Declares a stream in which each number has a chunk of its own.
fn stream_of(client: &Client, count: u64) -> String {
    let stream = declared(client, Queue::stream);
    (0..count).for_each(|number| fill(client, &stream, number..number + 1));
    stream
}

#[test]
fn a_consumer_starts_where_it_is_told_to() {
    let client = direct();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let stream = stream_of(&client, 5);
    let consumers = [
        (StreamStart::First, 0),
        (StreamStart::Last, 4),
        (StreamStart::Next, 5),
        (StreamStart::Offset(2), 2),
        (StreamStart::Timestamp(now - 10), 0),
        (StreamStart::Timestamp(now + 3600), 5),
        (StreamStart::Ago(Duration::from_secs(3600)), 0),
    ]
    .map(|(start, first)| {
        (
            consume(&client, Consume::queue(&stream).start_at(start)),
            start,
            first,
        )
    });
    fill(&client, &stream, 5..6);
    for (mut consumer, start, first) in consumers {
        let message = acked(next(&mut consumer));
        assert_eq!(
            (number(&message), message.stream_offset()),
            (first, Some(first)),
            "{start:?}"
        );
    }
}

#[test]
fn a_consumer_resumes_behind_the_last_message_handed_over_whoever_declared_the_stream() {
    let (admin, (proxy, client)) = (direct(), proxied(|_| {}));
    let [own, foreign] = [&client, &admin].map(|by| declared(by, Queue::stream));
    let from_first = |stream| Consume::queue(stream).start_at(StreamStart::First);
    for (stream, spec, first) in [
        (&own, from_first(&own), 0),
        (&foreign, from_first(&foreign), 0),
        (&foreign, Consume::queue(&foreign), 40),
        (
            &foreign,
            Consume::queue(&foreign).argument("x-stream-offset", 80),
            80,
        ),
    ] {
        let mut consumer = consume(&client, spec.prefetch(10));
        fill(&admin, stream, first..first + 30);
        let mut seen = take(&mut consumer, 13);
        let unsettled = next(&mut consumer);
        seen.push(number(&unsettled));
        recover_from(&client, || {
            proxy.outage();
            fill(&admin, stream, first + 30..first + 40);
            proxy.heal();
        });
        while seen.len() < 40 {
            // What had arrived before the loss may be handed over with a stale token.
            let delivery = next(&mut consumer);
            seen.push(number(&delivery));
            let _ = delivery.ack();
        }
        assert_eq!(seen, Vec::from_iter(first..first + 40));
    }
}

#[test]
fn a_consumer_that_has_seen_nothing_yet_does_not_skip_the_outage() {
    let (admin, (proxy, client)) = (direct(), proxied(|_| {}));
    let stream = declared(&admin, Queue::stream);
    let mut consumer = consume(&client, Consume::queue(&stream).start_at(StreamStart::Next));
    proxy.outage();
    fill(&admin, &stream, 0..3);
    recover_from(&client, || proxy.heal());
    assert_eq!(take(&mut consumer, 3), [0, 1, 2]);
}

#[test]
fn no_verdict_on_a_stream_delivery_closes_the_connection_or_stalls_the_consumer() {
    let (admin, (proxy, client)) = (direct(), proxied(|_| {}));
    let stream = stream_of(&admin, 5);
    let spec = Consume::queue(stream).argument("x-stream-offset", "first");
    let mut consumer = consume(&client, spec.prefetch(1));
    next(&mut consumer).requeue().unwrap();
    next(&mut consumer).reject().unwrap();
    next(&mut consumer).reject_and_requeue().unwrap();
    drop(next(&mut consumer));
    assert_eq!((take(&mut consumer, 2), proxy.accepted()), (vec![3, 4], 1));
}
