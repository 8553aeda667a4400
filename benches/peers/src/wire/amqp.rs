//! AMQP frames, in both directions.

use workload::{HEADERS, NUMBERS, PRIORITY, PROPERTIES, QUEUE, TIMESTAMP};

/// RabbitMQ's default.
pub const FRAME_MAX: u32 = 128 << 10;
pub const PROTOCOL_HEADER: &[u8] = b"AMQP\0\0\x09\x01";
/// The properties of a message that is persistent and no more.
pub const PERSISTENT: &[u8] = &[0x10, 0, 2];

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;

/// A class id and a method id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Method(u16, u16);

impl Method {
    pub const CONNECTION_START: Self = Self(10, 10);
    pub const CONNECTION_START_OK: Self = Self(10, 11);
    pub const CONNECTION_TUNE: Self = Self(10, 30);
    pub const CONNECTION_TUNE_OK: Self = Self(10, 31);
    pub const CONNECTION_OPEN: Self = Self(10, 40);
    pub const CONNECTION_CLOSE: Self = Self(10, 50);
    pub const CHANNEL_OPEN: Self = Self(20, 10);
    pub const CHANNEL_CLOSE: Self = Self(20, 40);
    pub const EXCHANGE_DECLARE: Self = Self(40, 10);
    pub const QUEUE_DECLARE: Self = Self(50, 10);
    pub const QUEUE_BIND: Self = Self(50, 20);
    pub const QUEUE_PURGE: Self = Self(50, 30);
    pub const QUEUE_DELETE: Self = Self(50, 40);
    pub const QOS: Self = Self(60, 10);
    pub const CONSUME: Self = Self(60, 20);
    pub const CANCEL: Self = Self(60, 30);
    pub const PUBLISH: Self = Self(60, 40);
    pub const DELIVER: Self = Self(60, 60);
    pub const ACK: Self = Self(60, 80);
    pub const CONFIRM_SELECT: Self = Self(85, 10);

    /// The reply to this request.
    pub fn ok(self) -> Self {
        Self(self.0, self.1 + 1)
    }
}

pub struct Frame<'a> {
    pub kind: u8,
    pub channel: u16,
    pub payload: &'a [u8],
}

/// Splits off one frame, if all of it is there.
#[inline]
pub fn parse<'a>(input: &mut &'a [u8]) -> Option<Frame<'a>> {
    let (&[kind, high, low, size @ ..], rest) = input.split_first_chunk::<7>()?;
    let size = u32::from_be_bytes(size) as usize;
    let (payload, rest) = rest.split_at_checked(size + 1)?;
    *input = rest;
    Some(Frame {
        kind,
        channel: u16::from_be_bytes([high, low]),
        payload: &payload[..size],
    })
}

impl<'a> Frame<'a> {
    /// The method in a method frame, and its arguments.
    #[inline]
    pub fn method(&self) -> Option<(Method, Fields<'a>)> {
        let mut fields = Fields(self.payload);
        (self.kind == METHOD).then(|| (Method(fields.short(), fields.short()), fields))
    }
}

/// Reads a method's arguments in order.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub fn octet(&mut self) -> u8 {
        u8::from_be_bytes(self.array())
    }

    #[inline]
    pub fn short(&mut self) -> u16 {
        u16::from_be_bytes(self.array())
    }

    #[inline]
    pub fn long(&mut self) -> u32 {
        u32::from_be_bytes(self.array())
    }

    #[inline]
    pub fn long_long(&mut self) -> u64 {
        u64::from_be_bytes(self.array())
    }

    #[inline]
    pub fn short_string(&mut self) -> &'a [u8] {
        let size = self.octet().into();
        self.0.split_off(..size).expect("a whole string")
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> [u8; N] {
        let (bytes, rest) = self.0.split_first_chunk().expect("a whole field");
        self.0 = rest;
        *bytes
    }
}

