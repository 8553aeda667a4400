//! The queue argument `x-single-active-consumer`.

use exuvia_amqp_proto::codec::method::*;
use exuvia_amqp_proto::codec::table::TableRef;
use exuvia_testkit::Double;
use exuvia_testkit::amqp::QueueKind;

use crate::rig::{NOTHING, Rig, method, table};

const KINDS: [QueueKind; 2] = [QueueKind::Classic, QueueKind::Quorum];

fn create_fixture(kind: QueueKind) -> Rig {
    let mut rig = Rig::with_queue_kind(kind);
    rig.enable_single_active_consumer();
    rig
}

#[test]
fn the_standby_is_activated_at_the_cancel_despite_unsettled_deliveries() {
    for kind in KINDS {
        let mut rig = create_fixture(kind);
        rig.start_consumer("x", 1, 0);
        rig.start_consumer("y", 1, 0);
        rig.fill("ab");
        assert_eq!(rig.read(), ["basic.deliver x 1 a"]);
        assert_eq!(
            rig.call(1, method!(BasicCancel, consumer_tag: b"x")),
            ["basic.cancel-ok", "basic.deliver y 2 b"]
        );
    }
}

#[test]
fn after_a_disconnect_the_standby_receives_the_requeued_messages_first() {
    for kind in KINDS {
        let mut rig = create_fixture(kind);
        rig.fill("abc");
        rig.start_consumer("x", 2, 0);
        let active_peer = rig.connect();
        assert_eq!(rig.start_consumer("y", 0, 0), NOTHING);
        rig.broker.handle_closed(rig.now, active_peer);
        assert_eq!(
            rig.read(),
            [
                "basic.deliver y 1* a",
                "basic.deliver y 2* b",
                "basic.deliver y 3 c"
            ]
        );
    }
}

#[test]
fn only_a_quorum_queue_preempts_and_only_once_the_deliveries_are_settled() {
    for (kind, expected) in [
        (QueueKind::Classic, "basic.deliver low 2 b"),
        (QueueKind::Quorum, "basic.deliver high 2 b"),
    ] {
        let mut rig = create_fixture(kind);
        rig.fill("ab");
        rig.start_consumer("low", 1, 0);
        assert_eq!(rig.start_consumer("high", 1, 1), NOTHING);
        assert_eq!(rig.call(1, method!(BasicAck, delivery_tag: 1)), [expected]);
    }
}

#[test]
fn standbys_are_ranked_by_priority_and_on_a_quorum_queue_by_prefetch() {
    for (kind, expected) in [(QueueKind::Classic, "older"), (QueueKind::Quorum, "larger")] {
        let mut rig = create_fixture(kind);
        for (tag, prefetch, priority) in [
            ("x", 1, 1),
            ("low", 9, 0),
            ("older", 1, 1),
            ("larger", 2, 1),
        ] {
            rig.start_consumer(tag, prefetch, priority);
        }
        rig.ok(method!(BasicCancel, consumer_tag: b"x"));
        let mut consumers = rig.broker.consumers("q");
        consumers.retain(|consumer| consumer.active);
        assert_eq!(
            Vec::from_iter(consumers.iter().map(|consumer| &consumer.tag)),
            [expected]
        );
    }
}

#[test]
fn a_classic_queue_refuses_an_exclusive_consumer_and_a_quorum_queue_refuses_get() {
    create_fixture(QueueKind::Classic).refused(
        method!(BasicConsume, queue: b"q", exclusive: true),
        "403 ACCESS_REFUSED - queue 'q' in vhost '/' in exclusive use",
    );
    create_fixture(QueueKind::Quorum).refused(
        method!(BasicGet, queue: b"q"),
        "405 RESOURCE_LOCKED - cannot obtain access to locked queue 'q' in vhost '/'. basic.get",
    );
}

#[test]
fn the_argument_is_validated_and_compared_on_redeclaration() {
    let mut rig = create_fixture(QueueKind::Classic);
    assert!(rig.broker.queue("q").unwrap().single_active_consumer);
    let key = "x-single-active-consumer";
    let invalid = table(key, "yes");
    rig.refused(
        method!(QueueDeclare, queue: b"new", arguments: TableRef::new(&invalid)),
        "invalid arg 'x-single-active-consumer' for queue 'new' in vhost '/': \
         {unacceptable_type,longstr}",
    );
    for (arguments, expected) in [
        (table(key, "yes"), "received 'yes' but current is 'true'"),
        (table(key, false), "received 'false' but current is 'true'"),
        (
            Vec::new(),
            "received none but current is the value 'true' of type 'bool'",
        ),
    ] {
        rig.refused(
            method!(QueueDeclare, queue: b"q", durable: true, arguments: TableRef::new(&arguments)),
            expected,
        );
    }
}

#[test]
fn a_quorum_queue_reports_a_cancelled_consumer_with_unsettled_deliveries_but_no_standby() {
    let mut rig = create_fixture(QueueKind::Quorum);
    let inspect = method!(QueueDeclare, queue: b"q", passive: true);
    rig.fill("a");
    rig.start_consumer("x", 1, 0);
    rig.start_consumer("y", 1, 0);
    assert_eq!(rig.call(1, inspect), ["queue.declare-ok q 0 1"]);
    rig.ok(method!(BasicCancel, consumer_tag: b"x"));
    assert_eq!(rig.call(1, inspect), ["queue.declare-ok q 0 2"]);
    rig.send(1, method!(BasicAck, delivery_tag: 1));
    assert_eq!(rig.call(1, inspect), ["queue.declare-ok q 0 1"]);
}
