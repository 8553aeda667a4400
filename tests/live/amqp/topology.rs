//! Each method on queues, exchanges and bindings, and the effect of each builder option.

use std::time::Duration;

use exuvia_runtime::amqp::*;
use exuvia_tests::{RabbitMq, wait_until};

use super::steps::*;

/// Declares a queue that dead-letters to another, and gives both names.
fn with_dead_letters(client: &Client, build: impl FnOnce(String) -> Queue) -> (String, String) {
    let dead = declared(client, Queue::durable);
    (
        declared(client, |name| build(name).dead_letter_to_queue(&dead)),
        dead,
    )
}

/// The number and the latest cause of death of a queue's next message.
fn next_death(client: &Client, dead: &str) -> (u64, String) {
    let message = acked(get(client, dead));
    (
        number(&message),
        message.deaths().next().unwrap().reason.to_owned(),
    )
}

#[test]
fn a_queue_is_inspected_purged_and_deleted_on_conditions() {
    let (proxy, client) = proxied(|_| {});
    let queue = declared(&client, Queue::classic);
    let delete = |when| client.delete_queue(&queue, when).wait();
    fill(&client, &queue, 0..3);
    assert_eq!(
        client
            .declare(Queue::classic(&queue))
            .wait()
            .unwrap()
            .messages,
        3
    );
    assert_eq!(code(client.declare(Queue::quorum(&queue)).wait()), 406);
    assert_eq!(code(delete(DeleteIf::Empty)), 406);
    assert_eq!(code(delete(DeleteIf::UnusedAndEmpty)), 406);
    assert_eq!(client.purge(&queue).wait().unwrap(), 3);
    let consumer = consume(&client, &queue);
    assert_eq!(code(delete(DeleteIf::Unused)), 406);
    consumer.cancel().wait().unwrap();
    fill(&client, &queue, 0..2);
    assert_eq!(delete(DeleteIf::Unused).unwrap(), 2);
    assert_eq!(code(client.inspect_queue(&queue).wait()), 404);
    assert_eq!(proxy.accepted(), 1);
}

#[test]
fn each_kind_of_exchange_routes_in_its_own_way() {
    let client = direct();
    let queue = declared(&client, Queue::exclusive);
    let wanted = Table::new().with("x-match", "all").with("size", "large");
    for (kind, routed) in [
        (
            Exchange::direct as fn(String) -> Exchange,
            [true, false, false],
        ),
        (Exchange::topic, [true, true, false]),
        (Exchange::fanout, [true, true, true]),
        (Exchange::headers, [false, false, true]),
    ] {
        let exchange = declared(&client, kind);
        let binding = Binding::queue(&queue, &exchange)
            .key("a.*")
            .arguments(&wanted);
        client.declare(binding.clone()).wait().unwrap();
        let messages = [("a.*", "small"), ("a.b", "small"), ("b", "large")]
            .map(|(key, size)| Message::to(&exchange, key, "").with_header("size", size));
        assert_eq!(
            messages.clone().map(|it| publish(&client, it).is_ok()),
            routed
        );

        assert_eq!(
            code(client.delete_exchange(&exchange, DeleteIf::Unused).wait()),
            406
        );
        client.unbind(binding).wait().unwrap();
        assert_eq!(messages.map(|it| publish(&client, it).is_ok()), [false; 3]);
        client.inspect_exchange(&exchange).wait().unwrap();
        client
            .delete_exchange(&exchange, DeleteIf::Unused)
            .wait()
            .unwrap();
        assert_eq!(code(client.inspect_exchange(&exchange).wait()), 404);
    }
}

#[test]
fn an_internal_exchange_is_reached_through_a_binding_or_as_an_alternate() {
    let client = direct();
    let queue = declared(&client, Queue::exclusive);
    let inner = declared(&client, |name| Exchange::of_kind("fanout", name).internal());
    bind(&client, &queue, &inner, "");
    let direct_to_it = publish(&client, Message::to(&inner, "", "0"));
    assert!(matches!(direct_to_it, Err(Reason::Refused(error)) if error.code == 403));

    let outer = declared(&client, Exchange::direct);
    let binding = Binding::exchange(&inner, &outer).key("in");
    client.declare(binding.clone()).wait().unwrap();
    publish(&client, Message::to(&outer, "in", "1")).unwrap();
    client.unbind(binding).wait().unwrap();
    assert_eq!(
        publish(&client, Message::to(&outer, "in", "2")),
        Err(Reason::Unroutable)
    );

    let unbound = declared(&client, |name| {
        Exchange::direct(name).alternate_exchange(&inner)
    });
    publish(&client, Message::to(&unbound, "any", "3")).unwrap();
    assert_eq!(contents(&client, &queue), [1, 3]);
}

