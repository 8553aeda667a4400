//! The wire format, against bytes written out in full.

use alloc::string::ToString;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::time::Duration;

use super::frame::{ContentHeader, Frame, HEARTBEAT, Head, Kind};
use super::method::*;
use super::properties::{Properties, PropertiesRef};
use super::table::{MAX_DEPTH, Table, TableRef, Value, ValueRef};
use super::{DecodeError, EncodeError};

#[track_caller]
fn assert_frame(frame: Frame<'_>, bytes: &[u8]) {
    let mut out = Vec::new();
    frame.encode(&mut out).unwrap();
    assert_eq!(out, bytes);
    assert_eq!(Frame::parse(bytes), Ok(Some((frame, bytes.len()))));
}

#[track_caller]
fn assert_method<'a>(method: impl Into<Method<'a>>, payload: &[u8]) {
    let head = Head {
        kind: Kind::Method,
        channel: 258,
        size: payload.len() as u32,
    };
    assert_frame(
        Frame::Method(258, method.into()),
        &[&head.to_bytes(), payload, b"\xCE"].concat(),
    );
}

#[test]
fn each_kind_of_frame_has_its_layout() {
    assert_frame(Frame::Heartbeat, &HEARTBEAT);
    assert_frame(Frame::Body(258, b"hi"), b"\x03\x01\x02\0\0\0\x02hi\xCE");
    assert_frame(
        Frame::Method(1, TxSelect {}.into()),
        b"\x01\0\x01\0\0\0\x04\0\x5a\0\x0a\xCE",
    );
    assert_frame(
        Frame::Header(
            1,
            ContentHeader {
                body_size: 5,
                ..Default::default()
            },
        ),
        b"\x02\0\x01\0\0\0\x0e\0\x3c\0\0\0\0\0\0\0\0\0\x05\0\0\xCE",
    );
}

#[test]
fn neighbouring_bits_share_an_octet_from_the_lowest_up() {
    assert_method(
        ExchangeDeclare {
            exchange: b"x",
            kind: b"topic",
            durable: true,
            no_wait: true,
            ..Default::default()
        },
        b"\0\x28\0\x0a\0\0\x01x\x05topic\x12\0\0\0\0",
    );
    assert_method(
        BasicNack {
            delivery_tag: 9,
            multiple: false,
            requeue: true,
        },
        b"\0\x3c\0\x78\0\0\0\0\0\0\0\x09\x02",
    );
    assert_method(
        BasicDeliver {
            consumer_tag: b"c",
            delivery_tag: 1,
            redelivered: true,
            exchange: b"",
            routing_key: b"\xff",
        },
        b"\0\x3c\0\x3c\x01c\0\0\0\0\0\0\0\x01\x01\0\x01\xff",
    );
}

#[test]
fn reserved_fields_are_written_as_zero_and_skipped_when_read() {
    assert_method(
        ConnectionOpen { virtual_host: b"/" },
        b"\0\x0a\0\x28\x01/\0\0",
    );
    assert_method(ChannelOpenOk {}, b"\0\x14\0\x0b\0\0\0\0");
    assert_eq!(ChannelOpenOk::parse(b"\0\0\0\x02id"), Ok(ChannelOpenOk {}));
}

#[test]
fn the_irregular_unbind_methods_match_rabbitmq() {
    assert_method(ExchangeUnbindOk {}, b"\0\x28\0\x33");
    assert_method(
        QueueUnbind {
            queue: b"q",
            exchange: b"x",
            routing_key: b"k",
            ..Default::default()
        },
        b"\0\x32\0\x32\0\0\x01q\x01x\x01k\0\0\0\0",
    );
}

