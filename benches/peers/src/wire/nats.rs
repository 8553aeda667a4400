//! NATS operations, in both directions.

use memchr::memchr;
use workload::HEADERS;

/// One control line and what follows it.
pub struct Operation<'a> {
    /// The line after its verb.
    arguments: &'a [u8],
    pub verb: Verb,
    pub headers: &'a [u8],
    pub body: &'a [u8],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    /// `PUB` or `MSG`.
    Message,
    /// `HPUB` or `HMSG`.
    MessageWithHeaders,
    Sub,
    Ping,
    Pong,
    Other,
}

/// Splits off one operation, if all of it is there.
#[inline]
pub fn parse<'a>(input: &mut &'a [u8]) -> Option<Operation<'a>> {
    let (line, rest) = input.split_at(memchr(b'\n', input)? + 1);
    let (verb, arguments) = match &line[..line.len() - 2] {
        [b'M', b'S', b'G', _, rest @ ..] | [b'P', b'U', b'B', _, rest @ ..] => {
            (Verb::Message, rest)
        }
        [b'H', _, _, _, _, rest @ ..] => (Verb::MessageWithHeaders, rest),
        [b'S', b'U', b'B', _, rest @ ..] => (Verb::Sub, rest),
        b"PING" => (Verb::Ping, &[][..]),
        b"PONG" => (Verb::Pong, &[][..]),
        other => (Verb::Other, other),
    };
    let mut operation = Operation {
        arguments,
        verb,
        headers: &[],
        body: &[],
    };
    *input = if operation.is_message() {
        let total = operation.pop_number();
        let headers = if verb == Verb::MessageWithHeaders {
            operation.pop_number()
        } else {
            0
        };
        let (content, rest) = rest.split_at_checked(total + 2)?;
        (operation.headers, operation.body) = content[..total].split_at(headers);
        rest
    } else {
        rest
    };
    Some(operation)
}

impl<'a> Operation<'a> {
    #[inline]
    pub fn is_message(&self) -> bool {
        matches!(self.verb, Verb::Message | Verb::MessageWithHeaders)
    }

    /// The subject and what follows it, without the sizes.
    #[inline]
    pub fn arguments(&self) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a> {
        self.arguments
            .split(|&byte| byte == b' ')
            .filter(|word| !word.is_empty())
    }

    #[inline]
    fn pop_number(&mut self) -> usize {
        let (mut number, mut scale) = (0, 1);
        while let Some((&byte, rest)) = self.arguments.split_last() {
            self.arguments = rest;
            if byte == b' ' {
                break;
            }
            number += usize::from(byte - b'0') * scale;
            scale *= 10;
        }
        number
    }
}

/// Appends a control line made of `words`, and a body.
#[inline]
pub fn write(output: &mut Vec<u8>, words: &[&[u8]], body: &[u8]) {
    for word in words {
        output.extend_from_slice(word);
        output.push(b' ');
    }
    output.extend_from_slice(itoa::Buffer::new().format(body.len()).as_bytes());
    output.extend_from_slice(b"\r\n");
    output.extend_from_slice(body);
    output.extend_from_slice(b"\r\n");
}

/// A measured message as a server delivers it.
pub fn delivery(subject: &str, sid: &[u8], body: &[u8]) -> Vec<u8> {
    let mut message = Vec::new();
    write(&mut message, &[b"MSG", subject.as_bytes(), sid], body);
    message
}

/// The same with [`HEADERS`].
pub fn delivery_with_headers(subject: &str, sid: &[u8], body: &[u8]) -> Vec<u8> {
    let lines = HEADERS
        .map(|(name, value)| format!("{name}: {value}\r\n"))
        .concat();
    let headers = format!("NATS/1.0\r\n{lines}\r\n");
    let mut message = Vec::new();
    let size = headers.len().to_string();
    write(
        &mut message,
        &[b"HMSG", subject.as_bytes(), sid, size.as_bytes()],
        &[headers.as_bytes(), body].concat(),
    );
    message
}
