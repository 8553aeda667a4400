//! A broker that breaks the protocol costs a connection, with a typed cause.

use crate::rig::*;

#[track_caller]
pub(crate) fn assert_protocol_error(rig: &mut Rig, expected: &str) {
    let events: Vec<_> = std::iter::from_fn(|| rig.client.poll_event()).collect();
    let names_it = |event: &Event| matches!(event, Event::Disconnected { cause: Cause::Protocol(why), .. } if why.contains(expected));
    assert!(events.iter().any(names_it), "{expected}: {events:?}");
}

#[test]
fn each_violation_is_named_and_the_client_recovers() {
    let ack = |channel| {
        method(
            channel,
            BasicAck {
                delivery_tag: 9,
                multiple: false,
            },
        )
    };
    let body = || encode(&[Frame::Body(1, b"three")]);
    let header = encode(&[Frame::Header(1, ContentHeader::default())]);
    let mut unended = method(1, BasicQosOk {});
    *unended.last_mut().unwrap() = 0;
    for (input, expected) in [
        (b"HTTP/1.1 400".to_vec(), "frame type"),
        (unended, "end"),
        (ack(7), "channel 7, which is not open"),
        (ack(1), "on the wrong channel"),
        (ack(2), "a confirm for publish 9, when 1 were sent"),
        (method(1, BasicQosOk {}), "unexpected basic.qos-ok"),
        (method(1, ChannelCloseOk {}), "unexpected channel.close-ok"),
        (
            method(0, ConnectionOpenOk {}),
            "unexpected connection.open-ok",
        ),
        (encode(&[Frame::Body(0, b"x")]), "stray Body frame"),
        (body(), "Body frame out of place"),
        (header.clone(), "Header frame out of place"),
        ([announce(1, 9), header].concat(), "a second content header"),
        ([announce(1, 3), body()].concat(), "more body bytes"),
        (
            [announce(1, 9), ack(1)].concat(),
            "Method frame out of place",
        ),
        (
            [method(1, BasicDeliver::default()), body()].concat(),
            "before its content header",
        ),
        (
            [delivery(2, b"a"), delivery(1, b"b")].concat(),
            "out of order",
        ),
    ] {
        let mut rig = Rig::connected();
        let (mut consumer, publisher) = (rig.consume("q"), rig.publisher());
        rig.take_over();
        rig.feed(input);
        assert_protocol_error(&mut rig, expected);
        rig.finish(ops::publish(publisher, to_q("after"))).unwrap();
        assert_eq!(rig.drain(&mut consumer), ["after"]);
    }
}

#[test]
fn a_server_that_is_no_broker_fails_the_first_connect() {
    for (input, expected) in [
        (
            b"AMQP\x03\x01\x00\x00".to_vec(),
            "does not speak version 0-9-1",
        ),
        (b"\x15\x03\x03\x00\x02\x02\x0a\x00".to_vec(), "use amqps://"),
        (b"INFO {\"port\":1}\r\n".to_vec(), "no AMQP server"),
        (method(0, ConnectionOpenOk {}), "in the handshake"),
    ] {
        let mut rig = Rig::idle(|_| {});
        rig.net = Net::Script;
        rig.feed(input);
        let Step::Done(Err(Error::Connect(error))) = rig.client.poll_connected() else {
            panic!("connected in spite of: {expected}");
        };
        assert!(matches!(&error.attempts[0].1, Cause::Protocol(why) if why.contains(expected)));
        assert!(rig.exited && rig.asked.is_empty());
    }
}

#[test]
fn a_wrong_password_is_a_refused_login_that_shows_no_secret() {
    let mut rig = Rig::idle(|config| config.credentials = Credentials::new("guest", "hunter2"));
    let error = rig.finish(ops::inspect_queue("q")).unwrap_err();
    assert!(
        matches!(&error, Error::Connect(it) if matches!(it.attempts[0].1, Cause::LoginRefused(_)))
    );
    assert!(!format!("{error} {error:?} {:?}", rig.client).contains("hunter2"));
}
