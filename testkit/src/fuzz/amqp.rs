//! The AMQP codec.

use exuvia_amqp_proto::codec::EncodeError;
use exuvia_amqp_proto::codec::frame::{ContentHeader, Frame, HEARTBEAT};
use exuvia_amqp_proto::codec::method::{self, Method};
use exuvia_amqp_proto::codec::properties::{Properties, PropertiesRef};
use exuvia_amqp_proto::codec::table::{Table, TableRef, Value, ValueRef};

use super::written;

/// Frames of either direction: what decodes encodes again, decodes equal, and needs its last byte.
pub fn amqp_frames(data: &[u8]) {
    let mut rest = data;
    while let Ok(Some((frame, len))) = Frame::parse(rest) {
        assert_eq!(Frame::parse(&rest[..len - 1]), Ok(None));
        round_trip(frame);
        rest = &rest[len..];
    }
    // Without a frame around it, a mutation need not keep a length right.
    if let Ok(method) = Method::parse(data) {
        round_trip(Frame::Method(1, method));
    }
}

/// Field tables and properties: the owned form agrees with the borrowed one, and round-trips.
pub fn amqp_tables(data: &[u8]) {
    let borrowed = TableRef::new(data);
    if let Ok(table) = borrowed.to_table() {
        assert_same_table(&table, borrowed);
        if let Some(again) = encoded(data.len(), |out| table.encode_entries(out)) {
            assert_eq!(TableRef::new(&again).to_table(), Ok(table));
        }
    }
    if let Ok(properties) = PropertiesRef::new(data).to_properties()
        && let Some(again) = encoded(data.len(), |out| properties.encode(out))
    {
        assert_eq!(PropertiesRef::new(&again).to_properties(), Ok(properties));
    }
}

fn round_trip(frame: Frame<'_>) {
    let bytes = encode(frame);
    assert_eq!(Frame::parse(&bytes), Ok(Some((frame, bytes.len()))));
}

fn encode(frame: Frame<'_>) -> Vec<u8> {
    written(|out| frame.encode(out).expect("a decoded frame encodes"))
}

/// The encoding, which must be `len` bytes long, or `None` for a float that brokers refuse.
fn encoded(
    len: usize,
    encode: impl FnOnce(&mut Vec<u8>) -> Result<(), EncodeError>,
) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    match encode(&mut out) {
        Ok(()) => assert_eq!(out.len(), len),
        Err(EncodeError::NotFinite { .. }) => {
            assert!(out.is_empty());
            return None;
        }
        Err(error) => panic!("a decoded value does not encode: {error}"),
    }
    Some(out)
}

fn assert_same_table(owned: &Table, borrowed: TableRef<'_>) {
    assert_eq!(owned.len(), borrowed.iter().flatten().count());
    for ((key, value), (lazy_key, lazy)) in owned.iter().zip(borrowed.iter().flatten()) {
        assert_eq!(key, lazy_key);
        assert_same_value(value, lazy);
    }
}

fn assert_same_value(owned: &Value, borrowed: ValueRef<'_>) {
    match (owned, borrowed) {
        (Value::Table(table), ValueRef::Table(lazy)) => assert_same_table(table, lazy),
        (Value::Array(values), ValueRef::Array(lazy)) => {
            assert_eq!(values.len(), lazy.iter().flatten().count());
            for (value, lazy) in values.iter().zip(lazy.iter().flatten()) {
                assert_same_value(value, lazy);
            }
        }
        _ => assert_eq!(
            (owned.as_i64(), owned.as_bytes(), owned.as_bool()),
            (borrowed.as_i64(), borrowed.as_bytes(), borrowed.as_bool())
        ),
    }
}

pub(super) fn frame_seeds() -> Vec<Vec<u8>> {
    let properties = properties();
    let header = ContentHeader {
        body_size: 2,
        properties: PropertiesRef::new(&properties),
    };
    let content = [Frame::Header(1, header), Frame::Body(1, b"hi")].map(encode);
    let mut seeds = vec![content.concat(), HEARTBEAT.to_vec()];
    for ((class, id), _) in method::ALL {
        // Zeros are valid for every argument, so only their number has to be found.
        let mut payload = [class.to_be_bytes(), id.to_be_bytes()].concat();
        let frame = loop {
            match Method::parse(&payload) {
                Ok(method) => break encode(Frame::Method(1, method)),
                Err(_) => payload.push(0),
            }
        };
        seeds.extend([frame, payload]);
    }
    seeds
}

pub(super) fn table_seeds() -> Vec<Vec<u8>> {
    let entries = written(|out| table().encode_entries(out).expect("the seed is valid"));
    vec![entries, properties()]
}

fn properties() -> Vec<u8> {
    let properties = Properties::new().content_type("a/b").headers(table());
    let properties = properties.priority(1).timestamp(2).app_id("app");
    written(|out| properties.encode(out).expect("the seed is valid"))
}

fn table() -> Table {
    let values = vec![
        Value::Bool(true),
        Value::I8(-1),
        Value::U16(2),
        Value::I64(-3),
        Value::F32(0.5),
        Value::F64(1.5),
        Value::Decimal(1, 15),
        Value::Timestamp(4),
        Value::Bytes(vec![0xff]),
        Value::Void,
    ];
    let inner = Table::new().with("text", "é");
    Table::new().with("array", values).with("table", inner)
}
