//! A broker, a clock and a client that writes frames and reads one line for each method.

use std::time::Duration;

use exuvia_amqp_proto::codec::frame::{ContentHeader, Frame, PROTOCOL_HEADER};
use exuvia_amqp_proto::codec::method::*;
use exuvia_amqp_proto::codec::properties::{Properties, PropertiesRef};
use exuvia_amqp_proto::codec::table::{Table, TableRef};
use exuvia_link::Instant;
use exuvia_testkit::amqp::{Broker, Message, QueueKind};
use exuvia_testkit::{Double, PeerId};

pub(crate) const NOTHING: [&str; 0] = [];
pub(crate) const TUNING: ConnectionTuneOk = ConnectionTuneOk {
    channel_max: 3,
    frame_max: 8192,
    heartbeat: 10,
};

/// A method with the fields that are not named left at their defaults.
macro_rules! method {
    ($Type:ident $(, $field:ident: $value:expr)*) => {{
        #[allow(clippy::needless_update)]
        Method::from($Type { $($field: $value,)* ..Default::default() })
    }};
}
pub(crate) use method;

pub(crate) struct Rig {
    pub(crate) broker: Broker,
    /// The connection in use.
    pub(crate) peer: PeerId,
    pub(crate) now: Instant,
    /// The capabilities that the next login announces.
    pub(crate) capabilities: Vec<&'static str>,
}

impl Rig {
    /// A broker with a queue `q`, and a connection with channel 1 open.
    pub(crate) fn new() -> Self {
        Self::with_queue_kind(QueueKind::Classic)
    }

    /// Like [`new`](Self::new), with `q` of the type `kind`.
    pub(crate) fn with_queue_kind(kind: QueueKind) -> Self {
        let mut rig = Self::accepted();
        rig.broker.declare_queue_of_kind("q", kind).unwrap();
        rig.open();
        rig
    }

    pub(crate) fn accepted() -> Self {
        let mut broker = Broker::new();
        Self {
            peer: broker.accept(Instant::ZERO),
            broker,
            now: Instant::ZERO,
            capabilities: vec![
                "authentication_failure_close",
                "consumer_cancel_notify",
                "connection.blocked",
            ],
        }
    }

    /// Switches to a new connection, and gives the old one.
    pub(crate) fn connect(&mut self) -> PeerId {
        let old = std::mem::replace(&mut self.peer, self.broker.accept(self.now));
        self.open();
        old
    }

    pub(crate) fn open(&mut self) {
        assert_eq!(self.log_in(b"\0guest\0guest"), ["connection.tune"]);
        self.send(0, TUNING.into());
        assert_eq!(
            self.call(0, method!(ConnectionOpen, virtual_host: b"/")),
            ["connection.open-ok"]
        );
        assert_eq!(self.call(1, method!(ChannelOpen)), ["channel.open-ok"]);
    }

    pub(crate) fn log_in(&mut self, response: &[u8]) -> Vec<String> {
        self.write(&PROTOCOL_HEADER);
        assert_eq!(self.read(), ["connection.start"]);
        let properties = table(
            "capabilities",
            Table::from_iter(self.capabilities.iter().map(|&name| (name, true))),
        );
        let client_properties = TableRef::new(&properties);
        self.call(
            0,
            ConnectionStartOk {
                client_properties,
                mechanism: b"PLAIN",
                response,
                locale: b"en_US",
            }
            .into(),
        )
    }

    /// Writes three bytes at a time, so that every test splits its frames.
    pub(crate) fn write(&mut self, bytes: &[u8]) {
        for piece in bytes.chunks(3) {
            self.broker.handle_read(self.now, self.peer, piece);
        }
    }

    pub(crate) fn frame(&mut self, frame: Frame<'_>) {
        let mut bytes = Vec::new();
        frame.encode(&mut bytes).unwrap();
        self.write(&bytes);
    }

    pub(crate) fn send(&mut self, channel: u16, method: Method<'_>) {
        self.frame(Frame::Method(channel, method));
    }

