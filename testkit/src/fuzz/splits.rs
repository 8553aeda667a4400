//! Split invariance: how a server's bytes are cut into reads changes nothing.

use std::fmt::Debug;

use exuvia_amqp_proto as amqp;
use exuvia_link::{Action, Instant, Lifecycle, Operation, Source, Step, Wire};
use exuvia_nats_proto as nats;
use exuvia_nats_proto::codec::Pub;

use crate::{Double, PeerId};

const NOW: Instant = Instant::ZERO;
/// The first bytes of an input are the sizes of the reads, used in turn.
const SIZES: usize = 4;
/// Small enough for an input to pass.
const MAX_MESSAGE: usize = 64;

/// Both clients, each with a consumer, yield and write the same for any chunking of the same bytes.
pub fn splits(data: &[u8]) {
    if let Some((sizes, bytes)) = data.split_first_chunk::<SIZES>() {
        let sizes = sizes.map(|size| usize::from(size % 64) + 1);
        compare(amqp_session, bytes, &sizes, |item| match item {
            Ok(delivery) => describe(&delivery),
            Err(amqp::ConsumeError::TooLarge { delivery, .. }) => describe(&delivery),
            Err(error) => error.to_string(),
        });
        compare(nats_session, bytes, &sizes, |item| {
            let parts =
                (item.as_ref()).map(|it| (it.subject(), it.reply(), it.header_block(), it.body()));
            format!("{parts:?}")
        });
    }
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let (mut amqp, mut nats) = (amqp_session().0, nats_session().0);
    for size in [0, 5, MAX_MESSAGE + 1, 1] {
        let body = &vec![b'x'; size];
        let put = amqp
            .broker
            .put("a", crate::amqp::Message::new(body.clone()));
        let published = nats.broker.publish(Pub {
            subject: b"a",
            reply: Some(b"reply"),
            headers: (size == 5).then_some(b"NATS/1.0\r\nA: b\r\n\r\n"),
            body,
        });
        assert!(put.is_ok() && published == Ok(1));
    }
    amqp.broker.delete_queue("a");
    amqp.broker.close_connections("maintenance");
    nats.broker.ping(nats.peer);
    nats.broker.deny_subscribe("a");
    nats.broker.enter_lame_duck();
    let streams = [amqp.said(), nats.said()].into_iter();
    let with_sizes = |bytes: Vec<u8>| [[0; SIZES], [2, 6, 0, 40]].map(|it| [&it, &*bytes].concat());
    streams.flat_map(with_sizes).collect()
}

fn compare<C: Lifecycle<Event: Debug>, B: Double, S: Source<C>>(
    start: fn() -> (Session<C, B>, S),
    bytes: &[u8],
    sizes: &[usize],
    describe: fn(S::Item) -> String,
) {
    let [whole, split] = [&[usize::MAX], sizes].map(|sizes| {
        let ((mut session, mut source), mut rest) = (start(), bytes);
        for size in sizes.iter().cycle() {
            let (chunk, later) = rest.split_at(rest.len().min(*size));
            session.read(chunk);
            rest = later;
            if rest.is_empty() {
                break;
            }
        }
        let mut items = Vec::new();
        while let Step::Done(Some(item)) = source.next(&mut session.client) {
            items.push(describe(item));
        }
        let events: Vec<_> = std::iter::from_fn(|| session.client.poll_event()).collect();
        let received = session.client.stats().messages_received;
        (format!("{events:?}"), items, received, session.written())
    });
    assert_eq!(whole, split);
}

fn describe(message: &amqp::Received) -> String {
    let route = (message.exchange(), message.routing_key());
    let content = (message.raw_properties().as_bytes(), message.body());
    format!("{route:?} {content:?} {:?}", message.skipped())
}

fn amqp_session() -> (Session<amqp::Client, crate::amqp::Broker>, amqp::Consumer) {
    let mut config: amqp::Config = "amqp://one.invalid".parse().expect("a valid URL");
    config.limits.max_message = MAX_MESSAGE;
    let mut broker = crate::amqp::Broker::new();
    broker.declare_queue("a").expect("a valid name");
    // These deliveries are kept if the input ends the connection.
    let consume = amqp::Consume::queue("a").ack_mode(amqp::AckMode::NoAck);
    Session::start(config, broker, amqp::ops::consume(consume))
}

fn nats_session() -> (
    Session<nats::Client, crate::nats::Broker>,
    nats::Subscription,
) {
    let mut config: nats::Config = "nats://one.invalid".parse().expect("a valid URL");
    config.inbound.max_message = MAX_MESSAGE;
    Session::start(
        config,
        crate::nats::Broker::new(),
        nats::Subscribe::new("a"),
    )
}

struct Session<C, B> {
    client: C,
    wire: Wire,
    broker: B,
    peer: PeerId,
}

impl<C: Lifecycle, B: Double> Session<C, B> {
    /// Connects, and runs `operation` until the link is quiet.
    fn start<T>(
        config: C::Config,
        mut broker: B,
        mut operation: impl Operation<C, Output = Result<T, C::Error>>,
    ) -> (Self, T) {
        let mut client = C::new(config, 0);
        client.handle_timeout(NOW);
        let Some(Action::Dial { wire, .. }) = client.poll_action() else {
            panic!("a new client dials");
        };
        client.handle_connected(NOW, wire.generation());
        let peer = broker.accept(NOW);
        let mut session = Self {
            client,
            wire,
            broker,
            peer,
        };
        loop {
            let step = operation.advance(&mut session.client);
            while session.exchange() {}
            if let Step::Done(result) = step {
                return (session, result.expect("the broker agrees"));
            }
        }
    }

    fn exchange(&mut self) -> bool {
        let written = self.written();
        self.broker.handle_read(NOW, self.peer, &written);
        let said = self.said();
        self.read(&said);
        !(written.is_empty() && said.is_empty())
    }

    fn said(&mut self) -> Vec<u8> {
        super::written(|out| self.broker.poll_transmit(NOW, self.peer, out))
    }

    fn read(&mut self, bytes: &[u8]) {
        self.wire.inbound.push(bytes);
        self.client.handle_read(NOW, &mut self.wire.inbound);
    }

    fn written(&mut self) -> Vec<u8> {
        self.client.poll_transmit(NOW, &mut self.wire.outbound);
        self.wire.outbound.take()
    }
}
