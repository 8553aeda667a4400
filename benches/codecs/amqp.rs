//! The AMQP codec.

use std::hint::black_box;

use criterion::Criterion;
use exuvia_amqp_proto::codec::frame::{ContentHeader, Frame};
use exuvia_amqp_proto::codec::method::{BasicDeliver, BasicPublish, Method};
use exuvia_amqp_proto::codec::properties::{PERSISTENT, Properties, PropertiesRef};

use crate::{SIZES, bench_decode, bench_encode};

pub(crate) fn bench(criterion: &mut Criterion) {
    messages(criterion);
    properties(criterion);
}

fn messages(criterion: &mut Criterion) {
    let publish = BasicPublish {
        routing_key: b"orders",
        mandatory: true,
        ..BasicPublish::default()
    };
    let deliver = BasicDeliver {
        consumer_tag: b"consumer-1",
        delivery_tag: 1,
        routing_key: b"orders",
        ..BasicDeliver::default()
    };
    for size in SIZES {
        let (case, body) = (size.to_string(), vec![b'x'; size]);
        bench_encode(criterion, "amqp-encode", &case, |out| {
            encode(black_box(publish).into(), black_box(&body), out);
        });
        let mut delivery = Vec::new();
        encode(deliver.into(), &body, &mut delivery);
        bench_decode(criterion, "amqp-decode", &case, &delivery, |input| {
            black_box(Frame::parse(input).unwrap().unwrap()).1
        });
    }
}

fn properties(criterion: &mut Criterion) {
    let properties = Properties::new()
        .content_type("application/json")
        .delivery_mode(PERSISTENT)
        .header("attempt", 2)
        .header("tenant", "shop");
    let name = "amqp-properties";
    bench_encode(criterion, name, "encode", |out| {
        black_box(&properties).encode(out).unwrap();
    });
    let mut bytes = Vec::new();
    properties.encode(&mut bytes).unwrap();
    bench_decode(criterion, name, "find-header", &bytes, |input| {
        let fields = PropertiesRef::new(&input[..bytes.len()]).decode().unwrap();
        black_box(fields.headers.unwrap().get("tenant").unwrap());
        bytes.len()
    });
}

fn encode(method: Method<'_>, body: &[u8], out: &mut Vec<u8>) {
    let header = ContentHeader {
        body_size: body.len() as u64,
        ..ContentHeader::default()
    };
    Frame::Method(1, method).encode(out).unwrap();
    Frame::Header(1, header).encode(out).unwrap();
    Frame::Body(1, body).encode(out).unwrap();
}
