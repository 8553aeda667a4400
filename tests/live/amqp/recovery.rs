//! Lost connections, and what comes back after them.

use std::thread;

use exuvia_runtime::amqp::*;
use exuvia_tests::Direction::{ToBroker, ToClient};
use exuvia_tests::{Fault, Proxy, RabbitMq, wait_until};

use super::steps::*;

#[test]
fn an_outage_fails_no_publish_keeps_the_order_and_marks_every_duplicate() {
    let (admin, (proxy, client)) = (direct(), proxied(|_| {}));
    let (queue, publisher) = (declared(&admin, Queue::quorum), client.publisher());
    publisher.publish(numbered(&queue, 0)).wait().unwrap();
    let enqueue = |number| publisher.enqueue(numbered(&queue, number)).wait().unwrap();

    proxy.inject(Fault::SilenceAfter(ToClient, 0));
    let mut confirms = Vec::from_iter((1..=20).map(enqueue));
    await_counts(&admin, &queue, 21, 0);
    proxy.outage();
    await_event!(
        &mut client.events(),
        Event::Disconnected {
            unconfirmed: 20,
            ..
        }
    );
    for number in 21..=50 {
        confirms.push(enqueue(number));
        // This paces the publisher through an outage of three seconds.
        thread::sleep(millis(100));
    }
    proxy.heal();

    let marked = confirms
        .into_iter()
        .map(|it| it.wait().unwrap().may_be_duplicate);
    assert!(marked.eq((1..=50).map(|number| number <= 20)));
    assert_eq!(
        contents(&admin, &queue),
        Vec::from_iter((0..=20).chain(1..=50))
    );
    assert_eq!(client.stats().resends, 20);
}

#[test]
fn an_outage_longer_than_the_gate_says_what_was_sent_and_hands_it_back() {
    let (proxy, client) = proxied(|_| {});
    let queue = declared(&client, Queue::durable);
    let mut limits = PublishLimits::default();
    limits.gate = millis(1500);
    let publisher = client.publisher_with(limits);
    publisher.publish(numbered(&queue, 0)).wait().unwrap();

    proxy.refuse();
    proxy.inject(Fault::CutAfter(ToBroker, 10));
    let sent = publisher.enqueue(numbered(&queue, 1)).wait().unwrap();
    wait_until("the loss", || !client.is_connected());
    drop(begun(client.publisher().publish(numbered(&queue, 2))));
    let unsent = publisher.publish(numbered(&queue, 3)).wait().unwrap_err();
    assert!(
        matches!(unsent.reason(), Reason::NotSent(Halt::Gate { .. })),
        "{unsent}"
    );
    assert!(matches!(
        sent.wait().unwrap_err().reason(),
        Reason::Unknown(Halt::Gate { .. })
    ));
    limits.gate = millis(0);
    let at_once = client
        .publisher_with(limits)
        .publish(numbered(&queue, 4))
        .wait();
    assert!(matches!(
        at_once.unwrap_err().reason(),
        Reason::NotSent(Halt::Unusable(_))
    ));

    recover_from(&client, || proxy.heal());
    publish(&client, unsent.into_message().unwrap()).unwrap();
    assert_eq!(contents(&client, &queue), [0, 3]);
}

#[test]
fn a_cut_at_any_byte_of_the_handshake_or_the_replay_is_recovered_from() {
    let (proxy, client) = proxied(|config| config.reconnect.backoff.max = millis(1));
    let (queue, exchange) = (
        declared(&client, Queue::durable),
        declared(&client, Exchange::fanout),
    );
    bind(&client, &queue, &exchange, "");
    // Without a consumer the recovery ends with the replay, so this transcript is all of it.
    recover_from(&client, || proxy.cut());
    let whole = proxy.transcripts().pop().unwrap();
    let mut consumer = consume(&client, &queue);

    let mut faults = vec![Fault::Cut; 3];
    faults.extend((1..whole.to_broker.len()).map(|bytes| Fault::CutAfter(ToBroker, bytes)));
    faults.extend((1..whole.to_client.len()).map(|bytes| Fault::CutAfter(ToClient, bytes)));
    faults.iter().for_each(|fault| proxy.on_next(*fault));
    proxy.cut();
    for count in 1..=faults.len() + 1 {
        wait_until("the next attempt", || proxy.accepted() >= 2 + count);
    }
    publish(&client, Message::to(&exchange, "", "7")).unwrap();
    assert_eq!(take(&mut consumer, 1), [7]);
}

#[test]
fn an_ack_from_an_earlier_connection_or_channel_writes_nothing_and_says_so() {
    let (proxy, client) = proxied(|_| {});
    let queue = declared(&client, Queue::durable);
    fill(&client, &queue, 0..1);
    let mut consumer = consume(&client, &queue);
    let from_old_connection = next(&mut consumer);
    recover_from(&client, || proxy.cut());
    let before_recover = next(&mut consumer);
    consumer.recover().wait().unwrap();
    let current = next(&mut consumer);

    assert_eq!(
        (from_old_connection.ack(), before_recover.ack()),
        (Err(Stale), Err(Stale))
    );
    fill(&client, &queue, 1..2);
    assert!(!has_sent(&proxy, &[0, 60, 0, 80]), "basic.ack was written");
    assert!(current.is_redelivered());
    current.ack().unwrap();
    assert_eq!(take(&mut consumer, 1), [1]);
}

