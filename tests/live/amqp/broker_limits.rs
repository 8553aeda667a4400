//! Limits that the broker does not announce, and enforces by closing the connection.

use exuvia_runtime::amqp::*;
use exuvia_tests::{RabbitMq, wait_until};

use super::steps::*;

#[test]
fn a_channel_over_the_user_limit_fails_alone() {
    let (broker, user) = (RabbitMq::shared(), unique("user"));
    broker.add_user(&user, "secret");
    broker.ctl(&["set_user_limits", &user, r#"{"max-channels": 2}"#]);
    let queue = declared(&direct(), Queue::quorum);
    let mut settings = config(&format!("amqp://{user}:secret@127.0.0.1:{}", broker.port()));
    let client = connect(settings.clone());
    let (mut consumer, publisher) = (
        consume(&client, Consume::queue(&queue).prefetch(1)),
        client.publisher(),
    );
    publisher.publish(numbered(&queue, 0)).wait().unwrap();
    assert_eq!(take(&mut consumer, 1), [0]);
    wait_for_channel_count(broker, &user, 2);

    settings.publish.gate = millis(3000);
    let excess = client.publisher_with(settings.publish);
    let error = excess.publish(numbered(&queue, 99)).wait().unwrap_err();
    assert!(matches!(error.reason(), Reason::NotSent(_)), "{error}");
    assert!(error.to_string().contains("channels"), "{error}");
    let reconnect_count = client.stats().reconnects;
    assert!(reconnect_count <= 2, "{reconnect_count} reconnects");

    drop(excess);
    publisher.publish(numbered(&queue, 1)).wait().unwrap();
    // The ack of the first message may have been lost with the connection.
    while take(&mut consumer, 1) != [1] {}
}

/// The broker counts a user's channels in the background.
fn wait_for_channel_count(broker: &RabbitMq, user: &str, expected: usize) {
    wait_until("the channel count", || {
        let users = broker.ctl(&["list_channels", "user"]);
        users.lines().filter(|line| *line == user).count() == expected
    });
}

#[test]
fn a_consumer_works_where_a_channel_allows_only_one() {
    if !RabbitMq::shared().needs_version(3, 13) {
        return;
    }
    let broker = RabbitMq::builder()
        .config("consumer_max_per_channel = 1")
        .start();
    let client = connect(config(&broker.url()));
    let queue = declared(&client, Queue::quorum);
    fill(&client, &queue, 0..100);
    let mut consumer = consume(&client, &queue);
    let mut numbers = std::collections::BTreeSet::new();
    while numbers.len() < 100 {
        let delivery = next(&mut consumer);
        numbers.insert(number(&delivery));
        // The one reconnect makes a delivery stale.
        let _ = delivery.ack();
    }
    assert_eq!(client.stats().reconnects, 1);
    client.close().wait().unwrap();
}