#[test]
fn a_malformed_frame_gives_its_cause() {
    for (bytes, error) in [
        (
            &b"AMQP\0\0\x09\x01"[..],
            DecodeError::UnknownFrameType(b'A'),
        ),
        (b"\x03\0\x01\0\0\0\0\0", DecodeError::BadFrameEnd(0)),
        (b"\x08\0\x01\0\0\0\0\xCE", DecodeError::BadHeartbeat),
        (
            b"\x01\0\x01\0\0\0\x04\0\x3c\0\x01\xCE",
            DecodeError::UnknownMethod(60, 1),
        ),
        (
            b"\x01\0\x01\0\0\0\x04\0\x3c\0\x50\xCE",
            DecodeError::Truncated("basic.ack delivery_tag"),
        ),
        (
            b"\x01\0\x01\0\0\0\x05\0\x5a\0\x0a\0\xCE",
            DecodeError::TrailingBytes("tx.select"),
        ),
        (
            b"\x02\0\x01\0\0\0\x02\0\x32\xCE",
            DecodeError::UnknownContentClass(50),
        ),
    ] {
        assert_eq!(Frame::parse(bytes), Err(error));
    }
}

#[test]
fn an_overlong_field_is_named_and_nothing_is_written() {
    let mut out = vec![7];
    let publish = |routing_key| BasicPublish {
        routing_key,
        ..Default::default()
    };
    let error = publish(&[b'k'; 256]).encode(1, &mut out).unwrap_err();
    assert_eq!(
        error.to_string(),
        "basic.publish routing_key is 256 bytes long, and the limit is 255"
    );
    let error = Properties::new()
        .app_id(&[b'a'; 256])
        .encode(&mut out)
        .unwrap_err();
    assert!(error.to_string().starts_with("property app_id"));
    assert_eq!(out, [7]);
    assert_eq!(publish(&[b'k'; 255]).encode(1, &mut out), Ok(()));
}

#[test]
fn debug_hides_secrets() {
    let secret = b"hunter2";
    for method in [
        Method::from(ConnectionStartOk {
            response: secret,
            ..Default::default()
        }),
        ConnectionSecureOk { response: secret }.into(),
        ConnectionUpdateSecret {
            new_secret: secret,
            reason: b"",
        }
        .into(),
    ] {
        let shown = format!("{:?}", Frame::Method(0, method));
        assert!(shown.contains("<hidden>") && !shown.contains("hunter") && !shown.contains("104"));
    }
}

#[test]
fn every_value_type_has_rabbitmqs_tag() {
    for (value, bytes) in [
        (Value::from(true), &b"t\x01"[..]),
        ((-2i8).into(), b"b\xfe"),
        (2u8.into(), b"B\x02"),
        ((-2i16).into(), b"s\xff\xfe"),
        (2u16.into(), b"u\0\x02"),
        ((-2i32).into(), b"I\xff\xff\xff\xfe"),
        (2u32.into(), b"i\0\0\0\x02"),
        (2i64.into(), b"l\0\0\0\0\0\0\0\x02"),
        (Value::LongLong(2), b"L\0\0\0\0\0\0\0\x02"),
        (2f32.into(), b"f\x40\0\0\0"),
        (2f64.into(), b"d\x40\0\0\0\0\0\0\0"),
        (Value::Decimal(1, 2), b"D\x01\0\0\0\x02"),
        ("a".into(), b"S\0\0\0\x01a"),
        (vec![0xffu8].into(), b"x\0\0\0\x01\xff"),
        (Value::Timestamp(2), b"T\0\0\0\0\0\0\0\x02"),
        (vec![Value::Void, true.into()].into(), b"A\0\0\0\x03Vt\x01"),
        (
            Table::new().with("n", Value::Void).into(),
            b"F\0\0\0\x03\x01nV",
        ),
    ] {
        let (table, mut out) = (Table::new().with("k", value), Vec::new());
        table.encode_entries(&mut out).unwrap();
        assert_eq!(out, [b"\x01k", bytes].concat());
        assert_eq!(TableRef::new(&out).to_table(), Ok(table));
    }
}

#[test]
fn a_lookup_skips_a_malformed_nested_value_and_stops_at_a_malformed_entry() {
    let table = TableRef::new(b"\x01aF\0\0\0\x01\x09\x01bs\xff\xfe\x01cU\x01dV");
    assert_eq!(table.get("b"), Some(ValueRef::I16(-2)));
    assert_eq!(table.get("d"), None);
    assert_eq!(
        table.iter().last(),
        Some(Err(DecodeError::UnknownFieldType(b'U')))
    );
    assert_eq!(table.to_table(), Err(DecodeError::Truncated("table key")));
}

