//! The adaptive prefetch and the end of a consumer, on real queues.

use std::collections::BTreeSet;
use std::process::Command;
use std::{env, thread};

use exuvia_runtime::amqp::*;
use exuvia_tests::{Process, RabbitMq, Scratch, wait_for, wait_until};

use super::steps::*;

/// A quorum queue with the delivery limit that RabbitMQ 4 has by default.
fn build_limited_queue(name: String) -> Queue {
    if RabbitMq::shared().version().0 >= 4 {
        return Queue::quorum(name);
    }
    Queue::quorum(name).delivery_limit(20)
}

/// The number of messages in a queue, once it has no consumers and holds none back.
fn count_messages(client: &Client, queue: &str) -> u32 {
    wait_for("the end of the consumers", || {
        let info = client.inspect_queue(queue).wait().unwrap();
        (info.consumers == 0).then_some(info.messages)
    })
}

#[test]
fn taking_one_message_for_each_connection_discards_none() {
    let admin = direct();
    let queue = declared(&admin, build_limited_queue);
    fill(&admin, &queue, 0..60);
    for _ in 0..25 {
        let reader = admin.sibling().wait().unwrap();
        take(&mut consume(&reader, &queue), 1);
        reader.close().wait().unwrap();
    }
    await_counts(&admin, &queue, 35, 0);
}

#[test]
fn a_crash_loop_discards_only_the_poison_message() {
    const CHILD_ARGUMENTS: &str = "EXUVIA_CRASHING_CONSUMER";
    const MESSAGE_COUNT: u64 = 400;
    if let Ok(arguments) = env::var(CHILD_ARGUMENTS) {
        let [url, queue, poison] = arguments.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{CHILD_ARGUMENTS} is malformed");
        };
        let client = connect(url.parse::<Config>().unwrap());
        for delivery in consume(&client, queue).blocking().map(Result::unwrap) {
            if delivery.body() == poison.as_bytes() {
                println!("crashing at delivery count {};", delivery.delivery_count());
                std::process::abort();
            }
            println!("handled {};", number(&delivery));
            delivery.ack().unwrap();
        }
        return;
    }

    let (admin, directory) = (direct(), Scratch::create());
    for poison in [0, 150, MESSAGE_COUNT - 1] {
        let queue = declared(&admin, build_limited_queue);
        fill(&admin, &queue, 0..MESSAGE_COUNT);
        let mut unhandled =
            BTreeSet::from_iter((0..MESSAGE_COUNT).filter(|other| *other != poison));
        let start_consumer = |poison: u64| {
            let mut command = Command::new(env::current_exe().unwrap());
            command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
            let url = RabbitMq::shared().url();
            command.env(CHILD_ARGUMENTS, format!("{url} {queue} {poison}"));
            Process::spawn(&mut command, &directory.path().join("log"))
        };
        let mut log = String::new();
        while !log.contains("crashing at delivery count 20;") {
            let child = start_consumer(poison);
            log = wait_for("a crash", || {
                Some(child.log()).filter(|log| log.contains("crashing") && log.ends_with(";\n"))
            });
            unhandled.retain(|number| !log.contains(&format!("handled {number};")));
            count_messages(&admin, &queue);
        }
        // What was handled without its ack arriving may be among the rest.
        wait_until("every other message", || {
            for number in contents(&admin, &queue) {
                assert_ne!(number, poison);
                unhandled.remove(&number);
            }
            unhandled.is_empty()
        });
    }
}

#[test]
fn the_prefetch_grows_without_reordering_or_redelivering() {
    let admin = direct();
    let queues: [fn(String) -> Queue; 4] = [
        Queue::quorum,
        |name| Queue::classic(name).auto_delete(),
        |name| Queue::quorum(name).single_active_consumer(),
        |name| Queue::classic(name).single_active_consumer(),
    ];
    for build_queue in queues {
        for reader in [admin.clone(), direct()] {
            let queue = declared(&admin, build_queue);
            fill(&admin, &queue, 0..1500);
            let mut consumer = consume(&reader, &queue);
            let mut numbers = take(&mut consumer, 700);
            let batch: Vec<_> = (0..256).map(|_| next(&mut consumer)).collect();
            assert!(!batch.iter().any(|delivery| delivery.is_redelivered()));
            numbers.extend(batch.into_iter().map(|delivery| number(&acked(delivery))));
            numbers.extend(take(&mut consumer, 1500 - numbers.len()));
            assert_eq!(numbers, Vec::from_iter(0..1500));
        }
    }
}

