//! The NATS client protocol as bytes, in both directions.
//!
//! Parsers borrow from their input and encoders append to a `Vec<u8>`. Subjects and headers are
//! bytes, because servers pass them on without checking that they are UTF-8.
//!
//! ```
//! use exuvia_nats_proto::codec::{Limits, Pub, ServerOp};
//!
//! let mut out = Vec::new();
//! Pub::new(b"greet", b"hello").encode(Limits::default(), &mut out)?;
//! assert_eq!(out, b"PUB greet 5\r\nhello\r\n");
//!
//! let Some((ServerOp::Msg(msg), used)) = ServerOp::parse(b"MSG greet 1 5\r\nhello\r\nPI")? else {
//!     panic!("a whole message is there");
//! };
//! assert_eq!((msg.body, used), (&b"hello"[..], 22));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`ServerOp::parse`] starts from the first byte each time and has no size limits. A reader of a
//! socket takes three steps instead: [`LineScanner`] finds the line, [`ServerLine::parse_line`]
//! gives the announced size before any payload is kept, and [`MsgLine::with_payload`] completes
//! the message.

mod client_op;
mod handshake;
mod headers;
mod line;
mod payload;
mod publish;
mod server_error;
mod server_op;
mod token;
mod validate;

pub use client_op::{ClientLine, ClientOp, ConnectJson, Sub, Unsub};
pub use handshake::{Connect, JsonError, ServerInfo};
pub use headers::{HeaderError, HeaderIter, Headers, HeadersRef, Status};
pub use line::{LineScanner, ParseError, Verb, range_of};
pub use payload::{CRLF, Sizes};
pub use publish::{Pub, PubLine};
pub use server_error::ServerError;
pub use server_op::{Msg, MsgLine, ServerLine, ServerOp};
pub use token::{Sid, SidToken};
pub use validate::{
    EncodeError, Limits, NameError, check_publish_subject, check_queue_group, check_reply,
    check_subscribe_subject, subject_matches,
};
