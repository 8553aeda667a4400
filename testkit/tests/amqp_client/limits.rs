//! Past a limit the error is quick and names it, and one bad message fails alone.

use exuvia_tests::Isolated;

use crate::rig::*;
use crate::violations::assert_protocol_error;

const GIB: usize = 1 << 30;
const FRAME: usize = 64 << 10;

/// Properties that are nothing but a table with these entries.
fn with_headers(entries: &[u8]) -> Stored {
    let mut message = Stored::new("odd");
    let length = (entries.len() as u32).to_be_bytes();
    message.encoded_properties = [&[0x20, 0], &length[..], entries].concat().into();
    message
}

fn entry(tag: u8, value: &[u8]) -> Vec<u8> {
    [
        &[1, b'k', tag],
        &(value.len() as u32).to_be_bytes()[..],
        value,
    ]
    .concat()
}

#[test]
fn another_publishers_odd_headers_are_delivered_and_can_be_rejected() {
    let deep = (0..5000).fold(Vec::new(), |inner, _| entry(b'F', &inner));
    let in_milliseconds = [&b"\x01kT"[..], &1_700_000_000_000_u64.to_be_bytes()].concat();
    for (entries, can_be_owned) in [
        (deep, false),
        (
            [&b"\x01\xff"[..], &entry(b'S', b"\xff\xfe")[2..]].concat(),
            true,
        ),
        (in_milliseconds, true),
        (entry(b'S', &[b'x'; 200_000]), true),
        (b"\x01k?junk".to_vec(), false),
    ] {
        let mut rig = Rig::connected();
        let mut consumer = rig.consume("q");
        rig.broker.put("q", with_headers(&entries)).unwrap();
        rig.put("q", &["next"]);
        let (message, token) = rig.next(&mut consumer).unwrap().unwrap().into_parts();
        assert_eq!(message.body(), b"odd");
        assert_eq!(
            message.raw_properties().to_properties().is_ok(),
            can_be_owned
        );
        rig.client.reject(token).unwrap();
        assert_eq!(rig.drain(&mut consumer), ["next"]);
        assert_eq!((rig.broker.discarded("q").len(), rig.dials.len()), (1, 1));
    }
}

#[test]
fn an_invalid_publish_is_refused_here_and_later_confirms_still_line_up() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher();
    for (invalid, expected) in [
        (Message::to_queue("k".repeat(256), ""), "255"),
        (Message::to("x".repeat(256), "", ""), "255"),
        (
            to_q("").with_header("large", "x".repeat(128 << 10)),
            "frame_max is 131072",
        ),
        (to_q("").with_header("ratio", f64::NAN), "NaN"),
    ] {
        rig.broker.nack_next(1);
        let before = rig.enqueue(publisher, to_q("nacked"));
        let error = rig
            .client
            .publish(publisher, &invalid)
            .done()
            .unwrap()
            .unwrap_err();
        assert!(matches!(error.reason(), Reason::Invalid(_)));
        assert!(error.to_string().contains(expected), "{error}");
        let after = rig.enqueue(publisher, to_q("confirmed"));
        assert_eq!(after.id(), before.id() + 1);
        assert_eq!(reason(&rig.finish(before)), &Reason::Nacked);
        assert_eq!(rig.finish(after), Ok(Confirmed::default()));
    }
    assert_eq!((rig.stored().len(), rig.events().len()), (4, 0));
}

#[test]
fn an_invalid_call_is_refused_here() {
    let mut rig = Rig::connected();
    let large = Queue::durable("large").argument("x-note", "x".repeat(128 << 10));
    for queue in [
        Queue::durable("q".repeat(256)),
        Queue::durable("a\r\nb"),
        large,
    ] {
        assert!(matches!(
            rig.finish(ops::declare(queue)),
            Err(Error::Invalid(_))
        ));
    }
    let unbounded = ops::consume(Consume::queue("q").prefetch(0));
    assert!(matches!(rig.finish(unbounded), Err(Error::Invalid(_))));
    assert_eq!((rig.broker.queues().len(), rig.dials.len()), (1, 1));
}