    pub(crate) fn call(&mut self, channel: u16, method: Method<'_>) -> Vec<String> {
        self.send(channel, method);
        self.read()
    }

    /// Calls on channel 1, and checks that the answer is the method's own `-ok`.
    #[track_caller]
    pub(crate) fn ok(&mut self, method: Method<'_>) {
        let answer = self.call(1, method);
        assert!(
            answer[0].starts_with(&format!("{}-ok", method.name())),
            "{answer:?}"
        );
    }

    /// Checks that channel 1 is closed with a line containing `expected`, and opens it again.
    #[track_caller]
    pub(crate) fn channel_closes(&mut self, expected: &str) {
        self.expect("channel.close ", expected);
        self.send(1, method!(ChannelCloseOk));
        self.ok(method!(ChannelOpen));
    }

    #[track_caller]
    pub(crate) fn refused(&mut self, method: Method<'_>, expected: &str) {
        self.send(1, method);
        self.channel_closes(expected);
    }

    /// Checks that the connection is closed for one recorded violation.
    #[track_caller]
    pub(crate) fn violates(&mut self, expected: &str) {
        self.expect("connection.close ", expected);
        assert_eq!(self.broker.violations().len(), 1);
    }

    #[track_caller]
    fn expect(&mut self, start: &str, part: &str) {
        let lines = self.read();
        assert!(
            matches!(&lines[..], [line] if line.starts_with(start) && line.contains(part)),
            "{lines:?}"
        );
    }

    /// A mandatory publish on channel 1.
    pub(crate) fn publish(&mut self, exchange: &str, key: &str, body: &str) {
        self.publish_with(exchange, key, &Properties::new(), body);
    }

    pub(crate) fn publish_with(
        &mut self,
        exchange: &str,
        key: &str,
        properties: &Properties,
        body: &str,
    ) {
        let mut encoded = Vec::new();
        properties.encode(&mut encoded).unwrap();
        self.start_publish(
            exchange,
            key,
            PropertiesRef::new(&encoded),
            body.len() as u64,
        );
        for piece in body.as_bytes().chunks(8184) {
            self.frame(Frame::Body(1, piece));
        }
    }

    pub(crate) fn start_publish(
        &mut self,
        exchange: &str,
        key: &str,
        properties: PropertiesRef<'_>,
        body_size: u64,
    ) {
        self.send(1, method!(BasicPublish, exchange: exchange.as_bytes(), routing_key: key.as_bytes(), mandatory: true));
        self.frame(Frame::Header(
            1,
            ContentHeader {
                body_size,
                properties,
            },
        ));
    }

    /// Starts a consumer of `q` on channel 1, and returns the deliveries that follow.
    #[track_caller]
    pub(crate) fn start_consumer(
        &mut self,
        tag: &str,
        prefetch: u16,
        priority: i32,
    ) -> Vec<String> {
        self.ok(method!(BasicQos, prefetch_count: prefetch));
        let arguments = table("x-priority", priority);
        let mut lines = self.call(1, method!(BasicConsume, queue: b"q", consumer_tag: tag.as_bytes(), arguments: TableRef::new(&arguments)));
        assert_eq!(lines.remove(0), "basic.consume-ok");
        lines
    }

    /// Declares `q` again, empty and with `x-single-active-consumer`.
    pub(crate) fn enable_single_active_consumer(&mut self) {
        let queue_type = match self.broker.queue("q").unwrap().kind {
            QueueKind::Quorum => "quorum",
            _ => "classic",
        };
        self.broker.delete_queue("q");
        let arguments = [
            table("x-queue-type", queue_type),
            table("x-single-active-consumer", true),
        ]
        .concat();
        self.ok(
            method!(QueueDeclare, queue: b"q", durable: true, arguments: TableRef::new(&arguments)),
        );
    }

