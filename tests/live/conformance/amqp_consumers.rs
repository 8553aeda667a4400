//! How the in-memory AMQP broker and RabbitMQ both serve consumers.

use exuvia_runtime::amqp::*;
use exuvia_tests::{RabbitMq, wait_until};

use super::amqp::assert_refused;
use crate::amqp::steps::*;

on_both! {
    in_memory: exuvia_testkit::amqp::Broker::new(),
    real: RabbitMq::shared(),
    the_prefetch_holds_and_consumers_take_turns,
    what_is_unsettled_returns_to_its_place,
    a_quorum_queue_counts_redeliveries,
    queues_and_exchanges_end_with_their_users,
    deleting_a_queue_cancels_its_consumer,
    a_higher_priority_consumer_is_served_first,
    invalid_arguments_have_the_same_errors,
    a_standby_is_activated_at_the_cancel,
    a_standby_receives_requeued_messages_first,
    a_quorum_queue_ranks_standbys_by_priority_and_prefetch,
    a_quorum_queue_redelivers_in_the_order_of_return,
}

on_both! {
    in_memory: {
        let mut broker = exuvia_testkit::amqp::Broker::new();
        broker.config_mut().consumer_timeout = Some(millis(500));
        broker
    },
    real: RabbitMq::builder()
        .advanced_config("[{rabbit, [{consumer_timeout, 500}, {channel_tick_interval, 100}]}].")
        .start(),
    a_consumer_timeout_closes_the_channel,
}

const QUEUE_TYPES: [fn(String) -> Queue; 2] = [Queue::durable, Queue::quorum];

/// Whether the broker announces at least this version.
fn has_version(client: &Client, major: u32, minor: u32) -> bool {
    let version = client.server_info().unwrap().version;
    let numbers = version.split('.').map(|part| part.parse::<u32>().unwrap());
    numbers.take(2).ge([major, minor])
}

fn the_prefetch_holds_and_consumers_take_turns(url: &str) {
    let client = connect(config(url));
    let queue = declared(&client, Queue::exclusive);
    let [mut first, mut second] =
        [(); 2].map(|()| consume(&client, Consume::queue(&queue).prefetch(2)));
    fill(&client, &queue, 0..7);
    await_counts(&client, &queue, 3, 2);
    assert_eq!(take(&mut first, 5), [0, 2, 4, 5, 6]);
    assert_eq!(take(&mut second, 2), [1, 3]);
}

fn what_is_unsettled_returns_to_its_place(url: &str) {
    let (client, leaving) = (connect(config(url)), connect(config(url)));
    let queue = declared(&client, Queue::durable);
    fill(&client, &queue, 0..6);
    let [unsettled, acknowledged, rejected, requeued] = [(); 4].map(|()| get(&leaving, &queue));
    acknowledged.ack().unwrap();
    rejected.reject().unwrap();
    requeued.requeue().unwrap();
    await_counts(&client, &queue, 3, 0);
    leaving.close().wait().unwrap();
    drop(unsettled);
    await_counts(&client, &queue, 4, 0);
    let left = [(); 4]
        .map(|()| acked(get(&client, &queue)))
        .map(|it| (number(&it), it.is_redelivered()));
    assert_eq!(left, [(0, true), (3, true), (4, false), (5, false)]);
}

fn a_quorum_queue_counts_redeliveries(url: &str) {
    let client = connect(config(url));
    let queue = declared(&client, Queue::quorum);
    fill(&client, &queue, 0..1);
    let mut consumer = consume(&client, &queue);
    for count in 0..3 {
        let delivery = next(&mut consumer);
        assert_eq!(
            (delivery.delivery_count(), delivery.is_redelivered()),
            (count, count > 0)
        );
        delivery.reject_and_requeue().unwrap();
    }
}

