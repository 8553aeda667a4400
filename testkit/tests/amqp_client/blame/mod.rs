//! Each publish gets its own outcome, and only the guilty fail.

mod isolation;
mod properties;
mod returns;

use crate::rig::*;

fn numbered(numbers: std::ops::Range<u32>) -> impl Iterator<Item = Message<'static>> {
    numbers.map(|number| to_q(format!("{number:02}")))
}

/// Pipelines `guilty` between two runs of 20. Gives its refusal, and how many copies `q` has.
fn amid_forty(rig: &mut Rig, publisher: PublisherId, guilty: Message<'static>) -> (u16, usize) {
    let messages = numbered(0..20)
        .chain([guilty.clone()])
        .chain(numbered(20..40));
    let mut outcomes = rig.pipeline(publisher, messages);
    let error = outcomes.remove(20).unwrap_err();
    assert_eq!(error.message().unwrap().body(), guilty.body());

    let stored = rig.stored();
    let mut firsts = Vec::new();
    for body in &stored {
        if !firsts.contains(&body) {
            firsts.push(body);
        }
    }
    assert!(firsts.len() == 40 && firsts.is_sorted(), "{stored:?}");
    for (body, outcome) in firsts.into_iter().zip(outcomes) {
        let copies = stored.iter().filter(|it| *it == body).count();
        assert!(copies <= 1 + usize::from(outcome.unwrap().may_be_duplicate));
    }
    match error.reason() {
        Reason::Refused(refusal) => (refusal.code, stored.len()),
        other => panic!("{other}"),
    }
}

#[test]
fn a_publish_to_a_missing_exchange_fails_alone_and_duplicates_nothing() {
    let mut rig = Rig::connected();
    let publisher = rig.client.publisher(None);
    let guilty = Message::to("missing", "", "guilty");
    assert_eq!(amid_forty(&mut rig, publisher, guilty), (404, 40));
    assert_eq!(rig.dials.len(), 1);
}

#[test]
fn a_publish_that_the_broker_refuses_for_its_content_fails_alone() {
    for guilty in [
        to_q("user").edit_properties(|it| it.user_id = Some("bob".into())),
        to_q("expiration").edit_properties(|it| it.expiration = Some("soon".into())),
        to_q(vec![0; 101]),
    ] {
        let mut rig = Rig::connected();
        rig.broker.config_mut().max_message_size = 100;
        let publisher = rig.publisher();
        assert_eq!(amid_forty(&mut rig, publisher, guilty).0, 406);
        assert_eq!(rig.dials.len(), 1);
    }
}

#[test]
fn an_exchange_deleted_in_mid_stream_is_unproven_again() {
    let mut rig = Rig::connected();
    rig.broker
        .declare_exchange("x", ExchangeKind::Fanout)
        .unwrap();
    let publisher = rig.publisher();
    let to_x = Message::to("x", "", "guilty").allow_unroutable();
    rig.finish(ops::publish(publisher, to_x.clone())).unwrap();
    rig.broker.delete_exchange("x");
    assert_eq!(amid_forty(&mut rig, publisher, to_x.clone()).0, 404);
    rig.finish(ops::purge("q")).unwrap();
    assert_eq!(amid_forty(&mut rig, publisher, to_x), (404, 40));
}

#[test]
fn suspects_stay_suspects_after_a_conviction() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    let bad = || to_q("bad").edit_properties(|it| it.user_id = Some("bob".into()));
    let outcomes = rig.pipeline(publisher, [to_q("a"), bad(), to_q("b"), bad(), to_q("c")]);
    let confirmed: Vec<_> = outcomes.iter().map(Result::is_ok).collect();
    assert_eq!(confirmed, [true, false, true, false, true]);
    assert_eq!(rig.stored(), ["a", "a", "b", "c"]);
}

