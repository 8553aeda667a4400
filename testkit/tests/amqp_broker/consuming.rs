//! Deliveries, prefetch, acknowledgements and cancelling.

use exuvia_amqp_proto::codec::method::*;
use exuvia_testkit::Double;
use exuvia_testkit::amqp::{Message, QueueKind};

use crate::rig::{NOTHING, Rig, bodies, method};

fn consume(tag: &str) -> Method<'_> {
    method!(BasicConsume, queue: b"q", consumer_tag: tag.as_bytes())
}

/// A consumer `c` that has been sent `abc`.
fn holding_three() -> Rig {
    let mut rig = Rig::new();
    rig.fill("abc");
    assert_eq!(rig.call(1, consume("c")).len(), 4);
    rig
}

#[test]
fn consumers_take_turns_within_the_prefetch_they_started_with() {
    let mut rig = Rig::new();
    for (tag, prefetch) in [("x", 1), ("y", 2)] {
        rig.ok(method!(BasicQos, prefetch_count: prefetch));
        rig.ok(consume(tag));
    }
    rig.fill("abcde");
    assert_eq!(
        rig.read(),
        [
            "basic.deliver x 1 a",
            "basic.deliver y 2 b",
            "basic.deliver y 3 c"
        ]
    );
    assert_eq!(
        rig.call(1, method!(BasicAck, delivery_tag: 1)),
        ["basic.deliver x 4 d"]
    );
    assert_eq!(bodies(rig.broker.acked("q")), "a");
    assert_eq!(bodies(rig.broker.unacked("q")), "bcd");
}

#[test]
fn nack_reject_and_recover_redeliver_or_discard() {
    let mut rig = holding_three();
    assert_eq!(rig.call(1, method!(BasicReject, delivery_tag: 1)), NOTHING);
    let nack = method!(BasicNack, delivery_tag: 2, multiple: true, requeue: true);
    assert_eq!(rig.call(1, nack), ["basic.deliver c 4* b"]);
    assert_eq!(
        rig.call(1, method!(BasicRecover, requeue: true)),
        [
            "basic.recover-ok",
            "basic.deliver c 5* b",
            "basic.deliver c 6* c"
        ]
    );
    rig.send(1, method!(BasicAck, multiple: true));
    assert_eq!(
        [
            bodies(rig.broker.discarded("q")),
            bodies(rig.broker.acked("q"))
        ],
        ["a", "bc"]
    );
}

#[test]
fn clearing_the_history_forgets_only_what_was_settled() {
    let mut rig = holding_three();
    rig.send(1, method!(BasicReject, delivery_tag: 1));
    rig.send(1, method!(BasicAck, delivery_tag: 2));
    let counts = |it: &exuvia_testkit::amqp::Broker| {
        [
            it.discarded("q").len(),
            it.acked("q").len(),
            it.unacked("q").len(),
        ]
    };
    assert_eq!(counts(&rig.broker), [1, 1, 1]);
    rig.broker.clear_history();
    assert_eq!(counts(&rig.broker), [0, 0, 1]);
}

#[test]
fn a_settled_tag_closes_the_channel_even_with_multiple_and_requeues_the_rest() {
    let mut rig = holding_three();
    rig.send(1, method!(BasicAck, delivery_tag: 2));
    let again = method!(BasicAck, delivery_tag: 2, multiple: true);
    rig.refused(
        again,
        "60/80 406 PRECONDITION_FAILED - unknown delivery tag 2",
    );
    assert_eq!((&*rig.ready("q"), rig.broker.violations().len()), ("ac", 1));
}

#[test]
fn cancelling_requeues_nothing_but_losing_the_socket_does() {
    let mut rig = holding_three();
    rig.ok(method!(BasicCancel, consumer_tag: b"c"));
    rig.fill("d");
    assert_eq!(rig.ready("q"), "d");
    rig.broker.handle_closed(rig.now, rig.peer);
    assert_eq!(rig.ready("q"), "abcd");
}

#[test]
fn deleting_a_queue_cancels_its_consumer_whose_tags_stay_valid() {
    let mut rig = holding_three();
    assert!(rig.broker.delete_queue("q"));
    rig.broker.declare_queue("q").unwrap();
    let nack = method!(BasicNack, delivery_tag: 3, multiple: true, requeue: true);
    assert_eq!(rig.call(1, nack), ["basic.cancel c"]);
    assert_eq!(rig.call(1, consume("c")), ["basic.consume-ok"]);
}

#[test]
fn a_no_ack_consumer_ignores_prefetch_and_holds_nothing() {
    let mut rig = Rig::new();
    rig.ok(method!(BasicQos, prefetch_count: 1));
    rig.ok(method!(BasicConsume, queue: b"q", no_ack: true));
    rig.fill("ab");
    assert_eq!(rig.read().len(), 2);
    assert_eq!(
        rig.broker.consumers("q")[0].tag.len(),
        "amq.ctag-".len() + 22
    );
    rig.refused(method!(BasicAck, delivery_tag: 1), "unknown delivery tag 1");
}

#[test]
fn an_exclusive_consumer_neither_joins_nor_admits_another() {
    let exclusive = method!(BasicConsume, queue: b"q", exclusive: true);
    for (first, second) in [(exclusive, consume("c")), (consume("c"), exclusive)] {
        let mut rig = Rig::new();
        rig.ok(first);
        rig.refused(
            second,
            "403 ACCESS_REFUSED - queue 'q' in vhost '/' in exclusive use",
        );
    }
}

#[test]
fn reusing_a_consumer_tag_kills_the_connection() {
    let mut rig = holding_three();
    rig.send(1, consume("c"));
    rig.violates("530 NOT_ALLOWED - attempt to reuse consumer tag 'c'");
}

#[test]
fn get_splits_the_body_at_frame_max_and_then_finds_the_queue_empty() {
    let mut rig = Rig::new();
    let full = "x".repeat(8184);
    rig.publish("", "q", &format!("{full}y"));
    assert_eq!(
        rig.call(1, method!(BasicGet, queue: b"q")),
        [format!("basic.get-ok 1 0 {full} y")]
    );
    assert_eq!(
        rig.call(1, method!(BasicGet, queue: b"q")),
        ["basic.get-empty"]
    );
}

#[test]
fn a_quorum_queue_counts_deliveries_and_drops_a_message_after_the_twenty_first() {
    let mut rig = Rig::new();
    rig.broker
        .declare_queue_of_kind("r", QueueKind::Quorum)
        .unwrap();
    rig.broker.put("r", Message::new("a")).unwrap();
    for tag in 1..=21 {
        let headers = rig.broker.messages("r")[0]
            .properties()
            .decode()
            .unwrap()
            .headers;
        let count = headers.and_then(|headers| headers.get("x-delivery-count")?.as_i64());
        assert_eq!(count, (tag > 1).then_some(tag - 1));
        rig.ok(method!(BasicGet, queue: b"r"));
        rig.send(
            1,
            method!(BasicReject, delivery_tag: tag as u64, requeue: true),
        );
    }
    assert_eq!(
        [rig.ready("r"), bodies(rig.broker.discarded("r"))],
        ["", "a"]
    );
}
