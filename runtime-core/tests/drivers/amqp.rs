//! The real AMQP client on every driver, against a scripted broker.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::JoinHandle;

use exuvia_runtime::amqp::proto::codec::frame::{ContentHeader, Frame, HEAD_LEN, Head};
use exuvia_runtime::amqp::proto::codec::frame::{Kind, PROTOCOL_HEADER};
use exuvia_runtime::amqp::proto::codec::method::*;
use exuvia_runtime::amqp::proto::ops;
use exuvia_runtime::amqp::{Connecting, Message, proto};
use exuvia_runtime::link::{Lifecycle, Operation, Source};

use crate::hosts::on_each_host;
use crate::on_mio::Loop;
use crate::pipe::pattern;
use crate::server::{bounded, serve};

/// More than the sockets hold.
const LARGE: usize = 15 << 20;

struct Peer(TcpStream);

impl Peer {
    /// Takes the client as far as its first open channel.
    fn greet(socket: TcpStream) -> Self {
        let (mut peer, mut header) = (Self(socket), [0; 8]);
        peer.0.read_exact(&mut header).unwrap();
        assert_eq!(header, PROTOCOL_HEADER);
        let start = ConnectionStart {
            version_minor: 9,
            mechanisms: b"PLAIN",
            ..Default::default()
        };
        peer.say(0, start);
        peer.answer(ConnectionStartOk::IDS, 0, ConnectionTune::default());
        peer.expect(ConnectionTuneOk::IDS);
        peer.answer(ConnectionOpen::IDS, 0, ConnectionOpenOk {});
        peer.answer(ChannelOpen::IDS, 1, ChannelOpenOk {});
        peer
    }

    fn of_consumer(socket: TcpStream) -> Self {
        let mut peer = Self::greet(socket);
        peer.answer(BasicQos::IDS, 1, BasicQosOk {});
        peer.answer(BasicConsume::IDS, 1, BasicConsumeOk::default());
        peer
    }

    /// Reads up to the body of the first publish.
    fn of_publisher(socket: TcpStream) -> Self {
        let mut peer = Self::greet(socket);
        peer.answer(ConfirmSelect::IDS, 1, ConfirmSelectOk {});
        peer.expect(BasicPublish::IDS);
        peer.payload(Kind::Header);
        peer
    }

    fn say<'a>(&mut self, channel: u16, method: impl Into<Method<'a>>) {
        let frame = Frame::Method(channel, method.into());
        self.0.write_all(&encode(&[frame])).unwrap();
    }

    fn answer<'a>(&mut self, to: (u16, u16), channel: u16, reply: impl Into<Method<'a>>) {
        self.expect(to);
        self.say(channel, reply);
    }

    fn expect(&mut self, ids: (u16, u16)) {
        let payload = self.payload(Kind::Method);
        assert_eq!(Method::parse(&payload).unwrap().ids(), ids);
    }

    /// The payload of the next frame, which is of this `kind`. Only heartbeats may come before it.
    fn payload(&mut self, kind: Kind) -> Vec<u8> {
        loop {
            let mut frame = vec![0; HEAD_LEN];
            self.0.read_exact(&mut frame).unwrap();
            let head = Head::parse(&frame).unwrap().unwrap();
            frame.resize(HEAD_LEN + head.size as usize + 1, 0);
            self.0.read_exact(&mut frame[HEAD_LEN..]).unwrap();
            if head.kind != Kind::Heartbeat {
                assert_eq!(head.kind, kind);
                return head.payload(&frame).unwrap().unwrap().into();
            }
        }
    }
}

/// Runs `script` on a thread, and gives the URL that reaches it.
fn broker(script: fn(&dyn Fn() -> TcpStream)) -> (String, JoinHandle<()>) {
    let (address, thread) = serve(script);
    (format!("amqp://{address}"), thread)
}