#[test]
fn exclusive_auto_delete_and_expiring_things_go_by_themselves_and_stay_gone() {
    let (other, client) = (direct(), direct());
    let exclusive = declared(&client, Queue::exclusive);
    assert_eq!(code(other.inspect_queue(&exclusive).wait()), 405);
    let queue = declared(&client, |name| Queue::durable(name).auto_delete());
    let exchange = declared(&client, |name| Exchange::fanout(name).auto_delete());
    bind(&client, &queue, &exchange, "");
    consume(&client, &queue).cancel().wait().unwrap();
    let is_gone =
        |result: Result<(), Error>| matches!(result, Err(Error::Broker(it)) if it.code == 404);
    let queue_is_gone = |name: &str| is_gone(other.inspect_queue(name).wait().map(drop));
    wait_until("the exchange to go", || {
        is_gone(other.inspect_exchange(&exchange).wait())
    });
    recover_from(&client, || client.reconnect());
    assert!(queue_is_gone(&queue) && is_gone(other.inspect_exchange(&exchange).wait()));

    let expiring = declared(&client, |name| Queue::durable(name).expires(millis(100)));
    // A publish does not count as use, whereas a passive declare would.
    wait_until("the expiry", || {
        publish(&other, numbered(&expiring, 0)) == Err(Reason::Unroutable)
    });
    client.close().wait().unwrap();
    wait_until("the exclusive queue to go", || queue_is_gone(&exclusive));
}

#[test]
fn a_transient_queue_is_declared_or_refused_with_the_brokers_reason() {
    let client = direct();
    let name = unique("transient");
    let outcome = client.declare(Queue::durable(&name).transient()).wait();
    if RabbitMq::shared().allows_transient_queues() {
        outcome.unwrap();
        assert_eq!(code(client.declare(Queue::durable(name)).wait()), 406);
    } else {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains("transient_nonexcl_queues"), "{error}");
    }
    let queue = declared(&client, Queue::exclusive);
    publish(&client, numbered(&queue, 0)).unwrap();
    assert!(client.stats().reconnects <= 2);
}

#[test]
fn messages_expire_by_their_queue_or_their_own_property() {
    let client = direct();
    let (queue, dead) =
        with_dead_letters(&client, |name| Queue::durable(name).message_ttl(millis(1)));
    fill(&client, &queue, 0..1);
    assert_eq!(next_death(&client, &dead), (0, "expired".into()));
    let (queue, dead) = with_dead_letters(&client, Queue::durable);
    let brief = Properties::new().expiration(millis(1));
    publish(&client, numbered(&queue, 1).with_properties(&brief)).unwrap();
    assert_eq!(next_death(&client, &dead), (1, "expired".into()));
}

#[test]
fn a_full_queue_does_what_its_overflow_says() {
    let client = direct();
    let by_count = |name| Queue::classic(name).max_length(2);
    let by_size = |name| Queue::classic(name).max_bytes(2);
    for limited in [by_count as fn(String) -> Queue, by_size] {
        for (overflow, outcome, kept, died) in [
            (Overflow::DropHead, Ok(()), [1, 2], Some(0)),
            (Overflow::RejectPublish, Err(Reason::Nacked), [0, 1], None),
            (
                Overflow::RejectPublishAndDeadLetter,
                Err(Reason::Nacked),
                [0, 1],
                Some(2),
            ),
        ] {
            let (queue, dead) = with_dead_letters(&client, |name| limited(name).overflow(overflow));
            fill(&client, &queue, 0..2);
            assert_eq!(publish(&client, numbered(&queue, 2)).map(drop), outcome);
            assert_eq!(contents(&client, &queue), kept);
            match died {
                Some(number) => assert_eq!(next_death(&client, &dead), (number, "maxlen".into())),
                None => assert!(contents(&client, &dead).is_empty()),
            }
        }
    }
}

