//! The hand driver, with the AMQP client and its broker.

use std::mem;
use std::time::Duration;

pub(crate) use exuvia_amqp_proto::codec::frame::{ContentHeader, Frame, Head, Kind};
pub(crate) use exuvia_amqp_proto::codec::method::*;
pub(crate) use exuvia_amqp_proto::*;
pub(crate) use exuvia_testkit::Double;
pub(crate) use exuvia_testkit::amqp::{Broker, ConfirmOrder, ExchangeKind, Message as Stored};

pub(crate) use crate::driver::*;

pub(crate) type Rig = Driver<Client, Broker>;
pub(crate) type Outcome = Result<Confirmed, PublishError>;

impl Rig {
    /// Has yet to dial a broker that has the queue `q`.
    pub(crate) fn idle(change: impl FnOnce(&mut Config)) -> Self {
        let mut config = "amqp://one".parse().unwrap();
        change(&mut config);
        let mut rig = Self::new(Net::Broker, config);
        rig.broker.declare_queue("q").unwrap();
        rig
    }

    pub(crate) fn connected() -> Self {
        Self::with(|_| {})
    }

    pub(crate) fn with(change: impl FnOnce(&mut Config)) -> Self {
        let mut rig = Self::idle(change);
        rig.run();
        assert!(rig.client.is_connected());
        rig.events();
        rig
    }

    /// From here on the test writes the broker's side of this socket. The next leads to the broker.
    pub(crate) fn take_over(&mut self) {
        self.run();
        self.broker
            .handle_closed(self.now, self.peer.take().unwrap());
    }

    /// The methods that the client has written since the last look, each with its channel.
    pub(crate) fn sent(&mut self) -> Vec<String> {
        self.run();
        let (bytes, mut at, mut methods) = (mem::take(&mut self.sent), 0, Vec::new());
        while let Some((frame, length)) = Frame::parse(&bytes[at..]).unwrap() {
            if let Frame::Method(channel, method) = frame {
                methods.push(format!("{channel} {}", method.name()));
            }
            at += length;
        }
        methods
    }

    /// A publisher that has its channel, and has proven the default exchange.
    pub(crate) fn publisher(&mut self) -> PublisherId {
        self.publisher_with(|_| {})
    }

    pub(crate) fn publisher_with(
        &mut self,
        change: impl FnOnce(&mut PublishLimits),
    ) -> PublisherId {
        let mut limits = PublishLimits::default();
        change(&mut limits);
        let publisher = self.client.publisher(Some(limits));
        let proof = Message::to_queue("nowhere", "").allow_unroutable();
        self.finish(ops::publish(publisher, proof)).unwrap();
        publisher
    }

    /// Queues `message`, and leaves the driver asleep.
    pub(crate) fn enqueue(&mut self, publisher: PublisherId, message: Message<'_>) -> Confirm {
        let step = self.client.publish(publisher, &message);
        step.done().expect("room").unwrap()
    }

    /// Queues all of `messages` before the driver runs, and waits for their outcomes.
    pub(crate) fn pipeline<'a>(
        &mut self,
        publisher: PublisherId,
        messages: impl IntoIterator<Item = Message<'a>>,
    ) -> Vec<Outcome> {
        let enqueue = |message| self.enqueue(publisher, message);
        let confirms: Vec<_> = messages.into_iter().map(enqueue).collect();
        confirms.into_iter().map(|it| self.finish(it)).collect()
    }

    pub(crate) fn consume(&mut self, consume: impl Into<Consume>) -> Consumer {
        self.finish(ops::consume(consume)).unwrap()
    }

    pub(crate) fn next(
        &mut self,
        consumer: &mut Consumer,
    ) -> Option<Result<Delivery, ConsumeError>> {
        loop {
            match consumer.next(&mut self.client) {
                Step::Done(item) => return item,
                Step::Wait(token) => self.wait_for(token),
            }
        }
    }

    /// Waits for a delivery, and gives the text of its body with its token.
    pub(crate) fn receive(&mut self, consumer: &mut Consumer) -> (String, AckToken) {
        let (message, token) = self.next(consumer).unwrap().unwrap().into_parts();
        (text(message.body()), token)
    }

    /// Acks the deliveries that are there now, and gives their bodies.
    pub(crate) fn drain(&mut self, consumer: &mut Consumer) -> Vec<String> {
        self.run();
        let mut bodies = Vec::new();
        while let Step::Done(Some(delivery)) = consumer.next(&mut self.client) {
            let (message, token) = delivery.unwrap().into_parts();
            self.client.ack(token).unwrap();
            bodies.push(text(message.body()));
        }
        self.run();
        bodies
    }

    /// Puts messages into `queue`, as another client would.
    pub(crate) fn put(&mut self, queue: &str, bodies: &[&'static str]) {
        for body in bodies {
            self.broker.put(queue, Stored::new(*body)).unwrap();
        }
        self.run();
    }

    /// The bodies that wait in `q`.
    pub(crate) fn stored(&mut self) -> Vec<String> {
        self.run();
        let messages = self.broker.messages("q");
        messages.iter().map(|it| text(&it.body)).collect()
    }

    /// Has the broker close every channel, naming no method.
    pub(crate) fn close_channels(&mut self) {
        for channel in self.broker.channels() {
            assert!(self.broker.close_channel(channel.id, 406, "timed out"));
        }
    }

    /// The result of `operation`, and how long that took.
    pub(crate) fn timed<O: Operation<Client>>(&mut self, operation: O) -> (O::Output, Duration) {
        let start = self.now;
        (self.finish(operation), self.now - start)
    }

    /// How many of the events since the last look contain `part`.
    pub(crate) fn count_events(&mut self, part: &str) -> usize {
        self.events().iter().filter(|it| it.contains(part)).count()
    }
}

pub(crate) fn to_q<'a>(body: impl Into<Body<'a>>) -> Message<'a> {
    Message::to_queue("q", body)
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

#[track_caller]
pub(crate) fn reason(outcome: &Outcome) -> &Reason {
    outcome.as_ref().unwrap_err().reason()
}

pub(crate) fn encode(frames: &[Frame<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    frames.iter().for_each(|it| it.encode(&mut bytes).unwrap());
    bytes
}

pub(crate) fn method<'a>(channel: u16, method: impl Into<Method<'a>>) -> Vec<u8> {
    encode(&[Frame::Method(channel, method.into())])
}

/// The method and the header of a delivery on channel 1.
pub(crate) fn announce(delivery_tag: u64, body_size: u64) -> Vec<u8> {
    let deliver = BasicDeliver {
        delivery_tag,
        ..Default::default()
    };
    let header = ContentHeader {
        body_size,
        ..Default::default()
    };
    encode(&[Frame::Method(1, deliver.into()), Frame::Header(1, header)])
}

/// A whole delivery on channel 1.
pub(crate) fn delivery(tag: u64, body: &[u8]) -> Vec<u8> {
    let mut bytes = announce(tag, body.len() as u64);
    bytes.extend(encode(&[Frame::Body(1, body)]));
    bytes
}

/// A confirm on channel 1.
pub(crate) fn confirm_through(delivery_tag: u64) -> Vec<u8> {
    let ack = BasicAck {
        delivery_tag,
        multiple: true,
    };
    method(1, ack)
}

/// The broker's close of channel 1, over the method `ids`.
pub(crate) fn channel_close(reply_code: u16, (class_id, method_id): (u16, u16)) -> Vec<u8> {
    let close = ChannelClose {
        reply_code,
        reply_text: b"refused",
        class_id,
        method_id,
    };
    method(1, close)
}
