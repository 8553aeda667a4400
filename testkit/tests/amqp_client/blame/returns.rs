//! Which publish a `basic.return` belongs to, and what it means, against a scripted broker.

use exuvia_amqp_proto::codec::properties::{PERSISTENT, PropertiesRef};

use crate::rig::*;

/// A scripted publisher on channel 1. Its next publish has sequence number 2.
fn create_scripted_publisher() -> (Rig, PublisherId) {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.take_over();
    (rig, publisher)
}

fn encode_return(channel: u16, message: &Message<'_>) -> Vec<u8> {
    let mut properties = Vec::new();
    let mut fields = message.properties().unwrap();
    fields.delivery_mode.get_or_insert(PERSISTENT);
    fields.encode(&mut properties).unwrap();
    let basic_return = BasicReturn {
        reply_code: 312,
        reply_text: b"NO_ROUTE",
        exchange: message.exchange(),
        routing_key: message.routing_key(),
    };
    let header = ContentHeader {
        body_size: message.body().len() as u64,
        properties: PropertiesRef::new(&properties),
    };
    encode(&[
        Frame::Method(channel, basic_return.into()),
        Frame::Header(channel, header),
        Frame::Body(channel, message.body()),
    ])
}

fn encode_ack(delivery_tag: u64) -> Vec<u8> {
    let ack = BasicAck {
        delivery_tag,
        multiple: false,
    };
    method(1, ack)
}

fn build_message(properties: Properties) -> Message<'static> {
    to_q("same").edit_properties(|own| *own = properties)
}

/// Publishes `sent`, returns `returned`, and acks everything at once. Gives the failed indices.
fn find_unroutable(sent: &[Properties], returned: &[Properties]) -> Vec<usize> {
    let (mut rig, publisher) = create_scripted_publisher();
    let confirms: Vec<_> = (sent.iter().cloned())
        .map(|properties| rig.enqueue(publisher, build_message(properties)))
        .collect();
    for properties in returned {
        rig.feed(encode_return(1, &build_message(properties.clone())));
    }
    rig.feed(confirm_through(sent.len() as u64 + 1));
    let outcomes = confirms.into_iter().map(|confirm| rig.finish(confirm));
    outcomes
        .enumerate()
        .filter(|(_, outcome)| outcome.is_err())
        .inspect(|(_, outcome)| assert_eq!(reason(outcome), &Reason::Unroutable))
        .map(|(index, _)| index)
        .collect()
}

#[test]
fn a_return_is_matched_by_every_property() {
    let plain = Properties::new;
    for distinct in [
        plain().content_type("a"),
        plain().content_encoding("a"),
        plain().header("a", 1),
        plain().header("x-a", 1),
        plain().delivery_mode(1),
        plain().priority(1),
        plain().correlation_id("a"),
        plain().reply_to("a"),
        plain().expiration(secs(1)),
        plain().message_id("a"),
        plain().timestamp(1),
        plain().kind("a"),
        plain().user_id("a"),
        plain().app_id("a"),
        plain().cluster_id("a"),
    ] {
        for sent in [[plain(), distinct.clone()], [distinct, plain()]] {
            assert_eq!(find_unroutable(&sent, &sent[1..]), [1], "{sent:?}");
        }
    }
}

#[test]
fn a_return_is_matched_after_the_broker_has_encoded_its_properties_again() {
    let nest = |value| Value::from(vec![Value::from(Table::new().with("n", value))]);
    let build_sent = |number| Properties {
        expiration: Some("+007".into()),
        ..Properties::new()
            .header("z", nest(Value::LongLong(number)))
            .header("a", 1)
    };
    let returned = Properties::new()
        .expiration(7 * MILLI)
        .header("a", 1)
        .header("z", nest(Value::I64(1)));
    assert_eq!(
        find_unroutable(&[0, 1, 2].map(build_sent), &[returned]),
        [1]
    );
}

#[test]
fn a_return_is_matched_after_an_interceptor_has_added_or_overwritten_properties() {
    let stamp = |properties: Properties| {
        (properties.header("timestamp_in_ms", 9000_i64)).header("x-routed-by", "rabbit@one")
    };
    let timed = |timestamp| Properties::new().timestamp(timestamp);
    let sent = [timed(1), timed(2), Properties::new().kind("a")];
    let returned = [stamp(timed(2)), stamp(timed(9).kind("a"))];
    assert_eq!(find_unroutable(&sent, &returned), [1, 2]);

    let sent = [timed(1), timed(1).kind("a"), timed(1).kind("b")];
    assert_eq!(find_unroutable(&sent, &[stamp(timed(9).kind("b"))]), [2]);
}

#[test]
fn a_return_with_unexpected_properties_still_fails_a_publish() {
    let returned = Properties::new().app_id("plugin");
    assert_eq!(find_unroutable(&[Properties::new()], &[returned]), [0]);
}

#[test]
fn a_full_window_of_rewritten_returns_is_matched() {
    let sent = Vec::from_iter((0..10_000).map(|index| Properties::new().kind(index.to_string())));
    let stamp = |properties: &Properties| properties.clone().header("x-routed-by", "rabbit@one");
    let returned = Vec::from_iter(sent[5000..].iter().map(stamp));
    assert!(find_unroutable(&sent, &returned) == Vec::from_iter(5000..10_000));
}

