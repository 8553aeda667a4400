//! The outcome of each publish on a healthy link, and who is blamed when one closes its channel.

use exuvia_runtime::amqp::*;
use exuvia_tests::{Fault, RabbitMq};

use super::steps::*;

#[test]
fn pipelined_messages_arrive_whole_and_in_order_and_are_counted() {
    let client = direct();
    let queue = declared(&client, Queue::exclusive);
    let mut consumer = consume(&client, &queue);
    fill(&client, &queue, 0..5000);
    assert_eq!(take(&mut consumer, 5000), Vec::from_iter(0..5000));
    let stats = client.stats();
    assert_eq!((stats.messages_sent, stats.messages_received), (5000, 5000));
    assert_eq!((stats.resends, stats.drops, stats.buffered_in), (0, 0, 0));
    client.close().wait().unwrap();
}

#[test]
fn empty_and_large_bodies_pass_through_publish_deliver_get_and_return() {
    let client = direct();
    let queue = declared(&client, Queue::exclusive);
    for size in [0, 1, (128 << 10) - 8, (128 << 10) - 7, 10_000_000] {
        let body = Vec::from_iter((0..size).map(|at| (at % 251) as u8));
        publish(&client, Message::to_queue(&queue, &body)).unwrap();
        assert!(acked(get(&client, &queue)).body() == body);

        let mut consumer = consume(&client, &queue);
        publish(&client, Message::to_queue(&queue, &body)).unwrap();
        assert!(acked(next(&mut consumer)).body_bytes() == body);
        consumer.cancel().wait().unwrap();

        let lost = Message::to_queue("nowhere", &body);
        let error = client.publisher().publish(lost).wait().unwrap_err();
        assert_eq!(error.reason(), &Reason::Unroutable);
        assert!(error.message().unwrap().body() == body);
    }
}

#[test]
fn a_publish_to_a_missing_exchange_fails_alone_and_duplicates_nothing() {
    let (proxy, client) = proxied(|_| {});
    let queue = declared(&client, Queue::durable);
    let messages = (0..41).map(|at| match at {
        20 => Message::to("missing", "", "guilty"),
        _ => numbered(&queue, at),
    });
    let outcomes = pipeline(&client.publisher(), messages);
    assert_eq!(refusals(&outcomes), [(20, 404)]);
    assert!(outcomes.iter().flatten().all(|it| !it.may_be_duplicate));
    assert_all_stored(&contents(&client, &queue), (0..20).chain(21..41), 1);
    assert_eq!(proxy.accepted(), 1);
}

#[test]
fn a_wrong_user_a_bad_expiration_or_an_oversize_body_fails_alone() {
    let (proxy, client) = proxied(|config| config.publish.max_bytes = 64 << 20);
    let (queue, publisher) = (declared(&client, Queue::durable), client.publisher());
    let guilty = Message::to_queue(&queue, "guilty");
    for guilty in [
        (guilty.clone()).edit_properties(|it| it.user_id = Some("another".into())),
        guilty.edit_properties(|it| it.expiration = Some("soon".into())),
        Message::to_queue(&queue, vec![0; RabbitMq::MAX_MESSAGE_SIZE + 1]),
    ] {
        let good = |at| numbered(&queue, at);
        let messages = (0..20).map(good).chain([guilty]).chain((21..41).map(good));
        assert_eq!(refusals(&pipeline(&publisher, messages)), [(20, 406)]);
        assert_all_stored(&contents(&client, &queue), (0..20).chain(21..41), 2);
    }
    assert_eq!(proxy.accepted(), 1);
}

#[test]
fn an_exchange_deleted_in_mid_stream_fails_only_its_own_publishes() {
    let (admin, (proxy, client)) = (direct(), proxied(|_| {}));
    let (queue, exchange) = (
        declared(&admin, Queue::durable),
        declared(&admin, Exchange::fanout),
    );
    let publisher = client.publisher();
    let doomed = Message::to(&exchange, "", "").allow_unroutable();
    publisher.publish(doomed.clone()).wait().unwrap();

    proxy.inject(Fault::Silence);
    let message = |at| {
        if at % 10 == 5 {
            doomed.clone()
        } else {
            numbered(&queue, at)
        }
    };
    let confirms = Vec::from_iter((0..30).map(|at| publisher.enqueue(message(at)).wait().unwrap()));
    admin
        .delete_exchange(&exchange, DeleteIf::Always)
        .wait()
        .unwrap();
    proxy.heal();

    let outcomes = Vec::from_iter(confirms.into_iter().map(Confirm::wait));
    assert_eq!(refusals(&outcomes), [(5, 404), (15, 404), (25, 404)]);
    assert_all_stored(
        &contents(&admin, &queue),
        (0..30).filter(|at| at % 10 != 5),
        2,
    );
    assert_eq!(proxy.accepted(), 1);
}