#[test]
fn a_dropped_delivery_outlasts_the_delivery_limit() {
    let mut settings = config(&RabbitMq::shared().url());
    settings.requeue_backoff.max = millis(1);
    let client = connect(settings);
    let queue = declared(&client, build_limited_queue);
    fill(&client, &queue, 0..1);
    let mut consumer = consume(&client, &queue);
    (0..30).for_each(|_| drop(next(&mut consumer)));
    assert_eq!(take(&mut consumer, 1), [0]);
}

#[test]
fn no_ack_is_lost_when_a_channel_closes() {
    const MESSAGE_COUNT: u64 = 200;
    /// Takes every message, and ends its consumer or not.
    type Reader = fn(&Client, &str) -> (Vec<Delivery>, Option<Consumer>);
    fn take_all(client: &Client, spec: Consume) -> (Vec<Delivery>, Option<Consumer>) {
        let mut consumer = consume(client, spec);
        let deliveries = (0..MESSAGE_COUNT).map(|_| next(&mut consumer)).collect();
        (deliveries, Some(consumer))
    }
    let readers: [Reader; 5] = [
        |client, queue| take_all(client, Consume::queue(queue)),
        |client, queue| take_all(client, Consume::queue(queue).prefetch(500)),
        |client, queue| (take_all(client, Consume::queue(queue)).0, None),
        |client, queue| {
            let (deliveries, consumer) = take_all(client, Consume::queue(queue));
            consumer.as_ref().unwrap().cancel().wait().unwrap();
            (deliveries, consumer)
        },
        |client, queue| {
            (
                (0..MESSAGE_COUNT).map(|_| get(client, queue)).collect(),
                None,
            )
        },
    ];
    let admin = direct();
    for read in readers {
        let (queue, client) = (declared(&admin, Queue::quorum), direct());
        fill(&admin, &queue, 0..MESSAGE_COUNT);
        let (mut deliveries, _consumer) = read(&client, &queue);
        // With the first one unsettled, each ack is a command of its own.
        let _unsettled = deliveries.remove(0);
        deliveries
            .into_iter()
            .for_each(|delivery| delivery.ack().unwrap());
        client.close().wait().unwrap();
        let remaining_count = wait_for("the unsettled message", || {
            Some(count_messages(&admin, &queue)).filter(|count| *count > 0)
        });
        assert_eq!(remaining_count, 1);
    }
}

#[test]
fn closing_under_a_running_consumer_keeps_the_order() {
    let admin = direct();
    let queue = declared(&admin, Queue::quorum);
    fill(&admin, &queue, 0..400);
    let mut numbers = Vec::new();
    for _ in 0..10 {
        let reader = admin.sibling().wait().unwrap();
        let mut consumer = consume(&reader, Consume::queue(&queue).prefetch(4));
        numbers.extend(take(&mut consumer, 30));
        reader.close().wait().unwrap();
        count_messages(&admin, &queue);
    }
    assert_eq!(numbers, Vec::from_iter(0..300));
}

#[test]
fn a_standby_continues_behind_a_delivery_that_outlives_its_consumer() {
    let admin = direct();
    for build_queue in [Queue::quorum, Queue::classic] {
        let queue = declared(&admin, |name| build_queue(name).single_active_consumer());
        let spec = Consume::queue(&queue).prefetch(40);
        let (mut active, mut standby) = (consume(&admin, spec.clone()), consume(&direct(), spec));
        fill(&admin, &queue, 0..100);
        let held: Vec<_> = (0..30).map(|_| next(&mut active)).collect();
        drop(active);
        // A call on the same connection gives a cancel the time to take effect.
        admin.inspect_queue(&queue).wait().unwrap();
        held.into_iter()
            .rev()
            .for_each(|delivery| delivery.ack().unwrap());
        assert_eq!(take(&mut standby, 70), Vec::from_iter(30..100));
    }
}
