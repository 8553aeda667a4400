//! The consumer timeout of RabbitMQ 4.2 and 4.3.

use std::time::Duration;

use exuvia_amqp_proto::codec::frame::{Frame, PROTOCOL_HEADER};
use exuvia_amqp_proto::codec::method::*;
use exuvia_testkit::Double;
use exuvia_testkit::amqp::{Config, QueueKind, Release};

use crate::rig::{NOTHING, Rig, bodies, method};

/// A broker with a consumer timeout of 2 seconds, which is less than the heartbeat interval.
fn create_fixture(release: Release, kind: QueueKind) -> Rig {
    let mut rig = Rig::with_queue_kind(kind);
    rig.broker.config_mut().release = release;
    rig.broker.config_mut().consumer_timeout = Some(Duration::from_secs(2));
    rig
}

/// A 4.3 broker whose consumer `c` has timed out on `a` and `b`, the delivery tags 1 and 2.
fn create_timed_out_consumer() -> Rig {
    let mut rig = create_fixture(Release::V4_3, QueueKind::Quorum);
    rig.fill("ab");
    rig.start_consumer("c", 2, 0);
    rig.wait(2);
    assert_eq!(rig.read(), ["basic.cancel c"]);
    rig
}

fn format_close(timeout_millis: i32) -> String {
    format!(
        "0/0 406 PRECONDITION_FAILED - delivery acknowledgement on channel 1 timed out. Timeout \
         value used: {timeout_millis} ms. This timeout value can be configured, see consumers doc \
         guide to learn more"
    )
}

#[test]
fn the_release_sets_the_announced_version() {
    for (release, expected) in [
        (Config::default().release, "4.2.5"),
        (Release::V4_3, "4.3.5"),
    ] {
        let mut rig = Rig::accepted();
        rig.broker.config_mut().release = release;
        rig.write(&PROTOCOL_HEADER);
        let bytes = rig.read_bytes();
        let Ok(Some((Frame::Method(0, Method::ConnectionStart(start)), _))) = Frame::parse(&bytes)
        else {
            panic!("expected connection.start");
        };
        let version = start.server_properties.get("version").unwrap();
        assert_eq!(version.as_str(), Some(expected));
    }
}

#[test]
fn the_default_is_thirty_minutes_and_none_disables_it() {
    for (timeout, open_channels) in [(Config::default().consumer_timeout, 0), (None, 1)] {
        let mut rig = Rig::new();
        rig.broker.config_mut().consumer_timeout = timeout;
        rig.fill("a");
        rig.ok(method!(BasicGet, queue: b"q"));
        for _ in 0..30 * 60 {
            assert_eq!(rig.broker.open_channels(), 1);
            rig.frame(Frame::Heartbeat);
            rig.wait(1);
        }
        assert_eq!(rig.broker.open_channels(), open_channels);
    }
}

#[test]
fn release_4_2_closes_the_channel_at_the_deadline_of_the_oldest_unsettled_delivery() {
    for kind in [QueueKind::Classic, QueueKind::Quorum] {
        let mut rig = create_fixture(Release::V4_2, kind);
        rig.start_consumer("c", 0, 0);
        rig.fill("a");
        rig.wait(1);
        rig.publish("", "q", "b");
        rig.call(1, method!(BasicAck, delivery_tag: 1));
        rig.wait(1);
        assert_eq!(rig.read(), NOTHING);
        rig.wait(1);
        rig.channel_closes(&format_close(2000));
        assert_eq!(rig.ready("q"), "b");
        assert_eq!(rig.broker.violations(), NOTHING);
    }
}

#[test]
fn a_stalled_channel_times_out_once_it_resumes() {
    let mut rig = create_fixture(Release::V4_2, QueueKind::Classic);
    rig.fill("a");
    rig.start_consumer("c", 0, 0);
    rig.broker.leave_unanswered(BasicQos::IDS);
    rig.send(1, method!(BasicQos));
    rig.wait(3);
    rig.broker.answer_stalled();
    assert_eq!(rig.read(), ["basic.qos-ok"]);
    rig.wait(0);
    rig.channel_closes(&format_close(2000));
}

#[test]
fn release_4_2_refuses_cancel_ok() {
    let mut rig = Rig::new();
    rig.start_consumer("c", 0, 0);
    rig.send(1, method!(BasicCancelOk, consumer_tag: b"c"));
    rig.violates("503 COMMAND_INVALID - unimplemented method");
}

#[test]
fn release_4_3_has_no_timeout_for_a_classic_or_deleted_queue() {
    for kind in [QueueKind::Classic, QueueKind::Quorum] {
        let mut rig = create_fixture(Release::V4_3, kind);
        rig.fill("a");
        rig.ok(method!(BasicGet, queue: b"q"));
        if kind == QueueKind::Quorum {
            rig.broker.delete_queue("q");
            rig.broker.declare_queue_of_kind("q", kind).unwrap();
        }
        rig.wait(4);
        assert_eq!(rig.read(), NOTHING);
    }
}

