//! Consumers' options, and the ways to settle a delivery.

use exuvia_runtime::amqp::*;
use exuvia_tests::wait_until;

use super::steps::*;

fn holding(count: u64) -> (Client, String) {
    let client = direct();
    let queue = declared(&client, Queue::durable);
    fill(&client, &queue, 0..count);
    (client, queue)
}

#[test]
fn the_prefetch_limits_what_is_unsettled_and_acks_may_come_in_any_order() {
    let (client, queue) = holding(10);
    let mut consumer = consume(&client, Consume::queue(&queue).prefetch(4));
    let [first, second, third, fourth] = [(); 4].map(|()| next(&mut consumer));
    await_counts(&client, &queue, 6, 1);
    fourth.ack().unwrap();
    second.ack().unwrap();
    await_counts(&client, &queue, 4, 1);
    first.ack().unwrap();
    client.close().wait().unwrap();
    assert_eq!(third.ack(), Err(Stale));

    let other = direct();
    await_counts(&other, &queue, 7, 0);
    let mut left = contents(&other, &queue);
    left.sort_unstable();
    assert_eq!(left, [2, 4, 5, 6, 7, 8, 9]);
}

#[test]
fn a_requeued_recovered_or_dropped_delivery_comes_again_and_a_rejected_one_does_not() {
    let (client, queue) = holding(1);
    let (mut events, mut consumer) = (client.events(), consume(&client, &queue));
    let first = next(&mut consumer);
    assert!(!first.is_redelivered());
    first.requeue().unwrap();
    next(&mut consumer).reject_and_requeue().unwrap();
    drop(next(&mut consumer));
    await_event!(&mut events, Event::Abandoned(1));
    let _held = next(&mut consumer);
    consumer.recover().wait().unwrap();
    let last = next(&mut consumer);
    assert!(last.is_redelivered() && number(&last) == 0);
    last.reject().unwrap();
    consumer.recover().wait().unwrap();
    fill(&client, &queue, 1..2);
    assert_eq!(take(&mut consumer, 1), [1]);
}

#[test]
fn a_cancelled_consumer_yields_what_has_arrived_and_a_dropped_one_gives_it_back() {
    let (client, queue) = holding(6);
    let mut consumer = consume(&client, Consume::queue(&queue).prefetch(2));
    await_counts(&client, &queue, 4, 1);
    consumer.cancel().wait().unwrap();
    let arrived = consumer.blocking().map(|it| number(&acked(it.unwrap())));
    assert_eq!(Vec::from_iter(arrived), [0, 1]);

    let mut consumer = consume(&client, &queue);
    let held = next(&mut consumer);
    drop(consumer);
    await_counts(&client, &queue, 3, 0);
    held.ack().unwrap();
    assert_eq!(contents(&client, &queue), [3, 4, 5]);
}

#[test]
fn automatic_acks_cover_what_was_handed_over_and_no_ack_covers_everything() {
    for (mode, left) in [(AckMode::OnHandOver, 3), (AckMode::NoAck, 0)] {
        let (client, queue) = holding(5);
        let mut consumer = consume(&client, Consume::queue(&queue).ack_mode(mode));
        assert_eq!([(); 2].map(|()| number(&next(&mut consumer))), [0, 1]);
        await_counts(&client, &queue, 0, 1);
        client.close().wait().unwrap();
        await_counts(&direct(), &queue, left, 0);
    }
}

#[test]
fn a_full_no_ack_consumer_counts_what_it_drops() {
    let (_proxy, client) = proxied(|config| config.limits.max_no_ack_buffer = 4096);
    let queue = declared(&client, Queue::exclusive);
    let mut consumer = consume(&client, Consume::queue(&queue).ack_mode(AckMode::NoAck));
    fill(&client, &queue, 0..100);
    wait_until("every delivery", || client.stats().messages_received == 100);
    let mut kept = 0;
    let dropped = consumer.blocking().find_map(|item| match item {
        Err(ConsumeError::Dropped(count)) => Some(count),
        item => {
            assert_eq!(number(&item.unwrap()), kept);
            kept += 1;
            None
        }
    });
    assert_eq!(
        (dropped, client.stats().drops),
        (Some(100 - kept), 100 - kept)
    );
}

#[test]
fn an_oversize_delivery_is_skipped_and_can_be_rejected() {
    let (proxy, client) = proxied(|config| config.limits.max_message = 1000);
    let queue = declared(&client, Queue::exclusive);
    publish(&client, Message::to_queue(&queue, vec![0; 300_000])).unwrap();
    fill(&client, &queue, 0..1);
    let mut consumer = consume(&client, Consume::queue(&queue).prefetch(1));
    let Some(Err(ConsumeError::TooLarge {
        size: 300_000,
        delivery,
    })) = block_on(consumer.next())
    else {
        panic!("it was not skipped");
    };
    delivery.reject().unwrap();
    assert_eq!((take(&mut consumer, 1), proxy.accepted()), (vec![0], 1));
}

#[test]
fn a_consumer_that_cannot_start_gets_the_brokers_reason() {
    let (client, queue) = holding(0);
    assert_eq!(code(client.consume("missing").wait()), 404);
    let _only = consume(&client, Consume::queue(&queue).exclusive());
    assert_eq!(code(client.consume(&queue).wait()), 403);
}

#[test]
fn a_consumer_of_lower_priority_gets_only_the_overflow_under_its_own_tag() {
    let (proxy, client) = proxied(|_| {});
    let queue = declared(&client, Queue::exclusive);
    let mut low = consume(&client, Consume::queue(&queue).tag("the-understudy"));
    let mut high = consume(&client, Consume::queue(&queue).priority(5).prefetch(3));
    fill(&client, &queue, 0..5);
    assert_eq!(take(&mut low, 2), [3, 4]);
    assert_eq!(take(&mut high, 3), [0, 1, 2]);
    let heard = proxy.transcripts().remove(0).to_client;
    assert!(String::from_utf8_lossy(&heard).contains("the-understudy"));
}
