//! Links that fall silent, and answers that come late.

use exuvia_runtime::amqp::*;
use exuvia_tests::Direction::ToClient;
use exuvia_tests::{Fault, wait_until};
use exuvia_tokio::amqp::proto::ops;

use super::steps::*;

#[test]
fn a_silent_link_is_found_although_publishes_go_out() {
    let (proxy, client) = proxied(|config| config.heartbeat = millis(1000));
    let (queue, publisher) = (declared(&client, Queue::durable), client.publisher());
    publisher.publish(numbered(&queue, 0)).wait().unwrap();
    proxy.inject(Fault::Silence);
    let mut count = 1;
    wait_until("the reconnect", || {
        drop(publisher.enqueue(numbered(&queue, count)).wait().unwrap());
        count += 1;
        client.stats().reconnects > 0
    });
    await_event!(
        &mut client.events(),
        Event::Disconnected { cause: Cause::Silent(span), .. } if span == millis(1750)
    );
    publisher.flush().wait().unwrap();
    assert_all_stored(&contents(&direct(), &queue), 0..count, 2);
}

#[test]
fn a_close_on_a_silent_link_ends_by_its_deadline_and_reports_what_is_unconfirmed() {
    let (proxy, client) = proxied(|config| config.close_timeout = millis(300));
    let (queue, publisher) = (declared(&client, Queue::exclusive), client.publisher());
    publisher.publish(numbered(&queue, 0)).wait().unwrap();
    proxy.inject(Fault::SilenceAfter(ToClient, 0));
    drop(
        publisher
            .enqueue(Message::to_queue(&queue, "on the wire"))
            .wait()
            .unwrap(),
    );
    wait_until("the publish", || has_sent(&proxy, b"on the wire"));
    drop(
        client
            .publisher()
            .enqueue(numbered(&queue, 2))
            .wait()
            .unwrap(),
    );

    let Err(Error::Unpublished(failures)) = block_on(client.close()) else {
        panic!("nothing was reported");
    };
    let reasons = Vec::from_iter(failures.errors.iter().map(PublishError::reason));
    assert_eq!(reasons.len(), 2);
    assert!(
        reasons.contains(&&Reason::Unknown(Halt::Closed)),
        "{reasons:?}"
    );
    assert!(
        reasons.contains(&&Reason::NotSent(Halt::Closed)),
        "{reasons:?}"
    );
}

#[test]
fn a_close_finds_a_silent_link_before_a_distant_deadline() {
    let (proxy, client) = proxied(|config| {
        config.heartbeat = millis(1000);
        config.close_timeout *= 10;
    });
    proxy.inject(Fault::Silence);
    let _ = block_on(client.close());
    await_event!(&mut client.events(), Event::Closed(_));
}

#[test]
fn a_late_answer_to_an_abandoned_declare_goes_to_no_other_call() {
    let (proxy, client) = proxied(|_| {});
    let wanted = declared(&client, Queue::exclusive);
    for times_out in [false, true] {
        let abandoned = unique("abandoned");
        proxy.inject(Fault::SilenceAfter(ToClient, 0));
        let declare = ops::declare(Queue::exclusive(&abandoned));
        if times_out {
            let outcome = client.run(declare.timeout(millis(100))).wait();
            assert!(matches!(outcome, Err(Error::Timeout { .. })), "{outcome:?}");
        } else {
            let _call = begun(client.run(declare));
            wait_until("the declare", || has_sent(&proxy, abandoned.as_bytes()));
        }
        let next_call = begun(client.inspect_queue(&wanted));
        proxy.heal();
        assert_eq!(next_call.wait().unwrap().name, wanted);
    }
    assert_eq!(proxy.accepted(), 1);
}

#[test]
fn an_abandoned_consume_or_get_leaves_no_consumer_and_holds_no_message() {
    /// The sizes of channel.open-ok and basic.qos-ok.
    const OPENED: usize = 16;
    const LIMITED: usize = 12;
    let (admin, (proxy, client)) = (direct(), proxied(|_| {}));
    let queue = declared(&admin, Queue::durable);
    fill(&admin, &queue, 0..3);

    proxy.inject(Fault::SilenceAfter(ToClient, OPENED + LIMITED));
    let call = begun(client.consume(Consume::queue(&queue).prefetch(3)));
    await_counts(&admin, &queue, 0, 1);
    drop(call);
    proxy.heal();
    await_counts(&client, &queue, 3, 0);

    acked(get(&client, &queue));
    proxy.inject(Fault::SilenceAfter(ToClient, 0));
    let call = begun(client.get(&queue));
    await_counts(&admin, &queue, 1, 0);
    drop(call);
    proxy.heal();
    await_counts(&client, &queue, 2, 0);
    assert_eq!(proxy.accepted(), 1);
}

#[test]
fn channel_closes_that_cross_do_not_cost_the_connection() {
    let (proxy, client) = proxied(|_| {});
    let queue = declared(&client, Queue::exclusive);
    let mut limits = PublishLimits::default();
    limits.confirm_timeout = millis(1000);
    let doomed = client.publisher_with(limits);
    doomed.publish(numbered(&queue, 0)).wait().unwrap();

    proxy.inject(Fault::SilenceAfter(ToClient, 0));
    let unanswered = doomed
        .publish(Message::to("missing", "", ""))
        .wait()
        .unwrap_err();
    assert!(
        matches!(unanswered.reason(), Reason::Unknown(_)),
        "{unanswered}"
    );
    drop(doomed);
    wait_until("channel.close", || has_sent(&proxy, &[0, 20, 0, 40]));
    let meanwhile = client
        .publisher()
        .enqueue(numbered(&queue, 1))
        .wait()
        .unwrap();
    proxy.heal();

    meanwhile.wait().unwrap();
    assert!(
        has_sent(&proxy, &[0, 20, 0, 41]),
        "the broker's close is unanswered"
    );
    (2..5).for_each(|number| fill(&client, &queue, number..number + 1));
    assert_eq!(
        (contents(&client, &queue), proxy.accepted()),
        (vec![0, 1, 2, 3, 4], 1)
    );
}
