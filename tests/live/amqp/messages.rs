//! Properties and headers: our own, a careless publisher's, and pika's.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use exuvia_runtime::amqp::*;
use exuvia_tests::{PATIENCE, Process, RabbitMq, Scratch, python};

use super::steps::*;

fn every_property(headers: Table) -> Properties {
    Properties::new()
        .content_type("text/plain")
        .content_encoding("identity")
        .headers(headers)
        .delivery_mode(1)
        .priority(4)
        .correlation_id("call 7")
        .reply_to("back")
        .expiration(millis(600_000))
        .message_id("id 7")
        .timestamp(1_700_000_000)
        .kind("order")
        .user_id("guest")
        .app_id("Köln")
        .cluster_id("west")
}

/// The types that pika writes. The names are in order, since RabbitMQ 4 sorts them.
fn common_types() -> Table {
    Table::new()
        .with("array", Value::Array(vec![Value::I32(1), "two".into()]))
        .with("bool", true)
        .with("bytes", Value::Bytes(vec![0, 255]))
        .with("decimal", Value::Decimal(2, 1234))
        .with("f64", Value::F64(-4.25))
        .with("i32", Value::I32(-7))
        .with("i64", Value::I64(-1 << 40))
        .with("string", "Köln")
        .with("table", Value::Table(Table::new().with("inner", true)))
        .with("time", Value::Timestamp(1_700_000_000))
        .with("void", Value::Void)
}

fn every_type() -> Table {
    common_types()
        .with("w-f32", Value::F32(2.5))
        .with("w-i16", Value::I16(-300))
        .with("w-i8", Value::I8(-3))
        .with("w-u16", Value::U16(60_000))
        .with("w-u32", Value::U32(4_000_000_000))
        .with("w-u8", Value::U8(200))
}

fn properties(message: &Received) -> Properties {
    message.raw_properties().to_properties().unwrap()
}

#[test]
fn every_property_and_wire_type_survives_publishing_and_republishing() {
    let client = direct();
    let (queue, sent) = (
        declared(&client, Queue::exclusive),
        every_property(every_type()),
    );
    publish(&client, numbered(&queue, 0).with_properties(&sent)).unwrap();
    let first = acked(get(&client, &queue));
    assert_eq!(properties(&first), sent);

    let copy = numbered(&queue, 1).with_properties_of(&first);
    publish(&client, copy.clone()).unwrap();
    assert_eq!(
        acked(get(&client, &queue)).raw_properties(),
        first.raw_properties()
    );
    publish(&client, copy.with_header("z", 1)).unwrap();
    assert_eq!(
        properties(&acked(get(&client, &queue))),
        sent.header("z", 1)
    );
}

#[test]
fn every_property_and_field_type_passes_both_ways_with_pika() {
    let (client, folder) = (direct(), Scratch::create());
    let [to_python, to_rust] = [(); 2].map(|()| declared(&client, Queue::durable));
    let (body, sent) = (Vec::from_iter(0..=u8::MAX), every_property(every_type()));
    publish(
        &client,
        Message::to_queue(&to_python, &body).with_properties(&sent),
    )
    .unwrap();

    let arguments = [
        "-c",
        include_str!("peer.py"),
        &RabbitMq::shared().url(),
        &to_python,
        &to_rust,
    ];
    let mut peer = Process::spawn(python().args(arguments), &folder.path().join("log"));
    peer.wait_for("pika", |it| it.log().contains("passed").then_some(()));
    let message = acked(get(&client, &to_rust));
    assert_eq!(message.body(), body);
    assert_eq!(properties(&message), every_property(common_types()));
}

#[test]
fn another_publishers_odd_headers_are_delivered_and_can_be_rejected() {
    let (proxy, client) = proxied(|config| config.frame_max = 8192);
    let queue = declared(&client, Queue::durable);
    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let deep = (0..5000).fold(Vec::new(), |inner, _| {
        [&b"\x01aF"[..], &sized(&inner)].concat()
    });
    let not_utf8 = [&b"\x02\xff\xfeS"[..], &sized(b"\xe9")].concat();
    let in_millis = [&b"\x01aT"[..], &1_700_000_000_000_u64.to_be_bytes()].concat();
    let large = [&b"\x01aS"[..], &sized(&[b'x'; 20_000])].concat();

    let mut consumer = consume(&client, Consume::queue(&queue).prefetch(1));
    for (headers, fits_a_table) in [
        (deep, false),
        (not_utf8, true),
        (in_millis, true),
        (large, true),
    ] {
        let _publisher = publish_raw(&queue, &sized(&headers));
        let delivery = next(&mut consumer);
        assert!(delivery.properties().unwrap().headers.unwrap().as_bytes() == headers);
        assert_eq!(
            delivery.raw_properties().to_properties().is_ok(),
            fits_a_table
        );
        delivery.reject().unwrap();
    }
    fill(&client, &queue, 0..1);
    assert_eq!((take(&mut consumer, 1), proxy.accepted()), (vec![0], 1));
}

/// Publishes an empty message with this encoded table as its headers, as another client might.
fn publish_raw(queue: &str, headers: &[u8]) -> TcpStream {
    let frame = |kind: u8, channel: u8, parts: &[&[u8]]| {
        let payload = parts.concat();
        [
            &[kind, 0, channel][..],
            &(payload.len() as u32).to_be_bytes(),
            &payload,
            b"\xce",
        ]
        .concat()
    };
    let start_ok = frame(
        1,
        0,
        &[b"\0\x0a\0\x0b\0\0\0\0\x05PLAIN\0\0\0\x0c\0guest\0guest\x05en_US"],
    );
    let tune_ok = frame(1, 0, &[b"\0\x0a\0\x1f\0\x01\0\x02\0\0\0\0"]);
    let open = frame(1, 0, &[b"\0\x0a\0\x28\x01/\0\0"]);
    let open_channel = frame(1, 1, &[b"\0\x14\0\x0a\0"]);
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, RabbitMq::shared().port())).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    for request in [
        b"AMQP\0\0\x09\x01".to_vec(),
        start_ok,
        [tune_ok, open].concat(),
        open_channel,
    ] {
        socket.write_all(&request).unwrap();
        let mut header = [0; 7];
        socket.read_exact(&mut header).unwrap();
        let [_, _, _, size @ ..] = header;
        socket
            .read_exact(&mut vec![0; u32::from_be_bytes(size) as usize + 1])
            .unwrap();
    }
    let method = frame(
        1,
        1,
        &[
            b"\0\x3c\0\x28\0\0\0",
            &[queue.len() as u8],
            queue.as_bytes(),
            b"\0",
        ],
    );
    let content = frame(2, 1, &[b"\0\x3c\0\0", &[0; 8], b"\x20\0", headers]);
    socket.write_all(&[method, content].concat()).unwrap();
    socket
}