fn queues_and_exchanges_end_with_their_users(url: &str) {
    let (client, owner) = (connect(config(url)), connect(config(url)));
    let is_gone =
        |result: Result<(), Error>| matches!(result, Err(Error::Broker(it)) if it.code == 404);
    let queue = declared(&client, |name| Queue::durable(name).auto_delete());
    let exchange = declared(&client, |name| Exchange::fanout(name).auto_delete());
    bind(&client, &queue, &exchange, "");
    assert!(client.get(&queue).wait().unwrap().is_none());
    let consumers = [(); 2].map(|()| consume(&client, &queue));
    consumers[0].cancel().wait().unwrap();
    await_counts(&client, &queue, 0, 1);
    consumers[1].cancel().wait().unwrap();
    wait_until("the exchange to go", || {
        is_gone(client.inspect_exchange(&exchange).wait())
    });
    assert!(is_gone(client.inspect_queue(&queue).wait().map(drop)));

    let named = owner.declare(Queue::temporary()).wait().unwrap().name;
    assert!(
        named.starts_with("amq.gen-") && named.len() == 30,
        "{named}"
    );
    publish(&client, numbered(&named, 0)).unwrap();
    owner.close().wait().unwrap();
    wait_until("the queue to go", || {
        is_gone(client.inspect_queue(&named).wait().map(drop))
    });
}

fn deleting_a_queue_cancels_its_consumer(url: &str) {
    let (client, admin) = (connect(config(url)), connect(config(url)));
    let queue = declared(&admin, Queue::durable);
    let mut consumer = consume(&client, &queue);
    admin.delete_queue(&queue, DeleteIf::Always).wait().unwrap();
    await_event!(
        &mut client.events(),
        Event::Interrupted {
            error: Error::Cancelled,
            ..
        }
    );
    admin.declare(Queue::durable(&queue)).wait().unwrap();
    fill(&admin, &queue, 0..1);
    assert_eq!(take(&mut consumer, 1), [0]);
}

fn a_higher_priority_consumer_is_served_first(url: &str) {
    let client = connect(config(url));
    for build_queue in QUEUE_TYPES {
        let queue = declared(&client, build_queue);
        let [mut low, mut high] = [-1, 5].map(|priority| {
            consume(
                &client,
                Consume::queue(&queue).prefetch(2).priority(priority),
            )
        });
        fill(&client, &queue, 0..4);
        assert_eq!(take(&mut low, 2), [2, 3]);
        assert_eq!(take(&mut high, 2), [0, 1]);
    }
}

fn invalid_arguments_have_the_same_errors(url: &str) {
    let client = connect(config(url));
    let [classic, quorum] = QUEUE_TYPES
        .map(|build_queue| declared(&client, |name| build_queue(name).single_active_consumer()));
    let consume_with = |queue: &str, key: &str| {
        client
            .consume(Consume::queue(queue).argument(key, "first"))
            .wait()
    };
    assert_refused(
        consume_with("missing", "x-stream-offset"),
        404,
        "no queue 'missing'",
    );
    for (queue, queue_type) in [(&classic, "classic"), (&quorum, "quorum")] {
        let subject = format!("queue '{queue}' in vhost '/'");
        let expected = format!(
            "invalid arg 'x-stream-offset' for {subject} of queue type rabbit_{queue_type}_queue"
        );
        assert_refused(consume_with(queue, "x-stream-offset"), 406, &expected);
        let mut expected = format!("invalid arg 'x-priority' for {subject}: ");
        if has_version(&client, 4, 2) {
            expected += "\"expected integer, got longstr\"";
        }
        assert_refused(consume_with(queue, "x-priority"), 406, &expected);
    }

    let key = "x-single-active-consumer";
    let queue = || Queue::durable(&classic);
    for (declaration, expected) in [
        (
            queue(),
            "received none but current is the value 'true' of type 'bool'",
        ),
        (
            queue().argument(key, false),
            "received 'false' but current is 'true'",
        ),
        (
            queue().argument(key, "yes"),
            "received 'yes' but current is 'true'",
        ),
        (
            Queue::durable(unique("invalid")).argument(key, "yes"),
            "{unacceptable_type,longstr}",
        ),
    ] {
        assert_refused(client.declare(declaration).wait(), 406, expected);
    }
    let exclusive = Consume::queue(&classic).exclusive();
    assert_refused(client.consume(exclusive).wait(), 403, "in exclusive use");
    let queue_type = if has_version(&client, 4, 2) {
        "<<\"quorum\">>"
    } else {
        "quorum"
    };
    let expected = format!(
        "basic.get operations are not supported by {queue_type} queues with single active consumer"
    );
    let Err(ConsumeError::Failed(error)) = client.get(&quorum).wait() else {
        panic!("expected basic.get to fail");
    };
    assert_refused(Err::<(), _>(error), 405, &expected);
}