#[test]
fn insert_replaces_the_first_repeat_and_remove_takes_them_all() {
    let mut table = Table::from_iter([("a", 1), ("b", 2), ("a", 3)]);
    assert_eq!(table.insert("a", 4), Some(1.into()));
    assert_eq!(table, Table::from_iter([("a", 4), ("b", 2), ("a", 3)]));
    assert_eq!(table.remove("a"), Some(4.into()));
    assert_eq!(table, Table::new().with("b", 2));
}

#[test]
fn a_table_that_would_close_the_connection_is_not_written() {
    let not_finite = EncodeError::NotFinite { key: "k".into() };
    let too_long = EncodeError::TooLong {
        field: "table key",
        len: 256,
        max: 255,
    };
    for (table, error) in [
        (Table::new().with("k", f32::INFINITY), not_finite.clone()),
        (
            Table::new().with("k", vec![Value::from(f64::NAN)]),
            not_finite,
        ),
        (Table::new().with(&[0; 256], 1), too_long),
    ] {
        let mut out = vec![7];
        assert_eq!((table.encode_entries(&mut out), out), (Err(error), vec![7]));
    }
}

#[test]
fn nesting_is_refused_past_the_limit_and_never_overflows_the_stack() {
    for levels in [MAX_DEPTH, MAX_DEPTH + 1, 100_000] {
        let nested = (1..levels).fold(Value::Void, |inner, level| match level % 3 {
            0 => Table::new().with("t", inner).into(),
            _ => vec![inner].into(),
        });
        let (table, mut out) = (Table::new().with("k", nested), Vec::new());
        let too_deep = (levels > MAX_DEPTH).then_some(MAX_DEPTH);
        assert_eq!(
            table.encode_entries(&mut Vec::new()).err(),
            too_deep.map(EncodeError::TooDeep)
        );
        table.encode_entries_with_depth(levels, &mut out).unwrap();
        assert_eq!(
            TableRef::new(&out).to_table().err(),
            too_deep.map(DecodeError::TooDeep)
        );
        assert!(TableRef::new(&out).to_table_with_depth(levels).is_ok());
    }
}

#[test]
fn all_fourteen_properties_go_in_flag_order() {
    let properties = Properties::new()
        .cluster_id("n")
        .app_id("m")
        .user_id("l")
        .kind("k")
        .timestamp(10)
        .message_id("i")
        .expiration(Duration::from_micros(7001))
        .reply_to("g")
        .correlation_id(b"\xff")
        .priority(5)
        .delivery_mode(2)
        .header("c", Value::Void)
        .content_encoding("b")
        .content_type("a");
    let mut out = Vec::new();
    properties.encode(&mut out).unwrap();
    let expected = b"\xff\xfc\x01a\x01b\0\0\0\x03\x01cV\x02\x05\x01\xff\x01g\x018\x01i\
                     \0\0\0\0\0\0\0\x0a\x01k\x01l\x01m\x01n";
    assert_eq!(out, expected);
    assert_eq!(PropertiesRef::new(&out).to_properties(), Ok(properties));
}

#[test]
fn malformed_properties_fail_only_when_they_are_read() {
    let header = ContentHeader::parse(b"\0\x3c\0\0\0\0\0\0\0\0\0\0\x80\0\x05").unwrap();
    assert_eq!(
        header.properties.decode(),
        Err(DecodeError::Truncated("property content_type"))
    );
    assert_eq!(
        PropertiesRef::new(b"\0\x01").decode(),
        Err(DecodeError::UnknownProperty(1))
    );
    let bad_headers = PropertiesRef::new(b"\x28\0\0\0\0\x02\0?\x05");
    assert_eq!(bad_headers.decode().unwrap().priority, Some(5));
    assert_eq!(
        bad_headers.to_properties(),
        Err(DecodeError::UnknownFieldType(b'?'))
    );
}