pub fn short_string(text: &[u8]) -> Vec<u8> {
    [&[text.len() as u8], text].concat()
}

/// A long string or a field table.
pub fn long_string(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

#[inline]
pub fn write_frame(output: &mut Vec<u8>, kind: u8, channel: u16, parts: &[&[u8]]) {
    let size: usize = parts.iter().map(|part| part.len()).sum();
    let ([a, b], [c, d, e, f]) = (channel.to_be_bytes(), (size as u32).to_be_bytes());
    output.extend_from_slice(&[kind, a, b, c, d, e, f]);
    for part in parts {
        output.extend_from_slice(part);
    }
    output.push(0xCE);
}

#[inline]
pub fn write_method(
    output: &mut Vec<u8>,
    channel: u16,
    Method(class, method): Method,
    arguments: &[u8],
) {
    write_frame(
        output,
        METHOD,
        channel,
        &[&class.to_be_bytes(), &method.to_be_bytes(), arguments],
    );
}

/// Acknowledges every tag up to this one.
pub fn write_ack(output: &mut Vec<u8>, channel: u16, tag: u64) {
    let mut arguments = [1; 9];
    arguments[..8].copy_from_slice(&tag.to_be_bytes());
    write_method(output, channel, Method::ACK, &arguments);
}

/// The header and body frames of a message.
#[inline]
pub fn write_content(output: &mut Vec<u8>, channel: u16, properties: &[u8], body: &[u8]) {
    const BASIC_CLASS: &[u8] = &[0, 60, 0, 0];
    let size = (body.len() as u64).to_be_bytes();
    write_frame(output, HEADER, channel, &[BASIC_CLASS, &size, properties]);
    for part in body.chunks(FRAME_MAX as usize - 8) {
        write_frame(output, BODY, channel, &[part]);
    }
}

/// Every property but the reserved one.
pub fn full_properties() -> Vec<u8> {
    let entry = |name: &str, kind, value: &[u8]| {
        [&short_string(name.as_bytes()), &[kind][..], value].concat()
    };
    let texts = HEADERS.map(|(name, text)| entry(name, b'S', &long_string(text.as_bytes())));
    let numbers = NUMBERS.map(|(name, number)| entry(name, b'l', &number.to_be_bytes()));
    let strings = PROPERTIES.map(|text| short_string(text.as_bytes()));
    [
        vec![0xff, 0xf8],
        strings[..2].concat(),
        long_string(&[texts.concat(), numbers.concat()].concat()),
        vec![2, PRIORITY],
        strings[2..6].concat(),
        TIMESTAMP.to_be_bytes().to_vec(),
        strings[6..].concat(),
    ]
    .concat()
}

/// A measured message as a server delivers it, encoded once.
pub struct Delivery {
    frames: &'static [u8],
    tag_at: usize,
}

impl Delivery {
    pub fn new(channel: u16, consumer_tag: &[u8], properties: &[u8], body: &[u8]) -> Self {
        let consumer_tag = short_string(consumer_tag);
        // The ten zeros are the delivery tag, `redelivered` and the default exchange's empty name.
        let arguments = [&consumer_tag[..], &[0; 10], &short_string(QUEUE.as_bytes())].concat();
        let mut frames = Vec::new();
        write_method(&mut frames, channel, Method::DELIVER, &arguments);
        let tag_at = frames.len() - 1 - arguments.len() + consumer_tag.len();
        write_content(&mut frames, channel, properties, body);
        let frames = frames.leak();
        Self { frames, tag_at }
    }

    /// Writes as far as the end of the tag, and gives the rest.
    pub fn start(&self, output: &mut Vec<u8>, tag: u64) -> &'static [u8] {
        output.extend_from_slice(&self.frames[..self.tag_at]);
        output.extend_from_slice(&tag.to_be_bytes());
        &self.frames[self.tag_at + size_of::<u64>()..]
    }
}