#[test]
fn an_identical_publish_is_not_confirmed_by_the_ack_of_a_returned_one() {
    let (mut rig, publisher) = create_scripted_publisher();
    let [routed, returned] = [(); 2].map(|()| rig.enqueue(publisher, to_q("same")));
    rig.feed(encode_return(1, &to_q("same")));
    rig.feed(encode_ack(3));
    let nack = BasicNack {
        delivery_tag: 2,
        ..Default::default()
    };
    rig.feed(method(1, nack));
    assert_eq!(reason(&rig.finish(returned)), &Reason::Unroutable);
    assert_eq!(reason(&rig.finish(routed)), &Reason::Nacked);
}

#[test]
fn the_return_of_an_expired_publish_does_not_hide_later_returns() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher_with(|limits| limits.confirm_timeout = secs(5));
    rig.take_over();
    let expired = rig.enqueue(publisher, to_q("repeated"));
    // Only a blocked publisher keeps its channel through a timeout.
    rig.feed(method(0, ConnectionBlocked::default()));
    rig.finish(expired).unwrap_err();
    rig.feed(method(0, ConnectionUnblocked {}));
    let confirms = ["other", "repeated"].map(|body| rig.enqueue(publisher, to_q(body)));
    for (sequence, body) in (2..).zip(["repeated", "other", "repeated"]) {
        rig.feed(encode_return(1, &to_q(body)));
        rig.feed(encode_ack(sequence));
    }
    for confirm in confirms {
        assert_eq!(reason(&rig.finish(confirm)), &Reason::Unroutable);
    }
}

/// Declares the delayed-message exchange `delayed`, on channel 2.
fn declare_delayed_exchange(rig: &mut Rig) {
    let exchange = Exchange::of_kind("x-delayed-message", "delayed");
    let declare = rig.start(ops::declare(exchange));
    rig.feed(method(2, ChannelOpenOk {}));
    rig.feed(method(2, ExchangeDeclareOk {}));
    rig.finish(declare).unwrap();
}

fn publish_and_return(exchange: &str, delay: impl Into<Value>) -> Outcome {
    let (mut rig, publisher) = create_scripted_publisher();
    declare_delayed_exchange(&mut rig);
    let message = Message::to(exchange, "key", "body").with_header("x-delay", delay);
    let confirm = rig.enqueue(publisher, message.clone());
    rig.feed(encode_return(1, &message));
    rig.feed(encode_ack(2));
    rig.finish(confirm)
}

#[test]
fn a_message_that_a_delayed_exchange_stores_is_confirmed_with_unchecked_routing() {
    for delay in [Value::from(1), "5000".into(), Value::F64(1.5)] {
        let confirmed = publish_and_return("delayed", delay).unwrap();
        assert_eq!(confirmed.routing, Routing::Unchecked);
    }
}

#[test]
fn a_returned_message_with_a_delay_may_be_stored_by_an_exchange_of_unknown_type() {
    let error = publish_and_return("undeclared", 5000).unwrap_err();
    assert_eq!(error.reason(), &Reason::PossiblyDelayed);
    assert!(error.may_be_stored());
}

#[test]
fn a_returned_message_that_no_exchange_can_have_delayed_is_unroutable() {
    for (exchange, delay) in [
        ("", Value::from(5000)),
        ("delayed", 0.into()),
        ("delayed", (-5000).into()),
        ("delayed", (1_i64 << 32).into()),
        ("delayed", Value::F64(0.5)),
        ("delayed", true.into()),
    ] {
        let error = publish_and_return(exchange, delay).unwrap_err();
        assert_eq!(error.reason(), &Reason::Unroutable);
        assert!(!error.may_be_stored());
    }
}

/// Commits `transaction` and `returned` on channel 3, where the broker returns the latter.
fn commit_and_return(
    transaction: ops::Transaction,
    returned: Message<'_>,
) -> Result<Vec<Received>, Error> {
    let (mut rig, _) = create_scripted_publisher();
    declare_delayed_exchange(&mut rig);
    let commit = rig.start(ops::commit(transaction.publish(returned.clone())));
    rig.feed(method(3, ChannelOpenOk {}));
    rig.feed(method(3, TxSelectOk {}));
    rig.feed(encode_return(3, &returned));
    rig.feed(method(3, TxCommitOk {}));
    rig.finish(commit)
}

#[test]
fn a_commit_with_an_unroutable_message_fails_and_hands_it_back() {
    let transaction = ops::Transaction::new().publish(to_q("debit"));
    let result = commit_and_return(transaction, Message::to_queue("missing", "credit"));
    let Err(Error::PartialCommit(failures)) = result else {
        panic!("{result:?}");
    };
    assert_eq!(failures.len(), 1);
    assert_eq!(failures[0].reason(), &Reason::Unroutable);
    assert_eq!(failures[0].message().unwrap().body(), b"credit");
}

#[test]
fn a_commit_that_accepts_returns_gives_the_unroutable_messages() {
    let transaction = ops::Transaction::new().accept_returns();
    let returned = commit_and_return(transaction, Message::to_queue("missing", "credit")).unwrap();
    assert_eq!(
        Vec::from_iter(returned.iter().map(Received::body)),
        [b"credit"]
    );
}

#[test]
fn a_commit_does_not_report_a_message_that_a_delayed_exchange_stores() {
    let delayed = Message::to("delayed", "key", "body").with_header("x-delay", 5000);
    let returned = commit_and_return(ops::Transaction::new(), delayed).unwrap();
    assert!(returned.is_empty());
}
