//! The handshake, heartbeats, closing and protocol errors.

use exuvia_amqp_proto::codec::frame::{ContentHeader, Frame, PROTOCOL_HEADER};
use exuvia_amqp_proto::codec::method::*;
use exuvia_amqp_proto::codec::properties::PropertiesRef;
use exuvia_amqp_proto::codec::table::TableRef;
use exuvia_testkit::Double;

use crate::rig::{NOTHING, Rig, TUNING, method, table};

#[test]
fn a_wrong_password_is_refused_and_is_no_violation() {
    let mut rig = Rig::accepted();
    rig.broker.config_mut().set_user("guest", "hunter2");
    assert!(
        rig.log_in(b"\0guest\0guest")[0].starts_with("connection.close 0/0 403 ACCESS_REFUSED")
    );
    rig.send(0, method!(ConnectionCloseOk));
    assert!(rig.has_hung_up() && rig.broker.violations().is_empty());
    assert!(!format!("{:?}", rig.broker).contains("hunter2"));
}

#[test]
fn an_unknown_vhost_is_refused() {
    let mut rig = Rig::accepted();
    rig.log_in(b"\0guest\0guest");
    rig.send(0, TUNING.into());
    let answer = rig.call(0, method!(ConnectionOpen, virtual_host: b"nope"));
    assert_eq!(
        answer,
        ["connection.close 10/40 530 NOT_ALLOWED - vhost nope not found"]
    );
}

#[test]
fn bad_tuning_gets_three_seconds_of_silence() {
    for (channel_max, frame_max) in [(0, 8192), (2048, 8192), (1, 0), (1, 4096), (1, 131_073)] {
        let mut rig = Rig::accepted();
        rig.log_in(b"\0guest\0guest");
        assert_eq!(
            rig.call(
                0,
                ConnectionTuneOk {
                    channel_max,
                    frame_max,
                    heartbeat: 0
                }
                .into()
            ),
            NOTHING
        );
        assert!(!rig.has_hung_up());
        rig.wait(3);
        assert!(rig.has_hung_up() && rig.broker.violations().len() == 1);
    }
}

#[test]
fn a_wrong_protocol_header_is_answered_with_the_right_one() {
    let mut rig = Rig::accepted();
    rig.write(b"GET / HTTP/1.1\r\n");
    assert!(!rig.has_hung_up());
    assert_eq!(rig.read_bytes(), PROTOCOL_HEADER);
    assert!(rig.has_hung_up() && rig.broker.violations().len() == 1);
}

#[test]
fn an_unfinished_handshake_is_dropped_after_ten_seconds() {
    let mut rig = Rig::accepted();
    rig.wait(9);
    assert!(!rig.has_hung_up());
    rig.wait(1);
    assert!(rig.has_hung_up());
}

#[test]
fn heartbeats_go_at_half_the_timeout_and_silence_is_borne_for_three() {
    let mut rig = Rig::new();
    rig.wait(4);
    assert_eq!(rig.read(), NOTHING);
    rig.wait(1);
    assert_eq!(rig.read(), ["heartbeat"]);
    rig.frame(Frame::Heartbeat);
    rig.wait(29);
    assert_eq!(rig.broker.connections(), [rig.peer]);
    rig.wait(1);
    rig.read();
    assert!(rig.has_hung_up() && rig.broker.poll_timeout().is_none());
}

#[test]
fn after_close_ok_the_client_must_close_the_socket() {
    let mut rig = Rig::new();
    assert_eq!(
        rig.call(0, method!(ConnectionClose)),
        ["connection.close-ok"]
    );
    assert!(!rig.has_hung_up() && rig.broker.open_channels() == 0);
}

#[test]
fn crossing_connection_closes_are_both_answered() {
    let mut rig = Rig::new();
    rig.broker.close_connections("bye");
    rig.publish("", "q", "late");
    assert_eq!(
        rig.call(0, method!(ConnectionClose)),
        [
            "connection.close 0/0 320 CONNECTION_FORCED - bye",
            "connection.close-ok"
        ]
    );
    rig.send(0, method!(ConnectionCloseOk));
    assert!(rig.has_hung_up() && rig.ready("q").is_empty() && rig.broker.violations().is_empty());
}

/// A rig whose channel 1 the broker has just closed.
fn closing() -> Rig {
    let mut rig = Rig::new();
    assert!(
        rig.broker
            .close_channel(rig.broker.channels()[0].id, 406, "timed out")
    );
    assert_eq!(rig.read(), ["channel.close 0/0 406 timed out"]);
    rig
}

#[test]
fn a_closing_channel_ignores_all_but_a_crossing_close() {
    let mut rig = closing();
    rig.publish("", "q", "late");
    rig.send(1, method!(BasicAck, delivery_tag: 9));
    assert_eq!(rig.call(1, method!(ChannelClose)), ["channel.close-ok"]);
    rig.send(1, method!(ChannelCloseOk));
    rig.ok(method!(ChannelOpen));
    assert!(rig.ready("q").is_empty() && rig.broker.violations().is_empty());
}

#[test]
fn a_frame_after_close_ok_kills_the_connection() {
    for late in [
        method!(BasicAck),
        method!(ChannelClose),
        method!(ChannelCloseOk),
    ] {
        let mut rig = closing();
        rig.send(1, method!(ChannelCloseOk));
        rig.send(1, late);
        rig.violates("504 CHANNEL_ERROR - expected 'channel.open'");
    }
}

#[test]
fn reopening_before_close_ok_kills_the_connection() {
    let mut rig = closing();
    rig.send(1, method!(ChannelOpen));
    rig.violates("504 CHANNEL_ERROR - second 'channel.open' seen");
}

