//! The meaning of `-ERR` texts.

use alloc::{string::String, vec::Vec};
use core::fmt::{self, Write};

use nom::bytes::complete::{tag, tag_no_case, take};
use nom::combinator::opt;
use nom::{Parser, branch::alt, sequence::preceded};

use super::token::Parsed;

/// Declares each error that has a fixed text once, for the enum and for both conversions.
macro_rules! server_errors {
    ($($(#[$doc:meta])* $name:ident = $text:literal,)*) => {
        /// What a server reported with `-ERR`. `Display` gives the text that servers send.
        #[derive(Clone, PartialEq, Eq, thiserror::Error)]
        #[non_exhaustive]
        pub enum ServerError {
            $($(#[$doc])* #[error($text)] $name,)*
            /// A message was dropped because the user may not publish to its subject.
            #[error("{DENIED}Publish to {}", Quoted(subject))]
            PublishDenied {
                /// The message's subject.
                subject: Vec<u8>,
            },
            /// A message was dropped because its reply subject is reserved.
            #[error("{DENIED}Publish with Reply of {}", Quoted(reply))]
            ReplyDenied {
                /// The message's reply subject.
                reply: Vec<u8>,
            },
            /// A subscription was refused, or removed when permissions changed.
            #[error(fmt = write_subscribe_denied)]
            SubscribeDenied {
                /// The subscription's subject.
                subject: Vec<u8>,
                /// Its queue group.
                queue: Option<Vec<u8>>,
                /// Its id, which servers give only for one that they removed.
                sid: Option<Vec<u8>>,
            },
            /// A text that this crate does not know.
            #[error("{0}")]
            Other(String),
        }

        const FIXED_TEXTS: &[(&str, ServerError)] = &[
            $(($text, ServerError::$name),)*
            // The protocol guide's wording.
            ("Authorization Timeout", ServerError::AuthenticationTimeout),
        ];
    };
}

server_errors! {
    /// The credentials were refused, or something came before `CONNECT`.
    AuthorizationViolation = "Authorization Violation",
    /// `CONNECT` came too late.
    AuthenticationTimeout = "Authentication Timeout",
    /// The user's credentials ran out while connected.
    UserAuthenticationExpired = "User Authentication Expired",
    /// The user's credentials were revoked while connected.
    UserAuthenticationRevoked = "User Authentication Revoked",
    /// The account's JWT ran out.
    AccountAuthenticationExpired = "Account Authentication Expired",
    /// Too many of the server's pings went unanswered.
    StaleConnection = "Stale Connection",
    /// The server is full.
    MaxConnections = "maximum connections exceeded",
    /// The account has all the connections that it may have.
    MaxAccountConnections = "maximum account active connections exceeded",
    /// The server is limiting the rate of new connections.
    ConnectionThrottled = "Connection throttling is active. Please try again later.",
    /// The server could not attach the connection to its account.
    AccountRegistrationFailed = "Failed Account Registration",
    /// The server insists on TLS.
    TlsRequired = "Secure Connection - TLS Required",
    /// A message was larger than `max_payload`.
    MaxPayload = "Maximum Payload Violation",
    /// A control line was too long.
    MaxControlLine = "maximum control line exceeded",
    /// A line had no known verb, or a payload was longer than announced.
    UnknownOperation = "Unknown Protocol Operation",
    /// The server could not parse the stream.
    ParserError = "Parser Error",
    /// `CONNECT` named a protocol level that the server lacks.
    InvalidClientProtocol = "invalid client protocol",
    /// `CONNECT` asked for `no_responders` without `headers`.
    NoRespondersNeedsHeaders = "no responders requires headers support",
    /// The port is for other servers of the cluster.
    RoutePort = "attempted to connect to route port",
    /// The client did not read fast enough.
    SlowConsumer = "Slow Consumer",
    /// A `SUB` was over the connection's limit. The server does not say which.
    MaxSubscriptions = "maximum subscriptions exceeded",
    /// A `SUB` had a malformed subject. The server does not say which.
    InvalidSubject = "Invalid Subject",
    /// In pedantic mode, a published subject was malformed or had wildcards.
    InvalidPublishSubject = "Invalid Publish Subject",
}

const DENIED: &str = "Permissions Violation for ";

impl ServerError {
    /// Classifies the text of a [`ServerOp::Err`](super::ServerOp::Err), in any letter case.
    #[must_use]
    pub fn classify(text: &[u8]) -> Self {
        let text = text.trim_ascii();
        FIXED_TEXTS
            .iter()
            .find(|(known, _)| text.eq_ignore_ascii_case(known.as_bytes()))
            .map(|(_, error)| error.clone())
            .or_else(|| denial(text).ok().map(|(_, error)| error))
            .unwrap_or_else(|| Self::Other(String::from_utf8_lossy(text).into_owned()))
    }

    /// Whether the server is known to close the connection after this error.
    ///
    /// It is false for [`Other`](Self::Other): if that one is fatal, the socket will close anyway.
    #[must_use]
    pub fn closes_connection(&self) -> bool {
        !matches!(
            self,
            Self::MaxSubscriptions
                | Self::InvalidSubject
                | Self::InvalidPublishSubject
                | Self::PublishDenied { .. }
                | Self::ReplyDenied { .. }
                | Self::SubscribeDenied { .. }
                | Self::Other(_)
        )
    }

    /// Whether the credentials were refused or are no longer good, so that fresh ones may help.
    #[must_use]
    pub fn is_authentication(&self) -> bool {
        matches!(
            self,
            Self::AuthorizationViolation
                | Self::UserAuthenticationExpired
                | Self::UserAuthenticationRevoked
                | Self::AccountAuthenticationExpired
        )
    }

    /// Appends the whole `-ERR` line. Line breaks in an [`Other`](Self::Other) become spaces.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let text = alloc::format!("{self}").replace(['\r', '\n'], " ");
        super::ServerOp::Err(text.as_bytes()).encode(out);
    }
}

/// A derived one would show subjects as lists of numbers.
impl fmt::Debug for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ServerError({self})")
    }
}

fn denial(text: &[u8]) -> Parsed<'_, ServerError> {
    let after = |words: &'static str| preceded(tag_no_case(words), quoted);
    let kinds = alt((
        after("Publish to ").map(|subject| ServerError::PublishDenied { subject }),
        after("Publish with Reply of ").map(|reply| ServerError::ReplyDenied { reply }),
        (
            after("Subscription to "),
            opt(after(" using queue ")),
            opt(after(" (sid ")),
        )
            .map(|(subject, queue, sid)| ServerError::SubscribeDenied {
                subject,
                queue,
                sid,
            }),
    ));
    preceded(tag_no_case(DENIED), kinds).parse(text)
}

