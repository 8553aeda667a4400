//! The order and the counters of requeued messages.

use exuvia_amqp_proto::codec::method::*;
use exuvia_testkit::amqp::{QueueKind, Release};

use crate::rig::{Rig, bodies, method};

#[test]
fn the_requeue_position_depends_on_queue_type_release_and_delivery_limit() {
    for (kind, release, delivery_limit, expected) in [
        (QueueKind::Classic, Release::V4_2, Some(20), "abcd"),
        (QueueKind::Quorum, Release::V4_2, Some(20), "cabd"),
        (QueueKind::Quorum, Release::V4_2, None, "bdca"),
        (QueueKind::Quorum, Release::V4_3, None, "cabd"),
    ] {
        let mut rig = Rig::with_queue_kind(kind);
        rig.broker.config_mut().release = release;
        rig.broker.config_mut().delivery_limit = delivery_limit;
        rig.fill("abcd");
        rig.start_consumer("c", 3, 0);
        rig.ok(method!(BasicCancel, consumer_tag: b"c"));
        rig.send(1, method!(BasicNack, delivery_tag: 3, requeue: true));
        rig.send(1, method!(BasicReject, delivery_tag: 1, requeue: true));
        rig.ok(method!(ChannelClose));
        assert_eq!(rig.ready("q"), expected, "{kind:?} {release:?}");
    }
}

#[test]
fn a_quorum_queue_groups_a_bulk_requeue_by_consumer() {
    for (requeue, expected) in [
        (method!(ChannelClose), "acbd"),
        (method!(BasicNack, multiple: true, requeue: true), "bdac"),
    ] {
        let mut rig = Rig::with_queue_kind(QueueKind::Quorum);
        rig.start_consumer("y", 2, 0);
        rig.start_consumer("x", 2, 0);
        rig.fill("abcd");
        rig.send(1, method!(BasicCancel, consumer_tag: b"x"));
        rig.send(1, method!(BasicCancel, consumer_tag: b"y"));
        rig.send(1, requeue);
        assert_eq!(rig.ready("q"), expected);
    }
}

#[test]
fn release_4_3_counts_only_reject_and_channel_close_towards_the_delivery_limit() {
    let mut rig = Rig::with_queue_kind(QueueKind::Quorum);
    rig.broker.config_mut().release = Release::V4_3;
    rig.broker.config_mut().delivery_limit = Some(2);
    rig.fill("a");
    for (requeue, expected) in [
        (
            method!(BasicNack, delivery_tag: 1, requeue: true),
            [Some(1), None],
        ),
        (
            method!(BasicReject, delivery_tag: 2, requeue: true),
            [Some(2), Some(1)],
        ),
        (method!(BasicRecover, requeue: true), [Some(3), Some(1)]),
        (method!(ChannelClose), [Some(4), Some(2)]),
    ] {
        rig.ok(method!(BasicGet, queue: b"q"));
        rig.call(1, requeue);
        assert_eq!(rig.get_count_headers(), expected);
    }
    rig.ok(method!(ChannelOpen));
    rig.ok(method!(BasicGet, queue: b"q"));
    rig.send(1, method!(BasicReject, delivery_tag: 1, requeue: true));
    assert_eq!(bodies(rig.broker.discarded("q")), "a");
}

#[test]
fn release_4_2_counts_a_nack_and_has_no_acquired_count() {
    let mut rig = Rig::with_queue_kind(QueueKind::Quorum);
    rig.fill("a");
    rig.ok(method!(BasicGet, queue: b"q"));
    rig.send(1, method!(BasicNack, delivery_tag: 1, requeue: true));
    assert_eq!(rig.get_count_headers(), [None, Some(1)]);
}