#[test]
fn a_consumer_resumes_when_its_deleted_queue_is_declared_again() {
    let (admin, (proxy, client)) = (direct(), proxied(|_| {}));
    let queue = declared(&admin, Queue::durable);
    let (mut events, mut consumer) = (client.events(), consume(&client, &queue));
    admin.delete_queue(&queue, DeleteIf::Always).wait().unwrap();
    await_event!(
        &mut events,
        Event::Interrupted {
            error: Error::Cancelled,
            ..
        }
    );
    await_event!(&mut events, Event::RestoreFailed { retrying: true, .. });

    admin.declare(Queue::durable(&queue)).wait().unwrap();
    fill(&admin, &queue, 0..2);
    assert_eq!(take(&mut consumer, 2), [0, 1]);
    await_event!(&mut events, Event::Restored(Resource::Consumer(name)) if name == queue);
    assert_eq!(proxy.accepted(), 1);
}

#[test]
fn a_server_named_queue_gets_a_new_name_and_its_binding_and_consumer_follow() {
    let (proxy, client) = proxied(|_| {});
    let exchange = declared(&client, Exchange::topic);
    let first = client.declare(Queue::temporary()).wait().unwrap().name;
    bind(&client, &first, &exchange, "a.*");
    let (mut events, mut consumer) = (client.events(), consume(&client, &first));

    recover_from(&client, || proxy.cut());
    let (from, to) = event(&mut events, |event| match event {
        Event::QueueRenamed { from, to } => Some((from, to)),
        _ => None,
    });
    assert!(from == first && to != first);
    await_event!(
        &mut events,
        Event::Recovered {
            restored: 3,
            failed: 0
        }
    );
    publish(&client, Message::to(&exchange, "a.b", "7")).unwrap();
    assert_eq!(take(&mut consumer, 1), [7]);
    assert_eq!(client.inspect_queue(first).wait().unwrap().name, to);
}

#[test]
fn a_queue_that_the_old_connection_still_holds_is_retried_while_the_rest_recovers() {
    let [old, new] = [(); 2].map(|()| Proxy::start(RabbitMq::shared().port()));
    let client = connect(config(&format!("{},{}", old.amqp_url(), new.amqp_url())));
    let (locked, free) = (
        declared(&client, Queue::exclusive),
        declared(&client, Queue::durable),
    );
    let exchange = declared(&client, Exchange::fanout);
    bind(&client, &locked, &exchange, "");
    let (mut waiting, mut working) = (consume(&client, &locked), consume(&client, &free));
    let mut events = client.events();

    old.refuse();
    recover_from(&client, || old.inject(Fault::CutClientSide));
    await_event!(&mut events, Event::RestoreFailed { error: Error::Broker(it), .. } if it.code == 405);
    fill(&client, &free, 0..1);
    assert_eq!(take(&mut working, 1), [0]);

    old.cut();
    await_event!(&mut events, Event::Restored(Resource::Binding { .. }));
    publish(&client, Message::to(&exchange, "", "7")).unwrap();
    assert_eq!((take(&mut waiting, 1), new.accepted()), (vec![7], 1));
}

#[test]
fn the_replay_restores_what_was_declared_and_not_what_was_deleted() {
    let (admin, (proxy, client)) = (direct(), proxied(|_| {}));
    let [kept, deleted] = [(); 2].map(|()| declared(&client, Queue::durable));
    let exchange = declared(&client, Exchange::direct);
    bind(&client, &kept, &exchange, "kept");
    bind(&client, &kept, &exchange, "unbound");
    bind(&client, &deleted, &exchange, "deleted");
    client
        .unbind(Binding::queue(&kept, &exchange).key("unbound"))
        .wait()
        .unwrap();
    client
        .delete_queue(&deleted, DeleteIf::Always)
        .wait()
        .unwrap();
    admin.delete_queue(&kept, DeleteIf::Always).wait().unwrap();
    admin
        .delete_exchange(&exchange, DeleteIf::Always)
        .wait()
        .unwrap();

    recover_from(&client, || proxy.cut());
    let routed = ["kept", "unbound", "deleted"]
        .map(|key| publish(&client, Message::to(&exchange, key, "")).is_ok());
    assert_eq!(routed, [true, false, false]);
    assert_eq!(code(client.inspect_queue(deleted).wait()), 404);
}

#[test]
fn a_transaction_whose_answer_is_lost_is_in_doubt_and_not_repeated() {
    let (admin, (proxy, client)) = (direct(), proxied(|_| {}));
    let queue = declared(&admin, Queue::durable);
    let commit = |number| client.commit(Transaction::new().publish(numbered(&queue, number)));
    commit(0).wait().unwrap();
    proxy.inject(Fault::SilenceAfter(ToClient, 0));
    let unanswered = begun(commit(1));
    await_counts(&admin, &queue, 2, 0);
    proxy.cut();
    assert!(matches!(unanswered.wait(), Err(Error::InDoubt { .. })));
    commit(2).wait().unwrap();
    assert_eq!(contents(&admin, &queue), [0, 1, 2]);
}
