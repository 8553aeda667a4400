//! The broker's side of AMQP.

use exuvia_amqp_proto::codec::frame::{ContentHeader, Frame, OVERHEAD};
use exuvia_amqp_proto::codec::method::{
    BasicAck, BasicConsumeOk, BasicDeliver, BasicQosOk, ChannelOpenOk, ConfirmSelectOk,
    ConnectionOpenOk, ConnectionStart, ConnectionTune, Method,
};
use exuvia_amqp_proto::{Client, Consumer, Message, Operation, PublishLimits, PublisherId, ops};

use crate::Session;

const FRAME_MAX: usize = 128 << 10;

/// An AMQP client with the default settings.
pub fn connect() -> Session<Client> {
    let start = ConnectionStart {
        version_minor: 9,
        mechanisms: b"PLAIN",
        ..ConnectionStart::default()
    };
    let handshake = [
        method(0, start),
        method(0, ConnectionTune::default()),
        method(0, ConnectionOpenOk {}),
    ];
    let config = "amqp://localhost".parse().expect("a valid URL");
    Session::connect(config, &handshake.concat())
}

impl Session<Client> {
    /// A publisher on channel 1. It has sent one message, since the first goes alone.
    pub fn publisher(&mut self, limits: PublishLimits) -> PublisherId {
        let publisher = self.client.publisher(Some(limits));
        self.exchange(&method(1, ChannelOpenOk {}));
        self.exchange(&method(1, ConfirmSelectOk {}));
        let mut first = ops::publish(publisher, Message::to_queue("orders", ""));
        assert!(first.advance(&mut self.client).done().is_none());
        self.exchange(&confirm(1));
        assert!(matches!(
            first.advance(&mut self.client).done(),
            Some(Ok(_))
        ));
        publisher
    }

    /// A consumer on `channel`, which is the next that the client will open.
    pub fn consumer(&mut self, channel: u16) -> Consumer {
        let mut consume = ops::consume("orders");
        assert!(consume.advance(&mut self.client).done().is_none());
        self.exchange(&method(channel, ChannelOpenOk {}));
        self.exchange(&method(channel, BasicQosOk {}));
        self.exchange(&method(channel, BasicConsumeOk::default()));
        let started = consume.advance(&mut self.client).done();
        started.and_then(Result::ok).expect("a consumer")
    }
}

/// One method frame.
pub fn method<'a>(channel: u16, method: impl Into<Method<'a>>) -> Vec<u8> {
    let mut out = Vec::new();
    append(Frame::Method(channel, method.into()), &mut out);
    out
}

/// The confirm of one publish on channel 1.
pub fn confirm(delivery_tag: u64) -> Vec<u8> {
    let ack = BasicAck {
        delivery_tag,
        multiple: false,
    };
    method(1, ack)
}

/// The frames of one delivery.
pub fn delivery(channel: u16, delivery_tag: u64, body: &[u8]) -> Vec<u8> {
    let deliver = BasicDeliver {
        consumer_tag: b"exuvia",
        delivery_tag,
        routing_key: b"orders",
        ..BasicDeliver::default()
    };
    let header = ContentHeader {
        body_size: body.len() as u64,
        ..ContentHeader::default()
    };
    let mut out = method(channel, deliver);
    append(Frame::Header(channel, header), &mut out);
    for piece in body.chunks(FRAME_MAX - OVERHEAD) {
        append(Frame::Body(channel, piece), &mut out);
    }
    out
}

fn append(frame: Frame<'_>, out: &mut Vec<u8>) {
    frame.encode(out).expect("a valid frame");
}
