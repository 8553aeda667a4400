//! Confirms, returns, refused publishes and alarms.

use std::time::Duration;

use exuvia_amqp_proto::codec::method::*;
use exuvia_amqp_proto::codec::properties::{Properties, PropertiesRef};
use exuvia_amqp_proto::codec::table::Value;
use exuvia_testkit::Double;
use exuvia_testkit::amqp::ConfirmOrder;

use crate::rig::{NOTHING, Rig, method};

fn confirming() -> Rig {
    let mut rig = Rig::new();
    rig.ok(method!(ConfirmSelect));
    rig
}

#[test]
fn confirms_come_in_the_configured_order_and_a_nacked_message_is_dropped() {
    for (order, expected) in [
        (ConfirmOrder::Batched, "basic.nack 1, basic.ack 3*"),
        (
            ConfirmOrder::Single,
            "basic.nack 1, basic.ack 2, basic.ack 3",
        ),
        (
            ConfirmOrder::Reversed,
            "basic.ack 3, basic.ack 2, basic.nack 1",
        ),
    ] {
        let mut rig = confirming();
        rig.broker.config_mut().confirm_order = order;
        rig.broker.nack_next(1);
        for body in ["a", "b", "c"] {
            rig.publish("", "q", body);
        }
        assert_eq!(rig.read().join(", "), expected);
        assert_eq!(rig.ready("q"), "bc");
    }
}

#[test]
fn a_return_precedes_the_ack_that_covers_it() {
    let mut rig = confirming();
    rig.publish("", "q", "a");
    rig.publish("", "nowhere", "b");
    assert_eq!(rig.read(), ["basic.return 312 nowhere b", "basic.ack 2*"]);
}

#[test]
fn held_confirms_wait_and_a_second_select_keeps_the_numbering() {
    let mut rig = confirming();
    rig.broker.hold_confirms();
    rig.publish("", "q", "a");
    assert_eq!(rig.call(1, method!(ConfirmSelect)), ["confirm.select-ok"]);
    rig.publish("", "q", "");
    assert_eq!(rig.broker.channels()[0].unsent_confirms, 2);
    rig.broker.release_confirms();
    assert_eq!(rig.read(), ["basic.ack 2*"]);
}

#[test]
fn a_fatal_publish_leaves_earlier_ones_stored_but_unconfirmed_and_drops_later_ones() {
    let mut rig = confirming();
    rig.publish("", "q", "a");
    rig.publish("nope", "q", "b");
    rig.publish("", "q", "c");
    rig.channel_closes("60/40 404 NOT_FOUND - no exchange 'nope' in vhost '/'");
    assert_eq!(rig.ready("q"), "a");
    assert_eq!(rig.broker.violations(), NOTHING);
}

#[test]
fn a_clean_close_does_not_flush_confirms() {
    let mut rig = confirming();
    rig.publish("", "q", "a");
    assert_eq!(rig.call(1, method!(ChannelClose)), ["channel.close-ok"]);
}

#[test]
fn a_bad_message_closes_the_channel_with_its_cause() {
    let expiring = |text: &str| Properties {
        expiration: Some(text.into()),
        ..Properties::new()
    };
    let mut rig = Rig::new();
    for (properties, expected) in [
        (
            Properties::new().user_id("bob"),
            "set to 'bob' but authenticated user was 'guest'",
        ),
        (
            Properties::new().header("CC", "q"),
            r#"{unacceptable_type_in_header,"CC",longstr}"#,
        ),
        (
            expiring(""),
            "60/40 406 PRECONDITION_FAILED - invalid expiration '': no_integer",
        ),
        (expiring("-1"), "{value_negative,-1}"),
        (expiring("1.5"), r#"{leftover_string,".5"}"#),
        (expiring("315360000001"), "{value_too_large,315360000001}"),
    ] {
        rig.publish_with("", "q", &properties, "x");
        rig.channel_closes(expected);
    }
    rig.ok(method!(ExchangeDeclare, exchange: b"int", kind: b"direct", internal: true));
    rig.publish("int", "q", "x");
    rig.channel_closes("403 ACCESS_REFUSED - cannot publish to internal exchange 'int'");
    rig.broker.config_mut().max_message_size = 2;
    rig.publish("", "q", "ab");
    rig.publish("", "q", "cde");
    rig.channel_closes("message size 3 is larger than configured max size 2");
    assert_eq!(rig.ready("q"), "ab");
}

#[test]
fn a_nan_header_kills_the_connection() {
    let mut rig = Rig::new();
    rig.start_publish(
        "",
        "q",
        PropertiesRef::new(b"\x20\0\0\0\0\x07\x01kf\x7f\xc0\0\0"),
        0,
    );
    rig.violates("0/0 541 INTERNAL_ERROR");
}

#[test]
fn cc_and_bcc_add_routes_and_bcc_is_removed() {
    let mut rig = Rig::new();
    rig.broker.declare_queue("r").unwrap();
    let cc = Properties::new().header("CC", vec![Value::from("q")]);
    rig.publish_with(
        "",
        "q",
        &cc.clone().header("BCC", vec![Value::from("r")]),
        "a",
    );
    assert_eq!(rig.ready("q"), "a");
    assert_eq!(
        rig.broker.messages("r")[0].properties().to_properties(),
        Ok(cc)
    );
}

#[test]
fn a_message_expires_only_at_the_front_of_its_queue() {
    let mut rig = Rig::new();
    for (body, seconds) in [("a", 2), ("b", 1), ("c", 3)] {
        rig.publish_with(
            "",
            "q",
            &Properties::new().expiration(Duration::from_secs(seconds)),
            body,
        );
    }
    rig.wait(1);
    assert_eq!(rig.ready("q"), "abc");
    rig.wait(1);
    assert_eq!(rig.ready("q"), "c");
}

#[test]
fn an_alarm_blocks_a_connection_once_it_publishes_and_spares_its_silence() {
    let mut rig = confirming();
    rig.broker.block();
    rig.ok(method!(BasicQos));
    rig.publish("", "q", "a");
    assert_eq!(rig.call(1, method!(BasicQos)), ["connection.blocked"]);
    rig.wait(100);
    assert_eq!(rig.read(), ["heartbeat"]);
    assert!(!rig.broker.wants_read(rig.peer) && rig.ready("q").is_empty());
    rig.broker.unblock();
    rig.wait(1);
    assert_eq!(
        rig.read(),
        ["connection.unblocked", "basic.qos-ok", "basic.ack 1"]
    );
    assert!(rig.broker.wants_read(rig.peer));
}