#[test]
fn release_4_3_requeues_each_delivery_at_its_own_deadline_without_counting_a_failure() {
    let mut rig = create_fixture(Release::V4_3, QueueKind::Quorum);
    rig.broker.config_mut().delivery_limit = Some(0);
    rig.fill("a");
    rig.start_consumer("c", 0, 0);
    rig.wait(1);
    rig.publish("", "q", "b");
    assert_eq!(rig.read(), ["basic.deliver c 2 b"]);
    for expected in ["a", "ab"] {
        rig.wait(1);
        assert_eq!(rig.read(), ["basic.cancel c"]);
        assert_eq!(rig.ready("q"), expected);
    }
    assert_eq!(rig.get_count_headers(), [Some(1), None]);
}

#[test]
fn a_late_ack_does_not_settle_the_redelivery() {
    let mut rig = create_timed_out_consumer();
    assert_eq!(rig.start_consumer("d", 1, 0), ["basic.deliver d 3* a"]);
    assert_eq!(rig.call(1, method!(BasicAck, delivery_tag: 1)), NOTHING);
    assert_eq!(bodies(rig.broker.unacked("q")), "a");
    assert_eq!(bodies(rig.broker.acked("q")), "");
    assert_eq!(rig.broker.violations(), NOTHING);
}

#[test]
fn a_timed_out_consumer_resumes_once_every_timed_out_tag_is_settled() {
    let mut rig = create_timed_out_consumer();
    assert_eq!(rig.call(1, method!(BasicAck, delivery_tag: 1)), NOTHING);
    assert!(rig.broker.consumers("q")[0].timed_out);
    assert_eq!(
        rig.call(1, method!(BasicReject, delivery_tag: 2)),
        ["basic.deliver c 3* a", "basic.deliver c 4* b"]
    );
}

#[test]
fn cancel_ok_cancel_and_channel_close_remove_a_timed_out_consumer() {
    for (method, expected) in [
        (method!(BasicCancelOk, consumer_tag: b"c"), &[][..]),
        (
            method!(BasicCancel, consumer_tag: b"c"),
            &["basic.cancel-ok"],
        ),
        (method!(ChannelClose), &["channel.close-ok"]),
    ] {
        let mut rig = create_timed_out_consumer();
        assert_eq!(rig.broker.consumers("q").len(), 1);
        assert_eq!(rig.call(1, method), expected);
        assert_eq!(rig.broker.consumers("q"), []);
        assert_eq!(rig.ready("q"), "ab");
        assert_eq!(rig.get_count_headers(), [Some(1), None]);
    }
}

#[test]
fn the_tag_of_a_timed_out_consumer_is_still_in_use() {
    let mut rig = create_timed_out_consumer();
    rig.send(1, method!(BasicConsume, queue: b"q", consumer_tag: b"c"));
    rig.violates("530 NOT_ALLOWED - attempt to reuse consumer tag 'c'");
}

#[test]
fn release_4_3_fails_on_cancel_ok_after_the_deletion_of_the_queue() {
    let mut rig = create_fixture(Release::V4_3, QueueKind::Quorum);
    rig.start_consumer("c", 0, 0);
    rig.broker.delete_queue("q");
    assert_eq!(rig.read(), ["basic.cancel c"]);
    rig.send(1, method!(BasicCancelOk, consumer_tag: b"c"));
    rig.violates("0/0 541 INTERNAL_ERROR");
}

#[test]
fn release_4_3_closes_the_channel_when_it_cannot_send_cancel() {
    let scenarios: [fn(&mut Rig); 3] = [
        |rig| rig.ok(method!(BasicGet, queue: b"q")),
        |rig| {
            rig.start_consumer("c", 0, 0);
            rig.ok(method!(BasicCancel, consumer_tag: b"c"));
        },
        |rig| {
            rig.capabilities.clear();
            rig.connect();
            rig.start_consumer("c", 0, 0);
        },
    ];
    for receive_message in scenarios {
        let mut rig = create_fixture(Release::V4_3, QueueKind::Quorum);
        rig.fill("a");
        receive_message(&mut rig);
        rig.wait(2);
        rig.channel_closes(&format_close(-1));
        assert_eq!(rig.get_count_headers(), [Some(1), None]);
    }
}

#[test]
fn a_timed_out_single_active_consumer_becomes_a_standby() {
    let mut rig = create_fixture(Release::V4_3, QueueKind::Quorum);
    rig.enable_single_active_consumer();
    rig.fill("ab");
    rig.start_consumer("x", 1, 0);
    rig.start_consumer("y", 1, 0);
    rig.wait(2);
    assert_eq!(rig.read(), ["basic.cancel x", "basic.deliver y 2* a"]);
    assert_eq!(rig.call(1, method!(BasicAck, delivery_tag: 1)), NOTHING);
    assert_eq!(
        rig.call(1, method!(BasicCancel, consumer_tag: b"y")),
        ["basic.cancel-ok", "basic.deliver x 3 b"]
    );
}