fn a_standby_is_activated_at_the_cancel(url: &str) {
    let client = connect(config(url));
    // A quorum queue omits standby consumers from its count.
    let cases = QUEUE_TYPES.into_iter().zip([2, 1]);
    // A classic queue of 3.10 delivers no backlog at the cancel, and the next publish crashes it.
    let skipped_count = usize::from(!has_version(&client, 4, 2));
    for (build_queue, consumer_count) in cases.skip(skipped_count) {
        let queue = declared(&client, |name| build_queue(name).single_active_consumer());
        // A client that has declared the queue would put the cancel off.
        let reader = connect(config(url));
        let [mut active, mut standby] =
            [(); 2].map(|()| consume(&reader, Consume::queue(&queue).prefetch(1)));
        fill(&client, &queue, 0..3);
        let unsettled = next(&mut active);
        await_counts(&client, &queue, 2, consumer_count);
        active.cancel().wait().unwrap();
        assert_eq!(take(&mut standby, 2), [1, 2]);
        assert_eq!(number(&acked(unsettled)), 0);
    }
}

fn a_standby_receives_requeued_messages_first(url: &str) {
    for build_queue in QUEUE_TYPES {
        let (client, leaving) = (connect(config(url)), connect(config(url)));
        let queue = declared(&client, |name| build_queue(name).single_active_consumer());
        let [mut active, mut standby] =
            [&leaving, &client].map(|owner| consume(owner, Consume::queue(&queue).prefetch(2)));
        fill(&client, &queue, 0..4);
        let _unsettled = [(); 2].map(|()| next(&mut active));
        leaving.close().wait().unwrap();
        let received = [(); 4]
            .map(|()| acked(next(&mut standby)))
            .map(|message| (number(&message), message.is_redelivered()));
        assert_eq!(received, [(0, true), (1, true), (2, false), (3, false)]);
    }
}

fn a_quorum_queue_ranks_standbys_by_priority_and_prefetch(url: &str) {
    let client = connect(config(url));
    let queue = declared(&client, |name| Queue::quorum(name).single_active_consumer());
    let start_consumer = |prefetch, priority| {
        consume(
            &client,
            Consume::queue(&queue).prefetch(prefetch).priority(priority),
        )
    };
    fill(&client, &queue, 0..2);
    let mut active = start_consumer(1, 0);
    let unsettled = next(&mut active);
    let [_older, mut larger] = [1, 2].map(|prefetch| start_consumer(prefetch, 1));
    await_counts(&client, &queue, 1, 1);
    unsettled.ack().unwrap();
    // RabbitMQ 3 never preempts the active consumer.
    let expected = if has_version(&client, 4, 0) {
        &mut larger
    } else {
        &mut active
    };
    assert_eq!(take(expected, 1), [1]);
}

fn a_quorum_queue_redelivers_in_the_order_of_return(url: &str) {
    let client = connect(config(url));
    let queue = declared(&client, Queue::quorum);
    fill(&client, &queue, 0..4);
    let [first, second, third] = [(); 3].map(|()| get(&client, &queue));
    for (delivery, ready_count) in [(third, 2), (first, 3), (second, 4)] {
        delivery.requeue().unwrap();
        // Each unsettled basic.get counts as a consumer.
        await_counts(&client, &queue, ready_count, 4 - ready_count);
    }
    // RabbitMQ 3 has no default delivery limit, and without one a message returns to the back.
    let expected = if has_version(&client, 4, 0) {
        [2, 0, 1, 3]
    } else {
        [3, 2, 0, 1]
    };
    assert_eq!(contents(&client, &queue), expected);
}

fn a_consumer_timeout_closes_the_channel(url: &str) {
    let client = connect(config(url));
    for build_queue in QUEUE_TYPES {
        let queue = declared(&client, build_queue);
        let mut events = client.events();
        let mut consumer = consume(&client, &queue);
        fill(&client, &queue, 0..1);
        let _unsettled = next(&mut consumer);
        let error = event(&mut events, |event| match event {
            Event::Interrupted { error, .. } => Some(error),
            _ => None,
        });
        let expected = "timed out. Timeout value used: 500 ms. This timeout value can be \
                        configured, see consumers doc guide to learn more";
        assert_refused(Err::<(), _>(error), 406, expected);
        assert!(acked(next(&mut consumer)).is_redelivered());
    }
}
