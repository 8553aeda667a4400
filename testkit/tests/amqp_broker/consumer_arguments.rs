//! The arguments of basic.consume: `x-priority` and `x-stream-offset`.

use exuvia_amqp_proto::codec::method::*;
use exuvia_amqp_proto::codec::table::TableRef;
use exuvia_testkit::Double;
use exuvia_testkit::amqp::QueueKind;

use crate::rig::{NOTHING, Rig, method, table};

#[test]
fn a_lower_priority_is_served_only_while_the_higher_is_at_its_prefetch_limit() {
    for kind in [QueueKind::Classic, QueueKind::Quorum] {
        let mut rig = Rig::with_queue_kind(kind);
        rig.ok(method!(BasicQos, prefetch_count: 2));
        for (tag, priority) in [("low", -1), ("high", 5)] {
            let arguments = table("x-priority", priority);
            rig.ok(method!(BasicConsume, queue: b"q", consumer_tag: tag.as_bytes(), arguments: TableRef::new(&arguments)));
        }
        rig.fill("abc");
        rig.send(1, method!(BasicAck, delivery_tag: 1));
        rig.fill("d");
        assert_eq!(
            rig.read(),
            [
                "basic.deliver high 1 a",
                "basic.deliver high 2 b",
                "basic.deliver low 3 c",
                "basic.deliver high 4 d"
            ]
        );
    }
}

#[test]
fn a_priority_that_is_not_an_integer_closes_the_channel() {
    let arguments = table("x-priority", "high");
    Rig::new().refused(
        method!(BasicConsume, queue: b"q", arguments: TableRef::new(&arguments)),
        "406 PRECONDITION_FAILED - invalid arg 'x-priority' for queue 'q' in vhost '/': \
         \"expected integer, got longstr\"",
    );
}

#[test]
fn a_stream_offset_closes_the_channel_after_the_queue_lookup() {
    let arguments = table("x-stream-offset", "first");
    let consume = |queue| method!(BasicConsume, queue: queue, arguments: TableRef::new(&arguments));
    for (kind, type_name) in [
        (QueueKind::Classic, "rabbit_classic_queue"),
        (QueueKind::Quorum, "rabbit_quorum_queue"),
    ] {
        let mut rig = Rig::with_queue_kind(kind);
        rig.ok(method!(QueueDeclare, queue: b"locked", exclusive: true));
        rig.connect();
        rig.refused(consume(b"missing"), "60/20 404 NOT_FOUND");
        rig.refused(consume(b"locked"), "60/20 405 RESOURCE_LOCKED");
        let expected = format!(
            "60/20 406 PRECONDITION_FAILED - invalid arg 'x-stream-offset' for queue 'q' in \
             vhost '/' of queue type {type_name}"
        );
        rig.refused(consume(b"q"), &expected);
        assert_eq!(rig.broker.violations(), NOTHING);
    }
}