#[test]
fn a_publish_that_closes_the_whole_connection_fails_alone_after_two_tries() {
    let mut rig = Rig::connected();
    let (first, second) = (rig.publisher(), rig.publisher());
    // Headers with a type tag that the broker does not know, which can be had only by copying.
    let mut source = Stored::new("");
    source.encoded_properties = b"\x20\x00\x00\x00\x00\x05\x01kU\x00\x00"[..].into();
    rig.broker.put("q", source).unwrap();
    let (source, token) = rig.finish(ops::get("q")).unwrap().unwrap().into_parts();
    rig.client.ack(token).unwrap();
    rig.broker.declare_queue("other").unwrap();
    rig.run();

    rig.provoked = 2;
    let bystander = rig.enqueue(second, Message::to_queue("other", "bystander"));
    let poison = to_q("poison").with_properties_of(&source);
    let outcomes = rig.pipeline(first, [to_q("before"), poison, to_q("after")]);
    assert!(matches!(reason(&outcomes[1]), Reason::Refused(it) if it.code == 541));
    assert!(outcomes[0].is_ok() && outcomes[2].is_ok() && rig.finish(bystander).is_ok());
    assert_eq!(rig.stored(), ["before", "before", "after"]);
    assert_eq!(rig.dials.len(), 3);
}

#[test]
fn an_operators_close_blames_no_publish() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.broker.hold_confirms();
    let confirm = rig.enqueue(publisher, to_q("innocent"));
    for _ in 0..4 {
        rig.pass(secs(1));
        rig.broker.close_connections("maintenance");
    }
    rig.broker.release_confirms();
    assert!(rig.finish(confirm).unwrap().may_be_duplicate);
}

#[test]
fn a_publish_that_timed_out_keeps_the_next_from_being_convicted() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher_with(|it| it.confirm_timeout = secs(5));
    rig.take_over();
    let guilty = rig.enqueue(publisher, to_q("guilty"));
    rig.run();
    // Only a blocked publisher keeps its channel through a timeout.
    rig.feed(method(0, ConnectionBlocked::default()));
    assert_eq!(
        reason(&rig.finish(guilty)),
        &Reason::Unknown(Halt::Timeout(secs(5)))
    );
    rig.feed(method(0, ConnectionUnblocked {}));
    let innocent = rig.enqueue(publisher, to_q("innocent"));
    rig.feed(channel_close(406, BasicPublish::IDS));
    rig.feed(method(1, ChannelOpenOk {}));
    rig.feed(method(1, ConfirmSelectOk {}));
    rig.feed(confirm_through(1));
    assert!(rig.finish(innocent).is_ok());
}

#[test]
fn each_return_lands_on_its_own_publish_in_any_order_of_confirms() {
    for order in [
        ConfirmOrder::Batched,
        ConfirmOrder::Single,
        ConfirmOrder::Reversed,
    ] {
        let mut rig = Rig::connected();
        rig.broker.config_mut().confirm_order = order;
        let publisher = rig.publisher();
        let message = |n: usize| match n % 3 {
            0 => Message::to_queue("nowhere", ""),
            1 => to_q(""),
            _ => Message::to_queue("nowhere", "").allow_unroutable(),
        };
        let outcomes = rig.pipeline(publisher, (0..300).map(message));
        for three in outcomes.chunks(3) {
            assert_eq!(reason(&three[0]), &Reason::Unroutable);
            assert_eq!(three[1].as_ref().unwrap().routing, Routing::Routed);
            assert_eq!(three[2].as_ref().unwrap().routing, Routing::Unchecked);
        }
    }
}

#[test]
fn a_nack_that_nobody_awaited_is_announced_and_reported_by_one_flush() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    rig.broker.nack_next(2);
    for message in numbered(0..3) {
        rig.enqueue(publisher, message).cancel(&mut rig.client);
    }
    let Err(Error::Unpublished(failures)) = rig.finish(ops::flush(publisher)) else {
        panic!("the flush hid the nacks");
    };
    assert_eq!(
        (failures.count(), failures.errors[1].reason()),
        (2, &Reason::Nacked)
    );
    assert_eq!(rig.count_events("nobody awaited"), 1);
    assert_eq!(rig.finish(ops::flush(publisher)), Ok(()));
    assert_eq!(rig.stored(), ["02"]);
}

#[test]
fn a_return_finds_its_publish_among_those_that_differ_only_in_headers() {
    for (header, routed) in [("BCC", 3), ("CC", 2000)] {
        let mut rig = Rig::connected();
        let publisher = rig.publisher();
        let via = |queue: &str| {
            let keys = vec![exuvia_amqp_proto::Value::from(queue)];
            Message::to_queue("nowhere", "same").with_header(header, keys)
        };
        let messages = (0..=routed).map(|n| via(if n < routed { "q" } else { "missing" }));
        let outcomes = rig.pipeline(publisher, messages);
        let failed: Vec<_> = (0..=routed).filter(|n| outcomes[*n].is_err()).collect();
        assert_eq!(failed, [routed], "{header}");
    }
}