#[test]
fn a_rejected_message_carries_its_history() {
    let client = direct();
    let (dead, exchange) = (
        declared(&client, Queue::exclusive),
        declared(&client, Exchange::direct),
    );
    let queue = declared(&client, |name| {
        Queue::durable(name)
            .dead_letter_exchange(&exchange)
            .dead_letter_routing_key("dead")
    });
    bind(&client, &dead, &exchange, "dead");
    bind(&client, &queue, &exchange, "alive");
    publish(&client, Message::to(&exchange, "alive", "")).unwrap();
    let alive = get(&client, &queue);
    assert_eq!(alive.deaths().count(), 0);
    alive.reject().unwrap();

    let message = acked(get(&client, &dead));
    assert_eq!(
        (message.exchange(), message.routing_key()),
        (exchange.as_bytes(), &b"dead"[..])
    );
    let [death] = Vec::from_iter(message.deaths())[..] else {
        panic!("not one death");
    };
    assert_eq!(
        (death.queue, death.reason, death.count),
        (&*queue, "rejected", 1)
    );
    assert!(death.exchange == exchange && death.time > 0 && death.routing_keys().eq([b"alive"]));
}

#[test]
fn a_quorum_queue_counts_deliveries_up_to_its_limit() {
    let client = direct();
    let (queue, dead) = with_dead_letters(&client, |name| Queue::quorum(name).delivery_limit(2));
    fill(&client, &queue, 0..1);
    let mut consumer = consume(&client, &queue);
    for count in 0..=2 {
        let delivery = next(&mut consumer);
        assert_eq!(delivery.delivery_count(), count);
        delivery.reject_and_requeue().unwrap();
    }
    assert_eq!(next_death(&client, &dead), (0, "delivery_limit".into()));
}

#[test]
fn a_priority_queue_hands_over_the_most_urgent_first() {
    let client = direct();
    let queue = declared(&client, |name| Queue::classic(name).max_priority(5));
    for priority in [1, 5, 3] {
        let message = numbered(&queue, priority.into());
        publish(
            &client,
            message.edit_properties(|it| it.priority = Some(priority)),
        )
        .unwrap();
    }
    assert_eq!(contents(&client, &queue), [5, 3, 1]);
}

#[test]
fn a_single_active_consumer_gets_everything_until_it_leaves() {
    let client = direct();
    let queue = declared(&client, |name| {
        Queue::durable(name).single_active_consumer()
    });
    let [mut active, mut standby] = [(); 2].map(|()| consume(&client, &queue));
    fill(&client, &queue, 0..4);
    assert_eq!(take(&mut active, 4), [0, 1, 2, 3]);
    active.cancel().wait().unwrap();
    fill(&client, &queue, 4..5);
    assert_eq!(take(&mut standby, 1), [4]);
}

#[test]
fn a_stream_keeps_only_as_much_as_its_limits_say() {
    let client = direct();
    let by_age = |name| Queue::stream(name).max_age(Duration::from_secs(1));
    let by_size = |name| Queue::stream(name).max_bytes(1000);
    for limited in [by_age as fn(String) -> Queue, by_size] {
        let small_segments = Table::new().with("x-stream-max-segment-size-bytes", 500);
        let stream = declared(&client, |name| limited(name).arguments(&small_segments));
        wait_until("the oldest message to go", || {
            publish(&client, Message::to_queue(&stream, vec![0; 600])).unwrap();
            first_offset(&stream) > Some(0)
        });
    }
}

/// A reader that starts while RabbitMQ drops a segment can be put at the wrong place in the next.
/// It then crashes its connection or gets nothing, so it has one of its own and little patience.
fn first_offset(stream: &str) -> Option<u64> {
    let client = direct();
    block_on(async {
        let from_first = Consume::queue(stream).start_at(StreamStart::First);
        let mut reader = client.consume(from_first).await.ok()?;
        let first = tokio::time::timeout(Duration::from_secs(2), reader.next()).await;
        first.ok()??.ok()?.stream_offset()
    })
}