#[test]
fn a_method_inside_content_kills_the_connection_even_on_a_closing_channel() {
    for mut rig in [Rig::new(), closing()] {
        rig.start_publish("", "q", PropertiesRef::default(), 2);
        rig.frame(Frame::Body(1, b"a"));
        rig.send(1, method!(ChannelCloseOk));
        rig.violates("60/40 505 UNEXPECTED_FRAME - expected content body");
    }
}

#[test]
fn a_body_frame_that_was_not_announced_kills_the_connection() {
    for (size, body) in [(0, &b""[..]), (1, b"ab")] {
        let mut rig = Rig::new();
        rig.start_publish("", "q", PropertiesRef::default(), size);
        rig.frame(Frame::Body(1, body));
        rig.violates("505");
    }
}

#[test]
fn a_malformed_frame_kills_the_connection() {
    for (bytes, expected) in [
        (
            &b"\x03\0\x01\0\0\x20\x01"[..],
            "501 FRAME_ERROR - type 3, all octets = <<>>: {frame_too_large,8193,8184}",
        ),
        (b"\x03\0\x01\0\0\0\0\0", "501"),
        (b"\x08\0\x01\0\0\0\0\xCE", "505"),
        (
            b"\x03\0\x02\0\0\0\x01a\xCE",
            "0/0 505 UNEXPECTED_FRAME - expected method frame",
        ),
    ] {
        let mut rig = Rig::new();
        rig.write(bytes);
        rig.violates(expected);
    }
}

#[test]
fn channel_max_limits_the_count_and_not_the_numbers() {
    let mut rig = Rig::new();
    for number in [2, 60_000] {
        assert_eq!(rig.call(number, method!(ChannelOpen)), ["channel.open-ok"]);
    }
    rig.send(3, method!(ChannelOpen));
    rig.violates("530 NOT_ALLOWED - number of channels opened (3)");
}

#[test]
fn what_rabbitmq_or_the_kit_cannot_do_kills_the_connection() {
    let (stream, ttl) = (table("x-queue-type", "stream"), table("x-message-ttl", 5));
    for (method, expected) in [
        (
            method!(TxSelect),
            "90/10 540 NOT_IMPLEMENTED - the test kit does not model transactions",
        ),
        (
            method!(QueueDeclare, arguments: TableRef::new(&stream)),
            "not model streams",
        ),
        (
            method!(QueueDeclare, arguments: TableRef::new(&ttl)),
            "not model the argument 'x-message-ttl'",
        ),
        (
            method!(ExchangeDeclare, exchange: b"x", kind: b"headers"),
            "not model headers",
        ),
        (
            method!(BasicConsume, queue: b"amq.rabbitmq.reply-to"),
            "not model direct reply-to",
        ),
        (
            method!(BasicQos, global: true),
            "not model channel-wide prefetch",
        ),
        (
            method!(BasicQos, prefetch_size: 1),
            "540 NOT_IMPLEMENTED - prefetch_size!=0 (1)",
        ),
        (method!(BasicRecover), "540 NOT_IMPLEMENTED - requeue=false"),
        (method!(BasicCancelOk), "503"),
        (
            method!(QueueDeclare, queue: b"\xff"),
            "501 FRAME_ERROR - Malformed UTF-8",
        ),
    ] {
        let mut rig = Rig::new();
        rig.send(1, method);
        rig.violates(expected);
    }
}

#[test]
fn an_unanswered_method_stalls_only_its_channel_until_it_is_answered() {
    let mut rig = Rig::new();
    rig.broker.leave_unanswered(QueueDeclare::IDS);
    rig.send(1, method!(QueueDeclare, queue: b"slow"));
    rig.send(1, method!(ChannelClose));
    assert_eq!(rig.call(2, method!(ChannelOpen)), ["channel.open-ok"]);
    assert_eq!(
        rig.call(2, method!(QueueDeclare, queue: b"r")),
        ["queue.declare-ok r 0 0"]
    );
    assert_eq!(rig.broker.queues(), ["q", "r"]);
    rig.broker.answer_stalled();
    assert_eq!(
        rig.read(),
        ["queue.declare-ok slow 0 0", "channel.close-ok"]
    );
}

#[test]
fn a_damaged_byte_anywhere_costs_no_other_message() {
    let mut script = Vec::new();
    for method in [
        method!(ConfirmSelect),
        method!(QueueBind, queue: b"q", exchange: b"amq.topic", routing_key: b"#"),
        method!(BasicConsume, queue: b"q"),
        method!(BasicPublish, exchange: b"amq.topic"),
    ] {
        method.encode(1, &mut script).unwrap();
    }
    let properties = PropertiesRef::new(b"\x21\0\0\0\0\x04\x01kt\x01\x019");
    ContentHeader {
        body_size: 1,
        properties,
    }
    .encode(1, &mut script)
    .unwrap();
    Frame::Body(1, b"b").encode(&mut script).unwrap();
    for (at, byte) in (0..script.len()).flat_map(|at| [0, 1, 3, 0x80, 0xfc].map(|byte| (at, byte)))
    {
        let (mut rig, mut damaged) = (Rig::new(), script.clone());
        damaged[at] = byte;
        rig.fill("a");
        rig.write(&damaged);
        rig.read();
        rig.wait(60);
        assert!(rig.broker.connections().is_empty());
        // One damaged bit is a legitimate no-ack.
        assert!(
            rig.ready("q").starts_with('a') || !rig.broker.acked("q").is_empty(),
            "{at} {byte}"
        );
    }
}
