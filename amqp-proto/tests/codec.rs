//! Seeded round trips through the codec.

use exuvia_amqp_proto::codec::frame::{ContentHeader, Frame};
use exuvia_amqp_proto::codec::method::{self, Method};
use exuvia_amqp_proto::codec::properties::{Properties, PropertiesRef};
use exuvia_amqp_proto::codec::table::{Table, TableRef, Value};
use exuvia_amqp_proto::codec::{DecodeError, Text};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(91),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_method_round_trips(channel: u16, mut args in vec(0..3u8, 64), noise: (Index, u8)) {
        // Small bytes make short lengths. Zeroing from the end shortens them until the method fits.
        args[noise.0.index(16)] = noise.1;
        for &(ids, name) in method::ALL {
            let mut payload = [&ids.0.to_be_bytes()[..], &ids.1.to_be_bytes(), &args].concat();
            let mut kept = payload.len();
            let len = loop {
                if let Some(len) = method_len(&payload) {
                    break len;
                }
                kept -= 1;
                payload[kept] = 0;
            };
            let method = Method::parse(&payload[..len]).unwrap();
            prop_assert_eq!((method.ids(), method.name()), (ids, name));
            assert_round_trip(Frame::Method(channel, method));
        }
    }

    #[test]
    fn content_round_trips(channel: u16, body_size: u64, bytes: Vec<u8>) {
        let properties = PropertiesRef::new(&bytes);
        assert_round_trip(Frame::Header(channel, ContentHeader { body_size, properties }));
        assert_round_trip(Frame::Body(channel, &bytes));
    }

    #[test]
    fn tables_round_trip_and_read_the_same_in_place(table in table(value())) {
        let mut bytes = Vec::new();
        table.encode_entries(&mut bytes).unwrap();
        let borrowed = TableRef::new(&bytes);
        prop_assert_eq!(&borrowed.to_table().unwrap(), &table);
        for (key, _) in table.iter() {
            let (owned, lazy) = (table.get(key).unwrap(), borrowed.get(key).unwrap());
            prop_assert_eq!((owned.as_i64(), owned.as_bytes()), (lazy.as_i64(), lazy.as_bytes()));
        }
    }

    #[test]
    fn properties_round_trip(properties in properties()) {
        prop_assert_eq!(PropertiesRef::new(&encode(&properties)).to_properties(), Ok(properties));
    }

    #[test]
    fn damaged_properties_are_refused_or_stay_stable(
        properties in properties(),
        damage in vec(any::<(Index, u8)>(), 1..3),
    ) {
        let mut bytes = encode(&properties);
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        let mut again = Vec::new();
        if let Ok(decoded) = PropertiesRef::new(&bytes).to_properties()
            && decoded.encode(&mut again).is_ok()
        {
            prop_assert_eq!(again.len(), bytes.len());
            prop_assert_eq!(PropertiesRef::new(&again).to_properties(), Ok(decoded));
        }
    }
}

/// The length of the method that `payload` starts with, if it holds a whole one.
fn method_len(payload: &[u8]) -> Option<usize> {
    let lens: Vec<usize> = (0..=payload.len()).collect();
    let cut = |&len: &usize| {
        matches!(
            Method::parse(&payload[..len]),
            Err(DecodeError::Truncated(_))
        )
    };
    lens.get(lens.partition_point(cut)).copied()
}

/// Also checks that no prefix parses, and that bytes after the frame are left alone.
fn assert_round_trip(frame: Frame<'_>) {
    let mut bytes = Vec::new();
    frame.encode(&mut bytes).unwrap();
    let len = bytes.len();
    assert!((0..len).all(|cut| Frame::parse(&bytes[..cut]) == Ok(None)));
    bytes.push(0xff);
    assert_eq!(Frame::parse(&bytes), Ok(Some((frame, len))));
}

fn encode(properties: &Properties) -> Vec<u8> {
    let mut bytes = Vec::new();
    properties.encode(&mut bytes).unwrap();
    bytes
}

fn text() -> impl Strategy<Value = Text> {
    vec(any::<u8>(), 0..4).prop_map(Text::from)
}

fn table(value: impl Strategy<Value = Value>) -> impl Strategy<Value = Table> {
    vec((text(), value), 0..6).prop_map(Table::from_iter)
}

fn value() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        any::<bool>().prop_map(Value::Bool),
        any::<i8>().prop_map(Value::I8),
        any::<u8>().prop_map(Value::U8),
        any::<i16>().prop_map(Value::I16),
        any::<u16>().prop_map(Value::U16),
        any::<i32>().prop_map(Value::I32),
        any::<u32>().prop_map(Value::U32),
        any::<i64>().prop_map(Value::I64),
        any::<i64>().prop_map(Value::LongLong),
        any::<f32>().prop_map(Value::F32),
        any::<f64>().prop_map(Value::F64),
        any::<(u8, u32)>().prop_map(|(scale, digits)| Value::Decimal(scale, digits)),
        any::<u64>().prop_map(Value::Timestamp),
        text().prop_map(Value::String),
        text().prop_map(|bytes| Value::Bytes(bytes.into())),
        Just(Value::Void),
    ];
    scalar.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::Array),
            table(inner).prop_map(Value::Table)
        ]
    })
}

fn properties() -> impl Strategy<Value = Properties> {
    let numbers = any::<(Option<u8>, Option<u8>, Option<u64>)>();
    (
        vec(option::of(text()), 10),
        option::of(table(value())),
        numbers,
    )
        .prop_map(
            |(mut texts, headers, (delivery_mode, priority, timestamp))| {
                let mut text = || texts.pop().flatten();
                Properties {
                    content_type: text(),
                    content_encoding: text(),
                    headers,
                    delivery_mode,
                    priority,
                    correlation_id: text(),
                    reply_to: text(),
                    expiration: text(),
                    message_id: text(),
                    timestamp,
                    kind: text(),
                    user_id: text(),
                    app_id: text(),
                    cluster_id: text(),
                }
            },
        )
}