#[test]
fn what_cannot_be_encoded_is_refused_here_and_later_confirms_line_up() {
    let (proxy, client) = proxied(|_| {});
    let (queue, key) = (declared(&client, Queue::exclusive), "k".repeat(256));
    let outcomes = pipeline(
        &client.publisher(),
        [
            numbered(&queue, 0),
            numbered(&key, 1),
            numbered(&queue, 2).with_header("large", "x".repeat(128 << 10)),
            numbered(&queue, 3).with_header("nan", Value::F64(f64::NAN)),
            numbered("nowhere", 4),
            numbered(&queue, 5),
        ],
    );
    let reasons = Vec::from_iter(
        outcomes
            .iter()
            .map(|it| it.as_ref().err().map(PublishError::reason)),
    );
    use Reason::{Invalid, Unroutable};
    assert!(
        matches!(
            reasons[..],
            [
                None,
                Some(Invalid(_)),
                Some(Invalid(_)),
                Some(Invalid(_)),
                Some(Unroutable),
                None
            ]
        ),
        "{reasons:?}"
    );
    assert_eq!(
        (contents(&client, &queue), proxy.accepted()),
        (vec![0, 5], 1)
    );
}

#[test]
fn each_return_lands_on_its_own_publish() {
    let client = direct();
    let (quick, slow) = (
        declared(&client, Queue::exclusive),
        declared(&client, Queue::quorum),
    );
    let targets = [&quick, &slow, "nowhere", &quick, "elsewhere"];
    let messages = (0..3000).map(|at| Message::to_queue(targets[at % 5], "the same"));
    for (at, outcome) in pipeline(&client.publisher(), messages).iter().enumerate() {
        let outcome = outcome
            .as_ref()
            .map(|it| it.routing)
            .map_err(PublishError::reason);
        match at % 5 {
            2 | 4 => assert_eq!(outcome, Err(&Reason::Unroutable), "{at}"),
            _ => assert_eq!(outcome, Ok(Routing::Routed), "{at}"),
        }
    }
    let unchecked = publish(&client, numbered("nowhere", 0).allow_unroutable());
    assert_eq!(unchecked.unwrap().routing, Routing::Unchecked);
}

#[test]
fn a_return_is_matched_by_properties_that_the_broker_encodes_again() {
    let client = direct();
    let (queue, publisher) = (declared(&client, Queue::quorum), client.publisher());
    // Only `CC` decides the route, and the headers are not in the broker's order.
    let messages = (0..600).map(|index| {
        let copy_key = if index % 3 == 2 { "nowhere" } else { &queue };
        Message::to_queue("nowhere", "the same")
            .with_header("z", vec![Value::LongLong(1)])
            .with_header("CC", vec![Value::from(copy_key)])
            .edit_properties(|properties| properties.expiration = Some("+060000".into()))
    });
    for (index, outcome) in pipeline(&publisher, messages).iter().enumerate() {
        let reason = outcome.as_ref().err().map(PublishError::reason);
        assert_eq!(
            reason,
            (index % 3 == 2).then_some(&Reason::Unroutable),
            "{index}"
        );
    }
}

#[test]
fn a_flush_or_the_close_reports_each_unawaited_failure_once() {
    let client = direct();
    let (queue, publisher) = (declared(&client, Queue::durable), client.publisher());
    let failed = |result: Result<(), Error>| match result {
        Err(Error::Unpublished(failures)) => {
            let errors = failures.errors.iter();
            Vec::from_iter(errors.map(|it| it.message().unwrap().body().to_vec()))
        }
        other => panic!("{other:?}"),
    };
    let send = |queue, number| drop(publisher.enqueue(numbered(queue, number)).wait().unwrap());
    send("nowhere", 0);
    send(&queue, 1);
    assert_eq!(failed(publisher.flush().wait()), [b"0"]);
    publisher.flush().wait().unwrap();
    send("nowhere", 2);
    send(&queue, 3);
    assert_eq!(failed(client.close().wait()), [b"2"]);
    assert_eq!(contents(&direct(), &queue), [1, 3]);
    assert_eq!(
        publish(&client, numbered(&queue, 4)),
        Err(Reason::NotSent(Halt::Closed))
    );
}

#[test]
fn a_transaction_stores_its_messages_and_gives_back_the_unroutable() {
    let client = direct();
    let queue = declared(&client, Queue::exclusive);
    let commit = |messages: Vec<Message<'_>>| {
        let transaction = messages
            .into_iter()
            .fold(Transaction::new(), Transaction::publish);
        client.commit(transaction).wait()
    };
    let good = |number| numbered(&queue, number);
    let partial = commit(vec![good(0), numbered("nowhere", 1), good(2)]);
    let Err(Error::PartialCommit(errors)) = partial else {
        panic!("{partial:?}");
    };
    let bodies = errors.iter().map(|error| error.message().unwrap().body());
    assert_eq!(Vec::from_iter(bodies), [b"1"]);
    let lenient = Transaction::new().accept_returns();
    let returned = (client
        .commit(lenient.publish(numbered("nowhere", 1)))
        .wait())
    .unwrap();
    assert_eq!(Vec::from_iter(returned.iter().map(number)), [1]);
    assert_eq!(
        code(commit(vec![good(3), Message::to("missing", "", "")])),
        404
    );
    let invalid = commit(vec![good(4), numbered(&"k".repeat(256), 5)]);
    assert!(matches!(invalid, Err(Error::Invalid(_))));
    assert!(commit(vec![]).unwrap().is_empty());
    assert!(commit(vec![good(6)]).unwrap().is_empty());
    assert_eq!(contents(&client, &queue), [0, 2, 6]);
}
