//! The NATS codec.

use std::hint::black_box;

use criterion::Criterion;
use exuvia_nats_proto::codec::{Headers, HeadersRef, Limits, Msg, Pub, ServerOp};

use crate::{SIZES, bench_decode, bench_encode};

pub(crate) fn bench(criterion: &mut Criterion) {
    let mut headers = Headers::new();
    headers.append("Tenant", "shop").unwrap();
    headers.append("Nats-Msg-Id", "order-42").unwrap();
    for size in SIZES {
        message(criterion, &size.to_string(), None, &vec![b'x'; size]);
    }
    message(criterion, "16+headers", headers.block(), &[b'x'; 16]);
}

fn message(criterion: &mut Criterion, case: &str, headers: Option<&[u8]>, body: &[u8]) {
    let (subject, sid, reply) = (&b"orders.new"[..], &b"1"[..], None);
    let publish = Pub {
        subject,
        reply,
        headers,
        body,
    };
    bench_encode(criterion, "nats-encode", case, |out| {
        black_box(&publish).encode(Limits::default(), out).unwrap();
    });
    let mut delivery = Vec::new();
    Msg {
        subject,
        sid,
        reply,
        headers,
        body,
    }
    .encode(&mut delivery);
    bench_decode(criterion, "nats-decode", case, &delivery, |input| {
        let Ok(Some((ServerOp::Msg(msg), len))) = ServerOp::parse(input) else {
            panic!("the input is whole messages");
        };
        if let Some(block) = black_box(msg).headers {
            black_box(HeadersRef::parse(block).unwrap().get("Nats-Msg-Id"));
        }
        len
    });
}