    /// Returns `x-acquired-count` and `x-delivery-count` of the next ready message of `q`.
    pub(crate) fn get_count_headers(&self) -> [Option<i64>; 2] {
        let headers = self.broker.messages("q")[0]
            .properties()
            .decode()
            .unwrap()
            .headers;
        ["x-acquired-count", "x-delivery-count"].map(|name| headers?.get(name)?.as_i64())
    }

    /// Puts one message in `q` for each character.
    pub(crate) fn fill(&mut self, bodies: &str) {
        for body in bodies.chars() {
            self.broker
                .put("q", Message::new(body.to_string()))
                .unwrap();
        }
    }

    /// The bodies that wait in a queue, joined.
    pub(crate) fn ready(&self, queue: &str) -> String {
        bodies(self.broker.messages(queue))
    }

    /// Lets time pass, running each timeout at its instant.
    pub(crate) fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        while let Some(due) = self.broker.poll_timeout().filter(|due| *due <= self.now) {
            self.broker.handle_timeout(due);
        }
    }

    pub(crate) fn read_bytes(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.broker.poll_transmit(self.now, self.peer, &mut bytes);
        bytes
    }

    /// One line for each method or heartbeat, with each body frame added to its line.
    pub(crate) fn read(&mut self) -> Vec<String> {
        let bytes = self.read_bytes();
        let (mut rest, mut lines) = (&bytes[..], Vec::<String>::new());
        while !rest.is_empty() {
            let (frame, len) = Frame::parse(rest).unwrap().unwrap();
            rest = &rest[len..];
            match frame {
                Frame::Method(_, method) => lines.push(line(method)),
                Frame::Heartbeat => lines.push("heartbeat".into()),
                Frame::Header(..) => {}
                Frame::Body(_, body) => *lines.last_mut().unwrap() += &format!(" {}", text(body)),
            }
        }
        lines
    }

    pub(crate) fn has_hung_up(&self) -> bool {
        self.broker.has_hung_up(self.peer)
    }
}

/// `*` marks `multiple` on a confirm and `redelivered` on a delivery.
fn line(method: Method<'_>) -> String {
    let tag = |tag: u64, marked: bool| format!("{tag}{}", if marked { "*" } else { "" });
    let details = match method {
        Method::ConnectionClose(ConnectionClose {
            reply_code,
            reply_text,
            class_id,
            method_id,
        })
        | Method::ChannelClose(ChannelClose {
            reply_code,
            reply_text,
            class_id,
            method_id,
        }) => {
            format!("{class_id}/{method_id} {reply_code} {}", text(reply_text))
        }
        Method::QueueDeclareOk(m) => {
            format!("{} {} {}", text(m.queue), m.message_count, m.consumer_count)
        }
        Method::QueuePurgeOk(QueuePurgeOk { message_count })
        | Method::QueueDeleteOk(QueueDeleteOk { message_count }) => message_count.to_string(),
        Method::BasicAck(m) => tag(m.delivery_tag, m.multiple),
        Method::BasicNack(m) => tag(m.delivery_tag, m.multiple),
        Method::BasicReturn(m) => format!("{} {}", m.reply_code, text(m.routing_key)),
        Method::BasicDeliver(m) => format!(
            "{} {}",
            text(m.consumer_tag),
            tag(m.delivery_tag, m.redelivered)
        ),
        Method::BasicGetOk(m) => {
            format!("{} {}", tag(m.delivery_tag, m.redelivered), m.message_count)
        }
        Method::BasicCancel(m) => text(m.consumer_tag),
        _ => return method.name().into(),
    };
    format!("{} {details}", method.name())
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

pub(crate) fn bodies<'a>(messages: impl IntoIterator<Item = &'a Message>) -> String {
    messages
        .into_iter()
        .map(|message| text(&message.body))
        .collect()
}

/// An encoded table of one entry.
pub(crate) fn table(
    key: &str,
    value: impl Into<exuvia_amqp_proto::codec::table::Value>,
) -> Vec<u8> {
    let mut encoded = Vec::new();
    Table::new()
        .with(key, value)
        .encode_entries(&mut encoded)
        .unwrap();
    encoded
}