fn encode(frames: &[Frame<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    frames.iter().for_each(|it| it.encode(&mut bytes).unwrap());
    bytes
}

fn delivery(delivery_tag: u64, body: &[u8]) -> Vec<u8> {
    let deliver = BasicDeliver {
        delivery_tag,
        ..Default::default()
    };
    let header = ContentHeader {
        body_size: body.len() as u64,
        ..Default::default()
    };
    let method = Frame::Method(1, deliver.into());
    encode(&[method, Frame::Header(1, header), Frame::Body(1, body)])
}

/// A delivery of 12 bytes, cut after 4 of them.
fn halves(tag: u64) -> (Vec<u8>, Vec<u8>) {
    let mut start = delivery(tag, b"half and all");
    let rest = start.split_off(start.len() - " and all".len() - 1);
    (start, rest)
}

/// Delivers a whole message, and keeps the socket, or the client would discard it.
fn deliver_whole(mut peer: Peer) {
    peer.0.write_all(&delivery(1, b"whole")).unwrap();
    // The client may leave with a reset.
    let _ = peer.0.read_to_end(&mut Vec::new());
}

/// Announces 12 bytes, sends 4 and drops. The next socket brings a whole message.
fn half_a_payload() -> String {
    let script = broker(|accept| {
        Peer::of_consumer(accept())
            .0
            .write_all(&halves(1).0)
            .unwrap();
        deliver_whole(Peer::of_consumer(accept()));
    });
    script.0
}

/// Sends a message and a half, and the other half once the client is on its next socket.
fn the_rest_comes_late() -> String {
    let script = broker(|accept| {
        let (start, rest) = halves(2);
        let mut old = Peer::of_consumer(accept());
        old.0
            .write_all(&[delivery(1, b"first"), start].concat())
            .unwrap();
        let new = Peer::of_consumer(accept());
        // That fails if the old socket has been reset by now.
        let _ = old.0.write_all(&rest);
        deliver_whole(new);
    });
    script.0
}

/// Drops the socket under a large publish. The next must bring that from its start.
fn half_a_publish() -> (String, JoinHandle<()>) {
    broker(|accept| {
        Peer::of_publisher(accept()).payload(Kind::Body);
        let (mut peer, mut body) = (Peer::of_publisher(accept()), Vec::new());
        while body.len() < LARGE {
            body.extend(peer.payload(Kind::Body));
        }
        assert!(body == pattern(LARGE));
        let ack = BasicAck {
            delivery_tag: 1,
            multiple: false,
        };
        peer.say(1, ack);
    })
}

fn finish<O: Operation<proto::Client>>(main: &mut Loop<proto::Client>, mut call: O) -> O::Output {
    main.until(0, |client| call.advance(client).done())
}

fn next_body(main: &mut Loop<proto::Client>, consumer: &mut proto::Consumer) -> Vec<u8> {
    let delivery = main.until(0, |client| consumer.next(client).done());
    delivery.unwrap().unwrap().body().into()
}

#[test]
fn half_a_payload_is_forgotten_on_tokio_and_on_mios_thread() {
    on_each_host(|launch| {
        let connecting = Connecting::new(launch(half_a_payload().into()));
        let client = connecting.wait().unwrap();
        let mut consumer = client.consume("q").wait().unwrap();
        assert_eq!(
            consumer.blocking().next().unwrap().unwrap().body(),
            b"whole"
        );
    });
}

#[test]
fn half_a_payload_is_forgotten_on_the_applications_poll() {
    bounded(|| {
        let mut main = Loop::new(&[&half_a_payload()]);
        let mut consumer = finish(&mut main, ops::consume("q")).unwrap();
        assert_eq!(next_body(&mut main, &mut consumer), b"whole");
    });
}

#[test]
fn late_input_from_the_old_socket_is_ignored_on_tokio_and_on_mios_thread() {
    on_each_host(|launch| {
        let connecting = Connecting::new(launch(the_rest_comes_late().into()));
        let client = connecting.wait().unwrap();
        let mut consumer = client.consume("q").wait().unwrap();
        let first = consumer.blocking().next().unwrap().unwrap();
        client.reconnect();
        assert_eq!(
            consumer.blocking().next().unwrap().unwrap().body(),
            b"whole"
        );
        assert!(first.body() == b"first" && first.ack().is_err());
    });
}

#[test]
fn late_input_from_the_old_socket_is_ignored_on_the_applications_poll() {
    bounded(|| {
        let mut main = Loop::new(&[&the_rest_comes_late()]);
        let mut consumer = finish(&mut main, ops::consume("q")).unwrap();
        assert_eq!(next_body(&mut main, &mut consumer), b"first");
        main.clients[0].reconnect();
        assert_eq!(next_body(&mut main, &mut consumer), b"whole");
    });
}

#[test]
fn a_half_written_publish_starts_again_on_tokio_and_on_mios_thread() {
    on_each_host(|launch| {
        let (url, script) = half_a_publish();
        let client = Connecting::new(launch(url.into())).wait().unwrap();
        let message = Message::to_queue("q", pattern(LARGE));
        assert!(
            client
                .publisher()
                .publish(message)
                .wait()
                .unwrap()
                .may_be_duplicate
        );
        script.join().unwrap();
    });
}

#[test]
fn a_half_written_publish_starts_again_on_the_applications_poll() {
    bounded(|| {
        let (url, script) = half_a_publish();
        let mut main = Loop::<proto::Client>::new(&[&url]);
        let message = Message::to_queue("q", pattern(LARGE));
        let publish = ops::publish(main.clients[0].publisher(None), message);
        assert!(finish(&mut main, publish).unwrap().may_be_duplicate);
        script.join().unwrap();
    });
}