#[test]
fn a_consumer_past_channel_max_is_refused_at_once() {
    let mut rig = Rig::with(|config| config.channel_max = 1);
    let mut first = rig.consume("q");
    let (second, waited) = rig.timed(ops::consume("q"));
    assert!(matches!(second, Err(Error::TooManyChannels(1))) && waited.is_zero());
    first.close(&mut rig.client);
    rig.run();
    let _third = rig.consume("q");
}

#[test]
fn a_full_window_makes_the_publisher_wait_but_one_larger_message_passes_alone() {
    let mut rig = Rig::connected();
    let publisher = rig.publisher_with(|it| it.max_bytes = 1000);
    let large = rig.enqueue(publisher, to_q(vec![0; 5000]));
    assert!(rig.client.publish(publisher, &to_q("")).done().is_none());
    rig.finish(large).unwrap();
    assert_eq!(rig.client.stats().buffered_out, 0);
}

#[test]
fn a_full_no_ack_consumer_reports_the_exact_count_at_the_gap() {
    let mut rig = Rig::with(|config| config.limits.max_no_ack_buffer = 1);
    let mut consumer = rig.consume(Consume::queue("q").ack_mode(AckMode::NoAck));
    rig.put("q", &["a", "b", "c"]);
    assert_eq!(rig.receive(&mut consumer).0, "a");
    let gap = rig.next(&mut consumer).unwrap().unwrap_err();
    assert!(matches!(gap, ConsumeError::Dropped(2)));
    assert!(gap.to_string().contains("max_no_ack_buffer"));
    assert_eq!(rig.client.stats().buffered_in, 0);
}

#[test]
fn an_absurd_size_ends_the_connection_at_once_with_memory_flat() {
    if Isolated::input().is_none() {
        return Isolated::new("").run();
    }
    let head = |kind, size| {
        Head {
            kind,
            channel: 1,
            size,
        }
        .to_bytes()
        .to_vec()
    };
    let piece = encode(&[Frame::Body(1, &[0; FRAME])]);
    for (start, limit) in [
        (announce(1, 1 << 60), "max_skipped_message is 1073741824"),
        (
            announce(1, GIB as u64 + 1),
            "max_skipped_message is 1073741824",
        ),
        (head(Kind::Method, u32::MAX), "frame_max is 131072"),
        (head(Kind::Header, u32::MAX), "max_header_frame is 16777216"),
        (
            [announce(1, 1 << 20), head(Kind::Body, u32::MAX)].concat(),
            "frame_max is 131072",
        ),
    ] {
        let mut rig = Rig::connected();
        let _consumer = rig.consume("q");
        let mut wire = rig.wire.take().unwrap();
        wire.inbound.push(&start);
        rig.client.handle_read(rig.now, &mut wire.inbound);
        assert_protocol_error(&mut rig, limit);
        // A driver may go on reading until it gets round to the hangup.
        for _ in 0..GIB / FRAME {
            wire.inbound.push(&piece);
            rig.client.handle_read(rig.now, &mut wire.inbound);
        }
    }
}

#[test]
fn a_message_of_a_gibibyte_is_reported_at_its_header_and_skipped_with_memory_flat() {
    if Isolated::input().is_none() {
        return Isolated::new("").run();
    }
    let mut rig = Rig::connected();
    let mut consumer = rig.consume("q");
    rig.take_over();
    rig.feed(announce(1, GIB as u64));
    let error = rig.next(&mut consumer).unwrap().unwrap_err();
    assert!(error.to_string().contains("max_message"));
    let ConsumeError::TooLarge {
        delivery: large, ..
    } = error
    else {
        panic!("{error}");
    };
    rig.client.reject(large.into_parts().1).unwrap();
    assert_eq!(rig.sent(), ["1 basic.reject"]);
    let piece = encode(&[Frame::Body(1, &[0; FRAME])]);
    (0..GIB / FRAME).for_each(|_| rig.feed(&piece));
    rig.feed(delivery(2, b"next"));
    assert_eq!(rig.drain(&mut consumer), ["next"]);
}