fn write_subscribe_denied(
    subject: &[u8],
    queue: &Option<Vec<u8>>,
    sid: &Option<Vec<u8>>,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    write!(f, "{DENIED}Subscription to {}", Quoted(subject))?;
    if let Some(queue) = queue {
        write!(f, " using queue {}", Quoted(queue))?;
    }
    sid.as_ref()
        .map_or(Ok(()), |sid| write!(f, " (sid {})", Quoted(sid)))
}

/// The one-letter escapes of Go's `%q`, and the bytes that they stand for.
const ESCAPES: [(u8, u8); 9] = [
    (b'a', 0x07),
    (b'b', 0x08),
    (b't', b'\t'),
    (b'n', b'\n'),
    (b'v', 0x0b),
    (b'f', 0x0c),
    (b'r', b'\r'),
    (b'"', b'"'),
    (b'\\', b'\\'),
];

/// Reads a name that Go's `%q` wrote.
fn quoted(input: &[u8]) -> Parsed<'_, Vec<u8>> {
    let (mut input, _) = tag("\"").parse(input)?;
    let mut name = Vec::new();
    loop {
        input = match input {
            [b'"', rest @ ..] => return Ok((rest, name)),
            [b'\\', b'x', rest @ ..] => {
                let (rest, byte) = hex(2).parse(rest)?;
                name.push(byte as u8);
                rest
            }
            [b'\\', size @ (b'u' | b'U'), rest @ ..] => {
                let digits = if *size == b'u' { 4 } else { 8 };
                let (rest, letter) = hex(digits).map_opt(char::from_u32).parse(rest)?;
                name.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
                rest
            }
            [b'\\', letter, rest @ ..] => {
                let escape = ESCAPES.iter().find(|(known, _)| known == letter);
                name.push(escape.ok_or(nom::Err::Error(()))?.1);
                rest
            }
            [byte, rest @ ..] => {
                name.push(*byte);
                rest
            }
            [] => return Err(nom::Err::Error(())),
        };
    }
}

fn hex<'a>(digits: usize) -> impl Parser<&'a [u8], Output = u32, Error = ()> {
    take(digits).map_opt(|text| u32::from_str_radix(str::from_utf8(text).ok()?, 16).ok())
}

/// Writes a name in a form that [`quoted`] reads back.
struct Quoted<'a>(&'a [u8]);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for chunk in self.0.utf8_chunks() {
            for letter in chunk.valid().chars() {
                match ESCAPES.iter().find(|(_, byte)| char::from(*byte) == letter) {
                    Some((escape, _)) => write!(f, "\\{}", char::from(*escape))?,
                    None if letter.is_ascii_control() => write!(f, "\\x{:02x}", u32::from(letter))?,
                    None if letter.is_control() => write!(f, "\\u{:04x}", u32::from(letter))?,
                    None => f.write_char(letter)?,
                }
            }
            chunk
                .invalid()
                .iter()
                .try_for_each(|byte| write!(f, "\\x{byte:02x}"))?;
        }
        f.write_char('"')
    }
}
